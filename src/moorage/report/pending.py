"""What a simulation left waiting, and the reasons recorded for it."""

from collections.abc import Iterable, Iterator
from functools import cache, partial

from moorage.kube.conditions import find_condition, is_true
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.pod import Pod
from moorage.kube.provisioning import FAILED, PROVISIONED, ProvisioningRequest, is_our_class
from moorage.kube.reservation import Reservation
from moorage.simulation.driver import Simulation
from moorage.simulation.server import ApiServer
from moorage.status.listing import UNTRIED, why_pending
from moorage.status.naming import job_of, with_job_names

UNSUPPORTED = "unsupported: "
"""What leads the part of a message that names something which moorage lacks."""

_UNKNOWN = "not modelled: nothing here makes pods for this kind"
_FOREIGN = "waiting for another controller, which answers its class"


def all_pending(simulation: Simulation) -> dict[tuple[str, str], list[str]]:
    """Names by kind and reason. A queued Job has no pods yet, so it shows as itself."""
    groups: dict[tuple[str, str], list[str]] = {}
    core = simulation.engine.core
    told = cache(partial(with_job_names, core))
    for pod, reason in pending_reasons(simulation.server).items():
        groups.setdefault(("pod", told(reason)), []).append(pod)
    for waiting in simulation.engine.status().quota.waiting():
        name = job_of(core, waiting.workload)
        groups.setdefault((name.kind, told(waiting.why)), []).append(name.path)
    for each, reason in pending_requests_and_reservations(simulation.server):
        groups.setdefault((each.KIND.name, reason), []).append(str(each.ref))
    for job, cause in jobs_without_pods(simulation):
        groups.setdefault((job.kind.title, cause), []).append(str(job))
    # One job may have many Workloads.
    return {key: list(dict.fromkeys(names)) for key, names in groups.items()}


def jobs_without_pods(simulation: Simulation) -> Iterator[tuple[Ref, str]]:
    """Yield the jobs that nothing makes pods for, each with the cause."""
    yield from simulation.server.stalled_jobs.items()
    yield from ((job, _UNKNOWN) for job in simulation.scenario.unknown_jobs)


def pending_reasons(server: ApiServer) -> dict[str, str]:
    """Why each pod without a node waits, by `namespace/name`."""
    return {str(it.ref): why_pending(it.view) for it in server[Pod] if it.view.is_pending}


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
            silent = UNTRIED if is_ours else _FOREIGN
            yield request, (found and (found.message or found.reason)) or silent
    for reservation in reservations:
        if reservation.status.phase in ("", "Pending"):
            found = find_condition(reservation.status.conditions, "Scheduled")
            yield reservation, (found and (found.message or found.reason)) or UNTRIED
