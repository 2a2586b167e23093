"""The Workload of a plain pod, and ungating and deleting the pods behind a Workload."""

from moorage.cluster.templates import steered
from moorage.kube import kueue
from moorage.kube.conditions import Condition
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.workload import MAIN, workload_name
from moorage.queueing.jobs.owner import OwnerContext, OwnerKey, WorkloadOwner
from moorage.queueing.workloads.manifests import (
    additions,
    owner_reference,
    pod_set_json,
)
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage
from moorage.queueing.workloads.state import OwnerProgress, WorkloadState

_IMPORTING = AdmissionRefusal(
    AdmissionStage.IMPORT, "PendingEvaluation", "its pod is bound or unlabelled; import it"
)
NO_PODS = AdmissionRefusal(
    AdmissionStage.QUEUE, "PendingEvaluation", "its pods are gone and not yet replaced"
)


class PodsOwner(WorkloadOwner):
    """Plain pods behind a Workload, which admission ungates and eviction deletes.

    A running pod that has no Workload is left alone: that is how an import begins.
    """

    def __init__(self, key: OwnerKey, serial: int, context: OwnerContext) -> None:
        super().__init__(key, serial, context)
        self._had_pods = False

    @property
    def holds_pods_back(self) -> bool:
        return True

    def reconcile(self) -> None:
        state = self.state
        self._had_pods |= bool(self.pods)
        self._drop_finalizers()
        if state is None:
            live = self._live()
            if live and not any(pod.spec.node_name for pod in live):
                self._create_workload(live)
        elif not self.pods:
            if self._had_pods and not self._awaits_replacements(state):
                self._delete(state.workload)
        elif not state.workload.has("Finished"):
            self._run(state)

    def note_finish(self) -> None:
        assert self.state is not None
        message = f"Workload '{self.state.workload.ref}' is declared finished"
        if first := next(iter(self.pods.values()), None):
            self._tell(first.ref, "FinishedWorkload", message)

    def _create_workload(self, live: list[Pod]) -> None:
        raise NotImplementedError

    def _awaits_replacements(self, state: WorkloadState) -> bool:
        return False

    def _run(self, state: WorkloadState) -> None:
        live = self._live()
        if live and self._context.manages(live[0]):
            self._follow_labels(live[0], live[0].spec.priority_class_name)
        self.unprepared = set()
        if state.may_run:
            for pod in live:
                if not pod.spec.node_name:
                    if not _is_plain(pod) and self._preparation(pod):
                        self.unprepared.add(pod.metadata.uid)
                    self._start_or_stop(pod, self._start_patch)
        else:
            for pod in self._started(state):
                if not pod.is_leaving:
                    self._cluster.tasks.start(self._stop(pod, state), doing="stop", about=pod.ref)

    def _is_stopped(self, state: WorkloadState) -> bool:
        return not self._started(state) and self._being_patched.isdisjoint(self.pods)

    def _started(self, state: WorkloadState) -> list[Pod]:
        """List the pods that an eviction deletes.

        A gate cannot be put back, but a pod that has neither lost one nor been placed can wait for
        the next admission.
        """
        workload, admitted = state.workload, state.true_condition("Admitted")
        if admitted is None:
            return []
        if admitted.reason == "Imported" and workload.metadata.deletion_timestamp:
            return []  # Deleting its Workload undoes an import.
        first = {each.uid for each in workload.metadata.owner_references}
        return [
            pod
            for uid, pod in self.pods.items()
            if uid in self._context.ledger.pods
            or (uid in first and not pod.is_finished and kueue.POD_SET in pod.metadata.labels)
        ]

    def _start_patch(self, pod: Pod) -> Json | None:
        state = self.state
        if state is None or not state.may_start or (name := self.pod_set_of(pod)) is None:
            return None
        assert state.quota is not None
        if not is_gated(pod):
            return self._preparation(pod, is_plain=_is_plain(pod))
        self._tell(pod.ref, "Started", f"Admitted by clusterQueue {state.quota.cluster_queue}")
        added = additions(self._cluster, state, name)
        wanted = steered(pod.spec, added.node_selector, added.tolerations)
        gates = [each for each in pod.spec.scheduling_gates if each.name not in kueue.GATES]
        spec: Json = {"schedulingGates": to_json(tuple(gates)) or None}
        if added.node_selector:
            spec["nodeSelector"] = added.node_selector
        if wanted.tolerations != pod.spec.tolerations:
            spec["tolerations"] = to_json(wanted.tolerations)
        labels = added.labels | {kueue.MANAGED: "true"}
        return {"metadata": {"labels": labels, "annotations": added.annotations}, "spec": spec}


class SinglePodOwner(PodsOwner):
    """One plain pod with a Workload of its own."""

    def __init__(self, key: OwnerKey, serial: int, context: OwnerContext) -> None:
        super().__init__(key, serial, context)
        self._was_managed = False

    @property
    def holds_pods_back(self) -> bool:
        return self.state is not None or self.is_managed

    @property
    def is_managed(self) -> bool:
        return any(map(self._context.manages, self.pods.values()))

    def reconcile(self) -> None:
        state, is_managed = self.state, self.is_managed
        self._was_managed |= is_managed
        if state and state.quota is None and self._was_managed and not is_managed:
            self._delete(state.workload)  # Its user took it out of the queue.
        super().reconcile()

    def _create_workload(self, live: list[Pod]) -> None:
        (pod,) = live
        if self._context.manages(pod) and not self._adopt_prebuilt(pod):
            metadata = {
                "name": workload_name(pod.ref),
                "labels": {kueue.JOB_UID: pod.metadata.uid},
                "ownerReferences": [owner_reference(pod.ref)],
            }
            self._create(
                pod, pod.spec.priority_class_name, metadata, lambda: [pod_set_json(MAIN, 1, pod)]
            )

    def progress(self) -> OwnerProgress:
        pod = next(iter(self.pods.values()), None)
        if pod is None or self.state is None:
            return OwnerProgress(obstacle=NO_PODS if self._had_pods else None)
        if pod.is_finished:
            message = f"The pod has {pod.status.phase.lower()}"
            return OwnerProgress(ending=Condition("Finished", "True", pod.status.phase, message))
        # An import labels the pod last. Until then its Workload must not compete, or preempt.
        is_importing = pod.spec.node_name or not self._context.manages(pod)
        return OwnerProgress(
            stops_once_gone=True,
            is_stopped=self._is_stopped(self.state),
            are_ready=pod.is_ready,
            obstacle=_IMPORTING if is_importing else NO_PODS if pod.is_leaving else None,
        )


def _is_plain(pod: Pod) -> bool:
    """Tell whether a pod is no Deployment's, for which nobody could have added a gate."""
    owner = pod.metadata.controller
    return owner is None or owner.kind != "ReplicaSet"


def is_gated(pod: Pod) -> bool:
    return any(gate.name in kueue.GATES for gate in pod.spec.scheduling_gates)
