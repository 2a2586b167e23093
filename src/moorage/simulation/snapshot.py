"""The engine's picture of a cluster as given, for judging its pending pods."""

from collections.abc import Iterable

from moorage.kube.document import Document
from moorage.kube.pools import SchedulerPool
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options


def snapshot(
    documents: Iterable[Document],
    scoring: str = "spread",
    now: float | None = None,
    pool: SchedulerPool | None = None,
) -> Simulation:
    """A simulation whose engine has seen every object and has bound nothing.

    There is no timeline: all is there at once. Controllers act only for manifests that no API
    server has stored, so that a new Deployment has pods to judge and a dump stays as it is.
    With a pool, the engine has only that pool's nodes and serves only its scheduler names.
    """
    simulation = Simulation(
        documents,
        Options(now, scoring=scoring),
        is_timeless=True,
        scheduler_names=pool.scheduler_names if pool else None,
        node_selector=pool.selector if pool else None,
    )
    simulation.server.frozen_up_to = simulation.scenario.last_version
    simulation.catch_up()
    simulation.engine.start()
    return simulation
