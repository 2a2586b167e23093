"""Each extension point's rule for when to stop, skip and undo."""

from collections.abc import Sequence
from dataclasses import replace

from moorage.binder.calls import as_error, call
from moorage.binder.contracts import CycleState
from moorage.binder.member import Member
from moorage.cluster import Cluster
from moorage.cluster.tasks import Task, Until
from moorage.kube.pod import Pod
from moorage.kube.reservation import ALLOCATED
from moorage.kube.writes import Bind, Result
from moorage.placement.contracts import SUCCESS, Code, NodeInfo, Status, ask

LONGEST_WAIT_SECONDS = 15 * 60

_SKIP = Status(Code.SKIP)


def check(members: Sequence[Member]) -> Status:
    """CheckTopology for the whole unit, then CheckConflicts. The first refusal stops it."""
    common = CycleState()
    for is_topology in (True, False):
        not_passed = {member.occupant for member in members}
        for member in members:
            pipeline = member.pipeline
            for name, method in (
                pipeline.check_topology if is_topology else pipeline.check_conflicts
            ):
                state, pod, _ = member.arguments
                node = NodeInfo(member.occupant.row, not_passed)
                status = ask(name, method, common if is_topology else state, pod, node)
                if status.code is not Code.SUCCESS:
                    return _told("CheckTopology" if is_topology else "CheckConflicts", status)
            not_passed.remove(member.occupant)
    return SUCCESS


def reserve(member: Member) -> Status:
    member.is_reserved = True
    for name, method in member.pipeline.reserve:
        if (status := ask(name, method, *member.arguments)).code is not Code.SUCCESS:
            return as_error("Reserve", status)
    return SUCCESS


def unreserve(member: Member) -> Task[None]:
    for step in member.pipeline.unreserve if member.is_reserved else ():
        yield from call(member, "Unreserve", step)


def permit(cluster: Cluster, member: Member) -> Task[Status]:
    deadlines: dict[str, float] = {}
    for name, method in member.pipeline.permit:
        status = ask(name, method, *member.arguments)
        if status.code is Code.WAIT:
            seconds = max(0, min(LONGEST_WAIT_SECONDS, status.timeout_seconds))
            deadlines[name] = cluster.clock.now + seconds
        elif status.code is not Code.SUCCESS:
            return _told("Permit", status)
    while deadlines:
        for name, answer in member.answers.items():
            if answer.code is not Code.SUCCESS:
                return _told("Permit", answer)
            deadlines.pop(name, None)
        if deadlines:
            name = min(deadlines, key=deadlines.__getitem__)
            if cluster.clock.now >= deadlines[name]:
                return _told("Permit", Status(Code.UNSCHEDULABLE, "its wait timed out", 0, name))
            yield Until(deadlines[name])
    return SUCCESS


def pre_bind(member: Member) -> Task[Status]:
    for step in member.pipeline.pre_bind:
        if (status := (yield from call(member, "PreBind", step))).code is not Code.SUCCESS:
            return as_error("PreBind", status)
    return SUCCESS


def bind(cluster: Cluster, member: Member) -> Task[Status]:
    placed, member.may_succeed_later = member.occupant, False
    annotations = member.state["annotations"] = _annotations(member)
    for step in member.pipeline.bind:
        status = yield from call(member, "Bind", step, if_skipped=_SKIP)
        if status.code is Code.SUCCESS:
            return SUCCESS
        if status.code is not Code.SKIP:
            # A plugin that fails may still have sent its Binding.
            return (yield from _unless_landed(cluster, member, status, is_final=False))
    if not member.pipeline.ends_with_default_binder:
        return Status(Code.ERROR, "every Bind plugin skipped the pod")
    outcome = yield Bind(member.ref, placed.row.name, annotations)
    if outcome.result is Result.DONE:
        return SUCCESS
    member.may_succeed_later = outcome.is_transient
    failure = Status(Code.ERROR, outcome.message, plugin="DefaultBinder")
    if outcome.result in (Result.GONE, Result.REFUSED):
        status = as_error("Bind", failure)
    else:
        is_final = outcome.result is not Result.IN_DOUBT
        status = yield from _unless_landed(cluster, member, failure, is_final=is_final)
    # A webhook that is broken and fails closed gives a 500, which is a refusal all the same.
    is_unheard = status is not SUCCESS and outcome.is_transient and "webhook" not in outcome.message
    return replace(status, plugin="") if is_unheard else status


def post_bind(member: Member) -> Task[None]:
    for step in member.pipeline.post_bind:
        yield from call(member, "PostBind", step)


def _unless_landed(
    cluster: Cluster, member: Member, failure: Status, *, is_final: bool
) -> Task[Status]:
    """Keep the pod's room until its Binding is known to have landed, or to be unable to."""
    pod = yield from cluster.sure_writes.outlast_doubt(
        member.ref, lambda pod: bool(pod.spec.node_name), is_final=is_final
    )
    has_landed = isinstance(pod, Pod) and pod.spec.node_name == member.occupant.row.name
    return SUCCESS if has_landed else as_error("Bind", failure)


def _annotations(member: Member) -> dict[str, str]:
    placed = member.occupant
    annotations: dict[str, str] = {}
    for allocator in member.allocators:
        annotations |= allocator.annotations(placed)
    if placed.inside is not None:
        for hold in placed.around():
            annotations = {**hold.annotations, **annotations}
    if placed.pod.metadata.annotations.get(ALLOCATED):
        # A copy of a member, or a leftover of a failed bind, must not pass for a member once it
        # is bound. A Binding cannot remove an annotation, only overwrite it.
        annotations.setdefault(ALLOCATED, "")
    return annotations


def _told(point: str, status: Status) -> Status:
    """Word a plugin's refusal for the user. Any code but an unschedulable one is an error."""
    if not status.is_unschedulable:
        return as_error(point, status)
    message = f'{point} plugin "{status.plugin}" refused the pod: {status.message}'
    return Status(status.code, message.removesuffix(": "), plugin=status.plugin)
