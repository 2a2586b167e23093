"""Jobs as their users know them: by the topmost object, and by its state."""

from typing import Any

from moorage.job_kinds import JobKind
from moorage.kube.meta import ObjectMeta, Ref
from moorage.simulation.kinds import CRON_JOBS, kind_of
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_MOST_GENERATIONS = 8


def makers_of(server: ApiServer, meta: ObjectMeta) -> list[Ref]:
    """Return an object's controller, that one's controller, and so on."""
    makers: list[Ref] = []
    while (owner := meta.controller) and len(makers) < _MOST_GENERATIONS:
        kind = kind_of({"apiVersion": owner.api_version, "kind": owner.kind}, server.job_kinds)
        makers.append(Ref(kind, meta.namespace, owner.name))
        if (found := server.find(makers[-1])) is None:
            break
        meta = found.view.metadata
    return makers


def job_name(server: ApiServer, pod: ObjectMeta) -> str:
    """Name the topmost job or CronJob above a pod; else its controller, or the pod itself."""
    if not (makers := makers_of(server, pod)):
        return f"Pod {pod.namespace}/{pod.name}"
    top = next((each for each in reversed(makers) if _is_a_job(each)), makers[0])
    return f"{top.kind.title} {top}"


def _is_a_job(maker: Ref) -> bool:
    return maker.kind.is_operated or maker.kind in CRON_JOBS


def is_part_of_a_job(server: ApiServer, stored: Stored[Any]) -> bool:
    return any(each.kind.is_operated for each in makers_of(server, stored.view.metadata))


def state_of(server: ApiServer, kind: JobKind, job: Stored[Any], has_placed_pods: bool) -> str:
    if verdict := kind.verdict(job.view):
        return "Succeeded" if verdict.has_succeeded else "Failed"
    if kind.is_suspended(job.view):
        return "Suspended"
    return "Active" if has_placed_pods and job.ref not in server.stalled_jobs else "Pending"
