"""Run each Job's pods to its count of completions, and keep its status."""

import re
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

from moorage.cluster.clock import Timer
from moorage.kube.conditions import Condition, condition_json, find_condition, is_true
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.times import format_time, seconds_of
from moorage.simulation.actors.owned_pods import OwnedPods, PodsByOwner, make_pods, pod_of
from moorage.simulation.kinds import JOB
from moorage.simulation.merging import merged
from moorage.simulation.schemas import Controller, ControllerSpec, ControllerStatus
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_INDEX = "batch.kubernetes.io/job-completion-index"
_DONE = "CompletionsReached", "Reached expected number of succeeded pods"
_TOO_LATE = "DeadlineExceeded", "Job was active longer than specified deadline"
_TOO_MANY_FAILURES = "BackoffLimitExceeded", "Job has reached the specified backoff limit"


@dataclass(slots=True)
class _Progress:
    succeeded: int = 0
    failed: int = 0
    indexes_done: int = 0
    """One bit for each."""
    deadline: Timer | None = None

    def count(self, pods: list[Pod]) -> None:
        for pod in pods:
            if pod.status.phase == "Succeeded":
                self.succeeded += 1
                if (index := _index_of(pod)) is not None:
                    self.indexes_done |= 1 << index
            elif not pod.is_leaving:
                self.failed += 1
        pods.clear()

    def catch_up_with(self, status: ControllerStatus) -> None:
        """A given status may count pods that the input lacks."""
        self.succeeded = max(self.succeeded, status.succeeded)
        self.failed = max(self.failed, status.failed)
        for span in filter(None, status.completed_indexes.split(",")):
            first, _, last = span.partition("-")
            self.indexes_done |= max(0, (2 << int(last or first)) - (1 << int(first)))


class Jobs:
    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        self._progress: dict[str, _Progress] = {}
        self._reconciler = pods_by_owner.control(JOB, self._reconcile)
        server.shelf(JOB).listen(self._on_job)

    def _on_job(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if new is None and old and (progress := self._progress.pop(old.ref.uid, None)):
            self._set_deadline(old, progress, None)

    def _reconcile(self, stored: Stored[Any], job: Controller) -> None:
        spec, conditions = job.spec, job.status.conditions
        if spec.managed_by != ControllerSpec().managed_by:
            self._server.note(f"Jobs managed by {spec.managed_by} make no pods")
            return
        if is_true(conditions, "Complete") or is_true(conditions, "Failed"):
            return
        owned = self._pods_by_owner.of(stored)
        progress = self._progress.setdefault(job.metadata.uid, _Progress())
        progress.count(owned.newly_finished)
        progress.catch_up_with(job.status)
        start = self._start_of(job)
        deadline = None
        if start is not None and spec.active_deadline_seconds is not None:
            deadline = start + spec.active_deadline_seconds
        ending = self._ending(spec, progress, owned, deadline)
        self._set_deadline(stored, progress, None if ending else deadline)
        wanted = 0 if ending or spec.suspend else _wanted(spec, progress, owned)
        for pod in owned.least_wanted(len(owned.active) - wanted):
            self._server.delete(pod)
        if wanted > len(owned.active):
            self._add_pods(stored, spec, progress, wanted - len(owned.active))
        status = self._status(job, progress, owned, ending)
        status["startTime"] = None if start is None else format_time(start)
        self._server.update(stored, merged(stored.body, {"status": status}, strategic=True))

    def _start_of(self, job: Controller) -> float | None:
        if job.spec.suspend:
            return None
        if job.status.start_time is None or is_true(job.status.conditions, "Suspended"):
            return self._server.clock.now
        return seconds_of(job.status.start_time)

    def _ending(
        self, spec: ControllerSpec, progress: _Progress, owned: OwnedPods, deadline: float | None
    ) -> list[Condition]:
        if spec.completions is None:
            is_done = progress.succeeded > 0 and not owned.active
        else:
            is_done = progress.succeeded >= spec.completions
        if is_done:
            return [Condition(each, "True", *_DONE) for each in ("SuccessCriteriaMet", "Complete")]
        if progress.failed > spec.backoff_limit:
            why = _TOO_MANY_FAILURES
        elif deadline is not None and deadline <= self._server.clock.now:
            why = _TOO_LATE
        else:
            return []
        return [Condition(each, "True", *why) for each in ("FailureTarget", "Failed")]

    def _set_deadline(self, job: Stored[Any], progress: _Progress, when: float | None) -> None:
        if progress.deadline is not None and progress.deadline.when != when:
            progress.deadline.cancel()
            progress.deadline = None
        if progress.deadline is None and when is not None:
            wake = partial(self._reconciler.wake, job.ref.namespace, job.ref.name)
            progress.deadline = self._server.clock.at(when, wake, awaited=True)

    def _add_pods(
        self, job: Stored[Any], spec: ControllerSpec, progress: _Progress, lacking: int
    ) -> None:
        name, uid = job.ref.name, job.ref.uid
        labels = {"job-name": name, "controller-uid": uid}
        labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
        if spec.completion_mode != "Indexed":
            make_pods(self._server, job, pod_of(job, labels), lacking)
            return
        taken = {_index_of(each.view) for each in self._pods_by_owner.of(job).active.values()}
        done = progress.indexes_done
        first = (~done & (done + 1)).bit_length() - 1
        free = (each for each in count(first) if each not in taken and not done >> each & 1)
        for index in islice(free, lacking):
            meta = {"generateName": f"{name}-{index}-", "annotations": {_INDEX: str(index)}}
            pod = pod_of(job, {**labels, _INDEX: str(index)})
            make_pods(self._server, job, merged(pod, {"metadata": meta}))

    def _status(
        self, job: Controller, progress: _Progress, owned: OwnedPods, ending: list[Condition]
    ) -> Json:
        now, conditions = self._server.clock.now, job.status.conditions
        changes = list(ending)
        if job.spec.suspend and not ending:
            changes.append(Condition("Suspended", "True", "JobSuspended", "Job suspended"))
        elif not job.spec.suspend and find_condition(conditions, "Suspended"):
            changes.append(Condition("Suspended", "False", "JobResumed", "Job resumed"))
        status: Json = {
            "active": len(owned.active) or None,
            "ready": owned.ready,
            "terminating": 0 if ending else len(owned.leaving),
            "succeeded": progress.succeeded or None,
            "failed": progress.failed or None,
            "completedIndexes": _spans(progress.indexes_done) or None,
        }
        if changes:
            status["conditions"] = [condition_json(conditions, each, now) for each in changes]
        if is_true(ending, "Complete"):
            status["completionTime"] = format_time(now)
        return status


def _wanted(spec: ControllerSpec, progress: _Progress, owned: OwnedPods) -> int:
    if spec.completions is not None:
        return min(spec.parallelism, spec.completions - progress.succeeded)
    # With no count of completions, the first success means that the work has run out.
    return len(owned.active) if progress.succeeded else spec.parallelism


def _index_of(pod: Pod) -> int | None:
    text = pod.metadata.annotations.get(_INDEX) or pod.metadata.labels.get(_INDEX, "")
    return int(text) if text.isdecimal() and len(text) <= 6 else None


def _spans(bits: int) -> str:
    """Such as `0-3,7`."""
    runs = ((run.start(), run.end() - 1) for run in re.finditer("1+", f"{bits:b}"[::-1]))
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
