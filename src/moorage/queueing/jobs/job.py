"""A Job's Workload, and suspending and resuming the Job."""

from collections import Counter
from collections.abc import Mapping

from moorage.cluster.templates import steered
from moorage.kube import kueue
from moorage.kube.conditions import Condition, is_true
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue
from moorage.kube.job import Job, parse_template
from moorage.kube.meta import Json, Ref
from moorage.kube.pod import PodTemplateSpec
from moorage.kube.requests import pod_requests
from moorage.kube.workload import MAIN, PodSet, PodSetUpdate, workload_name
from moorage.queueing.jobs.owner import OwnerContext, OwnerKey, WorkloadOwner
from moorage.queueing.workloads.manifests import (
    additions,
    owner_reference,
    whole_number,
    without_repeats,
)
from moorage.queueing.workloads.state import OwnerProgress, WorkloadState

_MIN_PARALLELISM = f"{kueue.GROUP}/job-min-parallelism"
_COMPLETIONS_FOLLOW = f"{kueue.GROUP}/job-completions-equal-parallelism"
_OUT_OF_SYNC = "OutOfSync"
_SIZING_FIELDS = ("containers", "initContainers", "resources", "overhead", "runtimeClassName")


class JobOwner(WorkloadOwner):
    """A Job in a queue, which is suspended unless its Workload is admitted."""

    def __init__(self, key: OwnerKey, serial: int, context: OwnerContext) -> None:
        super().__init__(key, serial, context)
        self._ref = Ref(Job.KIND, key.namespace, key.name, key.uid)
        self._was_managed = False
        self._ran_unadmitted = False
        """Its pods lack their flavors, so it must be suspended even if it is admitted first."""

    @property
    def _job(self) -> Job | None:
        """The Job, if it exists and is in a queue, or still runs on the quota of one."""
        job = self._cluster.store[Job].find(self._ref)
        if job is None or job.metadata.deletion_timestamp is not None:
            return None
        if self._context.manages(job):
            return job
        is_charged = self.state and self.state.quota and self.state.workload.has("Admitted")
        return job if is_charged and not self._is_at_rest(job) else None

    @property
    def subject(self) -> Job | None:
        return self._job

    @property
    def is_idle(self) -> bool:
        return super().is_idle and self._job is None

    @property
    def holds_pods_back(self) -> bool:
        return self._job is not None

    def reconcile(self) -> None:
        job, state = self._job, self.state
        if job is None:
            if state and self._was_managed:
                self._delete(state.workload)
            return
        self._was_managed = True
        finished = state and state.true_condition("Finished")
        if job.ending or (finished and finished.reason != _OUT_OF_SYNC):
            return
        if state is None:
            self._create_workload(job)
        elif not finished and not state.workload.metadata.deletion_timestamp:
            self._follow(job, state)
        if state and state.may_run and (job.spec.template.get("spec") or {}).get("schedulingGates"):
            self._lift_topology_gates()
        if job.spec.suspend:
            self._ran_unadmitted = False
        elif not (state and state.may_run) or self._outgrows(job, state):
            self._ran_unadmitted = True
        if job.spec.suspend or self._ran_unadmitted or self._is_too_wide(job):
            if job.spec.suspend and job.status.start_time:
                self._cluster.publisher.publish(job, _without_start_time)
            self._start_or_stop(job, self._patch)

    def progress(self) -> OwnerProgress:
        job, state = self._job, self.state
        if job is None or state is None:
            return OwnerProgress()
        if ending := job.ending:
            reason = "Succeeded" if ending.type == "Complete" else "Failed"
            return OwnerProgress(ending=Condition("Finished", "True", reason, ending.message))
        is_prebuilt = kueue.named_by(job, kueue.PREBUILT_WORKLOAD)
        if is_prebuilt and self._is_at_rest(job) and self._outgrows(job, state):
            message = "The Job asks for more than its prebuilt Workload; make both anew"
            return OwnerProgress(ending=Condition("Finished", "True", _OUT_OF_SYNC, message))
        pod_set, done = state.workload.spec.pod_sets[0], job.completions_over
        total = job.spec.parallelism if job.spec.completions is None else job.spec.completions
        spare = min(pod_set.count, pod_set.count - (total - done))
        is_changing = self._being_patched or self._restoration(job, state)
        return OwnerProgress(
            is_stopped=self._is_at_rest(job) and not is_changing,
            are_ready=self._are_ready(job) if self._context.config.pods_ready else None,
            reclaimable={pod_set.name: spare} if done and spare > 0 and total > 1 else {},
        )

    def note_finish(self) -> None:
        assert self.state is not None
        message = f"Workload '{self.state.workload.ref}' is declared finished"
        self._tell(self._ref, "FinishedWorkload", message)

    def _are_ready(self, job: Job) -> bool:
        running = (pod for pod in self.pods.values() if not pod.is_finished and not pod.is_leaving)
        ready = sum(is_true(pod.status.conditions, "Ready") for pod in running)
        return ready + job.completions_over >= job.pods_at_once

    def _is_at_rest(self, job: Job) -> bool:
        if not job.spec.suspend or job.status.active:
            return False
        return all(pod.is_finished or pod.is_leaving for pod in self.pods.values())

    def _outgrows(self, job: Job, state: WorkloadState) -> bool:
        """Tell whether the Job asks for more pods, or for larger ones, than its Workload."""
        pod_set = state.workload.spec.pod_sets[0]
        if job.pods_at_once > pod_set.count:
            return True
        specs = [each.get("spec") or {} for each in (job.spec.template, pod_set.template)]
        if all(specs[0].get(field) == specs[1].get(field) for field in _SIZING_FIELDS):
            return False
        return not self._requests(job.spec.template) <= self._requests(pod_set.template)

    def _requests(self, template: Json) -> Counter[str]:
        spec = self._cluster.templates.defaulted(parse_template(template).spec, self._ref.namespace)
        return Counter(pod_requests(spec))

    def _create_workload(self, job: Job) -> None:
        if self._adopt_prebuilt(job):
            return
        metadata = {
            "name": workload_name(self._ref),
            "labels": {kueue.JOB_UID: self._ref.uid},
            "ownerReferences": [owner_reference(self._ref)],
        }
        self._create(job, _pod_class(job), metadata, lambda: [_pod_set(job)])

    def _follow(self, job: Job, state: WorkloadState) -> None:
        """Keep the Workload true to a Job that its user has edited."""
        workload = state.workload
        if kueue.named_by(job, kueue.PREBUILT_WORKLOAD):
            return
        if self._context.manages(job):
            self._follow_labels(job, _pod_class(job))
        pod_set, is_applied = workload.spec.pod_sets[0], _is_applied(job, state)
        is_as_wide = job.pods_at_once == pod_set.count
        if is_applied:
            if (is_as_wide or pod_set.min_count is not None) and not self._outgrows(job, state):
                return
        elif is_as_wide and _is_alike(job, pod_set):
            return
        if workload.status.admission is not None:
            self._delete(workload)
        elif not is_applied:
            try:
                self._change_spec("pod sets", {"podSets": [_pod_set(job)]})
            except BadValue as error:
                self._warn(self._ref, str(error))

    def _is_too_wide(self, job: Job) -> bool:
        return self.state is not None and self.state.may_run and bool(_width(job, self.state))

    def _patch(self, job: Job) -> Json | None:
        state = self.state
        may_run = state is not None and state.may_run and not self._ran_unadmitted
        if job.ending or self._job is None:
            return None
        if not job.spec.suspend:
            if state and may_run:
                return {"spec": width} if (width := _width(job, state)) else None
            evicted = state and state.true_condition("Evicted")
            why = evicted.message if evicted else "Not admitted"
            self._tell(self._ref, "Stopped", why)
            return {"spec": {"suspend": True}}
        # The API server lets a template change only while the Job has no start time.
        if state is None or job.status.start_time:
            return None
        if not may_run:
            return {"spec": changes} if (changes := self._restoration(job, state)) else None
        if not (state.may_start and self._is_at_rest(job)) or self._outgrows(job, state):
            return None
        assert state.quota is not None
        self._tell(self._ref, "Started", f"Admitted by clusterQueue {state.quota.cluster_queue}")
        pod_set = state.workload.spec.pod_sets[0]
        template = _template_patch(
            job, job.spec.template, additions(self._cluster, state, pod_set.name)
        )
        return {"spec": {"suspend": False, "template": template, **_width(job, state)}}

    def _restoration(self, job: Job, state: WorkloadState) -> Json:
        """Return the patch that undoes admission's changes, so that another flavor can be used."""
        if state.may_run or not _is_applied(job, state):
            return {}
        pod_set = state.workload.spec.pod_sets[0]
        template = _template_patch(job, pod_set.template, PodSetUpdate())
        return ({"template": template} if template else {}) | _width(job, state)


