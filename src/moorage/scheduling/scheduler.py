"""Keeps the queue of the pods and gangs that are ours to place."""

from collections.abc import Iterable, Iterator

from moorage.cluster.work import WORK_PER_STEP
from moorage.feature import Blocked, Core, Waiter
from moorage.kube.pod import SHARE, UNREADABLE, UNREADABLE_MESSAGE, Pod
from moorage.scheduling.gang_queue import GangQueue
from moorage.scheduling.nominations import Nominations
from moorage.scheduling.outlook import Outlooks
from moorage.scheduling.partly_bound import PartlyBoundGangs
from moorage.scheduling.pending import Bid, PendingUnit
from moorage.scheduling.pod_status import PodStatuses
from moorage.scheduling.pods import LastRefusal, PendingPod
from moorage.scheduling.remedies import Remedies


class Scheduler:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.pod_statuses = PodStatuses(core.cluster)
        self.remedies = Remedies(core)
        self.nominations = Nominations(core, self.remedies)
        self.gang_queue = GangQueue(self)
        self.outlooks = Outlooks(self)
        self.pending: dict[str, PendingPod] = {}
        """By UID."""
        self.last_answer: LastRefusal | None = None
        self._has_new_victims = False
        self._partly_bound = PartlyBoundGangs(core.queue)
        core.upkeep.append(self._partly_bound)
        core.cluster.store[Pod].listen(self._on_pod)
        core.waiters.append(self._waiters)
        core.access.listeners.append(self._on_better_terms)
        self.remedies.residents.listeners.append(self._on_new_victims)

    @property
    def is_busy(self) -> bool:
        has_news = self._has_new_victims or self.gang_queue.is_busy or self.nominations.is_busy
        return has_news or self.core.queue.is_busy

    def start(self) -> None:
        self.core.evictor.resume()
        self.remedies.residents.prepare()
        self.gang_queue.review()
        owners: dict[PendingUnit, None] = {}
        nominees = [each for each in self.pending.values() if each.pod.status.nominated_node_name]
        for each in nominees:
            tied = self.gang_queue.tied_to(each.gang)[0] if each.gang else []
            leaders = [each] if each.goes_singly else [gang for gang in tied if gang.party]
            owners.update(dict.fromkeys(leaders))
        for owner in sorted(owners, key=lambda each: each.rank):
            if isinstance(bid := owner.next_bid(), Bid):
                self.nominations.restore(owner, bid)
        restored = (owner.nomination for owner in owners if owner.nomination)
        held = {hold.pod.metadata.uid for nomination in restored for hold in nomination.holds}
        for each in nominees:
            if each.pod.metadata.uid not in held:
                self.nominations.retract(each.pod)
        self._partly_bound.find_among(self.gang_queue.gangs.values())

    def step(self) -> None:
        self.last_answer = None
        self.gang_queue.review()
        self.nominations.step()
        if self._has_new_victims:
            self._has_new_victims = False
            for each in self._blocked():
                if -each.rank[0] > self.remedies.residents.lowest_priority:
                    self.core.queue.wake(each)
        self.core.queue.run(WORK_PER_STEP)

    def blocked(self) -> Iterator[Blocked]:
        for each in sorted(self._blocked(), key=lambda each: each.rank):
            if each.blocked is not None:
                yield each.blocked

    def _blocked(self) -> list[PendingUnit]:
        everyone: Iterable[PendingUnit] = (*self.pending.values(), *self.gang_queue.gangs.values())
        return [each for each in everyone if each.blocked is not None]

    def _waiters(self) -> list[Waiter]:
        pods = (each for each in self.pending.values() if each.goes_singly)
        gangs = (each for each in self.gang_queue.gangs.values() if each.party)
        everyone: Iterable[PendingUnit] = (*pods, *gangs)
        return [Waiter(each.rank, each.wants) for each in everyone]

    def _on_new_victims(self) -> None:
        self._has_new_victims = True

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.spec.node_name or not self._is_ours(new):
            if old is not None and (gone := self.pending.pop(old.metadata.uid, None)) is not None:
                if not gone.is_committed:
                    gone.leave_queue()
                    # Its gang finds out only at its next turn, and a victim's may come first.
                    self.core.evictor.cancel_for(old)
                if gone.gang is not None:
                    self.gang_queue.assign(gone, None)
            gates = new.spec.scheduling_gates if new else ()
            if new and UNREADABLE in gates and self.core.serves(new.spec.scheduler_name):
                self.pod_statuses.pending(new, UNREADABLE_MESSAGE)
            return
        gang = self.core.cluster.gangs.of(new)
        if (known := self.pending.get(new.metadata.uid)) is None:
            known = self.pending[new.metadata.uid] = PendingPod(new, self)
        else:
            before, known.pod = known.pod, new
            if not _differ(before, new):
                return
        if gang is not (known.gang.gang if known.gang else None):
            known.leave_queue()
            known.rank = (-(new.spec.priority or 0), new.metadata.created_at, known.rank[2])
            self.gang_queue.assign(known, gang)
        if known.goes_singly and not known.is_committed:
            self.core.queue.add(known)
        elif known.gang is not None:
            self.gang_queue.retry(known.gang)

    def _is_ours(self, pod: Pod) -> bool:
        return not (
            pod.spec.scheduling_gates or pod.is_leaving or pod.is_finished
        ) and self.core.serves(pod.spec.scheduler_name)

    def _on_better_terms(self, uids: Iterable[str]) -> None:
        for uid in uids:
            if (known := self.pending.get(uid)) is None or known.is_committed:
                continue
            if known.gang is None or known.goes_singly:
                self.core.queue.wake(known)
            else:
                self.gang_queue.retry(known.gang)


def _differ(old: Pod, new: Pod) -> bool:
    return (
        old.spec != new.spec
        or old.metadata.labels != new.metadata.labels
        # The record of its share of a new node is no edit.
        or old.metadata.annotations | {SHARE: ""} != new.metadata.annotations | {SHARE: ""}
    )
