"""Finds the time limit with which a Workload would pass the plans and bookings in its way."""

from bisect import bisect_left

from moorage.feature import Core
from moorage.holds.ends import grace_of
from moorage.queueing.admission.planning.plan import Denial
from moorage.queueing.admission.tournament import Decide
from moorage.queueing.ends import WorkloadEnds
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.state import WorkloadState

_MINUTE = 60


class PassingLimits:
    """Asks admission about a waiting Workload as if it ended sooner. Nothing changes."""

    def __init__(self, core: Core, queues: Queues, ends: WorkloadEnds, decide: Decide) -> None:
        self._core, self._queues, self._ends, self._decide = core, queues, ends, decide

    def latest_end(self, state: WorkloadState, queue: ClusterQueueState) -> float | None:
        """Return the latest start of anything kept by which it could end and be admitted now."""
        now, own = self._core.cluster.clock.now, self._ends.of(state)
        starts = {held.span.start for held in self._core.ahead}
        starts.update(each.start for each in self._queues.ahead)
        ends = sorted(each for each in starts if now < each < own)

        def is_refused(end: float) -> bool:
            with self._ends.supposing(state, end):
                return isinstance(self._decide(state, queue), Denial)

        if not ends or is_refused(ends[0]) or not is_refused(own):
            return None
        return ends[bisect_left(ends, True, lo=1, key=is_refused) - 1]

    def limit_for(self, state: WorkloadState, end: float) -> int | None:
        """Return the longest limit, in seconds but in whole minutes, that has it gone by then."""
        grace = max((grace_of(each.pod) for each in state.demands), default=0)
        used = state.workload.status.past_seconds
        limit = int(end - grace - self._core.cluster.clock.now + used) // _MINUTE * _MINUTE
        return limit if limit > used else None
