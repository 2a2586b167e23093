"""All that waits at the end, with the reasons that the engine recorded."""

from collections.abc import Iterator

from moorage.kube.meta import ApiObject, Json
from moorage.kube.workload import Workload
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.report.page.listing import Item, listing
from moorage.report.pending import (
    jobs_without_pods,
    pending_reasons,
    pending_requests_and_reservations,
)
from moorage.report.text import some_of
from moorage.simulation.driver import Simulation


def pending_json(simulation: Simulation) -> Json:
    """List all that waits. Each item's `seconds` is its age within the run."""

    def item(of: ApiObject, why: str) -> Item:
        age = simulation.now - max(simulation.start, of.metadata.created_at)
        return Item(max(0, age), of.KIND.title, str(of.ref), why)

    reasons = pending_reasons(simulation.server)
    pods = ((pod, reasons[str(pod.ref)]) for pod in simulation.engine.pending_pods())
    waiting = (
        *_workloads(simulation),
        *pending_requests_and_reservations(simulation.server),
        *pods,
    )
    jobs = (
        item(found.view, why)
        if job.kind.is_operated and (found := simulation.server.find(job))
        else Item(0, job.kind.title, str(job), why)
        for job, why in jobs_without_pods(simulation)
    )
    return listing((*(item(*each) for each in waiting), *jobs))


def _workloads(simulation: Simulation) -> Iterator[tuple[ApiObject, str]]:
    for waiting in simulation.engine.status().quota.waiting():
        ref = waiting.workload
        if (stored := simulation.server[Workload].get(ref.name, ref.namespace)) is not None:
            yield stored.view, _why(waiting)


def _why(waiting: WaitingWorkload) -> str:
    place = f"Number {waiting.position:,} in {waiting.cluster_queue}: " if waiting.position else ""
    holders = list(dict.fromkeys(str(each.workload) for each in waiting.holders))
    held = f"; held by {some_of(holders)}" if holders else ""
    return f"{place}{waiting.refusal.message}{held}"
