"""Which pods may be victims, and how much each matters."""

import math
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.gangs import Gang
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.kube.times import seconds_of
from moorage.ledger.occupants import PlacedPod

_CAN_BE_PREEMPTED = "godel.bytedance.com/can-be-preempted"
_PROTECTED_FOR = "godel.bytedance.com/protection-duration-from-preemption"
_PREEMPTABLE = "volcano.sh/preemptable"
_SECONDS = re.compile(r"\d{1,10}", re.ASCII)


class Preemptor(NamedTuple):
    """Who wants to evict, as far as that limits the choice of victims."""

    priority: int
    may_evict: Callable[[PlacedPod], bool] = lambda placed: True
    """Beside the usual rules."""
    gangs: Collection[Gang] = ()
    """Its own, whose members it never evicts."""


class Eligibility:
    """Decides whether a preemptor may evict a pod, and ranks pods by importance."""

    def __init__(self, cluster: Cluster) -> None:
        self._gangs = cluster.gangs
        self._clock = cluster.clock
        self._classes = cluster.store[PriorityClass]

    def priority(self, pod: Pod) -> int:
        gang = self._gangs.of(pod)
        overridden = gang.rules.priority if gang is not None else None
        return (pod.spec.priority or 0) if overridden is None else overridden

    def importance(self, placed: PlacedPod) -> tuple[int, float, str, str]:
        """Return a key that sorts the most important pod first."""
        pod = placed.pod
        return -self.priority(pod), started_at(pod), pod.metadata.namespace, pod.metadata.name

    def protected_until(self, pod: Pod) -> float:
        annotations = pod.metadata.annotations
        choice = annotations.get(_CAN_BE_PREEMPTED)
        if choice is None and (found := self._classes.get(pod.spec.priority_class_name)):
            choice = found.metadata.annotations.get(_CAN_BE_PREEMPTED)
        volcano = annotations.get(_PREEMPTABLE) or pod.metadata.labels.get(_PREEMPTABLE)
        if "false" in (choice, volcano):
            return math.inf
        if (window := annotations.get(_PROTECTED_FOR)) and _SECONDS.fullmatch(window):
            return started_at(pod) + int(window) if int(window) else -math.inf
        return -math.inf

    def allows(self, preemptor: Preemptor, placed: PlacedPod) -> bool:
        pod = placed.pod
        return (
            self.priority(pod) < preemptor.priority
            and not pod.is_leaving
            and self.protected_until(pod) <= self._clock.now
            and self._gangs.of(pod) not in preemptor.gangs
            and preemptor.may_evict(placed)
        )


def started_at(pod: Pod) -> float:
    """When the pod started. One that has not started is younger than all that have."""
    return seconds_of(pod.status.start_time) if pod.status.start_time else math.inf
