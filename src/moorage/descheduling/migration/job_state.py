"""What is known of one PodMigrationJob while it is served."""

import math
from collections.abc import Callable

from moorage.cluster import Cluster
from moorage.descheduling.migration.progress import JobProgress
from moorage.descheduling.migration.rules import MigrationRules
from moorage.disruption.moves.move import Move, MoveCause
from moorage.disruption.moves.records import record_on
from moorage.kube.errors import in_field
from moorage.kube.meta import Ref
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod
from moorage.kube.times import parse_duration

EVICT_POLICY = "koordinator.sh/evict-policy"


class JobState:
    """A PodMigrationJob, with its rules, the status that it should have, and its move."""

    def __init__(
        self,
        job: PodMigrationJob,
        rules: MigrationRules,
        cluster: Cluster,
        wake: Callable[[], object],
    ) -> None:
        self._pods = cluster.store[Pod]
        self._clock = cluster.clock
        self.job = job
        self.rules = rules
        self.wake = wake
        """Has the job looked at again."""
        self.progress = JobProgress.of(job)
        self.move: Move | None = None
        self.pod_uid = job.spec.pod_ref.uid
        self.is_deleted = False
        self.began_unbound = False
        self.again_at = math.inf
        """When the job needs its next look, if nothing changes before."""

    @property
    def pod(self) -> Pod | None:
        wanted = self.job.spec.pod_ref
        return self._pods.find(Ref(Pod.KIND, wanted.namespace, wanted.name, self.pod_uid))

    @property
    def is_over(self) -> bool:
        return self.is_deleted or self.progress.is_final

    @property
    def is_waiting(self) -> bool:
        """Whether the job waits for arbitration."""
        return self.progress.phase == "Pending" and not (self.is_over or self.job.spec.paused)

    @property
    def mode(self) -> str:
        return self.job.spec.mode or self.rules.args.default_job_mode

    @property
    def cause(self) -> MoveCause:
        record, meta = record_on(self.job), self.job.metadata
        cause = record.cause if record else MoveCause(f"PodMigrationJob {meta.name}")
        return cause._replace(
            reason=cause.reason or meta.annotations.get("koordinator.sh/evict-reason", ""),
            delete_options=self.job.spec.delete_options or self.rules.args.default_delete_options,
        )

    def ttl_seconds(self) -> float:
        """Return the job's `ttl`, or 0 for none. Raises `BadValue`."""
        with in_field("spec.ttl"):
            return parse_duration(self.job.spec.ttl or "0")

    def evict_policy(self, pod: Pod) -> str:
        labelled = (each.metadata.labels.get(EVICT_POLICY) for each in (pod, self.job))
        return next(filter(None, labelled), self.rules.args.eviction_policy)

    def again_in(self, seconds: float) -> None:
        self.again_at = min(self.again_at, self._clock.now + seconds)
