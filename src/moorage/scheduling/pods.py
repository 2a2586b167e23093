"""One pending pod's turn."""

from typing import TYPE_CHECKING

from moorage.cluster.clock import backoff_seconds
from moorage.kube.pod import Pod
from moorage.ledger.claims import PodClaim
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import Code, PluginFailed, Status
from moorage.placement.refusal import Refusal
from moorage.placement.verdict import refusal
from moorage.placement.waiting import Need
from moorage.scheduling.announcer import SCHEDULER_ERROR, UNSCHEDULABLE

if TYPE_CHECKING:
    from moorage.scheduling.scheduler import Scheduler


class PendingPod:
    __slots__ = ("failures", "is_committed", "need", "pod", "rank", "scheduler")

    def __init__(self, pod: Pod, scheduler: "Scheduler") -> None:
        self.pod = pod
        self.scheduler = scheduler
        self.rank = scheduler.core.queue.rank(pod.spec.priority or 0, pod.metadata.created_at)
        self.is_committed = False
        """With the binder, or bound and not yet seen to be."""
        self.failures = 0
        self.need: Need | None = None
        """Why its last attempt found no room."""

    def __str__(self) -> str:
        return f"pod {self.pod.ref}"

    def attempt(self) -> int:
        core = self.scheduler.core
        who, self.need = core.applicant(self.pod), None
        try:
            if (spot := core.placer.find(who)) is None:
                self._block(who)
                return 1
        except PluginFailed as error:
            self._back_off(Status(Code.ERROR, str(error)))
            return 1
        self.is_committed = True
        core.binder.commit((core.placer.seat(who, spot),), self._on_result)
        return 1

    def _block(self, who: Applicant) -> None:
        core = self.scheduler.core
        is_stranger = not core.offers.to(who, ANYWHERE)
        is_typical = is_stranger and core.placer.profile(who.shape).plugin_filters is None
        why: Refusal = self.scheduler.refusal(who) if is_typical else refusal(core.placer, who)
        self.need = Need((who,), why, is_stranger, is_typical)
        core.queue.block(self, self.need)
        self.scheduler.announcer.pending(self.pod, why.message)

    def _on_result(self, claim: PodClaim, status: Status) -> None:
        if status.code is Code.SUCCESS:
            self.scheduler.announcer.scheduled(self.pod, claim.row.name)
            return
        self.is_committed = False
        if self.scheduler.pending.get(self.pod.metadata.uid) is self:
            self._back_off(status)

    def _back_off(self, status: Status) -> None:
        """Holding nothing, or a pod that is always refused would win the same room for ever."""
        self.failures += 1
        core = self.scheduler.core
        first, longest = (
            core.config.pod_initial_backoff_seconds,
            core.config.pod_max_backoff_seconds,
        )
        core.queue.pause(self, backoff_seconds(self.failures, first, longest))
        reason = UNSCHEDULABLE if status.is_unschedulable else SCHEDULER_ERROR
        self.scheduler.announcer.pending(self.pod, status.message, reason)
