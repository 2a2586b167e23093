"""Places a unit on Ready nodes, then on nodes that are coming, then on nodes that it plans."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import numpy as np

from moorage.feature import Core
from moorage.ledger.arrays import Ints, Mask, grown
from moorage.ledger.claims import Claim
from moorage.ledger.nodes import Nodes, Row
from moorage.placement.applicant import ANYWHERE, AS_STRANGER, Scope
from moorage.placement.placer import Spot
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Seat, Shortfall, Unit, place_unit
from moorage.placement.verdict import refusal
from moorage.provisioning.estimates import Estimate, Estimator
from moorage.provisioning.fleet import Fleet
from moorage.provisioning.packing import Load, counted

C = TypeVar("C", bound=Claim)

MOST_PODS = 150_000
"""In one unit. It is as many as Kubernetes supports in a whole cluster."""

_NOT_READY = "node(s) were not ready"


class Supply:
    """It only plans: the rows that it adds are undone with the transaction, and cost nothing
    until they are bought."""

    def __init__(self, core: Core, fleet: Fleet, estimator: Estimator) -> None:
        self.core = core
        self.fleet = fleet
        self.estimator = estimator
        self.listeners = fleet.on_change

    def place(
        self, unit: Unit, seat: Seat[C], scope: Scope = ANYWHERE
    ) -> list[tuple[PodSet, C]] | Shortfall:
        """Like `place_unit`, but with as many pods beyond the minimum as can be had."""
        self.fleet.forget_undone()
        if (excess := self._excess(unit, scope, may_grow=True)) is not None:
            return excess
        first = self._attempt(unit, unit.pod_sets, seat, scope)
        if not isinstance(first, Shortfall) or first.pod_set is None:
            return first
        shapes = {each.who.shape for each in unit.pod_sets}
        retries: list[tuple[Sequence[PodSet], PodSet | None, bool]] = []
        if len(shapes) > 1:
            # The others may have taken the only nodes that suit the pod that was left over.
            retries.append((unit.pod_sets, first.pod_set, True))
        if any(stance.kind == "require" for shape in shapes for stance in shape.stances):
            # The first pods may have tied the rest to a zone in which no group can grow.
            retries.append((unit.pod_sets, None, False))
        if len(shapes) > 1 and unit.minimum is not None:
            retries.append((_smallest(unit), None, True))
        for pod_sets, favourite, uses_present in retries:
            again = self._attempt(unit, pod_sets, seat, scope, favourite, uses_present=uses_present)
            if not isinstance(again, Shortfall):
                return again
        return first

    def place_on_ready(self, unit: Unit, seat: Seat[C]) -> list[tuple[PodSet, C]] | Shortfall:
        scope = on_ready(self.core.ledger.nodes, AS_STRANGER)
        return self._excess(unit, scope, may_grow=False) or place_unit(
            self.core.placer, unit, seat, scope
        )

    def place_each(self, pod_sets: Sequence[PodSet], seat: Seat[C]) -> list[tuple[PodSet, C]]:
        """As many as can be had, of pods that do not need each other and fit no present node."""
        self.fleet.forget_undone()
        placing = _Placing(self, Load(self.core.placer, pod_sets, ANYWHERE), seat)
        with self.core.ledger.transaction() as transaction:
            placing.run(uses_present=False, wants_all=False)
            transaction.keep()
        return placing.placed

    def _attempt(
        self,
        unit: Unit,
        pod_sets: Sequence[PodSet],
        seat: Seat[C],
        scope: Scope,
        favourite: PodSet | None = None,
        *,
        uses_present: bool = True,
    ) -> list[tuple[PodSet, C]] | Shortfall:
        load = Load(self.core.placer, pod_sets, scope)
        for number, batch in enumerate(load.batches):
            if any(each is favourite for each in batch.pod_sets):
                load.first = number
        placing, needed = _Placing(self, load, seat), _needed(unit)
        with self.core.ledger.transaction() as transaction:
            placing.run(uses_present=uses_present, wants_all=True, needed=needed)
            lacking = Counter(unit.minimum_by_name)
            lacking.subtract(pod_set.name for pod_set, _ in placing.placed)
            if len(placing.placed) >= needed and not +lacking:
                transaction.keep()
                return placing.placed
            short = placing.shortfall(needed, set(+lacking))
        self.fleet.forget_undone()
        return short

    def _excess(self, unit: Unit, scope: Scope, *, may_grow: bool) -> Shortfall | None:
        """Refuses, by arithmetic alone, a count that cannot fit. `count` has no upper bound."""
        needed = _needed(unit)
        if needed > MOST_PODS:
            largest = max(unit.pod_sets, key=lambda each: each.size)
            return Shortfall(0, needed, largest, Refusal.because(f"the limit is {MOST_PODS} pods"))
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
        if placer.offers.to(who, pod_set.scope or scope):
            return pod_set.size
        usable = placer.profile(who.shape).sheets.eligible(who, scope)
        usable = usable & (ledger.nodes.ready | ledger.nodes.ordered)
        most = np.full(np.count_nonzero(usable), pod_set.size)
        for name, amount in counted(placer, who.shape).items():
            most = np.minimum(most, ledger.columns[name].room(scope.view)[usable] // amount)
        return int(most.clip(0).sum())


class _Placing(Generic[C]):
    """One try at a load. Run it inside a transaction."""

    def __init__(self, supply: Supply, load: Load, seat: Seat[C]) -> None:
        self.placed: list[tuple[PodSet, C]] = []
        self._placer = supply.core.placer
        self._ledger = supply.core.ledger
        self._now = supply.core.cluster.clock.now
        self._fleet = supply.fleet
        self._estimator = supply.estimator
        self._load = load
        self._seat = seat
        self._added = 0

    def run(self, *, uses_present: bool, wants_all: bool, needed: int = 0) -> None:
        load = self._load
        self._use_room(uses_present)
        while load.left.any():
            estimates = self._estimator.ranked(load, self._added)
            hoped = len(self.placed) + sum(each.option.pods for each in estimates)
            if hoped < needed and load.solitary.all():
                return
            if wants_all:
                estimates.sort(key=self._incompleteness)
            if not any(self._grow(each) for each in estimates):
                return
            # Pods that were refused for spread or affinity may now be welcome on older nodes.
            if not load.solitary[load.left > 0].all():
                self._use_room(uses_present or not wants_all)

    def shortfall(self, needed: int, names: set[str]) -> Shortfall:
        load = self._load
        waiting = [batch for batch, left in zip(load.batches, load.left, strict=True) if left]
        waiting = [batch for batch in waiting if not names or batch.next.name in names]
        if not waiting:
            return Shortfall(len(self.placed), needed, None, Refusal.because("too few pods exist"))
        helped = np.zeros_like(load.left)
        for estimate in self._estimator.ranked(load, self._added):
            helped += estimate.counts
        hopeless = [batch for n, batch in enumerate(load.batches) if helped[n] < load.left[n]]
        stuck = next((batch for batch in hopeless if batch in waiting), waiting[0])
        why = refusal(self._placer, stuck.next.who, on_ready(self._ledger.nodes, stuck.scope))
        return Shortfall(len(self.placed), needed, stuck.next, why)

    def _incompleteness(self, estimate: Estimate) -> tuple[bool, bool, bool]:
        """Best is a group that takes all, and next one that splits no pod set."""
        left, counts, first = self._load.left, estimate.counts, self._load.first
        skips_first = first is not None and counts[first] < left[first]
        return (
            bool((counts < left).any()),
            skips_first,
            bool(((counts < left) & (counts > 0)).any()),
        )

    def _use_room(self, uses_present: bool) -> None:
        before = -1
        while before < len(self.placed) and self._load.left.any():
            before = len(self.placed)
            if uses_present:
                self._use_present()
            if self._load.left.any():
                self._fill(self._roomy_rows(), self._load.left)
            if self._load.solitary.all():
                return

    def _use_present(self) -> None:
        load, nodes = self._load, self._ledger.nodes
        largest = {
            name: int(self._ledger.columns[name].divisor.max(initial=1)) for name in load.resources
        }
        for number in load.order(largest).tolist():
            batch = load.batches[number]
            # Nodes to come are left out by the mask, but count as domains to spread over.
            scope = on_ready(nodes, batch.scope)._replace(with_ordered=True)
            while load.left[number] and (spot := self._placer.find(batch.next.who, scope)):
                self._put(number, spot)
                load.left[number] -= 1

    def _roomy_rows(self) -> list[Row]:
        roomy: Mask = self._ledger.nodes.ordered.copy()
        for name, least in self._load.least_asked().items():
            roomy &= self._ledger.columns[name].free_soon >= least
        coming = (self._fleet.coming(self._ledger.nodes[n]) for n in np.flatnonzero(roomy).tolist())
        return [new.row for new in coming if new and new.pool.resting_until <= self._now]

    def _fill(self, rows: Iterable[Row], left: Ints) -> None:
        orders: dict[object, Ints] = {}
        for row in rows:
            if not left.any():
                return
            new = self._fleet.coming(row)
            key = new.pool if new else None
            if key not in orders:
                orders[key] = self._load.suited_to(row, self._load.order(row.capacity))
            self._load.fill(row, orders[key], left, self._put)

    def _grow(self, estimate: Estimate) -> bool:
        rows = [self._fleet.plan(estimate.pool).row for _ in range(estimate.option.nodes)]
        left = estimate.counts.copy()
        before = -1
        while before < len(self.placed) and left.any():
            before = len(self.placed)
            self._fill(rows, left)
        self._load.left -= estimate.counts - left
        unused = [row for row in rows if not row.claims]
        for row in unused:
            self._ledger.remove_node(row)
        self._fleet.forget_undone()
        self._added += len(rows) - len(unused)
        return len(unused) < len(rows)

    def _put(self, number: int, spot: Spot) -> None:
        pod_set = self._load.batches[number].take()
        self.placed.append((pod_set, self._seat(pod_set, spot)))


def on_ready(nodes: Nodes, scope: Scope) -> Scope:
    if scope.among is None:
        return scope._replace(among=nodes.ready, outside=_NOT_READY)
    return scope._replace(among=grown(scope.among, nodes.size) & nodes.ready)


def _needed(unit: Unit) -> int:
    return sum(each.size for each in unit.pod_sets) if unit.minimum is None else unit.minimum


def _smallest(unit: Unit) -> list[PodSet]:
    """The least that makes up the unit's minimum."""
    by_size = sorted(unit.pod_sets, key=lambda each: sorted(each.who.shape.requests.items()))
    lacking, wanted = Counter(unit.minimum_by_name), _needed(unit)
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
