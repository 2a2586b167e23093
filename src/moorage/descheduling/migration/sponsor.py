"""The terms on which a PodMigrationJob's move is carried out."""

from moorage.cluster.clock import Clock
from moorage.cluster.sure_writes import Ended, PodEnd
from moorage.cluster.tasks import Until
from moorage.descheduling.migration.job_state import JobState
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.safeguards import EVICT
from moorage.disruption.moves.sponsor import Sponsor
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod
from moorage.kube.writes import Delete, Evict

RETRY_SECONDS = 3


class JobSponsor(Sponsor):
    """Keeps a job's eviction to the configured rates, and has a refused one tried again."""

    keeps_record = True

    def __init__(self, state: JobState, clock: Clock) -> None:
        self._state = state
        self._clock = clock
        self.cleared: PodMigrationJob | None = None
        """The job as it was when it was last found fit to evict. Any change needs a new look."""
        self.retry_at = 0.0

    def rate_wait_seconds(self, pod: Pod) -> float:
        state = self._state
        return 0 if EVICT in state.job.metadata.annotations else state.rules.rate_wait_seconds(pod)

    def delay(self, move: Move) -> Until | None:
        state, now = self._state, self._clock.now
        if state.is_over or self.cleared is not state.job:
            return Until()
        if (until := max(self.retry_at, now + self.rate_wait_seconds(move.pod))) > now:
            return Until(until)
        if pause := state.rules.pace_wait_seconds():
            return Until(now + pause, awaited=not self.retry_at)
        return None

    def prepare(self, move: Move) -> type[Evict] | type[Delete]:
        state = self._state
        move.cause = state.cause
        state.rules.note_sent()
        state.rules.charge(move.pod, 1)
        return Delete if state.evict_policy(state.pod or move.pod) == "Delete" else Evict

    def tries_again(self, move: Move, ended: Ended) -> bool:
        state = self._state
        state.rules.charge(move.pod, -1)
        self.retry_at = self._clock.now + RETRY_SECONDS
        if state.is_over:
            return False
        if ended.answer is PodEnd.MISSING:
            state.progress.fail("MissingPod", f"the pod {move.pod.ref} is gone")
            return False
        state.progress.set("Eviction", False, "FailedEvict", ended.message)
        # A lone removal holds nothing, so it begins anew for each try.
        return move.destination is not None or move.set is not None
