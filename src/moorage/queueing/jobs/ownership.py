"""Which job, pod or pod group each Workload and each pod belongs to."""

import itertools
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.job_kinds import JobKind
from moorage.kube import kueue
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.kube.workload import Workload
from moorage.queueing.config import QueueingConfig
from moorage.queueing.intake.intake import Intake
from moorage.queueing.jobs.job import JobOwner
from moorage.queueing.jobs.lineage import JOB_SET_NAME, Ancestry, Lineage
from moorage.queueing.jobs.owner import SOURCE, OwnerContext, OwnerKey, UnreadOwner, WorkloadOwner
from moorage.queueing.jobs.pod_groups import IS_GROUP, GroupOwner
from moorage.queueing.jobs.pods import SinglePodOwner
from moorage.queueing.jobs.queued_jobs import JOB_NAME_LABELS, QueuedJobs
from moorage.queueing.jobs.slices import SliceOwner, is_replaced, name_replaced_by
from moorage.queueing.workloads.manifests import WORKLOAD

_OWNERS: dict[str, type[WorkloadOwner]] = {
    "Pod": SinglePodOwner,
    "group": GroupOwner,
    "Workload": WorkloadOwner,
    "unread": UnreadOwner,
}
_PASSED_TO_PODS = (kueue.QUEUE_NAME, kueue.PRIORITY_CLASS, kueue.MAX_EXEC_TIME)


