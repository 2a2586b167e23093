"""Quota that is kept from a later time, for a plan or a booking, and when quota will be free."""

import math
from collections.abc import Callable, Collection, Generator, Hashable, Iterator, Mapping
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from moorage.cluster.clock import Clock
from moorage.holds.ends import is_endless
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import Usage

_Charge = tuple[ClusterQueueState, Usage, int]


class KeptQuota(NamedTuple):
    """Quota that others may use only until a time."""

    queue: str
    usage: Usage
    start: float
    """Infinity if unknown: the quota is then kept as it frees."""
    until: float
    describe: str
    """For whom and from when, to follow "is"."""
    lets_in: Callable[[WorkloadState], bool] = lambda _: False
    evicts: Callable[[WorkloadState], bool] | None = None
    """Whether a Workload will be preempted by the start."""
    bars: Callable[[WorkloadState, ClusterQueueState, Usage], bool] | None = None
    """Whether a Workload that outlasts the start must stay out, though the amounts would fit."""
    is_booked: bool = False
    """Whether its start cannot move, as a plan's can."""


class QuotaAhead:
    """Plays the trees' usage forward, by the Workloads' latest ends and the quota that is kept."""

    def __init__(
        self, clock: Clock, by_name: Callable[[], Mapping[str, ClusterQueueState]]
    ) -> None:
        self.end_of: Callable[[WorkloadState], float] = lambda _: math.inf
        self.listeners: list[Callable[[], object]] = []
        """Hear that some quota is kept no longer."""
        self._clock = clock
        self._by_name = by_name
        self._kept: dict[Hashable, KeptQuota] = {}

    def __len__(self) -> int:
        return len(self._kept)

    def __iter__(self) -> Iterator[KeptQuota]:
        return iter(self._kept.values())

    def keep(self, key: Hashable, kept: KeptQuota) -> None:
        self.release(key)
        self._kept[key] = kept

    def release(self, key: Hashable) -> None:
        if self._kept.pop(key, None) is not None:
            for listener in self.listeners:
                listener()

    def keeping_out(
        self,
        state: WorkloadState,
        queue: ClusterQueueState,
        usage: Usage,
        victims: Collection[WorkloadState] = (),
    ) -> KeptQuota | None:
        """Return the kept quota that a Workload would cut into if it were admitted now."""
        now, end = self._clock.now, self.end_of(state)
        near = self._near(queue, usage, state)
        later = [each for each in near if end <= each.start < math.inf]
        kept = [
            each
            for each in near
            if (each.start < end and each.until > now)
            or (each.start == math.inf and not any(self._excludes(e, each) for e in later))
        ]
        for each in kept:
            if each.bars and each.bars(state, queue, usage):
                return each
        if not kept or self._fits(queue, usage, [*map(self._charge_of, kept)], ()):
            return None
        last = max(now if each.start == math.inf else each.start for each in kept)
        with closing(self._sweep(queue, usage, kept, victims.__contains__)) as moments:
            for at, fits in moments:
                if at > max(last, now):
                    break
                active = (e for e in kept if e.start == math.inf or e.start <= at < e.until)
                if not fits and (found := min(active, key=lambda e: e.start, default=None)):
                    return found
        return None

    def earliest(
        self,
        queue: ClusterQueueState,
        usage: Usage,
        after: float,
        length: float,
        state: WorkloadState | None = None,
        is_gone: Callable[[WorkloadState], bool] | None = None,
    ) -> float | None:
        """Return the first time from `after` on at which the quota is free for so long.

        That is infinity if it hangs on an unknown end, and `None` if it never will be.
        """
        start: float | None = None
        kept = self._near(queue, usage, state)
        with closing(self._sweep(queue, usage, kept, is_gone)) as moments:
            for at, fits in moments:
                if start is not None and at >= start + length and at > after:
                    return start
                if not fits:
                    start = None
                elif start is None:
                    start = max(at, after)
                if start is not None and not kept:
                    return start
        if start is not None:
            return start
        ending = [
            (each, used, -1)
            for each, holder, used in _holders(queue, usage)
            if not _is_endless(holder)
            or self.end_of(holder) < math.inf
            or (is_gone and is_gone(holder))
        ]
        return math.inf if self._fits(queue, usage, ending, ()) else None

    def _near(
        self, queue: ClusterQueueState, usage: Usage, state: WorkloadState | None
    ) -> list[KeptQuota]:
        """List what is kept of these resources in the queue's tree, against this Workload."""
        by_name = self._by_name()
        return [
            each
            for each in self._kept.values()
            if each.queue in by_name and by_name[each.queue].tree is queue.tree
            if any(map(usage.get, each.usage)) and not (state and each.lets_in(state))
        ]

    def _excludes(self, first: KeptQuota, other: KeptQuota) -> bool:
        """Whether the two would not fit together even if nobody else had any quota.

        Quota that frees before the first one's start then goes to the first, so keeping it for the
        other's unknown start would only leave the gap idle.
        """
        queue = self._by_name()[other.queue]
        gone = [(own, used, -1) for own, _, used in _holders(queue, other.usage)]
        return not self._fits(queue, other.usage, [*gone, self._charge_of(first)], ())

    def _charge_of(self, kept: KeptQuota, sign: int = 1) -> _Charge:
        return self._by_name()[kept.queue], kept.usage, sign

    def _sweep(
        self,
        queue: ClusterQueueState,
        usage: Usage,
        kept: list[KeptQuota],
        is_gone: Callable[[WorkloadState], bool] | None,
    ) -> Generator[tuple[float, bool], None, None]:
        """Yield now and each later time at which usage changes, with whether this usage then fits.

        The tree is charged as of that time until the generator is closed.
        """
        now = self._clock.now
        events: list[tuple[float, _Charge]] = [(now, (queue, {}, 1))]
        evictors = [(each.start, each.evicts) for each in kept if each.evicts]
        for own, holder, used in _holders(queue, usage):
            end = now if is_gone and is_gone(holder) else self.end_of(holder)
            for start, evicts in evictors:
                end = start if start < end and evicts(holder) else end
            events.append((max(now, end), (own, used, -1)))
        for each in kept:
            events.append((max(now, each.start), self._charge_of(each)))
            events.append((max(now, each.until), self._charge_of(each, -1)))
        events = sorted((each for each in events if each[0] < math.inf), key=itemgetter(0))
        unknown = [each for each in kept if each.start == math.inf]
        done: list[_Charge] = []
        try:
            for at, together in groupby(events, key=itemgetter(0)):
                for _, (own, amounts, sign) in together:
                    own.charge(amounts, sign)
                    done.append((own, amounts, sign))
                yield at, self._fits(queue, usage, [], unknown)
        finally:
            for own, amounts, sign in done:
                own.charge(amounts, -sign)

    def _fits(
        self,
        queue: ClusterQueueState,
        usage: Usage,
        charges: list[_Charge],
        unknown: Collection[KeptQuota],
    ) -> bool:
        for own, amounts, sign in charges:
            own.charge(amounts, sign)
        for each in unknown:
            own = self._by_name()[each.queue]
            free = {key: max(0, min(n, own.available(key))) for key, n in each.usage.items()}
            own.charge(free)
            charges.append((own, free, 1))
        fits = queue.fits(usage)
        for own, amounts, sign in charges:
            own.charge(amounts, -sign)
        return fits


def _holders(
    queue: ClusterQueueState, usage: Usage
) -> Iterator[tuple[ClusterQueueState, WorkloadState, Usage]]:
    for each in queue.tree.queues:
        for holder, used in each.holders.items():
            if any(map(usage.get, used)):
                yield each, holder, used


def _is_endless(state: WorkloadState) -> bool:
    return any(map(is_endless, state.pods.values()))
