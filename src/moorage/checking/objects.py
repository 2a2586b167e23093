"""Finds what moorage would make of some objects, by playing its first moment on them."""

import copy
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from moorage.checking.autoscalers import of_autoscalers
from moorage.checking.findings import Effect, Finding, finding, warnings_into
from moorage.checking.kueue_config import kueues_configuration
from moorage.kube import kueue
from moorage.kube.document import Document, DocumentError
from moorage.kube.errors import Unsupported
from moorage.kube.meta import Ref
from moorage.kube.pod import DEFAULT_SCHEDULER, Pod
from moorage.kube.pod_group import gang_key
from moorage.kube.writes import NOT_HONOURED, Event
from moorage.queueing.config import read_config
from moorage.queueing.feature import Queueing
from moorage.report.pending import UNSUPPORTED, pending_reasons
from moorage.simulation.driver import Simulation
from moorage.simulation.input import unmodelled
from moorage.simulation.input.typos import typos_in
from moorage.simulation.merging import dig
from moorage.simulation.options import Options
from moorage.status.naming import with_job_names

_WITHOUT_IT = "remove that field, or keep this work with its present scheduler"
_SERVE = "set spec.schedulerName to moorage's, or serve that name with --scheduler-name"
_EFFECTS = {
    NOT_HONOURED: Effect.IGNORED,
    "NotQueued": Effect.UNQUEUED,
    "ForeignScheduler": Effect.OBSTACLE,
}
"""By the reason of a Warning. Any other means that its object is refused."""
_OF_THE_MOMENT = ("FailedScheduling", "ScaleUpFailed", "ScaleDownFailed", "EvictionFailed")
"""The Warnings that tell of a lack of room, unless they name something unsupported."""


def findings_in(
    documents: Sequence[Document], scheduler_names: frozenset[str]
) -> tuple[list[Finding], str]:
    """Return the findings, and any advice that is none. Raises `InputError` on bad input."""
    found: list[Finding] = []
    with warnings_into(found, Effect.IGNORED):
        simulation = _simulation(
            [*documents, *kueues_configuration(documents)], scheduler_names, found
        )
        simulation.catch_up()
        found += _of_pods(simulation)
        simulation.run()
    found += _of_documents(simulation)
    found += filter(None, (_of_event(simulation, each) for each, _, _ in simulation.server.events))
    found += _of_waiting(simulation)
    found += _of_queues(simulation)
    found += of_autoscalers(simulation)
    told = partial(with_job_names, simulation.engine.core)
    found = [it._replace(subject=told(it.subject), problem=told(it.problem)) for it in found]
    config = read_config(simulation.settings.document("Configuration"))
    return found, config.advice if len(simulation.server[kueue.ClusterQueue]) else ""


def _simulation(
    documents: list[Document], scheduler_names: frozenset[str], found: list[Finding]
) -> Simulation:
    """Start a simulation, taking each refused setting out of its configuration in turn."""
    while True:
        try:
            options = Options(until_seconds=0)
            return Simulation(documents, options, is_timeless=True, scheduler_names=scheduler_names)
        except DocumentError as error:
            document, fault = error.document, error.fault
            if not isinstance(fault, Unsupported):
                raise
            found.append(
                finding(Effect.REFUSED, f"{document.label} in {document.source}", str(fault))
            )
            documents.remove(document)
            documents += _without(document, fault.field)


def _without(document: Document, field: str) -> list[Document]:
    """Return the document less one field, or nothing if there is no field by that path."""
    body = copy.deepcopy(document.body)
    try:
        *steps, last = (int(s) if s.isdecimal() else s for s in re.findall(r"[^].[]+", field))
        parent: Any = body
        for step in steps:
            parent = parent[step]
        del parent[last]
    except (LookupError, TypeError, ValueError):
        return []
    return [Document(body, document.source)]


