"""Run each Job's pods to its count of completions, and keep its status."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

from moorage.cluster.clock import Timer
from moorage.job_kinds.jobset import COMPLETION_INDEX
from moorage.kube.conditions import Condition, condition_json, find_condition, is_true
from moorage.kube.decode import from_dict
from moorage.kube.job_failure import INDEX_FAILURES, FailureRules, index_failures_before
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.times import format_time, seconds_of
from moorage.simulation.actors.controllers.job_tracking import JobTracking
from moorage.simulation.actors.controllers.owned_pods import (
    OwnedPods,
    PodsByOwner,
    make_pods,
    pod_of,
)
from moorage.simulation.actors.queue import is_frozen
from moorage.simulation.kinds import JOB
from moorage.simulation.limits import MOST_AWAITED_EVICTIONS
from moorage.simulation.merging import merged
from moorage.simulation.schemas import Controller, ControllerSpec, ControllerStatus
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_DONE = "CompletionsReached", "Reached expected number of succeeded pods"
_TOO_LATE = "DeadlineExceeded", "Job was active longer than specified deadline"
_TOO_MANY_FAILURES = "BackoffLimitExceeded", "Job has reached the specified backoff limit"
_TOO_MANY_INDEXES = (
    "MaxFailedIndexesExceeded",
    "Job has exceeded the specified maximal number of failed indexes",
)
_FAILED_INDEXES = "FailedIndexes", "Job has failed indexes"


@dataclass(slots=True)
class _Progress:
    """How many of one Job's pods and indexes have succeeded and failed."""

    succeeded: int = 0
    failed: int = 0
    lost: int = 0
    """Failed pods, with those that a rule ignores."""
    indexes_done: int = 0
    """One bit for each."""
    indexes_failed: int = 0
    failures_by_index: dict[int, int] = field(default_factory=dict)
    fatal_rule: str = ""
    """The message of the `FailJob` rule that a pod has matched."""
    deadline: Timer | None = None

    def count(self, pod: Pod, rules: FailureRules) -> None:
        index = _index_of(pod)
        if pod.status.phase == "Succeeded":
            self.succeeded += 1
            if index is not None:
                self.indexes_done |= 1 << index
            return
        before = index_failures_before(pod)
        action, message = rules.ruling(pod, before)
        self.lost += 1
        self.failed += action != "Ignore"
        if action == "FailJob":
            self.fatal_rule = self.fatal_rule or message
        if index is not None and rules.backoff_limit_per_index is not None:
            self.failures_by_index[index] = before + (action != "Ignore")
            self.indexes_failed |= (action == "FailIndex") << index

    def catch_up_with(self, status: ControllerStatus) -> None:
        """A given status may count pods that the input lacks."""
        self.succeeded = max(self.succeeded, status.succeeded)
        self.failed = max(self.failed, status.failed)
        self.indexes_done |= _bits(status.completed_indexes)
        self.indexes_failed |= _bits(status.failed_indexes)
        self.indexes_failed &= ~self.indexes_done

    def failure(self, spec: ControllerSpec, *, is_late: bool) -> tuple[str, str] | None:
        """Return the reason and message with which the Job fails, if it does."""
        if self.fatal_rule:
            return "PodFailurePolicy", self.fatal_rule
        if self.failed > spec.most_failures:
            return _TOO_MANY_FAILURES
        if is_late:
            return _TOO_LATE
        if not (indexes := self.indexes_failed.bit_count()):
            return None
        if spec.max_failed_indexes is not None and indexes > spec.max_failed_indexes:
            return _TOO_MANY_INDEXES
        is_over = indexes + self.indexes_done.bit_count() >= (spec.completions or 0)
        return _FAILED_INDEXES if is_over else None


