"""Start the pods that are bound, finish those that have run their time, and stop the deleted."""

import math
from functools import partial

from moorage.cluster.clock import Timer
from moorage.job_kinds.kind import never_ends
from moorage.kube.decode import from_dict
from moorage.kube.meta import Json, Ref
from moorage.kube.pod import Pod, PodStatus
from moorage.kube.times import seconds_of
from moorage.simulation import pod_status
from moorage.simulation.actors.controllers.job_tracking import JOB_TRACKING
from moorage.simulation.actors.queue import Chores
from moorage.simulation.annotations import RUNS_FOR, seconds_in
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_DEADLINE = "activeDeadlineSeconds"
_SERVICES = ("ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Node")


class Kubelets:
    """Plays every node's kubelet, with a timer for each pod whose end is known."""

    def __init__(
        self, server: ApiServer, *, overdue_run_on: bool = False, runs_for: float | None = None
    ) -> None:
        """With `overdue_run_on`, a pod that has outrun its declared time already has no end.

        `runs_for` is the time of the pods that declare none, but for those of services.
        """
        self._runs_for = runs_for
        self._server = server
        self._earliest_finish = server.clock.now if overdue_run_on else -math.inf
        self._pods = server[Pod]
        self._run = pod_status.Transition(pod_status.running)
        self._bound = Chores(server, self._start)
        self._last_ended: tuple[object, tuple[Json, PodStatus]] = None, ({}, PodStatus())
        self._ends: dict[str, Timer] = {}
        # `startTime` has whole seconds only, and an update may drop the annotation.
        self._finishes: dict[str, tuple[float, float]] = {}
        self._pods.listen(self._on_pod)
        # `explain` brings kubelets into a cluster that has pods already.
        for pod in self._pods:
            self._on_pod(None, pod)
            if pod.view.spec.node_name and pod.view.status.phase == "Pending":
                self._bound.add((pod.ref.namespace, pod.ref.name))

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if new is None:
            assert old is not None
            self._forget(old.view)
            return
        pod, meta = new.view, new.view.metadata
        was_bound = old is not None and old.view.spec.node_name
        if old is not None and pod.spec.node_name and not was_bound:
            self._bound.add((meta.namespace, meta.name))
        if not (pod.spec.node_name or meta.deletion_timestamp):
            return
        has_deadline = _DEADLINE in new.body["spec"]
        if old is not None and not has_deadline and _has_only_started(old.view, pod):
            return
        has_end = RUNS_FOR in meta.annotations or has_deadline
        has_end |= self._runs_for is not None
        if has_end or meta.deletion_timestamp or meta.uid in self._ends:
            self._plan_end(new, is_just_bound=old is not None and not was_bound)

    def _start(self, keys: list[tuple[str, str]]) -> None:
        for key in keys:
            pod = self._pods.by_name.get(key)
            if pod is not None and pod.view.spec.node_name and not pod.view.is_finished:
                status, typed = self._run(pod.body["status"], self._server.clock.now)
                self._server.set_pod_status(pod, status, typed)

    def _plan_end(self, stored: Stored[Pod], *, is_just_bound: bool) -> None:
        pod, meta, clock = stored.view, stored.view.metadata, self._server.clock
        end, phase = None, "Failed"
        if pod.spec.node_name and not pod.is_finished:
            end, phase = self._finish_of(pod, is_just_bound), "Succeeded"
            if type(allowed := stored.body["spec"].get(_DEADLINE)) is int and allowed > 0:
                started = None if is_just_bound else pod.status.start_time
                deadline = (seconds_of(started) if started else clock.now) + min(allowed, 2**31)
                if end is None or deadline < end:
                    end, phase = deadline, "Failed"
        if meta.deletion_timestamp is not None:
            is_running = pod.spec.node_name and not pod.is_finished
            stop = seconds_of(meta.deletion_timestamp) if is_running else clock.now
            is_stopped = not is_running and _is_kept(pod)
            if not is_stopped and (end is None or stop < end):
                end, phase = stop, "Failed"
        timer = self._ends.pop(meta.uid, None)
        if timer is not None and timer.is_set and timer.when == end:
            self._ends[meta.uid] = timer
            return
        if timer is not None:
            timer.cancel()
        if end is not None:
            action = partial(self._end, stored.ref, phase, end)
            self._ends[meta.uid] = clock.at(
                end, action, awaited=meta.uid not in self._server.churning
            )

    def _finish_of(self, pod: Pod, is_just_bound: bool) -> float | None:
        start, runs_for = self._finishes.get(pod.metadata.uid, (None, None))
        if RUNS_FOR in pod.metadata.annotations:
            runs_for = seconds_in(pod.metadata.annotations, RUNS_FOR)
        is_undeclared = runs_for is None
        if runs_for is None and (runs_for := self._default_for(pod)) is None:
            return None
        if start is None:
            given = None if is_just_bound else pod.status.start_time
            start = seconds_of(given) if given else self._server.clock.now
        if is_undeclared:
            # One that has run longer already ends now, and not in the past.
            runs_for = max(runs_for, self._server.clock.now - start)
        self._finishes[pod.metadata.uid] = start, runs_for
        return start + runs_for if start + runs_for >= self._earliest_finish else None

    def _default_for(self, pod: Pod) -> float | None:
        owner = pod.metadata.controller
        if self._runs_for is None or owner is None:
            return self._runs_for
        kind = self._server.job_kinds.named(owner.api_version, owner.kind)
        is_service = owner.kind in _SERVICES or (kind is not None and kind.judge is never_ends)
        return None if is_service else self._runs_for

    def _end(self, ref: Ref, phase: str, when: float) -> None:
        server = self._server
        pod = server.find(ref)
        assert pod is not None
        self._forget(pod.view)
        if pod.view.spec.node_name and not pod.view.is_finished:
            pod = server.set_pod_status(pod, *self._ended(pod, phase, when))
        if pod.view.is_leaving and _is_kept(pod.view):
            server.delete(pod, 0)
        elif pod.view.is_leaving:
            server.remove(pod)

    def _ended(self, pod: Stored[Pod], phase: str, when: float) -> tuple[Json, PodStatus]:
        """Return a pod's last status, which it shares with the replicas that end with it."""
        status = pod.body["status"]
        if (basis := (when, phase, status, pod.view.spec.containers)) != self._last_ended[0]:
            if "startTime" not in status:
                status = pod_status.running(status, when)
            status = pod_status.ended(pod.view, status, phase, when)
            self._last_ended = basis, (status, from_dict(PodStatus, status))
        return self._last_ended[1]

    def _forget(self, pod: Pod) -> None:
        self._finishes.pop(pod.metadata.uid, None)
        if (timer := self._ends.pop(pod.metadata.uid, None)) is not None:
            timer.cancel()


def _has_only_started(old: Pod, new: Pod) -> bool:
    is_same = old.spec is new.spec and old.metadata.annotations is new.metadata.annotations
    has_started = old.status.phase == "Pending" and new.status.phase == "Running"
    return is_same and has_started and new.metadata.deletion_timestamp is None


def _is_kept(pod: Pod) -> bool:
    # The Job controller lifts its own as soon as the pod has stopped.
    return any(each != JOB_TRACKING for each in pod.metadata.finalizers)
