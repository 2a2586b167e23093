"""A request's slots: one hold for each of its pods, used up one for one by its consumers."""

from collections import Counter
from collections.abc import Iterator, Sequence

from moorage.holds.policy import SLOT
from moorage.kube.meta import Ref
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.ledger.shape import Shape
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.placer import Placer, Spot
from moorage.placement.units import PodSet, Unit


class Slots:
    def __init__(self, placer: Placer, owner: Ref, pod_sets: Sequence[PodSet]) -> None:
        self.pod_sets = pod_sets
        self.used = [0] * len(pod_sets)
        self._placer = placer
        self._owner = owner
        self._held: list[dict[Hold, None]] = [{} for _ in pod_sets]
        self._numbers = {each.who.pod.metadata.uid: n for n, each in enumerate(pod_sets)}
        self._by_size = sorted(range(len(pod_sets)), key=lambda n: _size(pod_sets[n].who.shape))

    def __iter__(self) -> Iterator[Hold]:
        return (hold for held in self._held for hold in held)

    def __contains__(self, occupant: Occupant) -> bool:
        number = self._numbers.get(occupant.pod.metadata.uid)
        return number is not None and occupant in self._held[number]

    @property
    def unused(self) -> int:
        return sum(each.size for each in self.pod_sets) - sum(self.used)

    def missing(self, number: int) -> int:
        """How many of that pod set's slots are neither used nor held."""
        return self.pod_sets[number].size - self.used[number] - len(self._held[number])

    def wanted(self) -> Unit:
        counts = (each._replace(size=self.missing(n)) for n, each in enumerate(self.pod_sets))
        return Unit(self._owner, [each for each in counts if each.size > 0])

    def number_of(self, pod_set: PodSet) -> int:
        return self._numbers[pod_set.who.pod.metadata.uid]

    def seat(self, pod_set: PodSet, spot: Spot) -> Hold:
        """Only for the ledger, where it may yet be undone. `keep` makes it a slot."""
        return self._placer.hold(pod_set.who, spot, SLOT, self._owner)

    def keep(self, hold: Hold) -> None:
        self._held[self._numbers[hold.pod.metadata.uid]][hold] = None

    def seat_on(self, row: Row, number: int, count: int) -> list[Hold]:
        """Up to so many, as far as the node has room."""
        pod_set, holds = self.pod_sets[number], list[Hold]()
        scope = AS_STRANGER._replace(with_ordered=True)
        while len(holds) < count and not self._placer.misfits(pod_set.who, row, scope):
            holds.append(self.seat(pod_set, self._placer.spot_on(pod_set.who, row, scope)))
        return holds

    def release(self, hold: Hold) -> None:
        del self._held[self._numbers[hold.pod.metadata.uid]][hold]
        self._placer.ledger.remove(hold)

    def release_all(self) -> None:
        for hold in list(self):
            self.release(hold)

    def counts_by_row(self) -> list[Counter[Row]]:
        return [Counter(hold.row for hold in held) for held in self._held]

    def offered_to(self, who: Applicant) -> Iterator[Hold]:
        """The free slots that cover its requests, smallest first."""
        eligible = self._placer.profile(who.shape).cache.eligible(who, AS_STRANGER)
        for number in self._by_size:
            if _covers(self.pod_sets[number].who.shape, who.shape):
                held = self._held[number]
                yield from (each for each in held if not each.members and eligible[each.row.index])

    def use(self, shape: Shape, occupant: Occupant | None) -> None:
        """Cancel one slot, for good, for a consumer that is bound: in a slot, or anywhere."""
        if (
            taken := next((each for each in occupant.around() if each in self), None)
            if occupant
            else None
        ):
            self._spend(taken)
            return
        covering = [n for n in self._by_size if _covers(self.pod_sets[n].who.shape, shape)]
        beside = (
            [each for each in occupant.row.occupants if isinstance(each, Hold)] if occupant else []
        )
        for number in covering + [n for n in reversed(self._by_size) if n not in covering]:
            held = self._held[number]
            slot = next((each for each in beside if each in held and not each.members), None)
            if slot is None and self.missing(number) > 0:
                self.used[number] += 1
                return
            slot = slot or next((each for each in reversed(held) if not each.members), None)
            if slot is not None:
                self._spend(slot)
                return

    def _spend(self, slot: Hold) -> None:
        self.used[self._numbers[slot.pod.metadata.uid]] += 1
        self.release(slot)


def _covers(slot: Shape, pod: Shape) -> bool:
    return all(amount <= slot.requests.get(name, 0) for name, amount in pod.requests.items())


def _size(shape: Shape) -> tuple[int, int, int]:
    devices = sum(amount for name, amount in shape.requests.items() if "/" in name)
    return devices, shape.requests.get(CPU, 0), shape.requests.get(MEMORY, 0)