def _without_start_time(job: Job) -> Json | None:
    return {"status": {"startTime": None}} if job.spec.suspend and job.status.start_time else None


def _pod_class(job: Job) -> str:
    return str((job.spec.template.get("spec") or {}).get("priorityClassName") or "")


def _pod_set(job: Job) -> Json:
    count = job.pods_at_once
    pod_set = {"name": MAIN, "count": count, "template": without_repeats(job.spec.template)}
    if (least := whole_number(job.metadata.annotations, _MIN_PARALLELISM)) and least < count:
        pod_set["minCount"] = least
    return pod_set


def _is_applied(job: Job, state: WorkloadState) -> bool:
    """Tell whether the Job may carry what admission wrote into it."""

    def mark(template: Json) -> object:
        return ((template.get("metadata") or {}).get("labels") or {}).get(kueue.POD_SET)

    workload = state.workload
    return workload.has("Admitted") or mark(job.spec.template) != mark(
        workload.spec.pod_sets[0].template
    )


def _is_alike(job: Job, pod_set: PodSet) -> bool:
    if job.spec.template == pod_set.template:
        return True
    # Upstream's CRD fills in some defaults and prunes some fields.
    ours = parse_template(without_repeats(job.spec.template))
    theirs = parse_template(pod_set.template)
    own = _own_labels(ours)
    return (ours.spec, ours.metadata.labels) == (theirs.spec, own | theirs.metadata.labels)


