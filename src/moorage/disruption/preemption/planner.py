"""Plans a whole unit's preemption, or says why there is none.

A plan is an ordinary placement in the *soon* view, inside a trial:

1. Pods that are leaving anyway, and will be gone in time, count as gone.
2. `place_unit` seats a trial hold for each member. Each attempt finds its spots through a new
   `Search`, which evicts on paper where no room is free.
3. Victims that later members' victims have made needless are spared, most important first.
4. The trial is undone, and only the seats and the victims are returned.
"""

import math
from collections.abc import Collection, Iterable
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.candidates import Candidates
from moorage.disruption.preemption.eligibility import Eligibility, Preemptor
from moorage.disruption.preemption.search import Search
from moorage.disruption.preemption.victims import NodeSearch
from moorage.holds.departures import Departures, set_staying
from moorage.holds.policy import TRIAL
from moorage.holds.soundness import still_fits
from moorage.kube.quantity import LARGEST
from moorage.kube.times import seconds_of
from moorage.ledger.arrays import Floats, Mask
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.fitting.domains import elsewhere
from moorage.placement.placer import Placer, Spot
from moorage.placement.placing import place_unit
from moorage.placement.refusal import Reason, Refusal, Subject
from moorage.placement.rules.room import insufficient
from moorage.placement.units import Find, PodSet, Shortfall, Unit
from moorage.placement.verdict import Verdict

MOST_DOMAINS_WEIGHED = 16

_NOT_HELPFUL = Reason("Preemption is not helpful for scheduling", Subject.NODE)
_NO_VICTIMS = Reason("No preemption victims found for incoming pod", Subject.ROOM)


class PreemptionPlan(NamedTuple):
    """Where a unit's pods would go, and whom that would evict.

    Good until the ledger changes. The seats fit `View.SOON` once the victims are leaving.
    """

    unit: Unit
    seats: list[tuple[PodSet, Spot]]
    victims: dict[PlacedPod, Applicant]
    """Each with the member that it makes room for. With none, the unit only has to wait."""
    broken: list[Gang]
    """The gangs that go whole."""
    overspent: set[str]
    """The UIDs of the budgets that it breaks."""

    def __str__(self) -> str:
        nodes = list(dict.fromkeys(spot.row.name for _, spot in self.seats))
        where = f"node {nodes[0]}" if len(nodes) == 1 else f"{len(nodes)} nodes"
        if not self.victims:
            return f"waiting for pods that are leaving {where}."
        return f"found a placement on {where}, preempting {len(self.victims)} pod(s)."


