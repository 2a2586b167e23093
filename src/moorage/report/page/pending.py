"""All that waits at the end, with the reasons that the engine recorded."""

from collections.abc import Iterator

from moorage.kube.conditions import find_condition, is_true
from moorage.kube.meta import ApiObject, Json
from moorage.kube.provisioning import FAILED, PROVISIONED, ProvisioningRequest, is_our_class
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.queueing.refusal import Waiting
from moorage.report.page.listing import Item, listing
from moorage.report.page.quota import overview_of
from moorage.report.pending import pending_reasons
from moorage.report.text import some_of
from moorage.simulation.driver import Simulation
from moorage.simulation.server import ApiServer

_UNTRIED = "waiting to be tried"
_FOREIGN = "waiting for another controller, which answers its class"


def pending_json(simulation: Simulation) -> Json:
    """Each item's `seconds` is its age within the run."""

    def item(of: ApiObject, why: str) -> Item:
        age = simulation.now - max(simulation.start, of.metadata.created_at)
        return Item(max(0, age), of.KIND.name, str(of.ref), why)

    reasons = pending_reasons(simulation.server)
    pods = ((pod, reasons[str(pod.ref)]) for pod in simulation.engine.pending_pods())
    waiting = (*_workloads(simulation), *_bookings(simulation.server), *pods)
    return listing(item(*each) for each in waiting)


def _workloads(simulation: Simulation) -> Iterator[tuple[ApiObject, str]]:
    for waiting in overview_of(simulation).waiting():
        ref = waiting.workload
        if (stored := simulation.server[Workload].get(ref.name, ref.namespace)) is not None:
            yield stored.view, _why(waiting)


def _why(waiting: Waiting) -> str:
    place = f"Number {waiting.position:,} in {waiting.cluster_queue}: " if waiting.position else ""
    holders = list(dict.fromkeys(str(each.workload) for each in waiting.holders))
    held = f"; held by {some_of(holders)}" if holders else ""
    return f"{place}{waiting.refusal.message}{held}"


def _bookings(server: ApiServer) -> Iterator[tuple[ApiObject, str]]:
    for request in (each.view for each in server[ProvisioningRequest]):
        conditions = request.status.conditions
        if not (is_true(conditions, PROVISIONED) or is_true(conditions, FAILED)):
            found = find_condition(conditions, PROVISIONED)
            is_ours = is_our_class(request.spec.provisioning_class_name, request.spec.parameters)
            silent = _UNTRIED if is_ours else _FOREIGN
            yield request, (found and (found.message or found.reason)) or silent
    for reservation in (each.view for each in server[Reservation]):
        if reservation.status.phase in ("", "Pending"):
            found = find_condition(reservation.status.conditions, "Scheduled")
            yield reservation, (found and (found.message or found.reason)) or _UNTRIED
