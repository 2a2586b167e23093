"""Finds devices on one node for all requests of a pod's claims, with backtracking.

The search goes through combinations and not permutations, tries only one of several like devices
at each step, and gives up after a fixed amount of work.
"""

from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import NamedTuple

from moorage.kube.device_claims import MOST_ALLOCATED
from moorage.placement.devices.inventory import NodeDevices, Pool, PoolDevice
from moorage.placement.devices.needs import (
    Candidate,
    ClaimNeed,
    Error,
    RequestOption,
    offer_of,
    value_for,
)
from moorage.placement.devices.usage import Uses, UsesOf

MOST_WORK = 20_000
"""The devices that one search may look at."""
_MOST_DEVICES = 256
"""For one pod. The search recurses once for each."""
_ANY_NUMBER = 1e9

Arrange = Callable[[list[Candidate], UsesOf], list[Candidate]]
"""Puts a request's free devices in the order to try them, and may leave some out."""


class Pick(NamedTuple):
    """One device for one request."""

    claim: int
    """The claim's place among those that were searched for."""
    option: RequestOption
    candidate: Candidate


class Lack(Enum):
    """Why a search found nothing."""

    DEVICES = "too few devices suit a request"
    FREE_DEVICES = "too few of the devices that suit a request are free"
    COMBINATION = "no combination serves the requests"
    WORK = "the search gave up"
    ERROR = "a selector failed"


class Failure(NamedTuple):
    """A search that found nothing, with the request that stops it if a single one does."""

    lack: Lack
    claim: int = 0
    request: Sequence[RequestOption] = ()
    error: Error | None = None
    missing: int = 1
    """How many more devices must come free, at the least."""


class _Way(NamedTuple):
    """An option, with the free devices that suit it."""

    option: RequestOption
    free: list[Candidate]
    wanted: int


class _Slot(NamedTuple):
    """One request, with its ways in order of preference."""

    claim: int
    ways: list[_Way]


class _OutOfWork(Exception):
    """Ends a search that has done its share of work."""


