"""Ends a plan's victims: marks each, deletes it and says why."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from moorage.binder.binder import Binder
from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.gangs import Gang
from moorage.cluster.sure_writes import PodEnd
from moorage.cluster.tasks import Future, Running, Task, Until
from moorage.disruption.preemption.planner import PreemptionPlan
from moorage.holds.departures import PATIENCE_SECONDS, own_holds
from moorage.holds.hold_set import Change, HoldSet
from moorage.holds.holds import Holds
from moorage.kube.conditions import (
    Condition,
    conditions_patch,
    find_true,
    is_true,
    pod_condition_patch,
)
from moorage.kube.job_failure import DISRUPTION_TARGET
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.pod_group import KubernetesGroup
from moorage.kube.writes import Delete
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant

BY_SCHEDULER = "PreemptionByScheduler"
_TRIES = 3
_WITH_ITS_GANG = "; its gang goes whole"
"""Ends the message of the condition, from which a successor learns what to finish."""


class VictimEviction:
    """The end of one plan's victims, each in a task of its own.

    From when it is made the victims count as leaving, and their budgets as spent. A victim is
    spared, and all that undone, if its deletion fails or the eviction is cancelled before it.
    """

    def __init__(
        self,
        cluster: Cluster,
        holds: Holds,
        victims: Mapping[PlacedPod, Applicant | None],
        broken: list[Gang],
        on_undeletable: Callable[[Pod, str], object],
    ) -> None:
        self.fates: dict[PlacedPod, Future[None]] = {each: Future() for each in victims}
        """Each is settled once the victim is deleted or spared."""
        self.counts_on: list[Future[None]] = []
        """The fates of earlier victims on its nodes. Were one spared, its own might go in vain."""
        self.is_wanted: Callable[[], Task[bool]] | None = None
        """Asked before each deletion. Once it says no, the eviction is cancelled."""
        self._cluster = cluster
        self._holds = holds
        self._departures = holds.departures
        self._on_undeletable = on_undeletable
        self._broken = broken
        self._undeleted = dict(victims)
        self._tasks: dict[PlacedPod, Running] = {}
        self._in_flight: set[PlacedPod] = set()
        self._is_cancelled = False
        self._partly_deleted: set[Gang] = set()
        """Of the gangs that go whole, those that may have lost a member already."""
        for victim in victims:
            # No budget can refuse a deletion, and whoever counts on one waits for its fate.
            self._departures.expect(victim.pod.metadata.uid, self, is_sure=True)
            cluster.budgets.spend(victim.pod)
            cluster.gangs.touch(victim.pod)

    @property
    def undeleted(self) -> list[PlacedPod]:
        return [victim for victim in self._undeleted if not victim.pod.is_leaving]

    def start(self) -> None:
        """Mark and delete the victims. Call it once the room that they leave is on record."""
        if self._is_cancelled:
            return
        for victim in list(self._undeleted):
            task = self._end(victim)
            self._tasks[victim] = self._cluster.tasks.start(
                task, doing="evict", about=victim.pod.ref
            )
        for gang in self._broken:
            if isinstance(gang.group, KubernetesGroup):
                publish = self._cluster.publisher.publish
                publish(gang.group, self._mark_group, topic=DISRUPTION_TARGET)

    def cancel(self) -> None:
        """Spare the victims whose deletion has not been sent, but leave no gang in part."""
        self._is_cancelled = True
        for victim in list(self._undeleted):
            if victim not in self._in_flight and self._is_spared(victim):
                if (running := self._tasks.get(victim)) is not None:
                    running.cancel()
                self._spare(victim)

    def _end(self, victim: PlacedPod) -> Task[None]:
        cluster, gang = self._cluster, self._cluster.gangs.of(victim.pod)
        who = self._undeleted[victim]
        message = f"{_source(victim, who)}: preempting to accommodate a higher priority pod"
        message += _WITH_ITS_GANG if gang in self._broken else ""
        mark = partial(self._mark, Condition(DISRUPTION_TARGET, "True", BY_SCHEDULER, message))
        if self._departures.is_there(victim):
            yield from cluster.publisher.written(victim.pod, mark, topic=DISRUPTION_TARGET)
        for tries in range(1, _TRIES + 1):
            goes_on = self._is_cancelled or self.is_wanted is None or (yield from self.is_wanted())
            if not self._departures.is_there(victim):
                break
            if not goes_on:
                self.cancel()
                if victim not in self._undeleted:
                    return
            for place in own_holds(victim):
                self._holds.lose(place)
            if gang is not None and gang in self._broken:
                self._partly_deleted.add(gang)
            self._in_flight.add(victim)
            answer, problem = yield from cluster.sure_writes.end_pod(Delete(victim.pod.ref))
            self._in_flight.remove(victim)
            if answer is not PodEnd.REFUSED or victim.pod.is_leaving:
                self._report(victim, who)
                return
            if self._is_spared(victim):
                break
            if tries == _TRIES:
                self._spare(victim)
                self._on_undeletable(victim.pod, problem)
                return
            yield Until(cluster.clock.now + backoff_seconds(tries))
        self._spare(victim)

    def _is_spared(self, victim: PlacedPod) -> bool:
        return self._is_cancelled and self._cluster.gangs.of(victim.pod) not in self._partly_deleted

    def _mark(self, wanted: Condition, pod: Pod) -> Json | None:
        if wanted.status == "False" and not _is_marked(pod):
            return None
        return pod_condition_patch(pod.status.conditions, wanted, self._cluster.clock.now)

    def _mark_group(self, group: KubernetesGroup) -> Json | None:
        message = "all of its pods are evicted for a pod of higher priority"
        wanted = Condition(DISRUPTION_TARGET, "True", BY_SCHEDULER, message)
        status = conditions_patch(group.status.conditions, wanted, now=self._cluster.clock.now)
        return {"status": status} if status else None

    def _finish(self, victim: PlacedPod) -> None:
        del self._undeleted[victim]
        self._tasks.pop(victim, None)
        self.fates[victim].settle(None)

    def _report(self, victim: PlacedPod, who: Applicant | None) -> None:
        self._finish(victim)
        self._cluster.counters["preemptions", "evicted"] += 1
        cause = f"by pod {who.pod.ref}" if who else "with the rest of its gang"
        message, source = f"Preempted {cause} on node {victim.row.name}", _source(victim, who)
        self._cluster.outbox.tell(
            victim.pod.ref, "Preempted", message, action="Preempting", source=source
        )

    def _spare(self, victim: PlacedPod) -> None:
        self._finish(victim)
        self._departures.cancel(victim.pod.metadata.uid, self)
        if not victim.pod.is_leaving:
            self._cluster.budgets.refund(victim.pod)
            self._cluster.gangs.touch(victim.pod)
            unmark = partial(self._mark, Condition(DISRUPTION_TARGET, "False"))
            self._cluster.publisher.publish(victim.pod, unmark, topic=DISRUPTION_TARGET)


class VictimEvictor:
    """Makes evictions, and knows which are under way and for whom."""

    def __init__(self, cluster: Cluster, holds: Holds, binder: Binder) -> None:
        self.undeletable: set[str] = set()
        """The UIDs of pods that lately could not be deleted."""
        self.listeners: list[Callable[[], None]] = []
        """Hear that such a pod may be tried again."""
        self._cluster = cluster
        self._holds = holds
        self._ledger = holds.placer.ledger
        self._binder = binder
        self._by_set: dict[HoldSet[Any], VictimEviction] = {}
        self._by_victim: WeakValueDictionary[PlacedPod, VictimEviction] = WeakValueDictionary()

    def prepare(self, plan: PreemptionPlan, on_failure: Callable[[str], object]) -> VictimEviction:
        """Count the plan's victims as leaving. `on_failure` hears of one that cannot be deleted."""
        earlier = [
            other.fates[placed]
            for placed in self._holds.departures.leaving(spot.row for _, spot in plan.seats)
            if plan.victims and (other := self._by_victim.get(placed)) is not None
        ]
        eviction = self._make(plan.victims, plan.broken, on_failure)
        eviction.counts_on = [fate for fate in earlier if not fate.is_settled]
        return eviction

    def evict(
        self,
        victims: Mapping[PlacedPod, Applicant | None],
        broken: list[Gang],
        *,
        is_wanted: Callable[[], bool],
    ) -> None:
        """Evict pods for room that is on record already. `broken` are the gangs that go whole.

        Marking a victim takes time. Those not deleted yet are spared once the room is no longer
        wanted, unless a hold has come to wait on one of their nodes, and so may count on them.
        """
        rows = dict.fromkeys(victim.row for victim in victims)
        eviction = self._make(victims, broken, lambda why: None)
        eviction.is_wanted = partial(self._is_wanted, is_wanted, rows)
        eviction.start()

    def _is_wanted(self, at_first: Callable[[], bool], rows: Iterable[Row]) -> Task[bool]:
        """A hold that has taken over the room must be on record too before anybody goes for it."""
        while not at_first():
            holds = (e for row in rows for e in row.occupants if e.standing and not e.standing.now)
            if not (sets := list(dict.fromkeys(filter(None, map(self._holds.set_of.get, holds))))):
                return False
            for held in sets:
                yield from self._holds.on_record(held)
            if not any(held.is_over for held in sets):
                break
        return True

    def tie(self, eviction: VictimEviction, held: HoldSet[Any]) -> None:
        """Cancel the eviction once the set that it makes room for is over."""
        self._by_set[held] = eviction
        held.listeners.append(self._on_set)

    def cancel_for(self, held: HoldSet[Any]) -> None:
        """Spare the set's victims that have not been deleted yet."""
        if (eviction := self._by_set.pop(held, None)) is not None:
            eviction.cancel()

    def spared_without(self, sets: Iterable[HoldSet[Any] | None]) -> list[PlacedPod]:
        """Return the victims that might stay after all if these sets ended."""
        evictions = (self._by_set.get(each) for each in dict.fromkeys(sets) if each is not None)
        return [victim for each in evictions if each is not None for victim in each.undeleted]

    def victims_on(self, rows: Iterable[Row]) -> list[PlacedPod]:
        """After a restart, find the victims that are leaving these nodes, with their gangs'."""
        leaving = self._holds.departures.leaving(rows)
        victims = [
            each for each in leaving if is_true(each.pod.status.conditions, DISRUPTION_TARGET)
        ]
        gangs = dict.fromkeys(self._cluster.gangs.of(each.pod) for each in victims)
        mates = (self._ledger.pods.get(uid) for gang in gangs if gang for uid in gang.pods)
        return victims + [each for each in mates if each and not each.charged.seen_soon]

    def resume(self) -> None:
        """After a restart, evict what is left of each gang that was going whole."""
        for gang in list(self._cluster.gangs):
            marked = [pod for pod in gang.pods.values() if _goes_with_its_gang(pod)]
            is_short = len(gang.counted) < gang.rules.minimum
            if not marked or not (is_short or gang.rules.goes_whole):
                continue
            uids = gang.counted if is_short else [pod.metadata.uid for pod in marked]
            left = [p for uid in uids if (p := self._ledger.pods.get(uid)) and not p.pod.is_leaving]
            if left and (is_short or any(pod.is_leaving for pod in marked)):
                self._make(dict.fromkeys(left), [gang], lambda why: None).start()

    def _make(
        self,
        victims: Mapping[PlacedPod, Applicant | None],
        broken: list[Gang],
        on_failure: Callable[[str], object],
    ) -> VictimEviction:
        def on_undeletable(pod: Pod, problem: str) -> None:
            self.undeletable.add(uid := pod.metadata.uid)
            self._cluster.clock.after(PATIENCE_SECONDS, partial(self._try_again, uid))
            on_failure(f"cannot delete the victim {pod.ref}: {problem}")

        eviction = VictimEviction(self._cluster, self._holds, victims, broken, on_undeletable)
        self._by_victim.update(dict.fromkeys(victims, eviction))
        for victim in victims:
            # One that is not bound yet need only give its room back.
            self._binder.withdraw(
                victim.pod.metadata.uid, "a pod of higher priority needs its room"
            )
        return eviction

    def _try_again(self, uid: str) -> None:
        self.undeletable.discard(uid)
        for listener in self.listeners:
            listener()

    def _on_set(self, held: HoldSet[Any], _: Change) -> None:
        if held.is_over:
            self.cancel_for(held)


def is_preempted(pod: Pod) -> bool:
    """Whether a scheduler has marked the pod as a victim, so that its room is another's."""
    mark = find_true(pod.status.conditions, DISRUPTION_TARGET)
    return mark is not None and mark.reason == BY_SCHEDULER


def _is_marked(pod: Pod) -> bool:
    return is_true(pod.status.conditions, DISRUPTION_TARGET) and not pod.is_leaving


def _goes_with_its_gang(pod: Pod) -> bool:
    mark = find_true(pod.status.conditions, DISRUPTION_TARGET)
    return mark is not None and mark.message.endswith(_WITH_ITS_GANG) and not pod.is_finished


def _source(victim: PlacedPod, preemptor: Applicant | None) -> str:
    return (preemptor or victim).pod.spec.scheduler_name