def _of_documents(simulation: Simulation) -> Iterator[Finding]:
    for document, kind, *_ in simulation.scenario.entries:
        body = document.body
        for typo in typos_in(kind, body):
            yield finding(Effect.IGNORED, document.label, typo)
        if lost := unmodelled.lost_policy(kind):
            yield finding(Effect.IGNORED, document.label, lost)
        is_labelled = dig(body, "metadata", "labels", kueue.QUEUE_NAME)
        if is_labelled and unmodelled.is_unknown_job(kind, body):
            message = (
                "it names a queue, but moorage does not know its kind; "
                "describe the kind in a JobKind document, or put the label on its pods"
            )
            yield finding(Effect.UNQUEUED, document.label, message)


def _of_pods(simulation: Simulation) -> Iterator[Finding]:
    """Judge the pods as given, before any is placed or stopped."""
    core, queueing = simulation.engine.core, simulation.engine.features["queueing"]
    assert isinstance(queueing, Queueing)
    simulation.engine.start()
    for pod in core.cluster.store[Pod]:
        if pod.is_finished or pod.is_leaving:
            continue
        name = pod.spec.scheduler_name or DEFAULT_SCHEDULER
        if not core.serves(name):
            if name != DEFAULT_SCHEDULER or gang_key(pod):
                yield finding(Effect.OBSTACLE, pod.ref, f"it names the scheduler {name}", _SERVE)
        elif pod.spec.node_name and (field := core.shapes.of(pod).unsupported):
            message = f"it runs on, but its replacement would not start: {UNSUPPORTED}{field}"
            yield finding(Effect.REFUSED, pod.ref, message, _WITHOUT_IT)
        if queueing.is_uncharged(pod):
            message = (
                "it runs in a queue with no Workload, so it is not charged; run moorage import"
            )
            yield finding(Effect.UNQUEUED, pod.ref, message)


def _of_event(simulation: Simulation, event: Event) -> Finding | None:
    if event.reason == "Stopped" and _was_running(simulation, event.target):
        remedy = "let it finish first, or give it an admitted Workload"
        message = f"it would be stopped at the start: {event.message}"
        return finding(Effect.OBSTACLE, event.target, message, remedy)
    if event.type != "Warning":
        return None
    if UNSUPPORTED in event.message:
        return _unsupported(event.target, event.message)
    if event.reason in _OF_THE_MOMENT:
        return None
    fallback = _SERVE if event.reason == "ForeignScheduler" else ""
    return finding(
        _EFFECTS.get(event.reason, Effect.REFUSED), event.target, event.message, fallback
    )


def _was_running(simulation: Simulation, ref: Ref) -> bool:
    """Tell whether the object came from a cluster, where it is not merely being submitted."""
    return ref.uid in simulation.scenario.uids


def _unsupported(about: Ref, message: str) -> Finding:
    return finding(Effect.REFUSED, about, message[message.index(UNSUPPORTED) :], _WITHOUT_IT)


def _of_waiting(simulation: Simulation) -> Iterator[Finding]:
    server = simulation.server
    reasons = pending_reasons(server)
    for pod in (each.view for each in server[Pod]):
        if UNSUPPORTED in (reason := reasons.get(str(pod.ref), "")):
            yield _unsupported(pod.ref, reason)
    for job, cause in server.stalled_jobs.items():
        yield finding(Effect.REFUSED, job, cause)


def _of_queues(simulation: Simulation) -> Iterator[Finding]:
    quota = simulation.engine.status().quota
    queues = quota.queues()
    for queue in queues:
        if queue.state.status != "True" and queue.state.reason not in ("Stopped", "Terminating"):
            subject, remedy = (
                f"ClusterQueue {queue.name}",
                "create, correct or remove what is named",
            )
            yield finding(Effect.REFUSED, subject, queue.state.message, remedy)
    for each in quota.waiting():
        refusal = each.refusal
        if UNSUPPORTED in refusal.message:
            yield _unsupported(each.workload, refusal.message)
        # A job that is checked alone comes without its queues.
        elif refusal.reason == "Misconfigured" and queues:
            remedy = "create or correct the queue, or name another"
            yield finding(Effect.REFUSED, each.workload, refusal.message, remedy)
