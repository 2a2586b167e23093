"""The jobs that are in queues, each with its `JobOwner`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from moorage.feature import Core
from moorage.job_kinds import JobKind
from moorage.kube.job import Job
from moorage.kube.meta import ApiObject, Kind, Ref
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.queueing.adapters.adapter import JobAdapter
from moorage.queueing.adapters.batch_job import BatchJobAdapter
from moorage.queueing.adapters.described_job import DescribedJobAdapter
from moorage.queueing.jobs.job import JobOwner
from moorage.queueing.jobs.lineage import JOB_SET_NAME, Ancestry
from moorage.queueing.jobs.owner import OwnerContext, OwnerKey

JOB_NAME_LABELS = (JOB_SET_NAME, "training.kubeflow.org/job-name")
"""These tell a pod's job where the owners between the two are missing, as in part of a dump."""


class QueuedJobs:
    """Finds or makes the `JobOwner` of a job, of a pod below one, or of a job's Workload."""

    def __init__(
        self,
        core: Core,
        kinds: list[JobKind],
        context: OwnerContext,
        serials: Iterator[int],
        on_unlabelled: Callable[[Ref], None],
    ) -> None:
        """`on_unlabelled` hears of a job that is known only from its Workload."""
        self._store = core.cluster.store
        self._serves = core.serves
        self._context = context
        self._serials = serials
        self._on_unlabelled = on_unlabelled
        self._kinds = {each.object_type.KIND: each for each in kinds if not each.queues_pods_singly}
        self.kinds = {(each.group, each.name): each for each in (Job.KIND, *self._kinds)}
        """Those whose objects have Workloads, by API group and name."""
        self.by_uid: dict[str, dict[int | None, JobOwner]] = {}
        """A job's owners by group. Only a LeaderWorkerSet has several."""
        self.missing: dict[tuple[str, str], JobOwner] = {}
        """Those of other operators' jobs that are not there, by namespace and name."""
        self._readers: dict[tuple[Kind, str, str], dict[str, None]] = {}
        """The UIDs of the jobs whose pod sets follow another object, such as a runtime."""
        self._read_by: dict[str, set[tuple[Kind, str, str]]] = {}
        for type_ in dict.fromkeys(one for kind in kinds for one in kind.reads):
            self._store[type_].listen(self._on_consulted)

    def __iter__(self) -> Iterator[JobOwner]:
        return (owner for owners in self.by_uid.values() for owner in owners.values())

    def file(self, job: ApiObject) -> None:
        """Have a job's owners reconciled, and make those that it lacks."""
        context, kind = self._context, self._kinds.get(job.KIND)
        known = self._review(job.metadata.uid)
        is_grouped = kind is not None and bool(kind.group_label)
        if (known and not is_grouped) or not (context.manages(job) and self._store.find(job.ref)):
            return
        if job.metadata.controller is not None and not context.is_top(job, unsure=False):
            return
        if kind is None or not is_grouped:
            self._owner(job.ref, None)
            return
        # In the order of their indexes, in which they then queue.
        for group in range(kind.layout(job, lambda type_, name, namespace: None).groups):
            self._owner(job.ref, group)

    def forget(self, owner: JobOwner) -> None:
        ref = owner.ref
        if (owners := self.by_uid.get(ref.uid, {})).get(owner.key.group) is owner:
            del owners[owner.key.group]
            if not owners:
                del self.by_uid[ref.uid]
                for name in self._read_by.pop(ref.uid, ()):
                    self._readers.get(name, {}).pop(ref.uid, None)
                    if not self._readers.get(name):
                        self._readers.pop(name, None)
            if self.missing.get((ref.namespace, ref.name)) is owner:
                del self.missing[ref.namespace, ref.name]

    def of_pod(self, pod: Pod, job: ApiObject) -> JobOwner:
        """Return the owner of a pod below a queued job."""
        if job.metadata.uid not in self.by_uid:
            self.file(job)
        return self._owner(job.ref, self._group_of(pod, job.KIND))

    def of_workload(self, workload: Workload) -> JobOwner | None:
        """Return the owner of the job that owns a Workload, beside any pods that do."""
        meta, group = workload.metadata, None
        for each in meta.owner_references:
            if kind := self.kinds.get((each.api_version.rpartition("/")[0], each.kind)):
                ref = Ref(kind, meta.namespace, each.name, each.uid)
                break
        else:
            return None
        if kind in self._kinds and self._kinds[kind].group_label:
            group = _index(meta.name.rpartition("-")[0].rpartition("-")[2])
            if group is None:
                return None
        if (owner := self._known(ref, group)) is not None:
            return owner
        if (job := self._store.find(ref)) is not None:
            self.file(job)
        if (owner := self._known(ref, group)) is None:
            owner = self._owner(ref, group)
            if job is None and kind is not Job.KIND and group is None:
                self.missing[ref.namespace, ref.name] = owner
            self._on_unlabelled(ref)
        return owner

    def charged_for(self, pod: Pod, ancestry: Ancestry) -> JobOwner | None:
        """Find a job above the pod that has a Workload, though it is missing or in no queue."""
        if not self.by_uid:
            return None
        refs = [each.ref for each in ancestry.owners] + list(filter(None, [ancestry.missing]))
        for ref in reversed(refs):
            if owner := self._known(ref, self._group_of(pod, ref.kind)):
                return owner
        names = map(pod.metadata.labels.get, JOB_NAME_LABELS) if ancestry.missing else ()
        owners = (self.missing.get((pod.metadata.namespace, each or "")) for each in names)
        return next(filter(None, owners), None)

    def _group_of(self, pod: Pod, kind: Kind) -> int | None:
        label = self._kinds[kind].group_label if kind in self._kinds else ""
        return _index(pod.metadata.labels.get(label, "")) or 0 if label else None

    def _known(self, job: Ref, group: int | None) -> JobOwner | None:
        return owners.get(group) if (owners := self.by_uid.get(job.uid)) else None

    def _owner(self, job: Ref, group: int | None) -> JobOwner:
        if (owner := self._known(job, group)) is None:
            adapter: JobAdapter[Any] = BatchJobAdapter()
            if kind := self._kinds.get(job.kind):
                adapter = DescribedJobAdapter(kind, partial(self._consult, job.uid), self._serves)
            key = OwnerKey(job.kind.resource, job.namespace, job.name, job.uid, group)
            owner = JobOwner(key, next(self._serials), self._context, job, adapter)
            self.by_uid.setdefault(job.uid, {})[group] = owner
            self._context.review(owner)
        return owner

    def _review(self, uid: str) -> bool:
        for owner in (owners := self.by_uid.get(uid, {})).values():
            self._context.review(owner)
        return bool(owners)

    def _consult(
        self, reader: str, type_: type[ApiObject], name: str, namespace: str
    ) -> ApiObject | None:
        self._readers.setdefault((type_.KIND, namespace, name), {})[reader] = None
        self._read_by.setdefault(reader, set()).add((type_.KIND, namespace, name))
        return self._store[type_].get(name, namespace)

    def _on_consulted(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        meta = found.metadata
        for uid in self._readers.pop((found.KIND, meta.namespace, meta.name), ()):
            self._review(uid)


def _index(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
