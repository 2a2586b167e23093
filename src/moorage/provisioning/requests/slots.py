"""A request's slots: one hold for each of its pods, used up one for one by its consumers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from moorage.holds.hold_set import HoldSet
from moorage.holds.holds import Holds
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.applicant import AS_STRANGER, Applicant
from moorage.placement.units import PodSet, Unit


class Slots:
    """Counts a request's used slots, and matches consumers to pod sets by their size.

    A consumer does not say which pod set it belongs to. The count outlives the hold set, which a
    request has only while it has been promised room of its own.
    """

    def __init__(self, holds: Holds, owner: Ref, pod_sets: Sequence[PodSet]) -> None:
        self.pod_sets = pod_sets
        self.held: HoldSet[Any] | None = None
        self._holds = holds
        self._owner = owner
        self._unused = {each.key: each.size for each in pod_sets}
        """By pod set. While there is a hold set, this is its `wanted`."""
        self._by_size = sorted(pod_sets, key=lambda each: _size(each.who.shape))

    def __iter__(self) -> Iterator[Hold]:
        return iter(self.held or ())

    @property
    def unused(self) -> int:
        return sum(self._unused.values())

    @property
    def used(self) -> list[int]:
        """How many slots of each pod set have been used."""
        return [each.size - self._unused[each.key] for each in self.pod_sets]

    def set_used(self, counts: Sequence[int]) -> None:
        """Take the counts from a record, before there is a hold set."""
        for each, count in zip(self.pod_sets, counts, strict=True):
            self._unused[each.key] = max(0, each.size - count)

    def unit(self) -> Unit:
        """Return the unit of all slots that are not used."""
        pod_sets = [each._replace(size=self._unused[each.key]) for each in self.pod_sets]
        return Unit(self._owner, pod_sets, scope=AS_STRANGER)

    def lack(self) -> Unit:
        """Return the unit of the slots that are neither used nor held."""
        if self.held is not None:
            return self.held.lack()
        unit = self.unit()
        return unit._replace(pod_sets=[each for each in unit.pod_sets if each.size])

    def keep_in(self, held: HoldSet[Any]) -> None:
        """Take a set that was opened for `unit`."""
        self.held, self._unused = held, held.wanted

    def release(self) -> None:
        if self.held is not None:
            self._holds.release(self.held)
            self.held = None

    def counts_by_row(self) -> list[Counter[Row]]:
        """Return, for each pod set, how many slots each row has."""
        held = self.held
        return [held.pods_by_row(each.key) if held else Counter() for each in self.pod_sets]

    def offered_to(self, who: Applicant) -> Iterator[Hold]:
        """Yield the free slots that cover the consumer's requests, smallest first."""
        eligible = self._holds.placer.profile(who.shape).cache.eligible(who, AS_STRANGER)
        for pod_set in self._by_size:
            if self.held is not None and _covers(pod_set.who.shape, who.shape):
                slots = self.held.of(pod_set.key)
                yield from (each for each in slots if not each.members and eligible[each.row.index])

    def use(self, consumer: Pod, shape: Shape, placed: PlacedPod | None) -> None:
        """Cancel one slot, for good, for a consumer that is bound: in a slot, or anywhere."""
        held, uid = self.held, consumer.metadata.uid
        if held is not None and uid in held.served:
            return
        own = (held.key_of(h) for h in placed.around() if h in held) if held and placed else ()
        covering = [each.key for each in self._by_size if _covers(each.who.shape, shape)]
        # One that is larger than every slot costs the largest.
        keys = (*covering, *(each.key for each in reversed(self._by_size)))
        if (key := next(chain(own, filter(self._has_spare, keys)), None)) is None:
            return
        if held is None:
            self._unused[key] -= 1
        elif placed is not None:
            self._holds.settle(held, key, placed)
        else:
            self._holds.resize(held, {key: self._unused[key] - 1})

    def _has_spare(self, key: str) -> bool:
        if self.held is None:
            return self._unused[key] > 0
        return self.held.missing(key) > 0 or any(self.held.idle(key))


def _covers(slot: Shape, pod: Shape) -> bool:
    return all(amount <= slot.requests.get(name, 0) for name, amount in pod.requests.items())


def _size(shape: Shape) -> tuple[int, int, int]:
    devices = sum(amount for name, amount in shape.requests.items() if "/" in name)
    return devices, shape.requests.get(CPU, 0), shape.requests.get(MEMORY, 0)
