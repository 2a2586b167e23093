"""Takes each proposal through the stages, and undoes it if any member fails before Bind."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from moorage.binder import stages
from moorage.binder.contracts import initial_state
from moorage.binder.member import Commitment, Member, Report
from moorage.binder.pipeline import Pipeline
from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Task, Until
from moorage.cluster.work import WorkQueue
from moorage.kube.errors import BadValue
from moorage.kube.pod import DEFAULT_SCHEDULER, Pod
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.contracts import SUCCESS, Code, Status
from moorage.placement.placer import Placer
from moorage.placement.volumes.catalog import on_storage_change

_MOST_BINDS = 10
_MOST_SENT_AT_ONCE = 2048
_WINDOW = 128
"""A wider unit has only so many Binds under way, so that other pods' get through between them."""


class Answers:
    """Collects what plugins answer for the pods that wait at Permit.

    Permit answers are inputs: they are taken in at the next step, wherever they came from.
    """

    def __init__(self) -> None:
        self.unread: deque[tuple[str, Status]] = deque()
        self.on_arrival: Callable[[], object] = lambda: None

    def add(self, pod_uid: str, answer: Status) -> None:
        self.unread.append((pod_uid, answer))
        self.on_arrival()


class Binder:
    """Turns pods that are seated on the ledger into Bindings, all of a unit or none.

    Each member runs as a task through Reserve, Permit, the writes for its volumes and devices, and
    PreBind. The last to get that far checks the nodes that have changed meanwhile, and then all are
    bound. Until then a failure of any member gives back the room of all.
    """

    def __init__(
        self, cluster: Cluster, placer: Placer, pipelines: Mapping[str, Pipeline], answers: Answers
    ) -> None:
        self.on_bound: list[Callable[[PlacedPod], object]] = []
        """Told of each pod whose Bind has succeeded, which the watch may not show yet."""
        self._cluster = cluster
        self._placer = placer
        self._ledger = placer.ledger
        self._pipelines = pipelines
        self._answers = answers
        self._members: dict[str, Member] = {}
        self._writing: dict[Member, None] = {}
        self._withdrawn: dict[Commitment, Status] = {}
        self._next: WorkQueue[Member] = WorkQueue(cluster.clock)
        cluster.store[Pod].listen_while(self._members, self._on_pod)
        on_storage_change(cluster.store, self._on_storage)
        self._ledger.node_listeners.append(self._on_node)

    @property
    def is_busy(self) -> bool:
        return bool(self._answers.unread or self._withdrawn or self._next)

    def pipeline(self, shape: Shape) -> Pipeline:
        return self._pipelines.get(shape.scheduler_name) or self._pipelines[DEFAULT_SCHEDULER]

    def commit(
        self,
        pods: Sequence[PlacedPod],
        report: Report,
        *,
        insist: bool = False,
        objection: Callable[[], str] | None = None,
    ) -> None:
        """Bind pods that were seated just now. Call it outside any transaction.

        `report` may be called before this returns. With `insist`, a pod whose Bind is lost or
        throttled keeps its room and is sent again. Pods that were not ready at once are given back
        if `objection` then names a reason.
        """
        commitment = Commitment(report, len(pods), insists=insist, objection=objection)
        members = commitment.members = [
            Member(each, self.pipeline(each.shape), self._placer.allocators(each.shape), commitment)
            for each in pods
        ]
        status, is_simple = SUCCESS, True
        for member in members:
            self._members[member.ref.uid] = member
            commitment.unpermitted += bool(member.pipeline.permit)
            placed = member.occupant
            if (
                member.pipeline.has_steps_before_bind
                or placed.shape.volumes
                or placed.allocation.claims
            ):
                is_simple = False
            try:
                if annotations := member.occupant.pod.metadata.annotations:
                    member.state = initial_state(annotations)
            except BadValue as error:
                status = Status(Code.UNSCHEDULABLE_AND_UNRESOLVABLE, str(error))
        if status is SUCCESS and is_simple:
            self._bind_all(commitment)
        elif status is SUCCESS and (status := stages.check(members)) is SUCCESS:
            for member in members:
                if member.ref.uid in self._members:
                    self._start(member, self._prepare(member))
        commitment.is_fresh = False
        if status is not SUCCESS:
            self._roll_back(commitment, status)

    def is_preparing(self, pod_uid: str) -> bool:
        """Whether the pod's commitment may still be undone as a whole."""
        return (member := self._members.get(pod_uid)) is not None and member.commitment.unready > 0

    def withdraw(self, pod_uid: str, why: str) -> None:
        """Undo the pod's commitment at the next step, unless its binds have been sent by then."""
        if (member := self._members.get(pod_uid)) is not None and member.commitment.unready:
            self._withdrawn.setdefault(member.commitment, Status(Code.UNSCHEDULABLE, why))

    def step(self) -> None:
        while self._withdrawn:
            commitment = next(iter(self._withdrawn))
            self._roll_back(commitment, self._withdrawn[commitment])
        for due in self._next.take():
            self._start(due, self._bind(due))
        while self._answers.unread:
            uid, answer = self._answers.unread.popleft()
            if (member := self._members.get(uid)) is not None:
                # A plugin may take back its allowance, but not its rejection.
                if member.answers.get(answer.plugin, SUCCESS).code is Code.SUCCESS:
                    member.answers[answer.plugin] = answer
                member.wake()

    def _prepare(self, member: Member) -> Task[None]:
        commitment, status = member.commitment, stages.reserve(member)
        if status is SUCCESS:
            status = yield from stages.permit(self._cluster, member)
        if status is SUCCESS:
            yield from self._await_fellows(member)
            status = yield from self._write_allocation(member)
        if status is SUCCESS:
            status = yield from stages.pre_bind(member)
        if status is SUCCESS and commitment.unready == 1:
            status = self._withdrawn.get(commitment) or self._recheck(commitment)
        if status is not SUCCESS:
            self._roll_back(commitment, status)
        elif commitment.unready == 1:
            self._bind_all(commitment)
        else:
            commitment.unready -= 1

    def _await_fellows(self, member: Member) -> Task[None]:
        """Write no ResourceClaim until the whole unit has passed Permit."""
        commitment = member.commitment
        commitment.unpermitted -= bool(member.pipeline.permit)
        if member.pipeline.permit and not commitment.unpermitted:
            for each in commitment.members:
                if each.occupant.allocation.claims:
                    each.wake()
        while commitment.unpermitted and member.occupant.allocation.claims:
            yield Until()

    def _write_allocation(self, member: Member) -> Task[Status]:
        deadline = self._cluster.clock.now + member.pipeline.volume_timeout_seconds
        for allocator in member.allocators:
            if (task := allocator.write(member.occupant, deadline)) is not None:
                self._writing[member] = None
                fault = yield from task
                del self._writing[member]
                # What it got is new, so it must be checked against that whatever its node did.
                member.version = -1
                if fault:
                    return Status(Code.ERROR, fault, plugin=allocator.plugin)
        return SUCCESS

    def _recheck(self, commitment: Commitment) -> Status:
        if commitment.is_fresh:
            return SUCCESS
        if commitment.objection and (why := commitment.objection()):
            return Status(Code.UNSCHEDULABLE, why)
        changed = [each for each in commitment.members if each.occupant.row.version != each.version]
        for member in changed:
            if reasons := self._placer.conflicts(member.occupant):
                why = ", ".join(reason.text for reason in reasons)
                return Status(Code.UNSCHEDULABLE, f"node {member.occupant.row.name} changed: {why}")
        for member in commitment.members:
            if late := self._placer.lateness(member.occupant):
                why = f"it is too late for node {member.occupant.row.name}: {late.text}"
                return Status(Code.UNSCHEDULABLE, why)
        return SUCCESS

    def _bind_all(self, commitment: Commitment) -> None:
        commitment.unready = 0
        members, commitment.members = commitment.members, []
        if len(members) > _MOST_SENT_AT_ONCE:
            members, commitment.unsent = members[:_WINDOW], deque(members[_WINDOW:])
        for member in members:
            self._start(member, self._bind(member))

    def _bind(self, member: Member) -> Task[None]:
        try:
            status = yield from stages.bind(self._cluster, member)
        finally:
            if member.commitment.unsent:
                self._next.add(member.commitment.unsent.popleft())
        if status is not SUCCESS and member.commitment.insists:
            status = yield from self._insist(member, status)
        del self._members[member.ref.uid]
        if status is SUCCESS:
            for listener in self.on_bound:
                listener(member.occupant)
            member.commitment.report(member.occupant, status)
            if member.pipeline.post_bind:
                yield from stages.post_bind(member)
        else:
            member.commitment.insists = False
            self._give_back(member.occupant)
            member.commitment.report(member.occupant, status)
            yield from stages.unreserve(member)

    def _insist(self, member: Member, status: Status) -> Task[Status]:
        """Keep the pod's room, and send its Bind again.

        A stranger could take the room if it were given back, even for a moment.
        """
        for failures in range(1, _MOST_BINDS):
            if status is SUCCESS or not member.may_succeed_later:
                break
            yield Until(self._cluster.clock.now + backoff_seconds(failures, longest=10))
            if not (member.commitment.insists and self._is_still_wanted(member)):
                break
            status = yield from stages.bind(self._cluster, member)
        return status

    def _is_still_wanted(self, member: Member) -> bool:
        pod, placed = self._cluster.store[Pod].find(member.ref), member.occupant
        is_pending = pod is not None and not (pod.spec.node_name or pod.is_leaving)
        return is_pending and placed.charged.seen_soon and not self._placer.conflicts(placed)

    def _roll_back(self, commitment: Commitment, status: Status) -> None:
        self._withdrawn.pop(commitment, None)
        members, commitment.members = commitment.members, []
        for member in members:
            del self._members[member.ref.uid]
            self._writing.pop(member, None)
            self._give_back(member.occupant)
            self._start(member, stages.unreserve(member))
        for member in members:
            commitment.report(member.occupant, status)

    def _give_back(self, placed: PlacedPod) -> None:
        if not placed.pod.spec.node_name:
            self._ledger.remove(placed)

    def _start(self, member: Member, task: Task[None]) -> None:
        """Give the member a new task, and drop the one that it had."""
        if member.task is not None:
            member.task.cancel()
        member.task = None
        running = self._cluster.tasks.start(
            task, doing="bind pod", about=member.ref, on_error=partial(self._on_error, member)
        )
        # The task may have started the member's next one already.
        member.task = member.task or running

    def _on_error(self, member: Member, error: Exception) -> None:
        # Once its Bind may have been sent, the room is safer left taken.
        self.withdraw(member.ref.uid, f"a fault in moorage: {error!r}")

    def _on_storage(self) -> None:
        for member in self._writing:
            member.wake()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (member := self._members.get(old.metadata.uid)) is None:
            return
        if new is None or new.is_leaving or new.is_finished or new.spec.node_name:
            if member.commitment.unready:
                self.withdraw(old.metadata.uid, f"pod {old.ref} was deleted or bound meanwhile")
            else:
                member.wake()

    def _on_node(self, row: Row) -> None:
        if row.presence is Presence.ABSENT:
            for occupant in row.occupants:
                self.withdraw(occupant.pod.metadata.uid, f"node {row.name} was deleted")
