"""Keeps the queue of the pods and gangs that are ours to place."""

from collections.abc import Iterable, Iterator

from moorage.feature import WORK_PER_STEP, Blocked, Core, Waiter
from moorage.kube.pod import SHARE, UNREADABLE, UNREADABLE_MESSAGE, Pod
from moorage.scheduling.announcer import Announcer
from moorage.scheduling.contender import Bid, Contender
from moorage.scheduling.nominations import Nominations
from moorage.scheduling.outlook import Outlooks
from moorage.scheduling.pods import Answer, PendingPod
from moorage.scheduling.remedies import Remedies
from moorage.scheduling.roster import Roster
from moorage.scheduling.stragglers import Stragglers


class Scheduler:
    def __init__(self, core: Core) -> None:
        self.core = core
        self.announcer = Announcer(core.cluster)
        self.remedies = Remedies(core)
        self.nominations = Nominations(core, self.remedies)
        self.roster = Roster(self)
        self.outlooks = Outlooks(self)
        self.pending: dict[str, PendingPod] = {}
        """By UID."""
        self.last_answer: Answer | None = None
        self._has_new_victims = False
        self._stragglers = Stragglers(core.queue)
        core.upkeep.append(self._stragglers)
        core.cluster.store[Pod].listen(self._on_pod)
        core.waiters.append(self._waiters)
        core.offers.listeners.append(self._on_better_terms)
        self.remedies.residents.listeners.append(self._on_new_victims)

    @property
    def is_busy(self) -> bool:
        has_news = self._has_new_victims or self.roster.is_busy or self.nominations.is_busy
        return has_news or self.core.queue.is_busy

    def start(self) -> None:
        self.core.evictor.resume()
        self.remedies.residents.prepare()
        self.roster.review()
        owners: dict[Contender, None] = {}
        for each in self.pending.values():
            if each.pod.status.nominated_node_name:
                circle = self.roster.circle(each.gang)[0] if each.gang else []
                leaders = [each] if each.goes_singly else [gang for gang in circle if gang.party]
                owners.update(dict.fromkeys(leaders))
                if not leaders:
                    self.nominations.retract(each.pod)
        for owner in sorted(owners, key=lambda each: each.rank):
            if isinstance(bid := owner.next_bid(), Bid):
                self.nominations.restore(owner, bid)
        self._stragglers.find_among(self.roster.gangs.values())

    def step(self) -> None:
        self.last_answer = None
        self.roster.review()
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

    def _blocked(self) -> list[Contender]:
        everyone: Iterable[Contender] = (*self.pending.values(), *self.roster.gangs.values())
        return [each for each in everyone if each.blocked is not None]

    def _waiters(self) -> list[Waiter]:
        pods = (each for each in self.pending.values() if each.goes_singly)
        gangs = (each for each in self.roster.gangs.values() if each.party)
        everyone: Iterable[Contender] = (*pods, *gangs)
        return [Waiter(each.rank, each.wants) for each in everyone]

    def _on_new_victims(self) -> None:
        self._has_new_victims = True

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or new.spec.node_name or not self._is_ours(new):
            if old is not None and (gone := self.pending.pop(old.metadata.uid, None)) is not None:
                if not gone.is_committed:
                    gone.stand_down()
                    # Its gang finds out only at its next turn, and a victim's may come first.
                    self.core.evictor.cancel_for(old)
                if gone.gang is not None:
                    self.roster.enrol(gone, None)
            gates = new.spec.scheduling_gates if new else ()
            if new and UNREADABLE in gates and self.core.serves(new.spec.scheduler_name):
                self.announcer.pending(new, UNREADABLE_MESSAGE)
            return
        gang = self.core.cluster.gangs.of(new)
        if (known := self.pending.get(new.metadata.uid)) is None:
            known = self.pending[new.metadata.uid] = PendingPod(new, self)
        else:
            before, known.pod = known.pod, new
            if not _differ(before, new):
                return
        if gang is not (known.gang.gang if known.gang else None):
            known.stand_down()
            known.rank = (-(new.spec.priority or 0), new.metadata.created_at, known.rank[2])
            self.roster.enrol(known, gang)
        if known.goes_singly and not known.is_committed:
            self.core.queue.add(known)
        elif known.gang is not None:
            self.roster.retry(known.gang)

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
                self.roster.retry(known.gang)


def _differ(old: Pod, new: Pod) -> bool:
    return (
        old.spec != new.spec
        or old.metadata.labels != new.metadata.labels
        # The record of its share of a new node is no edit.
        or old.metadata.annotations | {SHARE: ""} != new.metadata.annotations | {SHARE: ""}
    )