def _own_labels(template: PodTemplateSpec) -> dict[str, str]:
    """Return the Job controller's labels, which Kueue leaves out of its Workloads."""
    labels = template.metadata.labels.items()
    return {key: value for key, value in labels if key.endswith(("controller-uid", "job-name"))}


def _width(job: Job, state: WorkloadState) -> Json:
    """Return the patch to a Job's parallelism under partial admission.

    That is the admitted count while the Job may run, and the full count otherwise.
    """
    pod_set = state.workload.spec.pod_sets[0]
    assigned = state.quota.pod_sets.get(pod_set.name) if state.quota and state.may_run else None
    done = sum(each.count for each in state.workload.status.reclaimable_pods)
    is_partial = assigned is not None and assigned.count < pod_set.count - done
    count = assigned.count if assigned and is_partial else pod_set.count
    is_running_on = assigned is not None and not is_partial and not job.spec.suspend
    if pod_set.min_count is None or job.pods_at_once == count or is_running_on:
        return {}
    # The API server lets only an Indexed Job's completions change.
    follows = job.is_indexed and job.metadata.annotations.get(_COMPLETIONS_FOLLOW) == "true"
    return {"parallelism": count} | ({"completions": count} if follows else {})


def _template_patch(job: Job, base: Json, added: PodSetUpdate) -> Json:
    """Return the patch from the Job's present template to `base` with the additions."""
    present, original = parse_template(job.spec.template), parse_template(base)
    wanted = steered(original.spec, added.node_selector, added.tolerations)
    spec: Json = _changes(
        "nodeSelector", present.spec.node_selector or {}, wanted.node_selector or {}
    )
    if present.spec.tolerations != wanted.tolerations:
        spec["tolerations"] = to_json(wanted.tolerations) or None
    metadata = _metadata_patch(present, original, added)
    return {key: part for key, part in (("metadata", metadata), ("spec", spec)) if part}


def _metadata_patch(
    present: PodTemplateSpec, original: PodTemplateSpec, added: PodSetUpdate
) -> Json:
    now, once = present.metadata, original.metadata
    labels = _changes("labels", now.labels, once.labels | _own_labels(present) | added.labels)
    return labels | _changes("annotations", now.annotations, once.annotations | added.annotations)


def _changes(field: str, present: Mapping[str, str], wanted: Mapping[str, str]) -> Json:
    changed = {
        key: wanted.get(key) for key in (*present, *wanted) if present.get(key) != wanted.get(key)
    }
    return {field: changed if wanted else None} if changed else {}
