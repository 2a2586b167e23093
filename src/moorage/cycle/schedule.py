"""What a turn does, for a pod, a gang or a Reservation. Read `Cycle.schedule` first."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Generic, NamedTuple, Protocol

from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.disruption.preemption.planner import PreemptionPlan
from moorage.disruption.preemption.preemption import Preemption
from moorage.holds.displacement import Displacement
from moorage.holds.ends import Ends
from moorage.holds.hold_set import Change, Holder, HoldSet
from moorage.holds.holds import Holds
from moorage.holds.policy import NOMINATION
from moorage.ledger.occupants import PlacedPod
from moorage.placement.fitting.domains import is_kept_by
from moorage.placement.placing import place_unit
from moorage.placement.refusal import Refusal
from moorage.placement.units import C, PodSet, Seat, Shortfall, Unit
from moorage.placement.waiting import Rank
from moorage.plans.plans import Plans


class Rights(NamedTuple):
    """What a unit may do to others when there is no free room."""

    may_displace: bool = True
    may_preempt: bool = True
    may_evict: Callable[[PlacedPod], bool] = lambda _: True
    """Beside the usual rules for victims."""
    gangs: Collection[Gang] = ()
    """Its own, whose members it never evicts."""

    def preemptor(self, unit: Unit) -> Preemptor:
        may_evict = self.may_evict if self.may_preempt else lambda _: False
        return Preemptor(unit.priority, may_evict, self.gangs)


class Nominee(Protocol):
    """Whoever takes the turn, and is the subject of its nomination."""

    nomination: HoldSet[Any] | None
    """Its holder clears this when the set is over."""

    @property
    def rank(self) -> Rank: ...

    @property
    def holder(self) -> Holder[Any]: ...

    def cannot_evict(self, why: str) -> None:
        """Hear that a victim cannot be deleted."""


class Seated(NamedTuple, Generic[C]):
    """The unit's minimum is on the ledger."""

    seats: list[tuple[PodSet, C]]


class Nominated(NamedTuple):
    """Room is kept for the unit, and pods have yet to leave it."""

    plan: PreemptionPlan | None = None
    """Set, with the reason why there was no free room, if the nomination is new."""
    shortfall: Shortfall | None = None


class Refused(NamedTuple):
    """The unit got no room."""

    unit: Unit
    shortfall: Shortfall
    failed_plan: Shortfall | None = None
    """Why preemption would not help; `None` if it was not tried."""

    @property
    def refusal(self) -> Refusal:
        return self.shortfall.refusal

    @property
    def lacks_only_room(self) -> bool:
        """Whether more nodes or fewer pods might start the unit."""
        return not any(reason.is_about_pod for reason in self.refusal.nodes_by_reason)