class Planner:
    """Chooses the victims for a unit, and changes nothing."""

    def __init__(self, cluster: Cluster, placer: Placer, departures: Departures) -> None:
        self._departures = departures
        self._cluster = cluster
        self._placer = placer
        self._ledger = placer.ledger
        self.eligibility = Eligibility(cluster)
        self.candidates = Candidates(cluster, placer.ledger, self.eligibility, departures)

    def plan(
        self,
        unit: Unit,
        preemptor: Preemptor,
        gone_by: float = math.inf,
    ) -> PreemptionPlan | Shortfall:
        """Find the cheapest victims, counting on no pod that goes later than `gone_by`.

        A unit that requires a level of a tree clears the domain that loses least work. Nothing
        changes. Raises `PluginFailed`.
        """
        best = last = self._plan(unit, preemptor, gone_by)
        for _ in range(MOST_DOMAINS_WEIGHED - 1):
            if isinstance(best, Shortfall) or isinstance(last, Shortfall) or not best.victims:
                break
            rows = (spot.row for _, spot in last.seats)
            if (other := elsewhere(self._ledger, last.unit, rows)) is None:
                break
            last = self._plan(other, preemptor, gone_by)
            if not isinstance(last, Shortfall) and self._cost(last) < self._cost(best):
                best = last._replace(unit=unit)
        return best

    def work_lost(self, victims: Collection[PlacedPod]) -> tuple[float, int]:
        """Return the seconds that these pods have run in all, and how many they are."""
        now = self._cluster.clock.now
        starts = (each.pod.status.start_time for each in victims)
        return sum(now - seconds_of(each) for each in starts if each), len(victims)

    def _cost(self, plan: PreemptionPlan) -> tuple[float, ...]:
        priorities = (self.eligibility.priority(each.pod) for each in plan.victims)
        top = max(priorities, default=-math.inf)
        return len(plan.overspent), top, *self.work_lost(plan.victims)

    def _plan(self, unit: Unit, preemptor: Preemptor, gone_by: float) -> PreemptionPlan | Shortfall:
        placer, ledger, candidates = self._placer, self._ledger, self.candidates
        candidates.refresh()
        evictable, ahead = candidates.evictable(preemptor), unit.viewed(View.SOON)
        searches: list[Search] = []
        spots: dict[Hold, Spot] = {}

        def finder() -> Find:
            on_node = NodeSearch(self._cluster, ledger, self.eligibility, preemptor)
            searches[:] = [Search(placer, candidates, on_node, evictable)]
            return searches[0].find

        def seat(pod_set: PodSet, spot: Spot) -> Hold:
            hold = placer.hold(pod_set.who, spot, TRIAL, unit.owner, waits_for_victims=True)
            spots[hold] = spot
            return hold

        with self._departures.counting_on(gone_by=gone_by):
            placed = place_unit(
                placer,
                ahead,
                seat,
                finder=finder,
                room=lambda name: self._room(name, evictable),
                in_blocks=any(each.size > 1 for each in unit.pod_sets),
            )
            if isinstance(placed, Shortfall):
                return placed
            [search] = searches
            self._spare_the_needless(search, [hold for _, hold in placed], ahead.scope)
        seats = [(pod_set, spots[hold]) for pod_set, hold in placed]
        return PreemptionPlan(
            unit, seats, search.victims, search.broken, self._overspent(search.victims)
        )

    def reclaimable(self, preemptor: Preemptor, resource: str) -> Floats:
        """What each node has free, or could free for the preemptor."""
        self.candidates.refresh()
        return self._room(resource, self.candidates.evictable(preemptor))

    def why_not(self, who: Applicant, preemptor: Preemptor, found: Verdict) -> str:
        """Say why a lone pod has no plan, in kube-scheduler's words.

        `found` is why the pod has no node.
        """
        columns, asked = self._ledger.columns, self._placer.profile(who.shape).checked(who.shape)
        curable = found.curable
        for name, amount in asked.items():
            curable &= columns[name].capacity >= min(amount, LARGEST)
        nodes = {_NOT_HELPFUL: found.asked > curable, _NO_VICTIMS: curable}
        if preemptor.priority > self.candidates.lowest_priority:
            self.candidates.refresh()
            evictable = self.candidates.evictable(preemptor)
            tried = curable & evictable.any(axis=0)
            nodes[_NO_VICTIMS], otherwise = curable > tried, tried.copy()
            for name, amount in asked.items():
                nodes[insufficient(name)] = short = tried & (self._room(name, evictable) < amount)
                otherwise &= ~short
            for reason, refused in found.refused.items():
                nodes[reason] = nodes.get(reason, False) | (refused & otherwise)
        counts = {reason: n for reason, mask in nodes.items() if (n := int(mask.sum()))}
        return Refusal.counting(int(found.asked.sum()), counts).message

    def _room(self, resource: str, evictable: Mask) -> Floats:
        taken: Floats = (self.candidates.requests(resource) * evictable).sum(axis=0)
        return taken + self._ledger.columns[resource].free_soon

    def _spare_the_needless(self, search: Search, holds: list[Hold], scope: Scope) -> None:
        """Put back the victims that the unit can do without.

        A later member's victims may have freed enough for an earlier member too.
        """
        if len(holds) < 2 or any(hold.shape.affinity_terms or hold.shape.spreads for hold in holds):
            return
        by_row: dict[Row, list[Hold]] = {}
        for hold in holds:
            by_row.setdefault(hold.row, []).append(hold)
        for victim in sorted(search.victims, key=self.eligibility.importance):
            is_bound_to_go = (
                victim.shape.affinity_terms or self._cluster.gangs.of(victim.pod) in search.broken
            )
            if is_bound_to_go or (
                len(beside := by_row.get(victim.row, [])) < 2 and not search.broken
            ):
                continue
            if self._would_overdraw(victim, beside):
                continue
            with self._ledger.transaction() as transaction:
                set_staying(self._ledger, victim, stays=True)
                if all(still_fits(self._placer, hold, scope) for hold in beside):
                    transaction.keep()
                    del search.victims[victim]

    def _would_overdraw(self, victim: PlacedPod, holds: list[Hold]) -> bool:
        """A quick yes, where amounts alone show that the victim cannot stay beside the holds."""
        row = victim.row
        is_plain = sum(type(each) is Hold for each in row.occupants) == len(holds)
        return is_plain and any(
            row.soon.get(name, 0) + victim.amounts.get(name, 0) > row.capacity.get(name, 0)
            for hold in holds[:1]
            for name in self._placer.profile(hold.shape).checked(hold.shape)
        )

    def _overspent(self, victims: Iterable[PlacedPod]) -> set[str]:
        budgets, left = self._cluster.budgets, dict[str, int]()
        for victim in victims:
            for budget in budgets.charged_by(victim.pod):
                uid = budget.metadata.uid
                left[uid] = left.get(uid, budgets.allowance(budget)) - 1
        return {uid for uid, count in left.items() if count < 0}
