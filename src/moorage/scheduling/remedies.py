"""The ways in which a bid can get room: free, from a lesser nomination, or from victims."""

from collections.abc import Collection

from moorage.disruption.preemption.planner import PreemptionPlan
from moorage.disruption.preemption.victims import set_staying
from moorage.feature import Core
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.placement.applicant import ANYWHERE, Applicant, Scope
from moorage.placement.placer import Spot
from moorage.placement.placing import place_unit
from moorage.placement.units import PodSet, Shortfall
from moorage.scheduling.pending import Bid


class Remedies:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._ledger = core.ledger
        self._placer = core.placer
        self.residents = core.preemption.planner.residents

    def is_stranger(self, bid: Bid) -> bool:
        return not any(self._core.access.to(each.who, ANYWHERE) for each in bid.unit.pod_sets)

    def outranks_some(self, bid: Bid) -> bool:
        return bid.preemptor.priority > self.residents.lowest_priority

    def could_use(self, priority: int, who: Applicant, row: Row) -> bool:
        asked = self._placer.profile(who.shape).checked(who.shape)
        return self.residents.could_free(asked, priority, row)

    def is_on(self, bid: Bid) -> bool:
        return all(self._placer.profile(each.who.shape).preempts for each in bid.unit.pod_sets)

    def may_preempt(self, bid: Bid) -> bool:
        return bid.may_preempt and self.is_on(bid) and not self._awaits_nodes(bid)

    def seat(
        self, bid: Bid, scope: Scope = ANYWHERE, known: Shortfall | None = None
    ) -> list[PlacedPod] | Shortfall:
        """In room that is free."""
        placer = self._placer
        placed = place_unit(
            placer,
            bid.unit._replace(scope=scope),
            lambda each, spot: placer.seat(each.who, spot),
            known=known,
        )
        return placed if isinstance(placed, Shortfall) else [occupant for _, occupant in placed]

    def displace(self, bid: Bid) -> list[PlacedPod] | None:
        """Seat it in room that is free but for nominations of lower priority."""
        if not (rivals := self._rivals(bid)) or self._awaits_nodes(bid):
            return None
        placer, spots = self._placer, dict[PlacedPod, Spot]()

        def seat(pod_set: PodSet, spot: Spot) -> PlacedPod:
            occupant = placer.seat(pod_set.who, spot)
            spots[occupant] = spot
            return occupant

        with self._ledger.transaction():
            self._ledger.lift(rivals)
            placed = place_unit(placer, bid.unit, seat)
        if isinstance(placed, Shortfall):
            return None
        occupants = [placer.seat(pod_set.who, spots[occupant]) for pod_set, occupant in placed]
        self.oust(bid, occupants)
        return occupants

    def plan(self, bid: Bid) -> PreemptionPlan | Shortfall:
        """Nothing changes."""
        plan, rivals = self._core.preemption.plan, self._rivals(bid)
        if rivals:
            harmless = bid.preemptor._replace(priority=-(2**31))
            if not isinstance(found := plan(bid.unit, harmless), Shortfall):
                return found
        with self._ledger.transaction():
            self._ledger.lift(rivals)
            # Or it would oust them in vain, they would plan again, and so on for ever.
            if spared := self._core.evictor.spared_without(hold.pod for hold in rivals):
                with self._ledger.transaction():
                    for occupant in spared:
                        set_staying(self._ledger, occupant, stays=True)
                    alone = plan(bid.unit, bid.preemptor)
                if isinstance(alone, Shortfall):
                    return alone
            return plan(bid.unit, bid.preemptor)

    def oust(self, bid: Bid, occupants: Collection[Occupant]) -> bool:
        """Whether any lesser nomination had to go. Its victims then stay, if they still can."""
        ousted = self._core.preemption.rivals.oust(
            bid.unit.owner, bid.preemptor.priority, occupants
        )
        for hold in ousted:
            self._core.evictor.cancel_for(hold.pod)
        return bool(ousted)

    def describe(self, plan: PreemptionPlan) -> str:
        nodes = list(dict.fromkeys(spot.row.name for _, spot in plan.seats))
        where = f"node {nodes[0]}" if len(nodes) == 1 else f"{len(nodes)} nodes"
        if not plan.victims:
            return f"waiting for pods that are leaving {where}."
        return f"found a placement on {where}, preempting {len(plan.victims)} pod(s)."

    def _awaits_nodes(self, bid: Bid) -> bool:
        return self._core.access.has_ordered_for(each.who for each in bid.unit.pod_sets)

    def _rivals(self, bid: Bid) -> list[Hold]:
        return self._core.preemption.rivals.of(bid.unit.owner, bid.preemptor.priority)
