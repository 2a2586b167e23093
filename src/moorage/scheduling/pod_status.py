"""Tells a pod's owner what became of it, as kube-scheduler does, but never twice."""

from functools import partial

from msgspec.structs import replace

from moorage.cluster.tasks import Future
from moorage.feature import Core
from moorage.kube.conditions import Condition, pod_condition_patch
from moorage.kube.karpenter import WAITING_FOR_CAPACITY
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.text import shortened

POD_SCHEDULED = "PodScheduled"
UNSCHEDULABLE = "Unschedulable"
SCHEDULER_ERROR = "SchedulerError"

_NOMINATED = "nominatedNodeName"
_LONGEST_MESSAGE = 1024


class PodStatuses:
    """Writes pending pods' conditions, nominations and Events."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._cluster = core.cluster

    def scheduled(self, pod: Pod, node: str) -> None:
        ref = pod.ref
        self._cluster.counters["attempts", "scheduled"] += 1
        message = f"Successfully assigned {ref.namespace}/{ref.name} to {node}"
        source = pod.spec.scheduler_name
        self._cluster.outbox.tell(ref, "Scheduled", message, action="Binding", source=source)

    def pending(self, pod: Pod, message: str, reason: str = UNSCHEDULABLE) -> None:
        result = "unschedulable" if reason == UNSCHEDULABLE else "failed"
        self._cluster.counters["attempts", result] += 1
        wanted = Condition(POD_SCHEDULED, "False", reason, shortened(message, _LONGEST_MESSAGE))
        # Even if the pod says so now: an earlier message may still be on its way.
        self._cluster.publisher.publish(pod, _Unscheduled(self._core, wanted), topic=POD_SCHEDULED)

    def nominate(self, pod: Pod, node: str) -> Future[bool]:
        """Write the pod's `nominatedNodeName`; an empty name takes it back."""
        return self._cluster.publisher.written(pod, partial(_nomination, node), topic=_NOMINATED)


def _nomination(node: str, pod: Pod) -> Json | None:
    # The API server refuses to nominate a pod that is bound.
    if pod.status.nominated_node_name == node or (node and pod.spec.node_name):
        return None
    return {"status": {_NOMINATED: node or None}}


class _Unscheduled:
    """Patches `PodScheduled` to False.

    The Event goes with the first try at writing the condition, so the two coalesce alike.
    """

    def __init__(self, core: Core, wanted: Condition) -> None:
        self._core = core
        self._cluster = core.cluster
        self._wanted = wanted
        self._is_told = False

    def __call__(self, pod: Pod) -> Json | None:
        if pod.spec.node_name:
            return None
        wanted, buys_for = self._wanted, self._core.buys_for
        if buys_for is not None and wanted.reason == UNSCHEDULABLE and buys_for(pod):
            wanted = replace(wanted, reason=WAITING_FOR_CAPACITY)
        patch = pod_condition_patch(pod.status.conditions, wanted, self._cluster.clock.now)
        if patch is not None and not self._is_told:
            self._is_told = True
            warn = partial(self._cluster.outbox.warn, pod.ref, "FailedScheduling", wanted.message)
            warn(action="Scheduling", source=pod.spec.scheduler_name)
        return patch
