"""Carries out a plan's evictions: marks each victim, deletes it and says why."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from weakref import WeakValueDictionary

from moorage.binder.binder import Binder
from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import PATIENCE_SECONDS
from moorage.disruption.preemption.planner import PreemptionPlan
from moorage.disruption.preemption.preemption import Preemption
from moorage.disruption.preemption.victims import own_holds, set_staying
from moorage.kube.conditions import (
    Condition,
    conditions_patch,
    find_true,
    is_true,
    pod_condition_patch,
)
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.pod_group import KubernetesGroup
from moorage.kube.writes import DOUBT_SECONDS, Delete, Outcome, Read, Result
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import Applicant

DISRUPTION_TARGET = "DisruptionTarget"
BY_SCHEDULER = "PreemptionByScheduler"

_TRIES = 3
_WITH_ITS_GANG = "; its gang goes whole"
"""Ends the message of the condition, from which a successor learns what to finish."""


class VictimEvictor:
    def __init__(
        self, cluster: Cluster, ledger: Ledger, binder: Binder, preemption: Preemption
    ) -> None:
        self.cluster = cluster
        self.ledger = ledger
        self.binder = binder
        self.undeletable = preemption.undeletable
        self._by_preemptor: WeakValueDictionary[str, VictimEviction] = WeakValueDictionary()
        self._by_victim: WeakValueDictionary[PlacedPod, VictimEviction] = WeakValueDictionary()

    def prepare(
        self, plan: PreemptionPlan, on_failure: Callable[[str], object]
    ) -> "VictimEviction":
        """From now on the victims count as leaving, and their budgets as spent.

        Put the preemptor's holds on the ledger, record them, and then `start` the eviction.
        `on_failure` hears of a victim that cannot be deleted, which then counts as staying.
        """
        eviction = self._prepare(plan.victims, plan.broken, on_failure)
        for row in dict.fromkeys(spot.row for _, spot in plan.seats):
            for occupant in row.occupants if plan.victims else ():
                if (
                    type(occupant) is PlacedPod
                    and (other := self._by_victim.get(occupant)) is not None
                ):
                    eviction.counts_on[occupant] = other
        self._by_victim.update(dict.fromkeys(plan.victims, eviction))
        for pod_set, _ in plan.seats:
            self._by_preemptor[pod_set.who.pod.metadata.uid] = eviction
        return eviction

    def cancel_for(self, preemptor: Pod) -> None:
        if (eviction := self._by_preemptor.get(preemptor.metadata.uid)) is not None:
            eviction.cancel()

    def spared_without(self, preemptors: Iterable[Pod]) -> list[PlacedPod]:
        """The victims that might stay after all if these lost their nominations."""
        evictions = dict.fromkeys(self._by_preemptor.get(pod.metadata.uid) for pod in preemptors)
        return [occupant for each in evictions if each is not None for occupant in each.undeleted]

    def resume(self) -> None:
        """After a restart, evict what is left of each gang that was going whole."""
        for gang in list(self.cluster.gangs):
            marked = [pod for pod in gang.pods.values() if _goes_with_its_gang(pod)]
            is_short = len(gang.counted) < gang.rules.minimum
            if marked and (is_short or gang.rules.goes_whole):
                uids = gang.counted if is_short else [pod.metadata.uid for pod in marked]
                left = [
                    c for uid in uids if (c := self.ledger.pods.get(uid)) and not c.pod.is_leaving
                ]
                if left and (is_short or any(pod.is_leaving for pod in marked)):
                    self._prepare(dict.fromkeys(left), [gang], lambda why: None).start()

    def _prepare(
        self,
        victims: Mapping[PlacedPod, Applicant | None],
        broken: list[Gang],
        on_failure: Callable[[str], object],
    ) -> "VictimEviction":
        for occupant in victims:
            set_staying(self.ledger, occupant, stays=False)
            self.cluster.budgets.spend(occupant.pod)
            self.cluster.gangs.touch(occupant.pod)
            # One that is not bound yet need only give its room back.
            self.binder.withdraw(
                occupant.pod.metadata.uid, "a pod of higher priority needs its room"
            )
        return VictimEviction(self, victims, broken, on_failure)


class VictimEviction:
    def __init__(
        self,
        evictor: VictimEvictor,
        victims: Mapping[PlacedPod, Applicant | None],
        broken: list[Gang],
        on_failure: Callable[[str], object],
    ) -> None:
        self.counts_on: dict[PlacedPod, VictimEviction] = {}
        """Earlier evictions' victims on its nodes. Were one spared, its own might go in vain."""
        self._followers: list[VictimEviction] = []
        self._evictor = evictor
        self._cluster = evictor.cluster
        self._on_failure = on_failure
        self._broken = broken
        self._undeleted = dict(victims)
        self._in_flight: set[PlacedPod] = set()
        self._doubted: set[PlacedPod] = set()
        self._places = {occupant: own_holds(occupant) for occupant in victims}
        self._is_cancelled = False
        self._partly_deleted: set[Gang] = set()
        """Of the gangs that go whole, those that may have lost a member already."""

    @property
    def undeleted(self) -> list[PlacedPod]:
        return [occupant for occupant in self._undeleted if not occupant.pod.is_leaving]

    def start(self) -> None:
        if self._is_cancelled:
            return
        for occupant, earlier in self.counts_on.items():
            if occupant in earlier._undeleted:
                earlier._followers.append(self)
                return
        self.counts_on = {}
        publisher = self._cluster.publisher
        for occupant, who in list(self._undeleted.items()):
            if not is_there(self._evictor.ledger, occupant):
                self._spare(occupant)
                continue
            message = f"{_source(occupant, who)}: preempting to accommodate a higher priority pod"
            if self._cluster.gangs.of(occupant.pod) in self._broken:
                message += _WITH_ITS_GANG
            mark = partial(self._mark, Condition(DISRUPTION_TARGET, "True", BY_SCHEDULER, message))
            # In the next step, by when all that came with the answer has been taken in.
            delete = partial(self._cluster.clock.after, 0, partial(self._delete, occupant, 1))
            publisher.publish(occupant.pod, mark, topic=DISRUPTION_TARGET, then=delete)
        for gang in self._broken:
            if isinstance(gang.group, KubernetesGroup):
                publisher.publish(gang.group, self._mark_group, topic=DISRUPTION_TARGET)

    def cancel(self) -> None:
        """Spare the victims whose deletion has not been sent, but leave no gang in part."""
        self._is_cancelled = True
        for occupant in list(self._undeleted):
            if occupant not in self._in_flight and self._is_spared(occupant):
                self._spare(occupant)

    def _is_spared(self, occupant: PlacedPod) -> bool:
        return (
            self._is_cancelled and self._cluster.gangs.of(occupant.pod) not in self._partly_deleted
        )

    def _mark(self, wanted: Condition, pod: Pod) -> Json | None:
        if wanted.status == "False" and not _is_marked(pod):
            return None
        return pod_condition_patch(pod.status.conditions, wanted, self._cluster.clock.now)

    def _mark_group(self, group: KubernetesGroup) -> Json | None:
        message = "all of its pods are evicted for a pod of higher priority"
        wanted = Condition(DISRUPTION_TARGET, "True", BY_SCHEDULER, message)
        status = conditions_patch(group.status.conditions, wanted, now=self._cluster.clock.now)
        return {"status": status} if status else None

    def _delete(self, occupant: PlacedPod, tries: int) -> None:
        if occupant not in self._undeleted:
            return
        if not is_there(self._evictor.ledger, occupant):
            self._spare(occupant)
            return
        for place in self._places.pop(occupant, ()):
            self._evictor.ledger.remove(place)
        if (gang := self._cluster.gangs.of(occupant.pod)) is not None and gang in self._broken:
            self._partly_deleted.add(gang)
        self._in_flight.add(occupant)
        self._cluster.outbox.send(Delete(occupant.pod.ref), partial(self._settle, occupant, tries))

    def _settle(self, occupant: PlacedPod, tries: int, outcome: Outcome) -> None:
        self._in_flight.remove(occupant)
        pod, clock = occupant.pod, self._cluster.clock
        if outcome.result is Result.IN_DOUBT:
            self._doubted.add(occupant)
        # A conflict means that the name has passed to another pod.
        if outcome.result in (Result.DONE, Result.GONE, Result.CONFLICT) or pod.is_leaving:
            self._report(occupant, self._finish(occupant))
        elif self._is_spared(occupant):
            self._spare(occupant)
        elif tries < _TRIES:
            clock.after(backoff_seconds(tries), partial(self._delete, occupant, tries + 1))
        elif occupant in self._doubted:
            # A Delete may still land, and then the room must still be the preemptor's.
            clock.after(DOUBT_SECONDS, partial(self._look_at, occupant, outcome.message))
        else:
            undeletable, uid = self._evictor.undeletable, pod.metadata.uid
            undeletable.add(uid)
            clock.after(PATIENCE_SECONDS, partial(undeletable.discard, uid))
            self._spare(occupant)
            self._on_failure(f"cannot delete the victim {pod.ref}: {outcome.message}")

    def _look_at(self, occupant: PlacedPod, problem: str) -> None:
        def settle(read: Outcome) -> None:
            if not read.is_transient:
                self._doubted.remove(occupant)
            is_gone = read.result is Result.GONE or not is_there(self._evictor.ledger, occupant)
            self._settle(
                occupant, _TRIES, Outcome(Result.GONE if is_gone else Result.REFUSED, problem)
            )

        if occupant in self._undeleted:
            self._in_flight.add(occupant)
            self._cluster.outbox.send(Read(occupant.pod.ref), settle)

    def _finish(self, occupant: PlacedPod) -> Applicant | None:
        """It is deleted or spared. Returns its preemptor."""
        followers, self._followers = self._followers, []
        for each in followers:
            self._cluster.clock.after(0, each.start)
        return self._undeleted.pop(occupant)

    def _report(self, occupant: PlacedPod, who: Applicant | None) -> None:
        self._cluster.counters["preemptions", "evicted"] += 1
        cause = f"by pod {who.pod.ref}" if who else "with the rest of its gang"
        message, source = f"Preempted {cause} on node {occupant.row.name}", _source(occupant, who)
        self._cluster.outbox.tell(
            occupant.pod.ref, "Preempted", message, action="Preempting", source=source
        )

    def _spare(self, occupant: PlacedPod) -> None:
        self._finish(occupant)
        for place in self._places.pop(occupant, ()):
            if place.standing is not None:
                self._evictor.ledger.add(place, place.standing._replace(soon=True))
        if not occupant.pod.is_leaving:
            set_staying(self._evictor.ledger, occupant, stays=True)
            self._cluster.budgets.refund(occupant.pod)
            self._cluster.gangs.touch(occupant.pod)
            unmark = partial(self._mark, Condition(DISRUPTION_TARGET, "False"))
            self._cluster.publisher.publish(occupant.pod, unmark, topic=DISRUPTION_TARGET)


def is_there(ledger: Ledger, victim: PlacedPod) -> bool:
    """Whether it still occupies its node. The ledger may have made a new occupant for it."""
    occupant = ledger.pods.get(victim.pod.metadata.uid)
    return occupant is victim or bool(
        occupant and occupant.row is victim.row and victim.pod.spec.node_name
    )


def _is_marked(pod: Pod) -> bool:
    return is_true(pod.status.conditions, DISRUPTION_TARGET) and not pod.is_leaving


def _goes_with_its_gang(pod: Pod) -> bool:
    mark = find_true(pod.status.conditions, DISRUPTION_TARGET)
    is_ours = mark is not None and mark.message.endswith(_WITH_ITS_GANG)
    return is_ours and not pod.is_finished


def _source(victim: PlacedPod, preemptor: Applicant | None) -> str:
    return (preemptor or victim).pod.spec.scheduler_name
