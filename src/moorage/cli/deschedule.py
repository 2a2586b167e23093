"""`moorage deschedule`"""

import time

from moorage.cli.configuration import Config, Scoring, configuration
from moorage.cli.connection import Context, Files, Kubeconfig, Source
from moorage.cli.offline import prepare_process, print_lines, warn
from moorage.kube.errors import InputError


def deschedule(
    config: Config = None,
    files: Files = None,
    scoring: Scoring = "spread",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Print the plan of one descheduling pass, and change nothing. With no -f, read the cluster."""
    prepare_process()
    from moorage.descheduling.descheduler import Descheduler
    from moorage.descheduling.framework.policy import KINDS
    from moorage.descheduling.plan import plan_pass
    from moorage.explaining.subjects import jobs_without_workloads
    from moorage.report.plan import plan_lines
    from moorage.simulation.snapshot import snapshot

    source = Source(files, kubeconfig, context)
    documents = [*configuration(config or []), *(source.read() if files else ())]
    if not any(each.body.get("kind") in KINDS for each in documents):
        raise InputError(f"there is no {' or '.join(KINDS)}; give one with --config")
    simulation = snapshot([*documents, *(() if files else source.read(documents))], scoring)
    if not files:
        simulation.engine.advance(time.time())
    descheduler = simulation.engine.features["descheduling"]
    assert isinstance(descheduler, Descheduler)
    plan = plan_pass(descheduler)
    for note in simulation.notes:
        warn(f"not modelled: {note}")
    for name in jobs_without_workloads(simulation.server):
        warn(f"{name} has no Workload yet, so no room is made for it; explain tries moves for it")
    if plan.error:
        warn(plan.error)
    print_lines(plan_lines(plan))
