"""Follows Workloads for the record."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from moorage.feature import Core
from moorage.kube import kueue
from moorage.kube.conditions import Condition, find_true
from moorage.kube.gpu import FULL
from moorage.kube.job import parse_template
from moorage.kube.job_objects import JobSet
from moorage.kube.pod import Pod
from moorage.kube.workload import MAIN, Workload
from moorage.queueing.jobs.slices import name_replaced_by
from moorage.queueing.workloads.manifests import WORKLOAD
from moorage.status.history import JobHistory, JobName, Milestone
from moorage.status.naming import label_of, maker_of, parentage_of, with_job_names
from moorage.status.parts import JobBook, JobPart, bound_at, finished_at
from moorage.status.sizes import ComputeSize, size_of

_UNSET = Condition()
_FOR_GOOD = ("Deactivated", "Reactivated")
"""Reasons that tell of a run which was ended, by its user or its time limit, and not lost."""


@dataclass(slots=True, eq=False)
class _WorkloadPart(JobPart):
    generation: int = -1
    pod_sizes: dict[str, ComputeSize] = field(default_factory=dict)
    """Of one pod, by pod set."""
    admitted_stamp: float = 0
    has_quota: bool = False
    eviction: str = ""
    """The reason of the eviction that is under way."""
    kept_gpu_seconds: float = 0
    """What pods had finished when that eviction came, which it does not undo."""


class QueuedWork:
    """Turns each Workload's conditions into its job's history, at no cost for its pods."""

    def __init__(
        self, core: Core, book: JobBook, label: str, pods_of: Callable[[Workload], Iterable[Pod]]
    ) -> None:
        self._core, self._book, self._label = core, book, label
        self._store = core.cluster.store
        self._pods_of = pods_of
        self._parts: dict[str, _WorkloadPart] = {}
        self._by_owner: dict[str, JobHistory] = {}
        """By the UID of a controller that may yet get another Workload."""
        self._news: dict[str, Workload] = {}
        self._ends: dict[tuple[str, str, str], list[float]] | None = None
        self.owners: Counter[str] = Counter()
        """The objects that own Workloads, as `Parentage.uids` has them."""
        self._store[Workload].listen(self._note)
        for each in self._store[Workload]:
            self._note(None, each)

    def catch_up(self) -> None:
        if not self._news:
            return
        news, self._news = self._news, {}
        # A slice joins the job of the Workload before it, which must be known and not yet closed.
        for uid, workload in sorted(news.items(), key=lambda it: bool(name_replaced_by(it[1]))):
            if uid not in self._parts:
                self._open(workload)
        for uid, workload in news.items():
            is_gone = self._store[Workload].find(workload.ref) is None
            self._follow(self._parts[uid], workload, is_gone=is_gone)
        self._ends = None

    def note_evicted_pod(self, pod: Pod) -> None:
        """Count the work of one pod that is evicted while its Workload keeps its quota."""
        meta, now = pod.metadata, self._core.cluster.clock.now
        workload = self._store[Workload].get(meta.annotations[WORKLOAD], meta.namespace)
        part = self._parts.get(workload.metadata.uid) if workload else None
        if part is not None and part.start is not None and not part.eviction:
            self._book.count(part, now)
            self._book.lose(part, self._work_of(pod, now))
            part.job.history.evictions += 1

    def _note(self, old: Workload | None, new: Workload | None) -> None:
        before = old.metadata.owner_references if old else ()
        after = new.metadata.owner_references if new else ()
        if before is not after:
            self.owners.update(_owners_of(new))
            for each in _owners_of(old):
                self.owners[each] -= 1
                if not self.owners[each]:
                    del self.owners[each]
        found = new or old
        assert found is not None
        if old is None or (uid := found.metadata.uid) in self._parts or uid in self._news:
            self._news[found.metadata.uid] = found

    def _open(self, workload: Workload) -> None:
        meta = workload.metadata
        replaced = self._store[Workload].get(name_replaced_by(workload), meta.namespace)
        if replaced is not None and (before := self._parts.get(replaced.metadata.uid)):
            job = before.job
        else:
            history = self._forerunner_of(workload) or self._history_of(workload)
            job = self._book.alive.get(history) or self._book.open(history, workload)
        if meta.controller is not None:
            self._by_owner[meta.controller.uid] = job.history
        part = self._parts[meta.uid] = _WorkloadPart(job, workload)
        job.parts[meta.uid] = part

    def _forerunner_of(self, workload: Workload) -> JobHistory | None:
        """Return the history of a job whose Workload is made anew, as when its pods change."""
        owner = workload.metadata.controller
        history = self._by_owner.get(owner.uid) if owner and owner.uid else None
        alive = self._book.alive.get(history) if history else None
        parts = alive.parts.values() if alive else ()
        others = (self._store[Workload].find(each.subject.ref) for each in parts)
        return None if any(it and not it.has("Finished") for it in others) else history

    def _history_of(self, workload: Workload) -> JobHistory:
        owner = maker_of(workload)
        name, _, objects = parentage_of(self._core, workload, owner)
        # A job waits from its own creation, even if moorage was down then.
        is_sole = owner is not None and owner.controller and len(objects) > 1
        submitted = self._book.time_of(objects[1 if is_sole else 0].metadata.created_at)
        if self._label:
            objects = [*self._stand_ins(workload).values(), *objects]
        queue, label = self._queue_of(workload), label_of(self._core, self._label, objects)
        return JobHistory(name, submitted, queue, label)

    def _queue_of(self, workload: Workload) -> str:
        if (admission := workload.status.admission) is not None:
            return admission.cluster_queue
        name, namespace = workload.spec.queue_name, workload.metadata.namespace
        local = self._store[kueue.LocalQueue].get(name, namespace)
        return local.spec.cluster_queue if local else ""

    def _stand_ins(self, workload: Workload) -> dict[str, Pod]:
        meta = workload.metadata
        return {
            each.name: parse_template(each.template).stand_in(meta.namespace, meta.name, meta.uid)
            for each in workload.spec.pod_sets
        }

    def _follow(self, part: _WorkloadPart, workload: Workload, *, is_gone: bool) -> None:
        book, job, history = self._book, part.job, part.job.history
        now, is_new = self._core.cluster.clock.now, part.generation < 0
        stated = {each.type: each for each in workload.status.conditions}
        true = {type_: each for type_, each in stated.items() if each.status == "True"}
        part.subject = workload
        history.queue = self._queue_of(workload) or history.queue
        if part.generation != workload.metadata.generation:
            self._measure(part, workload)
        if is_new and workload.status.past_seconds:
            self._recall_earlier_runs(part, workload, stated)
        admitted = true.get("Admitted") if workload.status.admission else None
        if part.start is not None and (admitted or _UNSET).changed_at != part.admitted_stamp:
            given_back = true.get("Finished") or stated.get("Admitted", _UNSET)
            self._stop(part, book.time_of(given_back.changed_at), "Evicted")
        self._follow_quota(part, workload, true.get("QuotaReserved"))
        if admitted and part.start is None:
            part.admitted_stamp, part.eviction = admitted.changed_at, ""
            size = _size(part, workload, {} if is_new else _reclaimed(workload))
            book.start(part, book.time_of(admitted.changed_at), size)
            if is_new:
                self._recall_finished_pods(part, workload, is_finished="Finished" in true)
        if part.start is not None and workload.status.reclaimable_pods and "Finished" not in true:
            book.resize(part, int(now), _size(part, workload, _reclaimed(workload)))
        self._follow_eviction(part, workload, true.get("Evicted"))
        if is_gone or "Finished" in true:
            self._close(part, book.time_of(true.get("Finished", _UNSET).changed_at))
        elif part.start is None and not workload.spec.active and len(job.parts) == 1:
            last = history.runs[-1].end if history.runs else None
            history.ended = last or book.time_of(true.get("Evicted", _UNSET).changed_at)
        else:
            history.ended = None
            if not history.runs and "QuotaReserved" in stated:
                # The Workloads that it names may be gone by the time that it is told.
                reason = with_job_names(self._core, _reason_in(workload, stated["QuotaReserved"]))
                book.note_reason(job, reason, now)

    def _measure(self, part: _WorkloadPart, workload: Workload) -> None:
        part.generation = workload.metadata.generation
        stand_ins = self._stand_ins(workload).items()
        part.pod_sizes = {name: size_of(self._core, pod) for name, pod in stand_ins}
        asked = sum(it.count * part.pod_sizes[it.name].gpu_percent for it in workload.spec.pod_sets)
        part.job.history.gpus = max(part.job.history.gpus, asked / FULL)
        if part.start is not None:
            size = _size(part, workload, _reclaimed(workload))
            self._book.resize(part, int(self._core.cluster.clock.now), size)

    def _follow_quota(
        self, part: _WorkloadPart, workload: Workload, reserved: Condition | None
    ) -> None:
        if reserved is not None and not part.has_quota:
            at = self._book.time_of(reserved.changed_at)
            self._book.tell(Milestone.RESERVED, at, part.job.history, workload)
        part.has_quota = reserved is not None

    def _follow_eviction(
        self, part: _WorkloadPart, workload: Workload, evicted: Condition | None
    ) -> None:
        is_new = evicted is not None and not part.eviction
        part.eviction = (evicted.reason or "Evicted") if evicted else ""
        if not (is_new and evicted):
            return
        now = self._core.cluster.clock.now
        if part.start is not None:
            self._book.count(part, now)
            pods = [it for it in self._pods_of(workload) if it.spec.node_name]
            running = [self._work_of(it, now) for it in pods if not it.is_finished]
            part.kept_gpu_seconds = max(0, part.gpu_seconds - sum(running)) if running else 0
        at = self._book.time_of(evicted.changed_at)
        self._book.tell(Milestone.EVICTED, at, part.job.history, workload)

    def _work_of(self, pod: Pod, until: float) -> float:
        seconds = max(0, until - max(bound_at(pod), self._book.since))
        return seconds * size_of(self._core, pod).gpu_percent / FULL

    def _stop(self, part: _WorkloadPart, at: float, otherwise: str) -> None:
        """End a run. `otherwise` is the reason to give if no eviction was seen."""
        assert isinstance(part.subject, Workload)
        if not part.eviction:
            # The write that evicts a Workload whose pods have stopped gives its quota back too.
            evicted = find_true(part.subject.status.conditions, "Evicted") or _UNSET
            otherwise = evicted.reason or otherwise
        reason = part.eviction or otherwise
        self._book.stop(part, at, reason)
        if reason and reason not in _FOR_GOOD and at >= self._book.since:
            self._book.lose(part, part.gpu_seconds - part.kept_gpu_seconds)
            part.job.history.evictions += 1
        part.kept_gpu_seconds = 0

    def _close(self, part: _WorkloadPart, at: float) -> None:
        assert isinstance(part.subject, Workload)
        ending = find_true(part.subject.status.conditions, "Finished") or _UNSET
        if part.start is not None and ending.reason == "Succeeded":
            self._book.stop(part, at)
        elif part.start is not None:
            self._stop(part, at, "")
        uid = part.subject.metadata.uid
        del self._parts[uid], part.job.parts[uid]
        if not part.job.parts:
            self._book.close(part.job, at, part.subject)
            owner = part.subject.metadata.controller
            if owner and (ending.reason in ("Succeeded", "Failed") or not self._book.keeps_ended):
                self._by_owner.pop(owner.uid, None)

    def _recall_earlier_runs(
        self, part: _WorkloadPart, workload: Workload, stated: Mapping[str, Condition]
    ) -> None:
        """Count the runs before the record began as one. A Workload keeps only their sum."""
        seconds, admitted = workload.status.past_seconds, stated.get("Admitted", _UNSET)
        requeued = stated.get("Requeued", admitted)
        end = self._book.time_of(min(requeued.changed_at, admitted.changed_at))
        start = max(end - seconds, part.job.history.submitted)
        self._book.start(part, start, _size(part, workload, {}))
        self._stop(part, start + seconds, requeued.reason or "Evicted")

    def _recall_finished_pods(
        self, part: _WorkloadPart, workload: Workload, *, is_finished: bool
    ) -> None:
        """Shrink a run that was not watched at the times at which its last pods finished."""
        if not (is_finished or workload.status.reclaimable_pods):
            return
        assert part.start is not None
        counts = {each.name: each.count for each in workload.spec.pod_sets}
        steps = [
            (end, name)
            for name, count in (counts if is_finished else _reclaimed(workload)).items()
            for end in self._ends_of(workload, name)[:count]
            if end >= part.start
        ]
        done: Counter[str] = Counter()
        for end, name in sorted(steps):
            done[name] += 1
            self._book.resize(part, self._book.time_of(end), _size(part, workload, done))

    def _ends_of(self, workload: Workload, pod_set: str) -> list[float]:
        """List when the pods of a set that are still there succeeded, the latest first."""
        if self._ends is None:
            self._ends = {}
            for pod in self._store[Pod]:
                meta = pod.metadata
                if pod.status.phase == "Succeeded" and (name := meta.annotations.get(WORKLOAD)):
                    key = (meta.namespace, name, meta.labels.get(kueue.POD_SET, MAIN))
                    self._ends.setdefault(key, []).append(finished_at(pod))
        key = (workload.metadata.namespace, workload.metadata.name, pod_set)
        return sorted(self._ends.get(key, ()), reverse=True)


def _owners_of(workload: Workload | None) -> Iterator[str]:
    if workload is None:
        return
    for each in workload.metadata.owner_references:
        if each.uid:
            yield each.uid
        if each.kind == JobSet.KIND.name or not each.uid:
            # Pods whose Job and JobSet are not in a dump know theirs only by name.
            yield str(JobName(each.kind, workload.metadata.namespace, each.name))


def _reclaimed(workload: Workload) -> dict[str, int]:
    return {each.name: each.count for each in workload.status.reclaimable_pods}


def _size(part: _WorkloadPart, workload: Workload, done: Mapping[str, int]) -> ComputeSize:
    """Return what a Workload's admitted pods use, once those in `done` need no more room."""
    admission = workload.status.admission
    admitted = {it.name: it.count for it in admission.pod_set_assignments} if admission else {}
    gpus = cpus = 0
    for each in workload.spec.pod_sets:
        count = max(0, each.count - done.get(each.name, 0))
        if (most := admitted.get(each.name)) is not None:
            count = min(count, most)
        gpus += count * part.pod_sizes[each.name].gpu_percent
        cpus += count * part.pod_sizes[each.name].cpu_milli
    return ComputeSize(gpus, cpus)


def _reason_in(workload: Workload, reserved: Condition) -> str:
    if reserved.status != "True":
        return reserved.message
    unready = [each.name for each in workload.status.admission_checks if each.state != "Ready"]
    return f"it had quota, and waited for the admission check {', '.join(unready)}" * bool(unready)
