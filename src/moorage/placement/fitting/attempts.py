"""Seats a unit's pods one by one within one set of nodes, for `placing.place_unit`."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Generic

from moorage.kube.limits import HOLDS
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Scope
from moorage.placement.fitting.blocks import Runs, SpreadRounds, widened
from moorage.placement.placer import Placer
from moorage.placement.refusal import Refusal
from moorage.placement.units import C, Find, PodSet, Seat, Shortfall, Unit, bulk
from moorage.placement.verdict import refusal


def place_within(
    placer: Placer,
    unit: Unit,
    seat: Seat[C],
    scope: Scope,
    finder: Callable[[], Find] | None = None,
    block: int = 1,
    run: int = 1,
) -> list[tuple[PodSet, C]] | Shortfall:
    """Seat the unit's minimum within `scope`, or nobody. The unit's own topology is not looked at.

    The largest pods go first. If one is left over, a few other orders are tried.
    `finder` gives each attempt something to use in place of `placer.find`. Each seat is for
    `block` pods at the most. With one pod to a seat, `run` alike pods in a row may share a search.
    """
    order = sorted(unit.pod_sets, key=lambda each: bulk(each.who.shape), reverse=True)

    def attempt(pod_sets: list[PodSet]) -> "list[tuple[PodSet, C]] | Shortfall":
        find = finder() if finder else placer.find
        if run > 1:
            find = Runs(placer, find, run).find
        return _Attempt(placer, unit, seat, scope, find, block).run(pod_sets)

    first = attempt(order)
    if not isinstance(first, Shortfall) or (stuck := first.pod_set) is None:
        return first
    best = first
    for other in _other_orders(unit, order, stuck):
        placed = attempt(other)
        if not isinstance(placed, Shortfall):
            return placed
        best = placed if placed.placed > best.placed else best
    return best


def _other_orders(unit: Unit, order: list[PodSet], stuck: PodSet) -> Iterator[list[PodSet]]:
    if all(_are_alike(stuck.who.shape, each.who.shape) for each in order):
        return
    if stuck is not order[0]:
        # An earlier member may have taken the only node that suits this one.
        yield sorted(order, key=lambda each: not _are_alike(each.who.shape, stuck.who.shape))
    has_choice = unit.needed < sum(each.size for each in order)
    if has_choice and bulk(order[0].who.shape) != bulk(order[-1].who.shape):
        # The minimum may be within reach only if the largest are left out.
        yield sorted(order, key=lambda each: bulk(each.who.shape))


def _are_alike(one: Shape, other: Shape) -> bool:
    """Whether two pods are the same to placement.

    The pods of an indexed Job differ in a label, which matters only to rules about peers.
    """
    return one is other or (
        one.row_key == other.row_key
        and not any(each.affinity_terms or each.spreads or each.volumes for each in (one, other))
    )


class _Attempt(Generic[C]):
    """One try at seating a unit's minimum, with its pod sets in one order."""

    def __init__(
        self, placer: Placer, unit: Unit, seat: Seat[C], scope: Scope, find: Find, block: int
    ) -> None:
        self._block = block
        self._count = 0
        self._find = find
        self._placer = placer
        self._seat = seat
        self._scope = scope
        self._needed = unit.needed
        self._lacking = Counter(unit.minimum_by_name)
        self._placed: list[tuple[PodSet, C]] = []

    def run(self, order: list[PodSet]) -> list[tuple[PodSet, C]] | Shortfall:
        left = [each.size for each in order]
        with self._placer.ledger.transaction() as transaction:
            before = -1
            # A member that failed may have affinity to one that came after it.
            while self._is_short() and self._count > before:
                before = self._count
                for named_only in (True, False) if +self._lacking else (False,):
                    for index, pod_set in enumerate(order):
                        left[index] -= self._fill(pod_set, left[index], named_only=named_only)
            if self._is_short():
                return self._shortfall([each for each, n in zip(order, left, strict=True) if n])
            transaction.keep()
        return self._placed

    def _is_short(self) -> bool:
        return self._count < self._needed or bool(+self._lacking)

    def _fill(self, pod_set: PodSet, left: int, *, named_only: bool) -> int:
        wanted = self._lacking[pod_set.name] if named_only else self._needed - self._count
        count, wanted, scope = 0, min(left, wanted), pod_set.scope or self._scope
        if self._block > 1:
            count = self._fill_in_blocks(pod_set, wanted, scope)
        else:
            while count < wanted and (spot := self._find(pod_set.who, scope)) is not None:
                self._placed.append((pod_set, self._seat(pod_set, spot)))
                count += 1
        if count:
            self._count += count
            self._lacking[pod_set.name] -= count
        return count

    def _fill_in_blocks(self, pod_set: PodSet, wanted: int, scope: Scope) -> int:
        who, left = pod_set.who, wanted
        rounds = SpreadRounds(self._placer, who, scope, self._block)
        while left and len(self._placed) < HOLDS.most and (found := self._find(who, scope)):
            spot = widened(self._placer, who, found, scope, min(self._block, left))
            self._placed.append((pod_set, self._seat(pod_set, spot)))
            left -= spot.pods
            for block in rounds.after(spot, left):
                self._placed.append((pod_set, self._seat(pod_set, block)))
                left -= block.pods
        return wanted - left

    def _shortfall(self, unplaced: list[PodSet]) -> Shortfall:
        if lacking := +self._lacking:
            unplaced = [each for each in unplaced if each.name in lacking]
        placed = self._count
        if not unplaced:
            return Shortfall(placed, self._needed, None, Refusal.because("too few pods exist"))
        stuck = unplaced[0]
        if self._block > 1 and len(self._placed) >= HOLDS.most:
            too_many = Refusal.because(f"the limit is {HOLDS.most} {HOLDS.what}")
            return Shortfall(placed, self._needed, None, too_many)
        why = refusal(self._placer, stuck.who, stuck.scope or self._scope)
        return Shortfall(placed, self._needed, stuck, why)
