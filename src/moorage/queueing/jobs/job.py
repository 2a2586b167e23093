"""The one reconciler of jobs: it keeps a job's Workload true, and starts and stops the job."""

from collections import Counter
from typing import Any

from moorage.job_kinds import JobLayout
from moorage.job_kinds.paths import Path, fields_of
from moorage.kube import kueue
from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue
from moorage.kube.job import Job
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.pod import Pod
from moorage.kube.workload import PodSetUpdate, Workload, workload_name
from moorage.queueing.adapters.adapter import JobAdapter
from moorage.queueing.adapters.likeness import Likeness
from moorage.queueing.adapters.templates import job_patch, template_patch
from moorage.queueing.jobs.owner import OwnerContext, OwnerKey, WorkloadOwner
from moorage.queueing.jobs.slices import REPLACEMENT_FOR, is_replaced, name_replaced_by
from moorage.queueing.workloads.manifests import additions, owner_reference
from moorage.queueing.workloads.refusal import misconfigured
from moorage.queueing.workloads.state import OwnerProgress, WorkloadState

_OUT_OF_SYNC = "OutOfSync"


class JobOwner(WorkloadOwner):
    """A job of any kind in a queue, which is suspended unless its Workload is admitted.

    Where there is no suspend field, the job's pods wait for admission and an eviction deletes them.
    """

    def __init__(
        self, key: OwnerKey, serial: int, context: OwnerContext, ref: Ref, adapter: JobAdapter[Any]
    ) -> None:
        super().__init__(key, serial, context)
        self.ref = ref
        self.slice: WorkloadOwner | None = None
        """What stands behind the Workload by which the job is growing."""
        self._adapter = adapter
        self._table = self._cluster.store.table(ref.kind)
        self._job: ApiObject | None = None
        """The job as last read, if it is in a queue or still runs on the quota of one."""
        self._layout = JobLayout()
        self._likeness: Likeness | None = None
        self._pod_sets: dict[str, str] = {}
        """The pod set of each pod, by UID."""
        self._is_lost = False
        """Whether the job is queued, but deleted or not yet seen on the watch."""
        self._was_managed = False
        self._ran_unadmitted = False
        """Its pods lack their flavors, so it must be suspended even if it is admitted first."""

    @property
    def is_idle(self) -> bool:
        return super().is_idle and self._job is None and not (self.slice and self.slice.state)

    @property
    def subject(self) -> ApiObject | None:
        return self._job

    @property
    def holds_pods_back(self) -> bool:
        return self._job is not None or self._is_lost

    @property
    def pods_in_steps(self) -> int:
        """How many pods the job has, if its operator may make some only after others run."""
        pod_sets = self._layout.pod_sets if self._job and self._job.KIND is not Job.KIND else ()
        return sum(each.count for each in pod_sets)

    def pod_set_of(self, pod: Pod) -> str | None:
        assert self.state is not None
        pod_sets, meta = self.state.workload.spec.pod_sets, pod.metadata
        if len(pod_sets) == 1:
            return pod_sets[0].name
        if name := self._pod_sets.get(meta.uid):
            return name
        lineage: tuple[ApiObject, ...] = ()
        if any(each.made_by for each in self._layout.pod_sets):
            lineage = (pod, *self._context.lineage.above(pod).owners)
        names = [(each.KIND.name, each.metadata.name) for each in lineage]
        if (found := self._layout.pod_set_of(meta.labels, names)) is None:
            return meta.labels.get(kueue.POD_SET)
        self._pod_sets[meta.uid] = found.name
        return found.name

    def rank_of(self, pod: Pod) -> int | None:
        pod_sets, name = self._layout.pod_sets, self.pod_set_of(pod)
        found = (each for each in pod_sets if each.name == name or len(pod_sets) == 1)
        return next((each.rank_of(pod.metadata.labels) for each in found), None)

    def has_flavors(self, pod: Pod) -> bool:
        return kueue.POD_SET in pod.metadata.labels and all(
            map(self._adapter.takes_flavors, self._layout.pod_sets)
        )

    def refresh(self) -> None:
        self._job = self._current()

    def reconcile(self) -> None:
        job, state, adapter = self._job, self.state, self._adapter
        self._drop_finalizers()
        if len(self._pod_sets) > len(self.pods):
            self._pod_sets = {uid: name for uid, name in self._pod_sets.items() if uid in self.pods}
        finished = state and state.true_condition("Finished")
        is_over = job is None or adapter.ending(job) is not None
        if self.slice and self.slice.state and (is_over or not (state and state.may_run)):
            self._delete(self.slice.state.workload)
        if job is None:
            if state and self._was_managed:
                self._delete(state.workload)
            return
        self._was_managed = True
        if is_over or (finished and finished.reason != _OUT_OF_SYNC):
            return
        if state is None:
            self._create_workload(job)
        elif not finished and not state.workload.metadata.deletion_timestamp:
            self._follow(job, state)
        self._prepare_pods(are_from_template=all(map(adapter.takes_flavors, self._layout.pod_sets)))
        if self._can_suspend:
            self._suspend_or_resume(job)
        elif state and not state.may_run and state.workload.has("Admitted"):
            for pod in self._seated():
                self._cluster.tasks.start(self._stop(pod, state), doing="stop", about=pod.ref)

    def progress(self) -> OwnerProgress:
        job, state, adapter = self._job, self.state, self._adapter
        if job is None or state is None:
            return OwnerProgress()
        if ending := adapter.ending(job):
            return OwnerProgress(ending=ending)
        is_at_rest, layout = self._is_at_rest(job), self._layout
        if is_at_rest and _is_prebuilt(job) and self._outgrows(job, state):
            message = (
                f"The {job.KIND.name} asks for more than its prebuilt Workload; make both anew"
            )
            return OwnerProgress(ending=Condition("Finished", "True", _OUT_OF_SYNC, message))
        # A slice's quota is only the difference, so this Workload's must outlast it.
        is_built_on = self.slice and self.slice.state and self.slice.state.quota
        is_unsettled = self._being_patched or is_built_on
        fault = layout.rejected or layout.missing
        fault = fault or (layout.unsupported and f"unsupported: {layout.unsupported}")
        return OwnerProgress(
            is_stopped=is_at_rest and not (is_unsettled or self._restoration(job, state)),
            are_ready=self._are_ready(job, state) if self._context.config.pods_ready else None,
            reclaimable=adapter.reclaimable(job, state.workload),
            obstacle=misconfigured(fault) if fault else None,
        )

    def note_finish(self) -> None:
        assert self.state is not None
        message = f"Workload '{self.state.workload.ref}' is declared finished"
        self._tell(self.ref, "FinishedWorkload", message)

    @property
    def _can_suspend(self) -> bool:
        return bool(self._adapter.suspend) and self._layout.may_suspend

    def _current(self) -> ApiObject | None:
        context, state = self._context, self.state
        job: ApiObject | None = self._table.find(self.ref)
        if job is None or job.metadata.deletion_timestamp is not None:
            last = job or context.lineage.find(self.ref)
            self._is_lost = last is not None and context.manages(last)
            return None
        self._is_lost = False
        if (layout := self._adapter.layout(job)) is not self._layout:
            self._layout, self._pod_sets = layout, {}
        if layout.is_exempt or not self._has_pods_to_ask_for(layout):
            # Its operator may have made a pod that the watch shows before the job's new size.
            self._is_lost = not layout.is_exempt and context.manages(job)
            return None
        if context.manages(job):
            is_top = job.metadata.controller is None or context.is_top(job, unsure=bool(state))
            return job if is_top else None
        is_charged = state and state.quota and state.workload.has("Admitted")
        return job if is_charged and not self._is_at_rest(job) else None

    def _has_pods_to_ask_for(self, layout: JobLayout) -> bool:
        """Tell whether a set that may be scaled down has, or is to have, pods in this Workload."""
        if self._adapter.suspend or not layout.pod_sets:
            return True
        if (self.key.group or 0) < layout.groups and any(each.count for each in layout.pod_sets):
            return True
        # A rollout's surge is a group beyond the count.
        return bool(self._seated() if self.key.group is None else self._live())

    def _seated(self) -> list[Pod]:
        seated = self._context.ledger.pods
        return [pod for uid, pod in self.pods.items() if uid in seated and not pod.is_leaving]

    def _is_at_rest(self, job: ApiObject) -> bool:
        adapter = self._adapter
        if not self._can_suspend:
            # Until its status says otherwise, a pod may be seated at any moment.
            return not (self.state and self.state.may_run) and not self._seated()
        if not adapter.is_suspended(job) or adapter.is_active(job):
            return False
        return not (self._live() if adapter.waits_for_pending_pods else self._seated())

    def _are_ready(self, job: ApiObject, state: WorkloadState) -> bool:
        ready = [pod for pod in self._live() if pod.is_ready]
        if (completed := self._adapter.completed(job)) is not None:
            wanted = self._layout.pod_sets[0].count
            if self._layout.is_elastic:
                wanted = min(wanted, state.demands[0].count)
            return len(ready) + completed >= wanted
        ready += (pod for pod in self.pods.values() if pod.status.phase == "Succeeded")
        counts = Counter(map(self.pod_set_of, ready))
        return all(counts[each.name] >= state.needed(each) for each in state.demands)

    def _compared_with(self, state: WorkloadState) -> Likeness:
        known, pod_sets = self._likeness, state.workload.spec.pod_sets
        if known is None or known.layout is not self._layout or known.pod_sets != pod_sets:
            templates, namespace = self._cluster.templates, self.ref.namespace
            known = self._likeness = Likeness(self._layout, pod_sets, templates, namespace)
        return known

    def _outgrows(self, job: ApiObject, state: WorkloadState) -> bool:
        """Tell whether the job asks for what its Workload can never give it."""
        likeness = self._compared_with(state)
        return likeness.has_larger_pods or (likeness.has_more_pods and not self._is_elastic(job))

    def _is_elastic(self, job: ApiObject) -> bool:
        is_partial = self._likeness is not None and self._likeness.is_partial
        return self._layout.is_elastic and not (is_partial or _is_prebuilt(job))

    def _create_workload(self, job: ApiObject) -> None:
        if problem := self._layout.rejected or self._layout.missing:
            self._warn(self.ref, problem)
        elif not self._adopt_prebuilt(job):
            group = self.key.group
            named = (
                self.ref if group is None else self.ref._replace(name=f"{self.ref.name}-{group}")
            )
            name = workload_name(named)
            taken = self._cluster.store[Workload].get(name, self.ref.namespace)
            if taken is not None and is_replaced(taken):
                self._delete(taken)
            metadata, pod_class = self._metadata(job, name), self._layout.priority_class
            self._create(job, pod_class, metadata, lambda: self._adapter.pod_sets(job))

    def _metadata(self, job: ApiObject, name: str) -> Json:
        return {
            "name": name,
            "labels": {kueue.JOB_UID: self.ref.uid},
            "ownerReferences": [owner_reference(self.ref, job.api_version)],
        }

    def _follow(self, job: ApiObject, state: WorkloadState) -> None:
        """Keep the Workload true to a job that its user has edited."""
        workload, is_managed = state.workload, self._context.manages(job)
        if _is_prebuilt(job) or not self._layout.pod_sets:
            return
        if is_managed:
            self._follow_labels(job, self._layout.priority_class)
        likeness = self._compared_with(state)
        if self._adapter.has_restarted(job, workload):
            self._delete(workload)
            return
        is_applied = likeness.is_marked or workload.has("Admitted")
        if workload.has("Admitted") and self._is_elastic(job) and not likeness.has_larger_pods:
            if state.may_run and not state.is_leaving:
                self._resize(job, state, likeness, may_grow=is_managed)
            return
        if is_applied:
            if (likeness.is_as_wide or likeness.is_partial) and not self._outgrows(job, state):
                return
        elif likeness.is_as_wide and likeness.is_alike:
            return
        if workload.status.admission is not None:
            self._delete(workload)
        elif not is_applied:
            try:
                self.change_pod_sets(self._adapter.pod_sets(job))
            except BadValue as error:
                self._warn(self.ref, str(error))

    def _resize(
        self, job: ApiObject, state: WorkloadState, likeness: Likeness, *, may_grow: bool
    ) -> None:
        """Shrink a running job's Workload in place, or ask for a larger slice."""
        pod_sets, workload = likeness.resized, state.workload
        if self.slice is not None and (growing := self.slice.state) is not None:
            counts = [each.count for each in growing.workload.spec.pod_sets]
            if growing.workload.status.admission is not None and growing.workload.has("Admitted"):
                return  # It is about to take over, and is then resized in its turn.
            if counts == [each["count"] for each in pod_sets] and likeness.has_more_pods:
                return
            if likeness.has_more_pods and growing.workload.status.admission is None:
                self.slice.change_pod_sets(pod_sets)
            else:
                self._delete(growing.workload)
        elif not likeness.has_more_pods:
            if not likeness.is_as_wide:
                self.change_pod_sets(pod_sets)
        elif may_grow:
            earlier = self._cluster.store[Workload].get(
                name_replaced_by(workload), self.ref.namespace
            )
            if earlier is not None and is_replaced(earlier):
                self._delete(earlier)  # An autoscaled job would else leave thousands.
            name = workload_name(self.ref._replace(uid=workload.metadata.uid))
            metadata = self._metadata(job, name)
            metadata["annotations"] = {REPLACEMENT_FOR: str(workload.ref)}
            self._create(job, self._layout.priority_class, metadata, lambda: pod_sets)

    def _suspend_or_resume(self, job: ApiObject) -> None:
        state, adapter = self.state, self._adapter
        may_run = state is not None and state.may_run
        if is_suspended := adapter.is_suspended(job):
            self._ran_unadmitted = False
            if adapter.status_reset(job):
                self._cluster.publisher.publish(job, adapter.status_reset)
        elif not (state and may_run) or self._outgrows(job, state):
            self._ran_unadmitted = True
        if is_suspended and not (state and (may_run or self._restoration(job, state))):
            return
        if is_suspended or self._ran_unadmitted or (state and adapter.resizing(job, state)):
            self._start_or_stop(job, self._patch)

    def _patch(self, job: ApiObject) -> Json | None:
        # A newer object is reconciled first, and that asks again.
        if job is not self._job or self._adapter.ending(job) or not self._can_suspend:
            return None
        changes = self._changes(job)
        return job_patch(fields_of(job), changes) if changes else None

    def _changes(self, job: ApiObject) -> dict[Path, object]:
        state, adapter = self.state, self._adapter
        may_run = state is not None and state.may_run and not self._ran_unadmitted
        if not adapter.is_suspended(job):
            if state and may_run:
                return dict(adapter.resizing(job, state))
            evicted = state and state.true_condition("Evicted")
            self._tell(self.ref, "Stopped", evicted.message if evicted else "Not admitted")
            return {adapter.suspend: True}
        if state is None or adapter.status_reset(job):
            return {}
        if not may_run:
            return self._restoration(job, state)
        pairs = self._compared_with(state).pairs
        if not (pairs and state.may_start and self._is_at_rest(job)) or self._outgrows(job, state):
            return {}
        assert state.quota is not None
        self._tell(self.ref, "Started", f"Admitted by clusterQueue {state.quota.cluster_queue}")
        changes: dict[Path, object] = {adapter.suspend: False}
        for own, copy in pairs:
            if adapter.takes_flavors(own):
                added = additions(self._cluster, state, copy.name)
                changes[own.path] = template_patch(own.template, own.template, added)
        return changes | dict(adapter.resizing(job, state))

    def _restoration(self, job: ApiObject, state: WorkloadState) -> dict[Path, object]:
        """Return the changes that undo admission's, so that another flavor can be used."""
        if state.may_run or not self._can_suspend:
            return {}
        likeness, adapter = self._compared_with(state), self._adapter
        if not (likeness.is_marked or state.workload.has("Admitted")):
            return {}
        changes: dict[Path, object] = {
            own.path: patch
            for own, copy in likeness.pairs
            if own.path and (likeness.is_marked or adapter.takes_flavors(own))
            if (patch := template_patch(own.template, copy.template, PodSetUpdate()))
        }
        return changes | dict(adapter.resizing(job, state))


def _is_prebuilt(job: ApiObject) -> bool:
    return bool(kueue.named_by(job, kueue.PREBUILT_WORKLOAD))
