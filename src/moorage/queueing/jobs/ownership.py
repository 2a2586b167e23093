"""Which Job, pod or pod group each Workload and each pod belongs to."""

import itertools

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.kube import kueue
from moorage.kube.controllers import Deployment, StatefulSet
from moorage.kube.job import Job
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.kube.workload import Workload
from moorage.queueing.config import QueueingConfig
from moorage.queueing.intake.intake import Intake
from moorage.queueing.jobs.job import JobOwner
from moorage.queueing.jobs.owner import SOURCE, OwnerContext, OwnerKey, WorkloadOwner
from moorage.queueing.jobs.pod_groups import IS_GROUP, GroupOwner
from moorage.queueing.jobs.pods import SinglePodOwner
from moorage.queueing.workloads.manifests import WORKLOAD

_Set = Deployment | StatefulSet

_OWNERS: dict[str, type[WorkloadOwner]] = {
    "Job": JobOwner,
    "Pod": SinglePodOwner,
    "group": GroupOwner,
    "Workload": WorkloadOwner,
}


class Ownership:
    """Gives each Workload and each queued pod its `WorkloadOwner`.

    News is filed in a step and not as it comes, so that its order does not matter.
    """

    def __init__(self, core: Core, config: QueueingConfig) -> None:
        self._store = store = core.cluster.store
        self.intake = Intake(core, config)
        self.context = OwnerContext(core.cluster, core.ledger, config, self.intake, self.review)
        self.due: WorkQueue[WorkloadOwner] = WorkQueue(core.cluster.clock)
        self._owners: dict[OwnerKey, WorkloadOwner] = {}
        self._of_pod: dict[str, WorkloadOwner] = {}
        self._news: dict[str, ApiObject] = {}
        self._serials = itertools.count()
        store[Pod].listen(self._on_pod)
        store[Job].listen(self._on_job)
        store[Workload].listen(self._note)
        store[Deployment].listen(self._on_set)
        store[StatefulSet].listen(self._on_set)
        store[PriorityClass].listen(self._on_class)
        store[kueue.WorkloadPriorityClass].listen(self._on_class)
        self.intake.listeners.append(self.refile)

    @property
    def is_busy(self) -> bool:
        return bool(self._news or self.due)

    def review(self, owner: WorkloadOwner) -> None:
        self.due.add(owner)

    def refile(self, of: ApiObject) -> None:
        self._note(None, of)

    def review_all(self) -> None:
        self.due.add_all(self._owners.values())

    def owner_of(self, pod: Pod) -> WorkloadOwner | None:
        return self._of_pod.get(pod.metadata.uid)

    def file_news(self) -> list[Workload]:
        """File the objects that came, changed or went, and return the Workloads among them."""
        news, self._news = self._news, {}
        workloads = []
        for each in news.values():
            if isinstance(each, Pod):
                self._file_pod(each)
            elif isinstance(each, Job):
                meta = each.metadata
                self.review(self._owner(OwnerKey("Job", meta.namespace, meta.name, meta.uid)))
            elif isinstance(each, Workload):
                workloads.append(each)
                self.owner_for(each)  # Owners are numbered as they come, which breaks ties in rank.
                if waiting := self.context.prebuilt.pop((each.ref.namespace, each.ref.name), None):
                    self.review(waiting)
        # After the pods, which would else be filed anew by their labels.
        for workload in workloads:
            self._adopt_pods(self.owner_for(workload), workload)
        return workloads

    def owner_for(self, workload: Workload) -> WorkloadOwner:
        meta = workload.metadata
        owner = meta.controller or next(iter(meta.owner_references), None)
        is_shared = len(meta.owner_references) > 1 and owner is not None and not owner.controller
        if meta.annotations.get(IS_GROUP) == "true" or (
            is_shared and owner and owner.kind == "Pod"
        ):
            return self._owner(OwnerKey("group", meta.namespace, meta.name))
        if owner and (owner.api_version, owner.kind) in (("batch/v1", "Job"), ("v1", "Pod")):
            found = self._owner(OwnerKey(owner.kind, meta.namespace, owner.name, owner.uid))
            if found.state is None or found.state.workload.metadata.name == meta.name:
                return found
        return self._owner(OwnerKey("Workload", meta.namespace, meta.name))

    def forget_if_idle(self, owner: WorkloadOwner) -> None:
        if owner.is_idle and self._owners.get(owner.key) is owner:
            del self._owners[owner.key]

    def _note(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        self._news[found.metadata.uid] = found

    def _on_job(self, old: Job | None, new: Job | None) -> None:
        job = new or old
        assert job is not None
        meta = job.metadata
        is_known = OwnerKey("Job", meta.namespace, meta.name, meta.uid) in self._owners
        if is_known or any(each and self.intake.may_take(each) for each in (old, new)):
            self._note(old, new)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod is not None
        meta = pod.metadata
        is_marked = self.intake.may_take(pod) or WORKLOAD in meta.annotations
        if is_marked or meta.uid in self._of_pod or meta.uid in self._news or job_of(pod):
            self._news[meta.uid] = pod

    def _on_set(self, old: _Set | None, new: _Set | None) -> None:
        if new and _is_mislabelled(new) and not (old and _is_mislabelled(old)):
            message = f"its pods take no quota; put the label {kueue.QUEUE_NAME} in spec.template"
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

    def _file_pod(self, pod: Pod) -> None:
        key = self._key_of(pod) if self._store[Pod].find(pod.ref) else None
        self._move(pod, self._owner(key) if key else None)

    def _move(self, pod: Pod, owner: WorkloadOwner | None) -> None:
        uid = pod.metadata.uid
        if (before := self._of_pod.get(uid)) is not None and before is not owner:
            del before.pods[uid], self._of_pod[uid]
            before.refiled[uid] = None
            self.review(before)
        if owner is not None:
            owner.pods[uid], self._of_pod[uid] = pod, owner
            owner.refiled[uid] = None
            self.review(owner)

    def _key_of(self, pod: Pod) -> OwnerKey | None:
        meta = pod.metadata
        own, of_job = OwnerKey("Pod", meta.namespace, meta.name, meta.uid), job_of(pod)
        if own in self._owners:
            return own
        before = self._of_pod.get(meta.uid)
        is_charged = before and pod.spec.node_name and before.state and before.state.quota
        # A running pod keeps its charge, whatever becomes of its labels and annotations.
        if before and is_charged and (before.key.kind != "Job" or before.key == of_job):
            return before.key
        if self.context.manages(pod):
            job = self._store[Job].get(of_job.name, meta.namespace) if of_job else None
            if job is None or not self.context.manages(job):
                group = kueue.named_by(pod, kueue.POD_GROUP_NAME)
                return OwnerKey("group", meta.namespace, group) if group else own
        elif (name := meta.annotations.get(WORKLOAD)) and (
            named := self._store[Workload].get(name, meta.namespace)
        ):
            # Other controllers' Workloads, such as a JobSet's, name their pods this way.
            found = self.owner_for(named).key
            return found if found.kind == "Workload" else of_job
        return of_job


def _is_mislabelled(of: _Set) -> bool:
    """Tell whether the queue label is on the set alone, where Kueue's webhook would copy it."""
    label = kueue.QUEUE_NAME
    return label in of.metadata.labels and label not in of.spec.template.metadata.labels


def job_of(pod: Pod) -> OwnerKey | None:
    owner = pod.metadata.controller
    if owner is None or (owner.api_version, owner.kind) != ("batch/v1", "Job"):
        return None
    return OwnerKey("Job", pod.metadata.namespace, owner.name, owner.uid)
