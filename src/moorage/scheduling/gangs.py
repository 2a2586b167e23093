"""A gang's turn: the members that bring it, and the gangs tied to it, to the minimum."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Protocol

from moorage.cluster.clock import Timer
from moorage.cluster.gang_rules import Topology
from moorage.cluster.gangs import Gang
from moorage.cycle.quorum import Quorum, ShortGang, quorum_of, unit_of
from moorage.cycle.schedule import Refused, Rights
from moorage.cycle.sub_groups import SubGroupQuorum, sub_group_parts
from moorage.kube.limits import HOLDS
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GangKey, role_of
from moorage.ledger.occupants import PlacedPod
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import Code, Status
from moorage.placement.fitting.bounds import least_in_all
from moorage.placement.refusal import Refusal
from moorage.placement.units import Shortfall, Unit
from moorage.placement.waiting import Need
from moorage.scheduling.headcount import headcount
from moorage.scheduling.min_resources import Deficit, deficit
from moorage.scheduling.pending import Obstacle, PendingUnit, SchedulingContext
from moorage.scheduling.pod_status import SCHEDULER_ERROR, UNSCHEDULABLE
from moorage.scheduling.pods import PendingPod

TOO_FEW_PODS = "NotEnoughTasks"
TOO_FEW_OF_ROLE = "NotEnoughPodsOfTask"


class GangReviews(Protocol):
    """The `GangQueue`, as a gang's turn sees it."""

    def touch(self, gang: "PendingGang") -> None: ...

    def review(self) -> None: ...

    def report(self, gang: "PendingGang") -> None: ...

    def tied_to(self, gang: "PendingGang") -> tuple[list["PendingGang"], list[GangKey]]: ...