class Cycle:
    """Takes a unit through the ways to get room, the gentlest first."""

    def __init__(
        self,
        holds: Holds,
        displacement: Displacement,
        preemption: Preemption,
        plans: Plans,
        ends: Ends,
    ) -> None:
        self._plans = plans
        self._holds = holds
        self._placer = holds.placer
        self._ledger = holds.placer.ledger
        self._displacement = displacement
        self._preemption = preemption
        self._ends = ends
        holds.listeners.append(self._on_set)

    def schedule(
        self,
        nominee: Nominee,
        unit: Unit,
        seat: Seat[C],
        rights: Rights,
        known: Shortfall | None = None,
    ) -> Seated[C] | Nominated | Refused:
        """Take room that was promised, else free room, else a lesser nomination's, else preempt.

        `known` is as for `place_unit`. Raises `PluginFailed`.
        """
        if (held := nominee.nomination) is not None:
            if self._serves(held, unit):
                seats = self._take_room(held, unit, seat)
                return Seated(seats) if seats else Nominated()
            self._holds.release(held)

        placed = place_unit(self._placer, unit, seat, known=known)
        if isinstance(placed, Shortfall) and self._plans and self._plans.make_way([unit]):
            placed = place_unit(self._placer, unit, seat)
        if not isinstance(placed, Shortfall):
            return Seated(placed)

        refused = Refused(unit, placed)
        if not (refused.lacks_only_room and self.outranks_some(unit)) or self.awaits_nodes(unit):
            return refused
        displace, lesser = self._displacement.displace, self._displacement.lesser
        if rights.may_displace and (seats := displace(unit, seat)):
            return Seated(seats)

        # One that may evict nobody still takes a lesser nomination whose victims are leaving.
        while rights.may_preempt or (rights.may_displace and lesser(unit.owner, unit.priority)):
            plan = self._plan_in_time(unit, rights.preemptor(unit))
            if isinstance(plan, Shortfall):
                self._ends.count_from_now(unit)
                return refused._replace(failed_plan=plan)
            nominee.nomination = self._preemption.carry_out(
                plan, nominee.holder, nominee, on_failure=nominee.cannot_evict, rank=nominee.rank
            )
            if nominee.nomination is not None:
                return Nominated(plan, placed)
            self._ends.count_from_now(unit)
            # It ousted a nomination whose victims it had counted on. Plan again at once, or the
            # ousted would take the same room again, and so on for ever.
        return refused

    def outranks_some(self, unit: Unit) -> bool:
        """Whether any pod or nomination has a lower priority."""
        return unit.priority > self._preemption.candidates.lowest_priority

    def awaits_nodes(self, unit: Unit) -> bool:
        """Whether a node is on order for the unit, which then takes nobody's room."""
        return self._placer.access.has_ordered_for(each.who for each in unit.pod_sets)

    def is_preemption_on(self, unit: Unit) -> bool:
        """Whether the profiles of all the unit's pods have `DefaultPreemption`."""
        return all(self._placer.profile(each.who.shape).preempts for each in unit.pod_sets)

    def _plan_in_time(self, unit: Unit, preemptor: Preemptor) -> PreemptionPlan | Shortfall:
        """Choose victims for a unit whose limit begins only when they are gone."""
        plan = self._preemption.plan(unit, preemptor)
        if isinstance(plan, Shortfall):
            return plan
        is_later = self._ends.put_off(unit, self._preemption.free_at(plan))
        if is_later and self._placer.ahead is not None:
            # It may now run into a plan, a booking or maintenance.
            return self._preemption.plan(unit, preemptor)
        return plan

    def _on_set(self, held: HoldSet[Any], _: Change) -> None:
        if held.policy is NOMINATION and held.is_over:
            self._ends.count_from_now(held.unit)

    def _serves(self, held: HoldSet[Any], unit: Unit) -> bool:
        """Whether a nomination's holds are still just what the unit needs."""
        wanted = {each.key: each for each in unit.pod_sets}
        lacking, holds = Counter(unit.minimum_by_name), held.holds
        for hold in holds:
            pod_set = wanted.get(held.key_of(hold))
            if pod_set is None or pod_set.who.shape is not hold.shape or hold.standing is None:
                return False
            lacking[pod_set.name] -= 1
        is_whole = len(holds) >= unit.needed and not +lacking
        return is_whole and is_kept_by(self._ledger, unit, held.rows)

    def _take_room(
        self, held: HoldSet[Any], unit: Unit, seat: Seat[C]
    ) -> list[tuple[PodSet, C]] | None:
        """Seat the unit in its holds once all victims are gone, or else in other free room."""
        if self._holds.has_pods_to_await(held):
            among = self._ledger.nodes.everywhere()
            among[[each.row.index for each in held.awaits]] = False
            unit = unit._replace(scope=unit.scope._replace(among=among))
        elif seats := self._take_holds(held, unit, seat):
            return seats
        with self._ledger.transaction() as transaction:
            self._holds.take_off(held)
            if isinstance(placed := place_unit(self._placer, unit, seat), Shortfall):
                return None
            self._holds.release(held)
            transaction.keep()
        return placed

    def _take_holds(
        self, held: HoldSet[Any], unit: Unit, seat: Seat[C]
    ) -> list[tuple[PodSet, C]] | None:
        members, seats = {each.key: each for each in unit.pod_sets}, []
        with self._ledger.transaction() as transaction:
            for hold in held:
                self._holds.take_off((hold,))
                member = members[held.key_of(hold)]
                if (spot := self._placer.find_on(member.who, hold.row, unit.scope)) is None:
                    return None
                seats.append((member, seat(member, spot)))
            self._holds.release(held)
            transaction.keep()
        return seats