class Jobs:
    """Plays the Job controller, but replaces a failed pod without its pause."""

    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        self._progress: dict[str, _Progress] = {}
        self._tracking = JobTracking(server)
        self._reconciler = pods_by_owner.control(JOB, self._reconcile)
        server.shelf(JOB).listen(self._on_job)
        server.forget_listeners.append(self._forget)

    def _forget(self, old: Stored[Any]) -> None:
        self._progress.pop(old.view.metadata.uid, None)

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
        for ended in self._tracking.take(stored.ref, awaits_failed_phase=spec.awaits_failed_phase):
            progress.count(ended, spec)
        progress.catch_up_with(job.status)
        start = self._start_of(job)
        deadline = None
        if start is not None and spec.active_deadline_seconds is not None:
            deadline = start + spec.active_deadline_seconds
        ending = self._ending(spec, progress, owned, deadline)
        self._set_deadline(stored, progress, None if ending else deadline)
        wanted = 0 if ending or spec.suspend else _wanted(spec, progress, owned)
        surplus = owned.least_wanted(len(owned.active) - wanted)
        for pod in surplus:
            self._tracking.dismiss(pod)
        in_the_way = owned.leaving if spec.awaits_failed_phase else {}
        if (lacking := wanted - len(owned.active) - len(in_the_way)) > 0:
            self._add_pods(stored, spec, progress, lacking, in_the_way.values())
            if progress.lost >= MOST_AWAITED_EVICTIONS * spec.parallelism:
                newest = islice(reversed(owned.active.values()), lacking)
                self._server.note_churn(each.view for each in newest)
        status = self._status(job, progress, owned, ending)
        status["startTime"] = None if start is None else format_time(start)
        self._server.set_status(stored, merged(stored.body.get("status"), status, strategic=True))
        if deadline is None and not surplus:
            # The status counts the new pods already, so another look would find nothing to do.
            self._reconciler.rest(job.metadata.namespace, job.metadata.name)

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
        is_late = not is_done and deadline is not None and deadline <= self._server.clock.now
        if why := progress.failure(spec, is_late=is_late):
            return [Condition(each, "True", *why) for each in ("FailureTarget", "Failed")]
        if is_done:
            return [Condition(each, "True", *_DONE) for each in ("SuccessCriteriaMet", "Complete")]
        return []

    def _set_deadline(self, job: Stored[Any], progress: _Progress, when: float | None) -> None:
        if progress.deadline is not None and progress.deadline.when != when:
            progress.deadline.cancel()
            progress.deadline = None
        if progress.deadline is None and when is not None:
            wake = partial(self._reconciler.wake, job.ref.namespace, job.ref.name)
            progress.deadline = self._server.clock.at(when, wake, awaited=True)

    def _add_pods(
        self,
        job: Stored[Any],
        spec: ControllerSpec,
        progress: _Progress,
        lacking: int,
        in_the_way: Iterable[Stored[Pod]],
    ) -> None:
        name, uid = job.ref.name, job.ref.uid
        labels = {"job-name": name, "controller-uid": uid}
        labels |= {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}
        if spec.completion_mode != "Indexed":
            make_pods(self._server, job, pod_of(job, labels), lacking)
            return
        present = (*self._pods_by_owner.of(job).active.values(), *in_the_way)
        taken = {_index_of(each.view) for each in present}
        done = progress.indexes_done | progress.indexes_failed
        first = (~done & (done + 1)).bit_length() - 1
        free = (each for each in count(first) if each not in taken and not done >> each & 1)
        for index in islice(free, lacking):
            notes = {COMPLETION_INDEX: str(index)}
            if spec.backoff_limit_per_index is not None:
                notes[INDEX_FAILURES] = str(progress.failures_by_index.get(index, 0))
            meta = {"generateName": f"{name}-{index}-", "annotations": notes}
            pod = pod_of(job, {**labels, COMPLETION_INDEX: str(index)})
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
        if job.spec.backoff_limit_per_index is not None:
            status["failedIndexes"] = _spans(progress.indexes_failed)
        if changes:
            status["conditions"] = [condition_json(conditions, each, now) for each in changes]
        if is_true(ending, "Complete"):
            status["completionTime"] = format_time(now)
        return status


def is_played(server: ApiServer, job: Stored[Any]) -> bool:
    """Return whether `Jobs` makes this Job's pods."""
    spec = from_dict(Controller, job.body).spec
    is_ours = spec.managed_by == ControllerSpec().managed_by
    return is_ours and bool(spec.template.spec.containers) and not is_frozen(server, job)


def _wanted(spec: ControllerSpec, progress: _Progress, owned: OwnedPods) -> int:
    if spec.completions is not None:
        left = spec.completions - progress.succeeded - progress.indexes_failed.bit_count()
        return min(spec.parallelism, left)
    # With no count of completions, the first success means that the work has run out.
    return len(owned.active) if progress.succeeded else spec.parallelism


def _index_of(pod: Pod) -> int | None:
    text = pod.metadata.annotations.get(COMPLETION_INDEX) or pod.metadata.labels.get(
        COMPLETION_INDEX, ""
    )
    return int(text) if text.isdecimal() and len(text) <= 6 else None


def _bits(spans: str) -> int:
    bits = 0
    for span in filter(None, spans.split(",")):
        first, _, last = span.partition("-")
        bits |= max(0, (2 << int(last or first)) - (1 << int(first)))
    return bits


def _spans(bits: int) -> str:
    """Such as `0-3,7`."""
    if not bits:
        return ""
    runs = ((run.start(), run.end() - 1) for run in re.finditer("1+", f"{bits:b}"[::-1]))
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