class PendingGang(PendingUnit):
    """A gang in the queue. There is one for every gang, even with no pods to place just now."""

    def __init__(self, gang: Gang, context: SchedulingContext, reviews: GangReviews) -> None:
        super().__init__(context, context.core.queue.rank(0, 0))
        self._reviews = reviews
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
        """Whether the gang's proposal may still be undone as a whole."""
        first = next(iter(self._unreported), "")
        return self.core.binder.is_preparing(first)

    def counted(self) -> list[Pod]:
        """The members that count: with those being bound, and without victims not yet deleted."""
        occupants = self.core.ledger.pods
        return [
            pod
            for uid, pod in self.gang.pods.items()
            if (
                placed.charged.seen_soon
                if (placed := occupants.get(uid))
                else uid in self.gang.counted
            )
        ]

    def quorum(self) -> Quorum:
        rules, admitter, pods = self.gang.rules, self.core.admitter, self.gang.pods.values()
        # A launcher that waits for its workers would else never be made.
        if admitter and len(pods) < rules.minimum and admitter.keeps_room_for(pods, rules.minimum):
            return Quorum()
        return quorum_of(rules, self.counted())

    def objection(self) -> str:
        """Say so if the members that are seated no longer make up the minimum with those bound."""
        if self.gang.rules.counts_bound and self.quorum().needed:
            return f"{self} has fallen below its minimum meanwhile"
        return ""

    def sub_group_quorum(self) -> SubGroupQuorum:
        rules = self.gang.rules.sub_groups
        return SubGroupQuorum(rules, self.counted() if rules else ())

    def held_by_sub_groups(self) -> set[str]:
        """Return the UIDs of the waiting members that their subgroups keep from going singly."""
        if not self.gang.rules.sub_groups:
            return set()
        quorum = self.sub_group_quorum()
        return {each.pod.metadata.uid for each in self.waiting if quorum.holds_back(each.pod)}

    def touch(self) -> None:
        self._reviews.touch(self)

    def catch_up(self) -> None:
        self._reviews.review()

    def priority(self) -> int:
        if (own := self.gang.rules.priority) is not None:
            return own
        live = (pod for pod in self.gang.pods.values() if not (pod.is_finished or pod.is_leaving))
        return min((pod.spec.priority or 0 for pod in live), default=0)

    @property
    def subject(self) -> ApiObject:
        if self.gang.group is not None:
            return self.gang.group
        return min(self.gang.pods.values(), key=lambda e: (e.metadata.created_at, e.metadata.name))

    def created_at(self) -> float:
        if self.gang.group is not None:
            return self.gang.group.metadata.created_at
        return min((pod.metadata.created_at for pod in self.gang.pods.values()), default=0.0)

    def with_topology(self, unit: Unit, asking: PendingPod | None = None) -> Unit:
        topology, sub_groups = self.gang.rules.topology, self.gang.rules.sub_groups
        if topology is None and not sub_groups:
            return unit
        occupants = map(self.core.ledger.pods.get, self.gang.pods)
        placed = [each for each in occupants if each and each.charged.seen_soon]
        if parts := sub_group_parts(sub_groups, unit.pod_sets, placed) if sub_groups else ():
            topology = (topology or Topology())._replace(parts=parts)
        pins = [each.row for each in placed]
        # Or two members that go singly would each evict in a domain of their own.
        nominations = (each.nomination for each in self.members.values() if each is not asking)
        pins += [hold.row for each in nominations if each for hold in each]
        return unit._replace(topology=topology, pins=pins)

    def next_unit(self) -> Unit | None:
        unit = self.unit_for(self.party) if self.party else None
        return unit if isinstance(unit, Unit) else None

    def units(self) -> list[Unit]:
        if self.nomination or self.is_barred or self.not_before > self.core.cluster.clock.now:
            return []
        return [] if (unit := self.next_unit()) is None or self.deficit(unit) else [unit]

    def unit_for(self, party: Sequence["PendingGang"]) -> Unit | Obstacle:
        """Return the unit that brings these gangs to their minimums, if they have enough pods."""
        core, short = self.core, []
        quorums = [each.quorum() for each in party]
        if excess := HOLDS.excess(sum(quorum.needed for quorum in quorums)):
            return Obstacle(f"{self}: unsupported: {excess}")
        for each, quorum in zip(party, quorums, strict=True):
            waiting, held_back = list[Applicant](), ""
            for member in each.waiting:
                if len(waiting) == HOLDS.most and not (
                    quorum.by_role or each.gang.rules.sub_groups
                ):
                    break
                who = core.applicant(member.pod)
                bar = next((t.waits_for for t in core.access.to(who, ANYWHERE) if t.waits_for), "")
                held_back = held_back or bar
                if not bar:
                    waiting.append(who)
            if obstacle := _too_few(each, quorum, waiting, held_back):
                return obstacle
            if each.gang.rules.sub_groups:
                if isinstance(chosen := each.sub_group_quorum().choose(quorum, waiting), str):
                    why = held_back or "too few of its pods exist."
                    return Obstacle(f"{each} needs {chosen} to start together: {why}", TOO_FEW_PODS)
                if excess := HOLDS.excess(len(chosen)):
                    return Obstacle(f"{self}: unsupported: {excess}")
                whole = quorum._replace(in_all=len(chosen))
                short.append(ShortGang(each.gang.key, whole, chosen))
                continue
            short.append(ShortGang(each.gang.key, quorum, waiting))
        priority = min(each.priority() for each in party)
        asking = [each for each in (self, *party) if each.gang.rules.topology] or [self]
        if any(each.gang.rules.topology != asking[0].gang.rules.topology for each in asking):
            return Obstacle(f"{self}: its tied gangs ask for different topologies; give them one")
        return asking[0].with_topology(unit_of(self.gang.ref, short, priority))

    def rights(self, unit: Unit) -> Rights:
        gangs = [each.gang for each in self.party or [self]]
        may_preempt = (
            all(gang.rules.may_preempt for gang in gangs)
            and all(p.spec.preemption_policy != "Never" for g in gangs for p in g.pods.values())
            and self.core.cycle.is_preemption_on(unit)
        )
        tied = [each.gang for each in self._reviews.tied_to(self)[0]]
        return Rights(may_preempt=may_preempt, gangs=tied)

    def forget_answers(self) -> None:
        self._shortfall = None
        self._told = {uid: told for uid, told in self._told.items() if uid in self.members}

    def attempt(self) -> int:
        self._reviews.review()
        if not self.party:
            return 1
        self.core.queue.remove(self)
        if isinstance(unit := self.unit_for(self.party), Obstacle):
            self.leave_queue()
            self.tell(*unit)
            return 1
        if self.nomination is None and (short := self.deficit(unit)):
            self._await_resources(unit, short)
            return 1
        self._in_all = least_in_all(self.core.placer, unit)
        self._shortfall = self.take_turn(unit, self._shortfall)
        return len(unit.pod_sets)

    def await_room(self, unit: Unit) -> None:
        for each in self.party:
            each.has_proposed = True
        super().await_room(unit)

    def deficit(self, unit: Unit) -> Deficit | None:
        """Return why the cluster is too small for a `minResources`, if it is."""
        tied = [each.gang for each in self._reviews.tied_to(self)[0]]
        if not any(gang.rules.min_resources for gang in tied):
            return None
        rights = self.rights(unit)
        return next(filter(None, (deficit(self.core, each, unit, rights) for each in tied)), None)

    def _await_resources(self, unit: Unit, short: Deficit) -> None:
        refusal = Refusal(short.message)
        self.refused = Refused(unit, Shortfall(0, unit.needed, None, refusal))
        need = Need((), refusal, counts_every_node=True, threshold=short.threshold)
        self.core.queue.block(self, need, until=short.until)
        self.tell(short.message)

    def need(self, unit: Unit, refusal: Refusal, *, free_room_only: bool) -> Need:
        if not self._in_all:
            free_room_only = False
        need = super().need(unit, refusal, free_room_only=free_room_only)
        is_plain = self.nomination is None and self.core.holds.is_stranger(unit)
        if is_plain and (threshold := headcount(self.core, unit)):
            return need._replace(threshold=threshold)
        is_for_free_room = free_room_only and self.nomination is None
        return need._replace(in_all=self._in_all) if is_for_free_room else need

    def commit(self, pods: Sequence[PlacedPod]) -> None:
        party = self.party
        members = {uid: member for each in party for uid, member in each.members.items()}
        proposed = {(uid := placed.pod.metadata.uid): members[uid] for placed in pods}
        self._failure, self._has_bound = None, False
        for each in party:
            each.has_proposed, each.last_obstacle, each._told = True, None, {}
            each.proposed_with = {member.pod.metadata.uid for member in each.waiting}
            each._unreported = proposed
            each.touch()
        for member in proposed.values():
            member.is_committed = True
        self.core.binder.commit(
            pods,
            partial(self._on_result, party, proposed),
            insist=True,
            objection=lambda: next(filter(None, (each.objection() for each in party)), ""),
        )
        # So that the members past the minimum come next, before any lesser unit.
        self._reviews.review()

    def tell(self, message: str, reason: str = UNSCHEDULABLE) -> None:
        for each in self.party or [self]:
            each.last_obstacle = Obstacle(message, reason)
            self._reviews.report(each)
            for member in each.waiting:
                if member.goes_singly and each.gang.rules.sub_groups:
                    continue
                if each._told.get(uid := member.pod.metadata.uid) != message:
                    each._told[uid] = message
                    is_too_few = reason in (TOO_FEW_PODS, TOO_FEW_OF_ROLE)
                    member.tell(message, UNSCHEDULABLE if is_too_few else reason)

    def describe(self, shortfall: Shortfall) -> str:
        return f"gang {self.gang.key}: {describe_shortfall(shortfall)}"

    def describe_failed_plan(self, unit: Unit, shortfall: Shortfall | None) -> str:
        if shortfall is None:
            return "no pod has a lower priority."
        if shortfall.pod_set is None:
            return shortfall.refusal.message
        return f"evicting would make room for only {shortfall.placed} of {shortfall.needed}."

    def _on_result(
        self,
        party: list["PendingGang"],
        unreported: dict[str, PendingPod],
        placed: PlacedPod,
        status: Status,
    ) -> None:
        member = unreported.pop(placed.pod.metadata.uid)
        self.core.unqueued.answered(self)
        if status.code is Code.SUCCESS:
            self._has_bound = True
            self.context.statuses.scheduled(member.pod, placed.row.name)
        else:
            if self._failure is None:
                self.note_refusal(placed, status)
            member.note_refusal(placed, status)
            member.is_committed, self._failure = False, status
            self.context.statuses.nominate(member.pod, "")
            reason = UNSCHEDULABLE if status.is_unschedulable else SCHEDULER_ERROR
            for each in party:
                if member.gang is each:
                    each.last_obstacle = Obstacle(status.message, reason)
                    member.tell(status.message, reason)
        if not unreported:
            self.failures = self.failures + 1 if self._failure else 0
            self.refusals = self.refusals if self._failure else None
        # The rest of a gang that has started in part are planned again at once.
        is_urgent = self._has_bound and self.failures == 1
        now = self.core.cluster.clock.now
        for each in party:
            if self._failure is not None:
                each.not_before = now if is_urgent else now + max(1.0, self.pause_seconds)
                each.queued_with = None
            each.touch()


def describe_shortfall(shortfall: Shortfall) -> str:
    fitted = f"{shortfall.placed} of the {shortfall.needed} pods that must start together fit"
    whose = f"for {shortfall.pod_set.who.pod.metadata.name}, " if shortfall.pod_set else ""
    return f"{fitted}; {whose}{shortfall.refusal.message}"


def _too_few(
    gang: PendingGang, quorum: Quorum, waiting: list[Applicant], held_back: str
) -> Obstacle | None:
    roles = Counter(role_of(each.pod) for each in waiting if quorum.by_role)
    short = [role for role, count in quorum.by_role.items() if roles[role] < count]
    if len(waiting) < quorum.in_all:
        have, what, wanted, reason = len(waiting), "pod(s)", quorum.in_all, TOO_FEW_PODS
    elif short:
        have, wanted = roles[short[0]], quorum.by_role[short[0]]
        what, reason = f"pod(s) of task {short[0]}", TOO_FEW_OF_ROLE
    else:
        return None
    message = f"{gang} needs {wanted} {what} to start together, and only {have} can be placed"
    return Obstacle(f"{message}: {held_back}" if held_back else f"{message}.", reason)
