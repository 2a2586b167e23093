"""Whether a Workload may compete for quota at all, and with which rank."""

from functools import partial

from moorage.feature import Core
from moorage.kube.kueue import GATED_BY, QUEUE_NAME, LocalQueue
from moorage.kube.node import NAMESPACE_SCHEDULER
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.kube.times import format_time, seconds_of
from moorage.placement.waiting import Rank
from moorage.queueing.admission.planning.trees import request_fault
from moorage.queueing.admission.time_limits import WorkloadTimeLimits
from moorage.queueing.config import QueueingConfig
from moorage.queueing.intake.intake import namespace_labels
from moorage.queueing.jobs.owner import SOURCE
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.refusal import (
    AdmissionRefusal,
    AdmissionStage,
    misconfigured,
    suspended,
)
from moorage.queueing.workloads.state import (
    WorkloadState,
)


class Admissibility:
    """Judges a Workload by itself and its queues, whatever the quota and the room."""

    def __init__(
        self, core: Core, config: QueueingConfig, queues: Queues, time_limits: WorkloadTimeLimits
    ) -> None:
        self._core = core
        self._cluster = core.cluster
        self._config = config
        self._queues = queues
        self._time_limits = time_limits

    def rank_of(self, state: WorkloadState) -> Rank:
        age, policy = state.workload.metadata.created_at, self._config.pods_ready
        if evicted := state.true_condition("Evicted"):
            timed_out = evicted.reason == "PodsReadyTimeout" and not (policy and policy.keeps_age)
            if timed_out or evicted.reason == "AdmissionCheck":
                age = evicted.changed_at
        return -state.priority, age, state.serial

    def queue_for(self, state: WorkloadState) -> ClusterQueueState | AdmissionRefusal:
        """Return the ClusterQueue in whose backlog the Workload may wait, or why there is none."""
        workload = state.workload
        namespace, name = workload.metadata.namespace, workload.spec.queue_name
        if state.progress.ending:
            return suspended("The workload has finished")
        if not workload.spec.active:
            return suspended("The workload is deactivated")
        if state.progress.obstacle:
            return state.progress.obstacle
        if gates := workload.metadata.annotations.get(GATED_BY):
            return AdmissionRefusal(
                AdmissionStage.QUEUE, "AdmissionGated", f"Admission is gated by: {gates}"
            )
        if field := _unsupported(state):
            return misconfigured(f"unsupported: {field}")
        if fault := next(filter(None, (it.fault or it.uncountable for it in state.demands)), ""):
            return misconfigured(fault)
        again_at = workload.status.requeue_state.requeue_at
        if again_at and seconds_of(again_at) > self._cluster.clock.now:
            message = f"it backs off until {format_time(seconds_of(again_at))}"
            return AdmissionRefusal(AdmissionStage.BACKOFF, "PendingEvaluation", message)
        if not name:
            return misconfigured(f"it names no queue; give its owner the label {QUEUE_NAME}")
        local = self._cluster.store[LocalQueue].get(name, namespace)
        if local is None:
            return misconfigured(f"LocalQueue {name} doesn't exist")
        if local.fault:
            return misconfigured(f"LocalQueue {name} is inactive")
        if local.spec.stop_policy != "None":
            return suspended(f"LocalQueue {name} is inactive")
        return self._open_to(local.spec.cluster_queue, state)

    def warn_of(self, state: WorkloadState) -> None:
        """Tell a new Workload's user what will keep it from running as they expect."""
        workload = state.workload
        if workload.has("Finished"):
            return
        warn = partial(self._cluster.outbox.warn, workload.ref, action="Queueing", source=SOURCE)
        if field := _unsupported(state):
            warn("Unsupported", f"unsupported: {field}")
        # The chart's admission policy gives this scheduler to the pods that name none.
        labels = namespace_labels(self._cluster, workload.metadata.namespace)
        default = labels.get(NAMESPACE_SCHEDULER, DEFAULT_SCHEDULER)
        given = (each.shape.scheduler_name or DEFAULT_SCHEDULER for each in state.demands)
        names = (default if name == DEFAULT_SCHEDULER else name for name in given)
        if other := next((name for name in names if not self._core.serves(name)), None):
            warn(
                "ForeignScheduler",
                f"its pods name the scheduler {other}, which does not see its places",
            )

    def _open_to(self, name: str, state: WorkloadState) -> ClusterQueueState | AdmissionRefusal:
        queue = self._queues.by_name.get(name)
        if queue is None or not queue.exists:
            return misconfigured(f"ClusterQueue {name} doesn't exist")
        if not queue.is_active:
            refuse = suspended if queue.state.reason == "Stopped" else misconfigured
            return refuse(f"ClusterQueue {name} is inactive")
        selector, namespace = queue.namespaces, state.workload.metadata.namespace
        if selector is None or (
            selector.requirements
            and not selector.matches(namespace_labels(self._cluster, namespace))
        ):
            return misconfigured("workload namespace doesn't match ClusterQueue selector")
        # As the head of a StrictFIFO queue it would hold up all the others for ever.
        for demand in state.demands if queue.spec.queueing_strategy == "StrictFIFO" else ():
            if fault := request_fault(self._queues, queue, demand):
                return misconfigured(f"no flavor suits pod set {demand.name}: {fault}")
        return self._time_limits.obstacle(state.workload, queue) or queue


def _unsupported(state: WorkloadState) -> str:
    for demand in state.demands:
        if demand.unsupported:
            return demand.unsupported
    return ""
