"""Calls off an admission that could not be written in time.

A Workload's limit counts from when its admission is written. One that was let in because it would
end before a booking, maintenance or a plan must not start so late that it runs into that.
"""

from collections.abc import Callable
from functools import partial

from moorage.cluster.tasks import Task
from moorage.feature import Core
from moorage.kube.workload import Workload
from moorage.queueing.admission.status import WorkloadStatusWriter
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.state import QuotaReservation, WorkloadState


class OverdueAdmissions:
    """Holds back the retries of such an admission, and has it decided anew."""

    def __init__(
        self,
        core: Core,
        queues: Queues,
        status_writer: WorkloadStatusWriter,
        decide_anew: Callable[[WorkloadState], None],
    ) -> None:
        self._core = core
        self._clock = core.cluster.clock
        self._queues = queues
        self._status_writer = status_writer
        self._decide_anew = decide_anew

    def holds_back(self, state: WorkloadState, quota: QuotaReservation) -> bool:
        """Whether an admission that is decided, but not on record, must no longer be sent."""
        delay = self._clock.now - quota.since[0]
        if delay > 0 and not quota.is_overdue and self._is_late(state, quota, delay):
            quota.is_overdue = True
            start = partial(
                self._core.cluster.tasks.start, doing="requeue", about=state.workload.ref
            )
            # The publisher is asking, and must not be given more just now.
            self._clock.after(0, lambda: start(self._call_off(state, quota)))
        return quota.is_overdue

    def _is_late(self, state: WorkloadState, quota: QuotaReservation, delay: float) -> bool:
        end, tree = self._queues.ahead.end_of(state), self._queues.charged(state).tree
        for kept in self._queues.ahead:
            if kept.is_booked and end - delay <= kept.start < end:
                queue = self._queues.by_name.get(kept.queue)
                if queue is not None and queue.tree is tree:
                    return True
        plans = self._core.plans
        for plan in plans:
            is_overrun = plan.serial < quota.passed_below and end - delay <= plan.start < end
            if is_overrun and not plans.passing.is_open_to(plan, state.demands[0].pod):
                return True
        return any(map(self._core.placer.lateness, list(quota.places or ())))

    def _call_off(self, state: WorkloadState, quota: QuotaReservation) -> Task[None]:
        """Keep the quota and room for as long as an earlier copy of the write may land."""
        yield from self._status_writer.written(state)
        stored = self._core.cluster.store[Workload].find(state.workload.ref)
        if state.quota is quota and stored is not None and stored.status.admission is None:
            self._decide_anew(state)