class Ownership:
    """Gives each Workload and each queued pod its `WorkloadOwner`.

    A pod belongs to the topmost queued job above it, and nothing between the two is queued again.
    News is filed in a step and not as it comes, so that its order does not matter.
    """

    def __init__(self, core: Core, config: QueueingConfig) -> None:
        self._store = store = core.cluster.store
        self._pods = store[Pod]
        kinds = config.served(core.job_kinds)
        self.lineage = Lineage(core.cluster, [each.object_type for each in kinds], self._note_anew)
        self.intake = Intake(core, config)
        self.context = OwnerContext(
            core.cluster, core.ledger, config, self.intake, self.review, self.lineage
        )
        self.due: WorkQueue[WorkloadOwner] = WorkQueue(core.cluster.clock)
        self._serials = itertools.count()
        self._jobs = QueuedJobs(core, kinds, self.context, self._serials, self._file_below)
        self._job_kinds = frozenset(self._jobs.kinds.values())
        self._queueing_singly = {each.object_type.KIND for each in kinds if each.queues_pods_singly}
        self._owners: dict[OwnerKey, WorkloadOwner] = {}
        """All but the jobs'."""
        self._of_pod: dict[str, WorkloadOwner] = {}
        self.by_pod_uid: Mapping[str, WorkloadOwner] = self._of_pod
        self._news: dict[str, ApiObject] = {}
        self._ancestries: dict[object, tuple[Ancestry, ApiObject | None]] = {}
        """Shared by the replicas among one batch of news."""
        store[Pod].listen(self._on_pod)
        for kind in self._jobs.kinds.values():
            store.table(kind).listen(self._on_job)
        for unserved in (each for each in core.job_kinds if each not in kinds):
            store[unserved.object_type].listen(partial(self._on_unserved, unserved))
        store[Workload].listen(self._note)
        store[PriorityClass].listen(self._on_class)
        store[kueue.WorkloadPriorityClass].listen(self._on_class)
        self.intake.listeners.append(self.refile)

    @property
    def is_busy(self) -> bool:
        return bool(self._news or self.due)

    def review(self, owner: WorkloadOwner) -> None:
        self.due.add(owner)

    def review_all(self) -> None:
        self.due.add_all(sorted((*self._jobs, *self._owners.values()), key=lambda e: e.serial))

    def refile(self, of: ApiObject) -> None:
        """Have an object and all below it filed anew, as its queue may have changed."""
        if isinstance(of, Workload):
            self._note(None, of)
        for each in (of, *self.lineage.below(of.ref)):
            self._note_anew(each)

    def owner_of(self, pod: Pod) -> WorkloadOwner | None:
        return self._of_pod.get(pod.metadata.uid)

    def file_news(self) -> list[Workload]:
        """File the objects that came, changed or went, and return the Workloads among them."""
        if not self._news:
            return []
        news, self._news, self._ancestries = self._news, {}, {}
        workloads, slices, missing = [], [], len(self._jobs.missing)
        for each in news.values():
            if isinstance(each, Pod):
                self._file_pod(each)
            elif isinstance(each, Workload):
                workloads.append(each)
                # Owners are numbered as they come, which breaks ties in rank.
                if (job := self._jobs.of_workload(each)) is None:
                    self.owner_for(each)
                elif job.slice and (growing := job.slice.state):
                    slices.append(self._store[Workload].find(growing.workload.ref))
                name = each.metadata.namespace, each.metadata.name
                if waiting := self.context.prebuilt.pop(name, None):
                    self.review(waiting)
            else:
                self._jobs.file(each)
        # After the pods, which would else be filed anew by their labels.
        for workload in workloads:
            if (named := workload.metadata.owner_references) and any(
                e.kind == "Pod" for e in named
            ):
                self._adopt_pods(self.owner_for(workload), workload)
        for pod in self._store[Pod] if len(self._jobs.missing) > missing else ():
            if any(map(pod.metadata.labels.__contains__, JOB_NAME_LABELS)):
                self._file_pod(pod)
        # A slice is read again with the Workload before it, and takes over only after that one.
        return sorted([*workloads, *filter(None, slices)], key=self._is_live_slice)

    def owner_for(self, workload: Workload) -> WorkloadOwner:
        meta = workload.metadata
        if not (meta.owner_references or IS_GROUP in meta.annotations):
            return self._owner(OwnerKey("Workload", meta.namespace, meta.name))
        if (job := self._jobs.of_workload(workload)) is not None:
            if self.replaced_by(workload) is not None:
                return self._slice_owner(job, workload)
            is_free = job.state is None or job.state.workload.metadata.name == meta.name
            if is_free and not is_replaced(workload):
                return job
            return self._owner(OwnerKey("Workload", meta.namespace, meta.name))
        owner = meta.controller or next(iter(meta.owner_references), None)
        is_shared = len(meta.owner_references) > 1 and owner is not None and not owner.controller
        if meta.annotations.get(IS_GROUP) == "true" or (
            is_shared and owner and owner.kind == "Pod"
        ):
            return self._owner(OwnerKey("group", meta.namespace, meta.name))
        if owner and (owner.api_version, owner.kind) == ("v1", "Pod"):
            found = self._owner(OwnerKey(owner.kind, meta.namespace, owner.name, owner.uid))
            if found.state is None or found.state.workload.metadata.name == meta.name:
                return found
        return self._owner(OwnerKey("Workload", meta.namespace, meta.name))

    def replaced_by(self, workload: Workload) -> Workload | None:
        """Return the Workload of the same job whose place a slice has yet to take."""
        if not workload.metadata.annotations or not (name := name_replaced_by(workload)):
            return None
        old = self._store[Workload].get(name, workload.metadata.namespace)
        if old is None or is_replaced(old) or old.metadata.uid == workload.metadata.uid:
            return None
        job = self._jobs.of_workload(workload)
        return old if job is not None and job is self._jobs.of_workload(old) else None

    def forget_if_idle(self, owner: WorkloadOwner) -> None:
        if not owner.is_idle:
            return
        if isinstance(owner, JobOwner):
            self._jobs.forget(owner)
        elif self._owners.get(owner.key) is owner:
            del self._owners[owner.key]

    def _note(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        self._news[found.metadata.uid] = found

    def _note_anew(self, of: ApiObject) -> None:
        """Have a pod or job filed again, as whether or where it is queued may have changed."""
        if of.KIND is Pod.KIND:
            self._news[of.metadata.uid] = of
        elif of.KIND in self._job_kinds:
            self._on_job(None, of)

    def _on_job(self, old: ApiObject | None, new: ApiObject | None) -> None:
        job = new or old
        assert job is not None
        if job.metadata.uid in self._jobs.by_uid or self.intake.may_take(job):
            self._news[job.metadata.uid] = job

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        meta = pod.metadata
        is_marked = self.intake.may_take(pod) or WORKLOAD in meta.annotations
        if is_marked or meta.uid in self._of_pod or meta.uid in self._news:
            self._news[meta.uid] = pod

    def _on_unserved(self, kind: JobKind, old: ApiObject | None, new: ApiObject | None) -> None:
        is_new = new and self.context.manages(new) and not (old and self.context.manages(old))
        if new and is_new and new.metadata.controller is None:
            message = f"its pods take no quota; add {kind.framework} to integrations.frameworks"
            warn = self.context.cluster.outbox.warn
            warn(new.ref, "NotQueued", message, action="Queueing", source=SOURCE)

    def _on_class(self, old: ApiObject | None, new: ApiObject | None) -> None:
        defaults = (each for each in self._store[PriorityClass] if each.global_default)
        self.context.default_class = min(defaults, key=lambda each: each.value, default=None)
        self.review_all()

    def _owner(self, key: OwnerKey) -> WorkloadOwner:
        owner = self._owners.get(key)
        if owner is None:
            owner = self._owners[key] = _OWNERS[key.kind](key, next(self._serials), self.context)
            self.review(owner)
        return owner

    def _slice_owner(self, job: JobOwner, workload: Workload) -> WorkloadOwner:
        key = OwnerKey("slice", workload.metadata.namespace, workload.metadata.name, job.key.uid)
        if (owner := self._owners.get(key)) is None:
            owner = self._owners[key] = SliceOwner(key, job.serial, self.context, job)
        job.slice = owner
        self.review(owner)
        return owner

    def _is_live_slice(self, workload: Workload) -> bool:
        if not workload.metadata.annotations or not name_replaced_by(workload):
            return False
        return self._store[Workload].find(workload.ref) is not None and not is_replaced(workload)

    def _adopt_pods(self, owner: WorkloadOwner, workload: Workload) -> None:
        """Give a Workload the imported or running pods that own it, whatever their labels."""
        key = owner.key
        if key.kind == "group" and owner.state is None and workload.status.admission:
            for each in workload.metadata.owner_references:
                pod = self._store[Pod].get(each.name, key.namespace)
                if pod is not None and pod.metadata.uid == each.uid and pod.spec.node_name:
                    self._move(pod, owner)
        if key.kind == "Pod" and not owner.pods:
            pod = self._store[Pod].get(key.name, key.namespace)
            if pod is not None and pod.metadata.uid == key.uid:
                self._move(pod, owner)

    def _file_below(self, job: Ref) -> None:
        self._ancestries = {}
        for each in list(self.lineage.below(job)):
            if isinstance(each, Pod):
                self._file_pod(each)

    def _file_pod(self, pod: Pod) -> None:
        if not self._pods.has(pod):
            self._move(pod, None)
            return
        before = self._of_pod.get(pod.metadata.uid)
        # A running pod keeps its charge, whatever becomes of its labels and annotations.
        is_charged = before and pod.spec.node_name and before.state and before.state.quota
        is_of_job = isinstance(before, JobOwner)
        if is_charged and is_of_job and pod.metadata.controller and not self._single_owner(pod):
            self._move(pod, before)
            return
        ancestry, top = self._above(pod)
        if top is not None and top.KIND in self._queueing_singly:
            pod, top = _with_queue_of(top, self.intake.queue_of(top) or "", pod), None
        owner = self._single_owner(pod) or (before if is_charged and not is_of_job else None)
        self._move(pod, owner or self._owner_of_pod(pod, ancestry, top))

    def _above(self, pod: Pod) -> tuple[Ancestry, ApiObject | None]:
        """Return the pod's controllers, and the topmost of them that is queued."""
        meta = pod.metadata
        key = meta.namespace, meta.owner_references, meta.labels.get(JOB_SET_NAME)
        if (known := self._ancestries.get(key)) is None:
            ancestry = self.lineage.above(pod)
            known = self._ancestries[key] = ancestry, self.context.topmost_queued(ancestry)
        return known

    def _single_owner(self, pod: Pod) -> WorkloadOwner | None:
        """Return the owner that stands for this one pod alone, if there is one."""
        return self._owners.get(_own_key(pod)) if self._owners else None

    def _move(self, pod: Pod, owner: WorkloadOwner | None) -> None:
        uid = pod.metadata.uid
        if (before := self._of_pod.get(uid)) is not None and before is not owner:
            del before.pods[uid], self._of_pod[uid]
            before.refiled[uid] = None
            self.review(before)
            if not pod.spec.node_name:
                self.context.released.append(uid)
        if owner is not None:
            owner.pods[uid], self._of_pod[uid] = pod, owner
            owner.refiled[uid] = None
            self.review(owner)

    def _owner_of_pod(
        self, pod: Pod, ancestry: Ancestry, top: ApiObject | None
    ) -> WorkloadOwner | None:
        """`top` is the topmost job above the pod that is in a queue."""
        meta, missing = pod.metadata, ancestry.missing
        if (
            missing
            and not (pod.spec.node_name or pod.is_finished)
            and self.context.awaits(ancestry)
        ):
            title = f"{missing.kind.name} {missing}"
            return self._owner(OwnerKey("unread", meta.namespace, title, missing.uid))
        if top is not None:
            return self._jobs.of_pod(pod, top)
        if self.context.manages(pod):
            group = kueue.named_by(pod, kueue.POD_GROUP_NAME)
            return self._owner(OwnerKey("group", meta.namespace, group) if group else _own_key(pod))
        if (name := meta.annotations.get(WORKLOAD)) and (
            named := self._store[Workload].get(name, meta.namespace)
        ):
            # The pods of a job that moorage cannot see name their Workload this way.
            found = self.owner_for(named)
            is_unseen = isinstance(found, JobOwner) and self._store.find(found.ref) is None
            if found.key.kind == "Workload" or is_unseen:
                return found
        return self._jobs.charged_for(pod, ancestry)


def _own_key(pod: Pod) -> OwnerKey:
    return OwnerKey("Pod", pod.metadata.namespace, pod.metadata.name, pod.metadata.uid)


def _with_queue_of(deployment: ApiObject, queue: str, pod: Pod) -> Pod:
    """Return the pod with the labels that Kueue's webhook would have put in its template."""
    given = deployment.metadata.labels | {kueue.QUEUE_NAME: queue}
    labels = {key: given[key] for key in _PASSED_TO_PODS if key in given} | pod.metadata.labels
    return replace(pod, metadata=replace(pod.metadata, labels=labels))
