"""The latest end of a Workload's quota and places."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from moorage.feature import Core
from moorage.holds.ends import grace_of
from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.queueing.jobs.owner import WorkloadOwner
from moorage.queueing.workloads.state import WorkloadState


class WorkloadEnds:
    """Tells when a Workload is bound to have stopped, and passes that on to `Core.ends`."""

    def __init__(
        self,
        core: Core,
        states: Mapping[str, WorkloadState],
        owners: Mapping[str, WorkloadOwner],
    ) -> None:
        """`states` is by the Workload's UID, and `owners` by that of a real pod."""
        self._clock = core.cluster.clock
        self._store = core.cluster.store
        self._ends = core.ends
        self._states = states
        self._owners = owners
        self._supposed: tuple[WorkloadState, float] | None = None
        core.ends.of_stand_ins.append(self._of_stand_in)
        core.ends.of_workload = self._of_pod
        core.ends.of_owner = self._of_uid

    def of(self, state: WorkloadState) -> float:
        """Return the Workload's latest end, as if it were admitted now if it is not admitted."""
        if self._supposed is not None and self._supposed[0] is state:
            return self._supposed[1]
        workload, stop = state.workload, self._deadline_of_owner(state)
        if (limit := workload.spec.maximum_execution_time_seconds) is not None:
            admitted = state.true_condition("Admitted") if state.quota else None
            since = admitted.changed_at if admitted else self._clock.now
            stop = min(stop, since + max(0, limit - workload.status.past_seconds))
        if stop == math.inf:
            return stop
        stop += max(0, state.victims_gone_at - self._clock.now)
        return stop + max((grace_of(each.pod) for each in state.demands), default=0)

    @contextmanager
    def supposing(self, state: WorkloadState, end: float) -> Iterator[None]:
        """Give a waiting Workload another end for a while."""
        self._supposed = state, end
        try:
            yield
        finally:
            self._supposed = None

    def _deadline_of_owner(self, state: WorkloadState) -> float:
        """A pod's own deadline counts only if no other pod can follow in its place."""
        workload = state.workload
        if not workload.metadata.owner_references:
            return math.inf
        if (job := self._store[Job].controller_of(workload)) is None:
            pod = self._store[Pod].controller_of(workload)
            return math.inf if pod is None else self._ends.deadline_of(pod)
        stop = self._ends.deadline_of(job)
        if state.demands and _has_one_round(job):
            pods = [each for each in state.pods.values() if not each.is_finished]
            if len(pods) < state.needed(state.demands[0]):
                pods.append(state.demands[0].pod)
            stop = min(stop, max(map(self._ends.deadline_of, pods), default=stop))
        return stop

    def state_of(self, pod: Pod) -> WorkloadState | None:
        """Return the Workload of a real pod or a stand-in."""
        uid = pod.metadata.uid
        if (owner := self._owners.get(uid)) is not None:
            return owner.state
        return self._states.get(uid.partition("/")[0]) if "/" in uid else None

    def _of_stand_in(self, pod: Pod) -> float | None:
        uid = pod.metadata.uid
        return self._of_uid(uid.partition("/")[0]) if "/" in uid else None

    def _of_uid(self, uid: str) -> float | None:
        return None if (state := self._states.get(uid)) is None else self.of(state)

    def _of_pod(self, pod: Pod) -> float | None:
        owner = self._owners.get(pod.metadata.uid)
        return None if owner is None or owner.state is None else self.of(owner.state)


def _has_one_round(job: Job) -> bool:
    """Whether all of the Job's pods run at once, and none is replaced."""
    spec = job.spec
    is_retried = spec.backoff_limit != 0 or spec.pod_failure_policy is not None
    return not is_retried and (spec.completions or 0) <= spec.parallelism