class DeviceSearch:
    """One search on one node."""

    def __init__(
        self,
        supply: NodeDevices,
        uses_of: UsesOf,
        arrange: Arrange | None = None,
        work: int = MOST_WORK,
    ) -> None:
        self._supply = supply
        self._uses_of = uses_of
        self._arrange = arrange
        self.work_left = work
        self.plenty = 0.0
        """For how many such pods the scarcest request has free devices. It may be too high."""
        self._before: dict[Pool, Uses] = {}
        self._uses: dict[Pool, Uses] = {}
        self._slots: list[_Slot] = []
        self._picks: list[Pick] = []
        self._values: dict[tuple[int, int], list[object]] = {}
        """By claim and constraint, the attribute's value on each device that is picked."""
        self._likeness: dict[PoolDevice, Hashable] | None = None
        """The answers of `_like`, worked out when the first device fails."""

    def run(self, needs: Sequence[ClaimNeed]) -> list[Pick] | Failure:
        requests = [(at, each) for at, need in enumerate(needs) for each in need.requests]
        for claim, options in requests:
            for option in options:
                if (error := offer_of(self._supply, option).error) is not None:
                    return Failure(Lack.ERROR, claim, [option], error)
        for claim, options in requests:
            if not any(map(self._wanted, options)):
                return Failure(Lack.DEVICES, claim, options)
        slots, self.plenty = [], _ANY_NUMBER
        for claim, options in requests:
            every = list(filter(None, map(self._way, options)))
            self.plenty = min(self.plenty, sum(map(_plenty_of, every)))
            if not (ways := [each for each in every if len(each.free) >= each.wanted]):
                return Failure(
                    Lack.FREE_DEVICES, claim, options, None, min(map(self._missing, every))
                )
            slots.append(_Slot(claim, ways))
        try:
            # One request that fails alone would otherwise fail for every choice of the others.
            for slot, (claim, options) in zip(slots, requests, strict=True):
                if (picks := self._solve([slot])) is None:
                    return Failure(Lack.COMBINATION, claim, options)
                if len(slots) == 1:
                    return picks
            picks = self._solve(slots)
        except _OutOfWork:
            return Failure(Lack.WORK)
        return Failure(Lack.COMBINATION) if picks is None else self._improved(slots, picks)

    def uses(self, pool: Pool) -> Uses:
        """Return what was taken of a pool before the search."""
        if (uses := self._before.get(pool)) is None:
            uses = self._before[pool] = self._uses_of(pool)
        return uses

    def _wanted(self, option: RequestOption) -> int:
        """Return how many devices the option takes here; 0 if even an idle node lacks them."""
        offer, count = offer_of(self._supply, option), option.spec.count or 1
        if option.spec.allocation_mode == "All":
            count = 0 if self._supply.broken else len(offer.matching)
        return count if count <= min(len(offer.usable), MOST_ALLOCATED) else 0

    def _way(self, option: RequestOption) -> _Way | None:
        if not (count := self._wanted(option)):
            return None
        free = list(offer_of(self._supply, option).usable)
        if not option.spec.admin_access:
            free = [each for each in free if _admits(self.uses(each.device.pool), each)]
        if self._arrange is not None and len(free) >= count:
            free = self._arrange(free, self.uses)
        return _Way(option, free, count)

    def _missing(self, way: _Way) -> int:
        # One device that is given back may make several partitions free.
        is_tied = any(d.counters for d, _ in offer_of(self._supply, way.option).usable)
        return 1 if is_tied else way.wanted - len(way.free)

    def _improved(self, slots: list[_Slot], picks: list[Pick]) -> list[Pick]:
        """Give each request its earliest alternative that any choice for earlier ones allows."""
        try:
            for index, (claim, ways) in enumerate(slots):
                if len(ways) == 1:
                    continue
                for way in ways:
                    slots[index] = _Slot(claim, [way])
                    if any(each.option is way.option and each.claim == claim for each in picks):
                        break
                    if index and (better := self._solve(slots)) is not None:
                        picks = better
                        break
        except _OutOfWork:
            pass
        return picks

    def _solve(self, slots: list[_Slot]) -> list[Pick] | None:
        self._slots, self._picks, self._uses, self._values = slots, [], {}, {}
        self._likeness = None
        return self._picks if self._serve(0) else None

    def _serve(self, index: int) -> bool:
        """Serve this request and all after it."""
        if index == len(self._slots):
            return True
        claim, ways = self._slots[index]
        room = MOST_ALLOCATED - sum(each.claim == claim for each in self._picks)
        for way in ways:
            if len(self._picks) + way.wanted > _MOST_DEVICES:
                raise _OutOfWork
            if way.wanted <= room and self._pick(index, way, 0, way.wanted):
                return True
        return False

    def _pick(self, index: int, way: _Way, start: int, left: int) -> bool:
        """Give a request its remaining devices from `start` on, and serve the requests after it."""
        if not left:
            return self._serve(index + 1)
        claim, option = self._slots[index].claim, way.option
        failed: set[Hashable] = set()
        for at in range(start, len(way.free) - left + 1):
            self.work_left -= 1
            if self.work_left < 0:
                raise _OutOfWork
            candidate = way.free[at]
            device, pool = candidate.device, candidate.device.pool
            uses = self._uses.get(pool) or self.uses(pool)
            if (failed and self._like(device) in failed) or not self._may_take(
                claim, option, candidate, uses
            ):
                continue
            if not option.spec.admin_access:
                self._uses[pool] = tuple([each.plus(*candidate) for each in uses])
            self._picks.append(Pick(claim, option, candidate))
            for tie in option.ties:
                self._values.setdefault((claim, tie.number), []).append(value_for(tie, device))
            if self._pick(index, way, at + 1, left - 1):
                return True
            for tie in option.ties:
                self._values[claim, tie.number].pop()
            self._picks.pop()
            self._uses[pool] = uses
            failed.add(self._like(device))
        return False

    def _may_take(
        self, claim: int, option: RequestOption, candidate: Candidate, uses: Uses
    ) -> bool:
        device = candidate.device
        if not (option.spec.admin_access or _admits(uses, candidate)):
            return False
        for tie in option.ties:
            values = self._values.get((claim, tie.number))
            if values and (value_for(tie, device) in values) != tie.must_match:
                return False
        # Admin access uses nothing up, but within a claim a device still serves one request.
        return candidate.share is not None or not any(
            each.candidate.device is device and each.claim == claim for each in self._picks
        )

    def _like(self, device: PoolDevice) -> Hashable:
        """Return what is equal for devices that could stand in for one another in any solution."""
        if self._likeness is None:
            ways = [way for slot in self._slots for way in slot.ways]
            ties = list({tie.attribute: tie for way in ways for tie in way.option.ties}.values())
            suits: dict[PoolDevice, list[int]] = {}
            for number, way in enumerate(ways):
                for each in way.free:
                    suits.setdefault(each.device, []).append(number)
            has_admin = any(way.option.spec.admin_access for way in ways)
            self._likeness = {
                each: (*numbers, *(value_for(tie, each) for tie in ties))
                for each, numbers in suits.items()
                if not (has_admin or each.counters or each.facts.allows_multiple)
            }
        return self._likeness.get(device, device)


def _plenty_of(way: _Way) -> float:
    is_enough = len(way.free) >= way.wanted
    if is_enough and (way.option.spec.admin_access or any(s is not None for _, s in way.free)):
        return _ANY_NUMBER
    return len(way.free) / way.wanted


def _admits(uses: Uses, candidate: Candidate) -> bool:
    device, share = candidate
    return uses[0].admits(device, share) and (len(uses) == 1 or uses[1].admits(device, share))
