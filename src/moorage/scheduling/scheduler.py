"""Keeps the queue of the pods and gangs that are ours to place."""

from collections.abc import Iterable, Iterator

from moorage.cluster.work import WORK_PER_STEP
from moorage.feature import Core
from moorage.kube.planning import PLANNED_START
from moorage.kube.pod import SHARE, UNREADABLE, UNREADABLE_MESSAGE, Pod
from moorage.plans.waiter import Waiter
from moorage.scheduling.first_turns import FirstTurns, partly_bound
from moorage.scheduling.gang_queue import GangQueue
from moorage.scheduling.nominations import PodNominations
from moorage.scheduling.outlook import Outlooks
from moorage.scheduling.pending import PendingUnit, SchedulingContext
from moorage.scheduling.pod_status import PodStatuses
from moorage.scheduling.pods import PendingPod

_RECORDS = {SHARE: "", PLANNED_START: ""}
"""What moorage writes on a pending pod is no edit."""


class Scheduler:
    """The feature that binds pods: it follows the pending ones, and gives them their turns."""

    kinds = ()

    def __init__(self, core: Core) -> None:
        self.core = core
        self._statuses = PodStatuses(core)
        nominations = PodNominations(core, self._statuses, self._nominees)
        self._context = SchedulingContext(core, self._statuses, nominations)
        self.pending: dict[str, PendingPod] = {}
        """By UID."""
        self.gang_queue = GangQueue(self._context)
        self.outlooks = Outlooks(core, self.gang_queue, self.pending)
        self.first_turns = FirstTurns(core.queue, self._cut_short)
        self._has_new_victims = False
        core.holds.register(nominations)
        core.plans.sources.append(self._planned)
        core.cluster.store[Pod].listen(self._on_pod)
        core.access.listeners.append(self._on_better_terms)
        core.preemption.candidates.listeners.append(self._on_new_victims)

    @property
    def is_busy(self) -> bool:
        return self._has_new_victims or self.gang_queue.is_busy or self.core.queue.is_busy

    def load(self) -> None:
        self.core.preemption.candidates.prepare()
        self.gang_queue.review()

    def step(self) -> None:
        self._context.last_refusal = None
        self.gang_queue.review()
        if self._has_new_victims:
            self._has_new_victims = False
            lowest = self.core.preemption.candidates.lowest_priority
            for each in self.waiting():
                if each.refused is not None and -each.rank[0] > lowest:
                    self.core.queue.wake(each)
        self.core.queue.run(WORK_PER_STEP)

    def waiting(self) -> Iterator[PendingUnit]:
        yield from (each for each in self.pending.values() if each.goes_singly)
        yield from (each for each in self.gang_queue.gangs.values() if each.party)

    def _planned(self) -> Iterator[Waiter]:
        """At the start, yield the units whose objects record a plan."""
        for each in list(self.waiting()) if self.core.unqueued.is_on else ():
            is_planned = PLANNED_START in each.subject.metadata.annotations
            if is_planned and each.nomination is None and (unit := each.next_unit()):
                yield self.core.unqueued.waiter(each, each.request(unit))

    def _cut_short(self) -> Iterator[PendingUnit]:
        """Take back the nominations that were not restored, and yield the units to go first."""
        nominees = self._nominees()
        held = {hold.pod.metadata.uid for each in nominees for hold in each.nomination or ()}
        for uid, each in self.pending.items():
            if each.pod.status.nominated_node_name and uid not in held:
                self._statuses.nominate(each.pod, "")
        yield from (each for each in nominees if each.nomination is None)
        yield from partly_bound(self.gang_queue.gangs.values())

    def _nominees(self) -> list[PendingUnit]:
        """Return the units that take the turns of the pods that have a `nominatedNodeName`."""
        self.gang_queue.review()
        units: dict[PendingUnit, None] = {}
        for each in self.pending.values():
            if not each.pod.status.nominated_node_name:
                continue
            if each.goes_singly:
                units[each] = None
            elif (own := self.gang_queue.of(each)) is not None:
                units.update({gang: None for gang in self.gang_queue.tied_to(own)[0] if gang.party})
        return list(units)

    def _on_new_victims(self) -> None:
        self._has_new_victims = True

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.spec.node_name or not self._is_ours(new):
            if old is not None and (gone := self.pending.pop(old.metadata.uid, None)) is not None:
                self._forget(gone)
            gates = new.spec.scheduling_gates if new else ()
            if new and UNREADABLE in gates and self.core.serves(new.spec.scheduler_name):
                self._statuses.pending(new, UNREADABLE_MESSAGE)
            return
        gang = self.core.cluster.gangs.of(new)
        if (known := self.pending.get(new.metadata.uid)) is None:
            known = self.pending[new.metadata.uid] = PendingPod(new, self._context)
        else:
            before, known.pod = known.pod, new
            if not _differ(before, new) and gang is (known.gang.gang if known.gang else None):
                return
            self._forget_refusals(known)
        if gang is not (known.gang.gang if known.gang else None):
            known.leave_queue()
            known.rank = (-(new.spec.priority or 0), new.metadata.created_at, known.rank[2])
            self.gang_queue.assign(known, gang)
        if known.goes_singly and not known.is_committed:
            self.core.queue.add(known)
        elif (own := self.gang_queue.of(known)) is not None:
            self.gang_queue.retry(own)

    def _forget(self, gone: PendingPod) -> None:
        gone.is_pending = False
        if not gone.is_committed:
            gone.leave_queue()
            # Its gang finds out only at its next turn, and a victim's may come first.
            own, uid = self.gang_queue.of(gone), gone.pod.metadata.uid
            for gang in self.gang_queue.tied_to(own)[0] if own else ():
                if gang.nomination is not None and gang.nomination.of(uid):
                    self.core.preemption.evictor.cancel_for(gang.nomination)
        if gone.gang is not None:
            self.gang_queue.assign(gone, None)

    def _forget_refusals(self, edited: PendingPod) -> None:
        own, edited.refusals = self.gang_queue.of(edited), None
        for gang in self.gang_queue.tied_to(own)[0] if own else ():
            gang.refusals = None

    def _is_ours(self, pod: Pod) -> bool:
        return not (
            pod.spec.scheduling_gates or pod.is_leaving or pod.is_finished
        ) and self.core.serves(pod.spec.scheduler_name)

    def _on_better_terms(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if (known := self.pending.get(uid)) is None or known.is_committed:
                continue
            if known.goes_singly:
                self.core.queue.wake(known)
            elif (own := self.gang_queue.of(known)) is not None:
                self.gang_queue.retry(own)


def _differ(old: Pod, new: Pod) -> bool:
    return (
        old.spec != new.spec
        or old.metadata.labels != new.metadata.labels
        or old.metadata.annotations | _RECORDS != new.metadata.annotations | _RECORDS
    )
