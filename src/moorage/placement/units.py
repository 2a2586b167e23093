"""Places pod shapes with counts and a minimum: all of that minimum, or nothing."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from moorage.kube.gpu import GPU_CORE, WHOLE_GPU
from moorage.kube.meta import Ref
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.claims import Claim
from moorage.placement.applicant import ANYWHERE, Applicant, Scope
from moorage.placement.placer import Placer, Spot
from moorage.placement.refusal import Refusal
from moorage.placement.verdict import refusal

C = TypeVar("C", bound=Claim)


class PodSet(NamedTuple):
    """Pods that are alike. A gang has one for each member."""

    who: Applicant
    size: int = 1
    name: str = ""
    """The pod set's name, or the member's role."""
    scope: Scope | None = None
    """In place of the unit's."""


class Unit(NamedTuple):
    owner: Ref
    pod_sets: Sequence[PodSet]
    minimum: int | None = None
    """How many pods to place; `None` means all."""
    minimum_by_name: Mapping[str, int] = {}
    priority: int = 0


class Shortfall(NamedTuple):
    placed: int
    """How many pods fitted."""
    needed: int
    pod_set: PodSet | None
    """The one whose pod did not; `None` if the unit has too few pods."""
    refusal: Refusal


Seat = Callable[[PodSet, Spot], C]
"""Puts one claim on the ledger, with `Placer.seat` or `Placer.hold`."""


class Supply(Protocol):
    """Places units on nodes that could be ordered, too."""

    listeners: list[Callable[[], object]]
    """Called when a node group may be able to help where it could not."""

    def place(
        self, unit: Unit, seat: Seat[C], scope: Scope = ANYWHERE
    ) -> list[tuple[PodSet, C]] | Shortfall:
        """Like `place_unit`. Rows that it adds are undone with the transaction, go when their
        last hold does, and are ordered only once a ProvisioningRequest adopts their holds."""


def place_unit(
    placer: Placer, unit: Unit, seat: Seat[C], scope: Scope = ANYWHERE
) -> list[tuple[PodSet, C]] | Shortfall:
    """On success the claims stay on the ledger; to only try, call it inside a transaction."""
    order = sorted(unit.pod_sets, key=_size, reverse=True)
    first = _Attempt(placer, unit, seat, scope).run(order)
    if not isinstance(first, Shortfall) or (stuck := first.pod_set) is None:
        return first
    if stuck.who.shape is order[0].who.shape:
        return first
    # An earlier member may have taken the only node that suits this one.
    order.sort(key=lambda each: each.who.shape is not stuck.who.shape)
    second = _Attempt(placer, unit, seat, scope).run(order)
    return first if isinstance(second, Shortfall) and second.placed <= first.placed else second


def _size(pod_set: PodSet) -> tuple[int, int, int]:
    asked = pod_set.who.shape.requests.get
    return asked(WHOLE_GPU, 0) * 100 + asked(GPU_CORE, 0), asked(CPU, 0), asked(MEMORY, 0)


class _Attempt(Generic[C]):
    def __init__(self, placer: Placer, unit: Unit, seat: Seat[C], scope: Scope) -> None:
        self._placer = placer
        self._seat = seat
        self._scope = scope
        everyone = sum(each.size for each in unit.pod_sets)
        self._needed = everyone if unit.minimum is None else unit.minimum
        self._lacking = Counter(unit.minimum_by_name)
        self._placed: list[tuple[PodSet, C]] = []

    def run(self, order: list[PodSet]) -> list[tuple[PodSet, C]] | Shortfall:
        left = [each.size for each in order]
        with self._placer.ledger.transaction() as transaction:
            before = -1
            # A member that failed may have affinity to one that came after it.
            while self._is_short() and len(self._placed) > before:
                before = len(self._placed)
                for named_only in (True, False) if +self._lacking else (False,):
                    for index, pod_set in enumerate(order):
                        left[index] -= self._fill(pod_set, left[index], named_only=named_only)
            if self._is_short():
                return self._shortfall([each for each, n in zip(order, left, strict=True) if n])
            transaction.keep()
        return self._placed

    def _is_short(self) -> bool:
        return len(self._placed) < self._needed or bool(+self._lacking)

    def _fill(self, pod_set: PodSet, left: int, *, named_only: bool) -> int:
        wanted = self._lacking[pod_set.name] if named_only else self._needed - len(self._placed)
        count = 0
        while count < min(left, wanted):
            if (spot := self._placer.find(pod_set.who, pod_set.scope or self._scope)) is None:
                break
            self._placed.append((pod_set, self._seat(pod_set, spot)))
            count += 1
        if count:
            self._lacking[pod_set.name] -= count
        return count

    def _shortfall(self, unplaced: list[PodSet]) -> Shortfall:
        if lacking := +self._lacking:
            unplaced = [each for each in unplaced if each.name in lacking]
        placed = len(self._placed)
        if not unplaced:
            return Shortfall(placed, self._needed, None, Refusal.because("too few pods exist"))
        stuck = unplaced[0]
        why = refusal(self._placer, stuck.who, stuck.scope or self._scope)
        return Shortfall(placed, self._needed, stuck, why)
