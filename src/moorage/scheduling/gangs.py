"""A gang's turn: the members that bring it, and the gangs tied to it, to the minimum."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from moorage.cluster.clock import Timer
from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.feature import Blocked
from moorage.kube.pod import Pod
from moorage.kube.pod_group import role_of
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import ANYWHERE
from moorage.placement.bounds import least_in_all
from moorage.placement.contracts import Code, Status
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Need
from moorage.scheduling.headcount import headcount
from moorage.scheduling.min_resources import Deficit, deficit
from moorage.scheduling.pending import Bid, Obstacle, PendingUnit
from moorage.scheduling.pod_status import SCHEDULER_ERROR, UNSCHEDULABLE
from moorage.scheduling.pods import PendingPod

if TYPE_CHECKING:
    from moorage.scheduling.scheduler import Scheduler

TOO_FEW_PODS = "NotEnoughTasks"
TOO_FEW_OF_ROLE = "NotEnoughPodsOfTask"


class Lack(NamedTuple):
    """How many more members must be placed."""

    in_all: int
    by_role: dict[str, int]

    @property
    def needed(self) -> int:
        return max(self.in_all, sum(self.by_role.values()))


class PendingGang(PendingUnit):
    """There is one for every gang, whether or not it has pods to place just now."""

    def __init__(self, gang: Gang, scheduler: "Scheduler") -> None:
        super().__init__(scheduler, scheduler.core.queue.rank(0, 0))
        self.gang = gang
        self.members: dict[str, PendingPod] = {}
        """Those that are ours to place, by UID."""
        self.party: list[PendingGang] = []
        """The gangs that it takes its turn for: itself, and those tied to it that are short."""
        self.last_obstacle: Obstacle | None = None
        self.has_proposed = False
        self.is_timed_out = False
        self.timeout: Timer | None = None
        self.not_before = 0.0
        self.queued_with: object = None
        """What it asked for when it was last queued. Nothing else is worth another try."""
        self.proposed_with: set[str] = set()
        """The UIDs of the members that waited when it last proposed."""
        self._unreported: dict[str, PendingPod] = {}
        self._failure: Status | None = None
        self._has_bound = False
        self._told: dict[str, str] = {}
        self._shortfall: Shortfall | None = None
        self._in_all: dict[str, int] = {}

    def __str__(self) -> str:
        return f"gang {self.gang.key}"

    @property
    def waiting(self) -> list[PendingPod]:
        return [each for each in self.members.values() if not each.is_committed]

    @property
    def is_preparing(self) -> bool:
        """Whether its proposal may still be undone as a whole."""
        first = next(iter(self._unreported), "")
        return self.scheduler.core.binder.is_preparing(first)

    def counted(self) -> list[Pod]:
        """With those that are being bound, and without victims that are not yet deleted."""
        occupants = self.scheduler.core.ledger.pods
        return [
            pod
            for uid, pod in self.gang.pods.items()
            if (
                occupant.charged.seen_soon
                if (occupant := occupants.get(uid))
                else uid in self.gang.counted
            )
        ]

    def lack(self) -> Lack:
        rules = self.gang.rules
        counted = self.counted() if rules.counts_bound else []
        if counted and rules.is_once_satisfied:
            return Lack(0, {})
        roles = Counter(rules.minimum_by_role)
        roles.subtract(map(role_of, counted if roles else ()))
        return Lack(max(0, rules.minimum - len(counted)), dict(+roles))

    def priority(self) -> int:
        if (own := self.gang.rules.priority) is not None:
            return own
        live = (pod for pod in self.gang.pods.values() if not (pod.is_finished or pod.is_leaving))
        return min((pod.spec.priority or 0 for pod in live), default=0)

    def created_at(self) -> float:
        if self.gang.group is not None:
            return self.gang.group.metadata.created_at
        return min((pod.metadata.created_at for pod in self.gang.pods.values()), default=0.0)

    def with_topology(self, unit: Unit, asking: PendingPod | None = None) -> Unit:
        if (topology := self.gang.rules.topology) is None:
            return unit
        occupants = map(self.scheduler.core.ledger.pods.get, self.gang.pods)
        pins = [each.row for each in occupants if each and each.charged.seen_soon]
        # Or two members that go singly would each evict in a domain of their own.
        nominations = (each.nomination for each in self.members.values() if each is not asking)
        pins += [hold.row for each in nominations if each for hold in each.holds]
        return unit._replace(topology=topology, pins=pins)

    def next_bid(self) -> Bid | Obstacle:
        return self.bid(self.party)

    def open_bid(self) -> Bid | None:
        if not self.party or self.not_before > self.scheduler.core.cluster.clock.now:
            return None
        bid = self.next_bid()
        return None if isinstance(bid, Obstacle) or self.deficit(bid) else bid

    def bid(self, party: Sequence["PendingGang"]) -> Bid | Obstacle:
        core, pod_sets, by_name = self.scheduler.core, list[PodSet](), dict[str, int]()
        needed = 0
        for each in party:
            lack, sets, held_back = each.lack(), list[PodSet](), ""
            for member in each.waiting:
                who = core.applicant(member.pod)
                bar = next((t.waits_for for t in core.access.to(who, ANYWHERE) if t.waits_for), "")
                held_back = held_back or bar
                if not bar:
                    name = str(each.gang.key) if len(party) > 1 else role_of(member.pod)
                    sets.append(PodSet(who, 1, name))
            if obstacle := _too_few(each, lack, sets, held_back):
                return obstacle
            by_name |= {str(each.gang.key): lack.needed} if len(party) > 1 else lack.by_role
            pod_sets, needed = pod_sets + sets, needed + lack.needed
        gangs, priority = [each.gang for each in party], min(each.priority() for each in party)
        may_preempt = all(gang.rules.may_preempt for gang in gangs) and all(
            pod.spec.preemption_policy != "Never" for gang in gangs for pod in gang.pods.values()
        )
        tied = [each.gang for each in self.scheduler.gang_queue.tied_to(self)[0]]
        unit = Unit(self.gang.ref, pod_sets, needed, by_name, priority)
        return Bid(self.with_topology(unit), Preemptor(priority, gangs=tied), may_preempt)

    def forget_answers(self) -> None:
        self._shortfall = None
        self._told = {uid: told for uid, told in self._told.items() if uid in self.members}

    def attempt(self) -> int:
        scheduler = self.scheduler
        scheduler.gang_queue.review()
        if not self.party:
            return 1
        scheduler.core.queue.remove(self)
        if isinstance(bid := self.next_bid(), Obstacle):
            self.leave_queue()
            self.tell(*bid)
            return 1
        if self.nomination is None and (short := self.deficit(bid)):
            self._await_resources(bid, short)
            return 1
        self._in_all = least_in_all(scheduler.core.placer, bid.unit)
        self._shortfall = self.place_or_preempt(bid, self._shortfall)
        return len(bid.unit.pod_sets)

    def await_room(self, bid: Bid) -> None:
        for each in self.party:
            each.has_proposed = True
        super().await_room(bid)

    def deficit(self, bid: Bid) -> Deficit | None:
        """Why the cluster is too small for a `minResources`, if it is."""
        deficits = (deficit(self.scheduler, gang, bid) for gang in bid.preemptor.gangs)
        return next(filter(None, deficits), None)

    def _await_resources(self, bid: Bid, short: Deficit) -> None:
        refusal = Refusal(short.message)
        self.blocked = Blocked(bid.unit, refusal)
        need = Need((), refusal, counts_every_node=True, threshold=short.threshold)
        self.scheduler.core.queue.block(self, need, until=short.until)
        self.tell(short.message)

    def need(self, bid: Bid, refusal: Refusal, *, free_room_only: bool) -> Need:
        if not self._in_all:
            free_room_only = False
        need = super().need(bid, refusal, free_room_only=free_room_only)
        remedies = self.scheduler.remedies
        if self.nomination is None and remedies.is_stranger(bid):
            outranks_some = remedies.outranks_some(bid)
            if threshold := headcount(self.scheduler.core, bid, outranks_some=outranks_some):
                return need._replace(threshold=threshold)
        is_for_free_room = free_room_only and self.nomination is None
        return need._replace(in_all=self._in_all) if is_for_free_room else need

    def commit(self, occupants: Sequence[PlacedPod]) -> None:
        scheduler, party = self.scheduler, self.party
        proposed = {(uid := c.pod.metadata.uid): scheduler.pending[uid] for c in occupants}
        self._failure, self._has_bound = None, False
        for each in party:
            each.has_proposed, each.last_obstacle, each._told = True, None, {}
            each.proposed_with = {member.pod.metadata.uid for member in each.waiting}
            each._unreported = proposed
            scheduler.gang_queue.touch(each)
        for member in proposed.values():
            member.is_committed = True
        scheduler.core.binder.commit(
            occupants, partial(self._on_result, party, proposed), insist=True
        )
        # So that the members past the minimum come next, before any lesser unit.
        scheduler.gang_queue.review()

    def tell(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        for each in self.party or [self]:
            each.last_obstacle = Obstacle(message, reason)
            self.scheduler.gang_queue.report(each)
            for member in each.waiting:
                if each._told.get(uid := member.pod.metadata.uid) != message:
                    each._told[uid] = message
                    is_too_few = reason in (TOO_FEW_PODS, TOO_FEW_OF_ROLE)
                    member.tell(message, UNSCHEDULABLE if is_too_few else reason)

    def describe(self, bid: Bid, shortfall: Shortfall) -> str:
        return f"gang {self.gang.key}: {describe_shortfall(shortfall)}"

    def describe_failed_plan(self, bid: Bid, shortfall: Shortfall | None) -> str:
        if shortfall is None:
            return "no pod has a lower priority."
        if shortfall.pod_set is None:
            return shortfall.refusal.message
        return f"evicting would make room for only {shortfall.placed} of {shortfall.needed}."

    def _on_result(
        self,
        party: list["PendingGang"],
        unreported: dict[str, PendingPod],
        occupant: PlacedPod,
        status: Status,
    ) -> None:
        member = unreported.pop(occupant.pod.metadata.uid)
        if status.code is Code.SUCCESS:
            self._has_bound = True
            self.scheduler.pod_statuses.scheduled(member.pod, occupant.row.name)
        else:
            member.is_committed, self._failure = False, status
            self.scheduler.nominations.retract(member.pod)
            reason = UNSCHEDULABLE if status.is_unschedulable else SCHEDULER_ERROR
            if member.gang is not None:
                member.gang.last_obstacle = Obstacle(status.message, reason)
                member.tell(status.message, reason)
        if not unreported:
            self.failures = self.failures + 1 if self._failure else 0
        # The rest of a gang that has started in part are planned again at once.
        is_urgent = self._has_bound and self.failures == 1
        now = self.scheduler.core.cluster.clock.now
        for each in party:
            if self._failure is not None:
                each.not_before = now if is_urgent else now + max(1.0, self.pause_seconds)
                each.queued_with = None
            self.scheduler.gang_queue.touch(each)


def describe_shortfall(shortfall: Shortfall) -> str:
    fitted = f"{shortfall.placed} of the {shortfall.needed} pods that must start together fit"
    whose = f"for {shortfall.pod_set.who.pod.metadata.name}, " if shortfall.pod_set else ""
    return f"{fitted}; {whose}{shortfall.refusal.message}"


def _too_few(gang: PendingGang, lack: Lack, sets: list[PodSet], held_back: str) -> Obstacle | None:
    roles = Counter(role_of(each.who.pod) for each in sets if lack.by_role)
    short = [role for role, count in lack.by_role.items() if roles[role] < count]
    if len(sets) < lack.in_all:
        have, what, wanted, reason = len(sets), "pod(s)", lack.in_all, TOO_FEW_PODS
    elif short:
        have, wanted = roles[short[0]], lack.by_role[short[0]]
        what, reason = f"pod(s) of task {short[0]}", TOO_FEW_OF_ROLE
    else:
        return None
    message = f"{gang} needs {wanted} {what} to start together, and only {have} can be placed"
    return Obstacle(f"{message}: {held_back}" if held_back else f"{message}.", reason)
