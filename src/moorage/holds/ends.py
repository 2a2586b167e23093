"""Latest ends: when somebody is bound to have stopped a pod, and its grace period is over."""

import math
from collections.abc import Callable, Hashable

from moorage.cluster import Cluster
from moorage.holds.policy import PLACE, SLOT
from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.kube.times import seconds_of
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.units import Unit

EndSource = Callable[[Pod], float | None]
"""Gives the latest end of a feature's pod or stand-in, and `None` for any other."""

_LONGEST_SECONDS = 2**31
_KEEP_RUNNING = frozenset(
    {"ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node"}
)


class Ends:
    """Tells the latest end of what runs or is held, and of what waits if that started now.

    An end is `math.inf` if no limit applies. It lies in the past for a pod that outstays it. Only
    limits that are enforced count, and never a guess at the run time.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._clock = cluster.clock
        self._jobs = cluster.store[Job]
        self.of_stand_ins: list[EndSource] = []
        self.of_workload: EndSource = lambda _: None
        """For a real pod, the end of the Workload that the pod runs or waits under."""
        self.of_owner: Callable[[str], float | None] = lambda _: None
        """The end of the Workload with this UID."""
        self._put_off: dict[str, float] = {}
        """By UID, when a nominee's victims should be gone."""

    def put_off(self, unit: Unit, start: float) -> bool:
        """Count the deadlines of a unit's pods from a later start. Return whether any has one."""
        pods = (each.who.pod for each in unit.pod_sets)
        uids = [e.metadata.uid for e in pods if e.spec.active_deadline_seconds is not None]
        self._put_off.update(dict.fromkeys(uids, start))
        return bool(uids)

    def count_from_now(self, unit: Unit) -> None:
        """Undo `put_off`."""
        for each in unit.pod_sets if self._put_off else ():
            self._put_off.pop(each.who.pod.metadata.uid, None)

    def of(self, who: Applicant) -> float:
        """Return the latest end of a pod or stand-in."""
        for source in self.of_stand_ins:
            if (end := source(who.pod)) is not None:
                return end
        return math.inf if who.is_stand_in else self.of_pod(who.pod)

    def knows_stand_in(self, pod: Pod) -> bool:
        """Whether the pod stands in for a Workload's pods or for a Reservation."""
        return any(source(pod) is not None for source in self.of_stand_ins)

    def of_unit(self, unit: Unit) -> float:
        """Return the latest end of the unit's last pod."""
        return max((self.of(each.who) for each in unit.pod_sets), default=self._clock.now)

    def of_occupant(self, occupant: Occupant) -> float:
        """Return when a pod has left its node, or a hold has ended. What lies in a hold may stay
        for longer."""
        pod = occupant.pod
        if not isinstance(occupant, Hold):
            return self.of_pod(pod)
        # A place that was made around a bound pod is there for the next pod too.
        if occupant.policy is PLACE:
            for source in (self.of_workload, *self.of_stand_ins):
                if (end := source(pod)) is not None:
                    return end
            # That pod has gone.
            if (end := self.of_owner(occupant.owner.uid)) is not None:
                return end
        return self.of(Applicant(pod, occupant.shape, is_stand_in=occupant.policy is SLOT))

    def of_pod(self, pod: Pod) -> float:
        """Return the earliest end that the pod's deletion, deadline, Job or Workload sets."""
        if (deleted := pod.metadata.deletion_timestamp) is not None:
            return seconds_of(deleted)
        shared = self.of_workload(pod)
        stop = math.inf if pod.spec.active_deadline_seconds is None else self.deadline_of(pod)
        if pod.metadata.owner_references and (job := self._jobs.controller_of(pod)) is not None:
            stop = min(stop, self.deadline_of(job))
        if stop < math.inf:
            stop += grace_of(pod)
        return stop if shared is None or stop < shared else shared

    def deadline_of(self, subject: Pod | Job) -> float:
        """Return when `activeDeadlineSeconds` runs out, counted from now if that has not begun."""
        seconds, started = subject.spec.active_deadline_seconds, subject.status.start_time
        if seconds is None:
            return math.inf
        # Resuming a Job starts its time anew.
        if started is None or (isinstance(subject, Job) and subject.spec.suspend):
            start = max(self._clock.now, self._put_off.get(subject.metadata.uid, 0))
            return start + min(seconds, _LONGEST_SECONDS)
        return seconds_of(started) + min(seconds, _LONGEST_SECONDS)

    def limits_of(self, pod: Pod) -> Hashable:
        """Return a key that is equal for pending pods outside any queue that would end alike."""
        seconds, job = pod.spec.active_deadline_seconds, self._jobs.controller_of(pod)
        if job is not None and job.spec.active_deadline_seconds is not None:
            return seconds, grace_of(pod), job.metadata.uid
        return None if seconds is None else (seconds, grace_of(pod))


def is_endless(pod: Pod) -> bool:
    """Whether a pod's controller keeps it running for good."""
    return (owner := pod.metadata.controller) is not None and owner.kind in _KEEP_RUNNING


def grace_of(pod: Pod) -> int:
    """Return how many seconds the pod may take to stop."""
    return max(0, min(pod.spec.termination_grace_period_seconds, _LONGEST_SECONDS))
