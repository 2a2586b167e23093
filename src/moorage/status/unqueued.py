"""Follows the pods that are in no queue for the record."""

from moorage.feature import Core
from moorage.kube.conditions import find_condition, find_true
from moorage.kube.gpu import FULL
from moorage.kube.job_failure import DISRUPTION_TARGET
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.queueing.workloads.manifests import WORKLOAD
from moorage.status.history import JobHistory, JobName, Milestone
from moorage.status.naming import Parentage, label_of, parentage_of
from moorage.status.parts import JobBook, JobPart, bound_at, finished_at
from moorage.status.queued import QueuedWork
from moorage.status.sizes import NO_SIZE, ComputeSize, size_of

_NO_JOBS = ("DaemonSet", "Node")


class _PodPart(JobPart):
    __slots__ = ("asked", "key")

    asked: ComputeSize
    key: str
    """The UID of its topmost controller, or its gang's name; empty for a pod on its own."""


class UnqueuedWork:
    """Makes one job of the unqueued pods that share a topmost controller or, with none, a gang."""

    def __init__(self, core: Core, book: JobBook, label: str, queued: QueuedWork) -> None:
        self._core, self._book, self._label = core, book, label
        self._queued = queued
        self._pods = core.cluster.store[Pod]
        self._workloads = core.cluster.store[Workload]
        self._parts: dict[str, _PodPart] = {}
        self._by_key: dict[str, JobHistory] = {}
        self._news: dict[str, Pod] = {}
        self.evicted: dict[str, Pod] = {}
        """Pods as their eviction left them, which the store may never hear of."""
        self._last: tuple[Pod | None, ComputeSize] = (None, NO_SIZE)
        self._pods.listen(self._note)
        for each in self._pods:
            self._note(None, each)

    def catch_up(self) -> None:
        if not self._news:
            return
        news, self._news = self._news, {}
        # All come before any goes, so that a job whose pod is replaced does not end.
        for uid, pod in news.items():
            if uid not in self._parts:
                self._open(pod)
        for uid, pod in news.items():
            if (part := self._parts.get(uid)) is not None:
                self._follow(part, pod)

    def _note(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        meta = pod.metadata
        if self.evicted and new is None:
            marked = self.evicted.pop(meta.uid, pod)
            pod = pod if pod.is_leaving or pod.is_finished else marked
        if meta.uid in self._parts or meta.uid in self._news:
            self._news[meta.uid] = pod
        elif WORKLOAD not in meta.annotations:
            if old is None or (pod.spec.node_name and not old.spec.node_name):
                self._news[meta.uid] = pod
        elif old is None:
            if self._workloads.get(meta.annotations[WORKLOAD], meta.namespace) is None:
                self._news[meta.uid] = pod
        elif (new is None or meta.deletion_timestamp) and _is_newly_evicted(old, pod):
            self._queued.note_evicted_pod(pod)

    def _open(self, pod: Pod) -> None:
        meta, core = pod.metadata, self._core
        owner = meta.controller
        if (owner and owner.kind in _NO_JOBS) or (pod.is_finished and not pod.spec.node_name):
            return
        if not pod.spec.node_name and core.unqueued.is_queued(pod):
            return
        parentage = parentage_of(core, pod, owner)
        if not self._queued.owners.keys().isdisjoint(parentage.uids):
            return
        name, key = parentage.name, parentage.uids[-1] if len(parentage.uids) > 1 else ""
        if not key and (gang := core.cluster.gangs.of(pod)) is not None:
            name = JobName("PodGroup", meta.namespace, gang.ref.name)
            key = gang.ref.uid or str(name)
        history = self._by_key.get(key) or self._history_of(name, parentage)
        if key:
            self._by_key[key] = history
        created = self._book.time_of(meta.created_at)
        history.submitted = min(history.submitted, created)
        job = self._book.alive.get(history) or self._book.open(history, None)
        part = self._parts[meta.uid] = _PodPart(job, pod)
        part.asked, part.key = self._size_of(pod), key
        job.parts[meta.uid] = part
        job.asked_percent += part.asked.gpu_percent

    def _history_of(self, name: JobName, parentage: Parentage) -> JobHistory:
        submitted = self._book.time_of(parentage.objects[0].metadata.created_at)
        label = label_of(self._core, self._label, parentage.objects)
        return JobHistory(name, submitted, label=label)

    def _size_of(self, pod: Pod) -> ComputeSize:
        # Replicas come one after another, and share their containers.
        last, size = self._last
        if last is None or last.spec.containers is not pod.spec.containers:
            size = size_of(self._core, pod)
            self._last = pod, size
        return size

    def _follow(self, part: _PodPart, pod: Pod) -> None:
        book, job, now = self._book, part.job, self._core.cluster.clock.now
        part.subject = pod
        if self._queued.owners and self._is_taken_by_a_queue(part, pod):
            self._close(part, now, is_mistaken=True)
            return
        if part.start is None and pod.spec.node_name:
            book.start(part, book.time_of(bound_at(pod)), part.asked)
        if pod.is_finished:
            self._close(part, book.time_of(finished_at(pod)))
        elif self._pods.get(pod.metadata.name, pod.metadata.namespace) is not pod:
            self._close(part, now)
        else:
            job.history.gpus = max(job.history.gpus, job.asked_percent / FULL)
            if part.start is None and (
                told := find_condition(pod.status.conditions, "PodScheduled")
            ):
                book.note_reason(job, told.message, now)

    def _is_taken_by_a_queue(self, part: _PodPart, pod: Pod) -> bool:
        owners = self._queued.owners
        if pod.metadata.uid in owners or part.key in owners:
            return True
        return not pod.spec.node_name and self._core.unqueued.is_queued(pod)

    def _close(self, part: _PodPart, at: float, *, is_mistaken: bool = False) -> None:
        book, job, history, pod = self._book, part.job, part.job.history, part.subject
        assert isinstance(pod, Pod)
        if part.start is not None:
            disrupted = find_true(pod.status.conditions, DISRUPTION_TARGET)
            is_lost = disrupted is not None and pod.status.phase != "Succeeded"
            book.stop(part, at, (disrupted.reason or "Evicted") if disrupted and is_lost else "")
            if is_lost and at >= book.since:
                book.lose(part, part.gpu_seconds)
                history.evictions += 1
                book.tell(Milestone.EVICTED, at, history, None)
        del self._parts[pod.metadata.uid], job.parts[pod.metadata.uid]
        job.asked_percent -= part.asked.gpu_percent
        history.gpus = max(history.gpus, part.asked.gpu_percent / FULL)
        if job.parts:
            return
        is_void = is_mistaken and not history.runs
        if is_void:
            book.discard(job)
        else:
            book.close(job, at, None)
        if is_void or not book.keeps_ended:
            self._by_key.pop(part.key, None)


def _is_newly_evicted(old: Pod, pod: Pod) -> bool:
    if old.is_leaving or old.is_finished or not old.spec.node_name:
        return False
    return find_true(pod.status.conditions, DISRUPTION_TARGET) is not None
