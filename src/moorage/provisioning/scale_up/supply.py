"""Places a unit with the help of the node groups: all of its minimum, or nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TypeVar

from moorage.cluster.gang_rules import Topology
from moorage.feature import Core
from moorage.kube.node import HOSTNAME, Node
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import ANYWHERE, AS_STRANGER, Scope
from moorage.placement.fitting.bounds import most_pods
from moorage.placement.fitting.excess import past_a_limit
from moorage.placement.placing import place_unit, with_implied_topology
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Seat, Shortfall, Unit, pods_in, spelled_out
from moorage.placement.verdict import refusal
from moorage.provisioning.groups.limits import GrowthLimits
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodePhase
from moorage.provisioning.scale_up.domains import ANY_DOMAIN, GrowthDomain, domains_for
from moorage.provisioning.scale_up.estimates import Estimator
from moorage.provisioning.scale_up.packing import Load
from moorage.provisioning.scale_up.placing import Placing, TooManySeats, on_ready

C = TypeVar("C", bound=Occupant)


class Supply:
    """The `NodeSupply`: places units on Ready nodes, on nodes to come, and on nodes that it plans.

    It only plans. The rows that it adds are undone with the transaction, and cost nothing until
    they are bought.
    """

    def __init__(
        self, core: Core, groups: NodeGroups, limits: GrowthLimits, estimator: Estimator
    ) -> None:
        self.core = core
        self.groups = groups
        self.limits = limits
        self.estimator = estimator
        self.listeners = groups.on_change

    def place(self, unit: Unit, seat: Seat[C]) -> list[tuple[PodSet, C]] | Shortfall:
        """Seat the unit's minimum, and on new nodes as many more pods as can be had.

        A unit with a topology, stated or implied by affinity to itself, goes into a domain that
        has room already, or else into the one whose new nodes are of most weight, and fewest.
        """
        placer, nodes = self.core.placer, self.core.ledger.nodes
        self.groups.forget_undone()
        if (excess := self._excess(unit, unit.scope, may_grow=True)) is not None:
            return excess
        unit = unit._replace(pod_sets=spelled_out(self.core.ledger, unit.pod_sets))
        if unit.needed > 1 and not (unit.topology and unit.topology.gatherings):
            unit = with_implied_topology(placer, unit)
        if unit.topology is None:
            return self._place_within(unit, seat, ANY_DOMAIN)
        as_it_is = place_unit(
            placer, unit._replace(scope=on_ready(nodes, unit.scope)), seat, in_blocks=True
        )
        if not isinstance(as_it_is, Shortfall):
            return as_it_is
        if gatherings := unit.topology.gatherings:
            # Nobody knows in which domains an ordered node will be, so only a mere wish gives way.
            if any(each.is_binding for each in gatherings):
                return as_it_is
            rest = unit.topology._replace(gathering=None, parts=())
            return self.place(unit._replace(topology=None if rest == Topology() else rest), seat)
        models = filter(None, map(self.groups.model, self.groups.by_id.values()))
        domains = domains_for(unit.topology, unit.pins, (model.whole for model in models))
        if HOSTNAME in unit.topology.required:
            return self._place_on_one_node(unit, seat, domains) or as_it_is
        return self._place_in_cheapest(unit, seat, domains) if domains else as_it_is

    def growth(self) -> Counter[str]:
        """Sum what the nodes would offer that the groups lack of their maximum sizes."""
        nodes = self.core.cluster.store[Node]
        sizes = Counter(self.groups.group_of(node.metadata.name) for node in nodes)
        total: Counter[str] = Counter()
        for group in self.groups.by_id.values():
            lacking = 0 if group.spec.pause else group.spec.max_size - sizes[group]
            lacking = min([lacking, *(each.nodes for each in self.limits.of_pool(group))])
            if lacking > 0 and (model := self.groups.model(group)) is not None:
                room = model.at_most(self.core.ledger.backed_resources).allocatable
                total.update({name: n * lacking for name, n in room.items()})
        return total

    def place_on_ready(self, unit: Unit, seat: Seat[C]) -> list[tuple[PodSet, C]] | Shortfall:
        """Seat the unit on Ready nodes alone, outside every hold."""
        scope = on_ready(self.core.ledger.nodes, AS_STRANGER)
        return self._excess(unit, scope, may_grow=False) or place_unit(
            self.core.placer, unit._replace(scope=scope), seat, in_blocks=True
        )

    def place_each(self, pod_sets: Sequence[PodSet], seat: Seat[C]) -> list[tuple[PodSet, C]]:
        """Seat as many as can be had of pods that are independent and fit no present node."""
        self.groups.forget_undone()
        placing = self._placing(
            Load(self.core.placer, self.groups.shunned_by, pod_sets, ANYWHERE), seat
        )
        with self.core.ledger.transaction() as transaction:
            placing.run(uses_present=False, wants_all=False)
            transaction.keep()
        return placing.placed

    def _place_in_cheapest(
        self, unit: Unit, seat: Seat[C], domains: list[GrowthDomain]
    ) -> list[tuple[PodSet, C]] | Shortfall:
        """Prefer a domain that needs no new node, then groups of more weight, then fewer nodes."""

        def cost(domain: GrowthDomain) -> tuple[bool, float, int]:
            with self.core.ledger.transaction():
                if isinstance(placed := self._place_within(unit, seat, domain), Shortfall):
                    return True, 0, -placed.placed
                coming = map(self.groups.coming, {occupant.row for _, occupant in placed})
                planned = [new for new in coming if new and new.phase is NodePhase.PLANNED]
                weight = min((new.group.spec.weight for new in planned), default=math.inf)
                return False, -weight, len(planned)

        return self._place_within(unit, seat, min(domains, key=cost) if domains[1:] else domains[0])

    def _place_on_one_node(
        self, unit: Unit, seat: Seat[C], domains: list[GrowthDomain]
    ) -> list[tuple[PodSet, C]] | None:
        """Try the nodes that are coming, and then one new node of each group."""
        placer, ledger, now = self.core.placer, self.core.ledger, self.core.cluster.clock.now

        def place_on(rows: list[Row]) -> list[tuple[PodSet, C]] | None:
            among = ledger.nodes.nowhere().copy()
            among[[row.index for row in rows]] = True
            scope = unit.scope._replace(among=among, with_ordered=True)
            placed = place_unit(placer, unit._replace(scope=scope), seat)
            return None if isinstance(placed, Shortfall) else placed

        awake = (each for each in self.groups.by_id.values() if each.resting_until <= now)
        if placed := place_on([row for group in awake for row in group.coming]):
            return placed
        load = partial(Load, placer, self.groups.shunned_by, unit.pod_sets, unit.scope)
        able = [each.group for it in domains for each in self.estimator.ranked(load(it), 0)]
        for group in sorted(able, key=lambda each: -each.spec.weight):
            with ledger.transaction() as transaction:
                if placed := place_on([self.groups.plan(group).row]):
                    transaction.keep()
                    return placed
            self.groups.forget_undone()
        return None

    def _place_within(
        self, unit: Unit, seat: Seat[C], domain: GrowthDomain
    ) -> list[tuple[PodSet, C]] | Shortfall:
        self.groups.forget_undone()
        load = partial(
            Load, self.core.placer, self.groups.shunned_by, scope=unit.scope, domain=domain
        )
        first = self._attempt(unit, load(unit.pod_sets), seat)
        if not isinstance(first, Shortfall) or first.pod_set is None:
            return first
        shapes = {each.who.shape for each in unit.pod_sets}
        retries: list[tuple[Sequence[PodSet], PodSet | None, bool]] = []
        if len(shapes) > 1:
            # The others may have taken the only nodes that suit the pod that was left over.
            retries.append((unit.pod_sets, first.pod_set, True))
        if any(term.kind == "require" for shape in shapes for term in shape.affinity_terms):
            # The first pods may have tied the rest to a zone in which no group can grow.
            retries.append((unit.pod_sets, None, False))
        if len(shapes) > 1 and unit.minimum is not None:
            retries.append((_smallest(unit), None, True))
        for pod_sets, favourite, uses_present in retries:
            again = self._attempt(unit, load(pod_sets), seat, favourite, uses_present=uses_present)
            if not isinstance(again, Shortfall):
                return again
        return first

    def _placing(self, load: Load, seat: Seat[C]) -> Placing[C]:
        return Placing(self.core, self.groups, self.limits, self.estimator, load, seat)

    def _attempt(
        self,
        unit: Unit,
        load: Load,
        seat: Seat[C],
        favourite: PodSet | None = None,
        *,
        uses_present: bool = True,
    ) -> list[tuple[PodSet, C]] | Shortfall:
        for number, batch in enumerate(load.batches):
            if any(each is favourite for each in batch.pod_sets):
                load.first = number
        placing, needed = self._placing(load, seat), unit.needed
        try:
            with self.core.ledger.transaction() as transaction:
                placing.run(uses_present=uses_present, wants_all=True, needed=needed)
                lacking = Counter(unit.minimum_by_name)
                for pod_set, occupant in placing.placed if lacking else ():
                    lacking[pod_set.name] -= occupant.pods
                if pods_in(placing.placed) >= needed and not +lacking:
                    transaction.keep()
                    return placing.placed
                short = placing.shortfall(needed, set(+lacking))
        except TooManySeats as error:
            short = Shortfall(pods_in(placing.placed), needed, None, Refusal.because(str(error)))
        self.groups.forget_undone()
        return short

    def _excess(self, unit: Unit, scope: Scope, *, may_grow: bool) -> Shortfall | None:
        """Refuse, by arithmetic alone, a count that cannot fit. `count` has no upper bound."""
        needed = unit.needed
        if (excess := past_a_limit(self.core.placer, unit)) is not None:
            return excess
        spare = sum(each.size for each in unit.pod_sets) - needed
        for pod_set in unit.pod_sets:
            if pod_set.who.shape.unsupported and pod_set.size > spare:
                return Shortfall(0, needed, pod_set, refusal(self.core.placer, pod_set.who, scope))
            if pod_set.size - spare < 2:
                continue
            here = self._most_pods(pod_set, scope._replace(with_ordered=may_grow))
            if pod_set.size - spare <= here:
                continue
            if pod_set.size - spare > here + (self.estimator.most_pods(pod_set) if may_grow else 0):
                ready = on_ready(self.core.ledger.nodes, pod_set.scope or scope)
                why = refusal(self.core.placer, pod_set.who, ready)
                room = f"the nodes have room for at most {here}"
                return Shortfall(here, needed, pod_set, why._replace(message=room) if here else why)
        return None

    def _most_pods(self, pod_set: PodSet, scope: Scope) -> int:
        who, placer, ledger = pod_set.who, self.core.placer, self.core.ledger
        if placer.access.to(who, pod_set.scope or scope):
            return pod_set.size
        usable, columns = ledger.nodes.ready | ledger.nodes.ordered, ledger.columns
        return most_pods(placer, pod_set, scope, lambda n: columns[n].room(scope.view), usable)


def _smallest(unit: Unit) -> list[PodSet]:
    """The least that makes up the unit's minimum."""
    by_size = sorted(unit.pod_sets, key=lambda each: sorted(each.who.shape.requests.items()))
    lacking, wanted = Counter(unit.minimum_by_name), unit.needed
    counts = []
    for pod_set in by_size:
        counts.append(min(pod_set.size, lacking[pod_set.name]))
        lacking[pod_set.name] -= counts[-1]
    wanted -= sum(counts)
    for index, pod_set in enumerate(by_size):
        more = max(0, min(pod_set.size - counts[index], wanted))
        counts[index] += more
        wanted -= more
    return [each._replace(size=count) for each, count in zip(by_size, counts, strict=True) if count]
