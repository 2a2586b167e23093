"""What a simulation left waiting, and the reasons recorded for it."""

from collections.abc import Iterable, Iterator

from moorage.kube.conditions import find_condition, is_true
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.pod import Pod
from moorage.kube.provisioning import FAILED, PROVISIONED, ProvisioningRequest, is_our_class
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.simulation.driver import Simulation
from moorage.simulation.server import ApiServer
from moorage.status.listing import why_pending

_UNTRIED = "waiting to be tried"
_UNKNOWN = "not modelled: nothing here makes pods for this kind"
_FOREIGN = "waiting for another controller, which answers its class"


def all_pending(simulation: Simulation) -> dict[tuple[str, str], list[str]]:
    """Names by kind and reason. A queued Job has no pods yet, so only its Workload shows."""
    groups: dict[tuple[str, str], list[str]] = {}
    for pod, reason in pending_reasons(simulation.server).items():
        groups.setdefault(("pod", reason), []).append(pod)
    for waiting in simulation.engine.status().quota.waiting():
        key = Workload.KIND.name, waiting.why
        groups.setdefault(key, []).append(str(waiting.workload))
    for each, reason in pending_requests_and_reservations(simulation.server):
        groups.setdefault((each.KIND.name, reason), []).append(str(each.ref))
    for job, cause in jobs_without_pods(simulation):
        groups.setdefault((job.kind.title, cause), []).append(str(job))
    return groups


def jobs_without_pods(simulation: Simulation) -> Iterator[tuple[Ref, str]]:
    """Yield the jobs that nothing makes pods for, each with the cause."""
    yield from simulation.server.stalled_jobs.items()
    yield from ((job, _UNKNOWN) for job in simulation.scenario.unknown_jobs)


def pending_reasons(server: ApiServer) -> dict[str, str]:
    """Why each pod without a node waits, by `namespace/name`."""
    pods = (each.view for each in server[Pod] if not each.view.spec.node_name)
    return {
        str(pod.ref): why_pending(pod) for pod in pods if not (pod.is_finished or pod.is_leaving)
    }


def pending_requests_and_reservations(server: ApiServer) -> Iterator[tuple[ApiObject, str]]:
    """Yield the ProvisioningRequests and Reservations that wait, each with its reason."""
    return waiting_requests_and_reservations(
        (each.view for each in server[ProvisioningRequest]),
        (each.view for each in server[Reservation]),
    )


def waiting_requests_and_reservations(
    requests: Iterable[ProvisioningRequest], reservations: Iterable[Reservation]
) -> Iterator[tuple[ApiObject, str]]:
    for request in requests:
        conditions = request.status.conditions
        if not (is_true(conditions, PROVISIONED) or is_true(conditions, FAILED)):
            found = find_condition(conditions, PROVISIONED)
            is_ours = is_our_class(request.spec.provisioning_class_name, request.spec.parameters)
            silent = _UNTRIED if is_ours else _FOREIGN
            yield request, (found and (found.message or found.reason)) or silent
    for reservation in reservations:
        if reservation.status.phase in ("", "Pending"):
            found = find_condition(reservation.status.conditions, "Scheduled")
            yield reservation, (found and (found.message or found.reason)) or _UNTRIED
