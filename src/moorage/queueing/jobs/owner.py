"""What stands behind a Workload and is started and stopped for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Running, Task, Until
from moorage.kube import kueue
from moorage.kube.errors import BadValue
from moorage.kube.kueue import ClusterQueue, LocalQueue
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.kube.workload import Workload
from moorage.kube.writes import Create, Outcome, Result
from moorage.ledger.ledger import Ledger
from moorage.queueing.config import QueueingConfig
from moorage.queueing.intake.intake import Intake
from moorage.queueing.workloads.manifests import owner_reference, workload_body, workload_spec
from moorage.queueing.workloads.state import OwnerProgress, WorkloadState

SOURCE = "moorage-queueing"

T = TypeVar("T", bound=ApiObject)


class OwnerKey(NamedTuple):
    """Names a Job, a pod, a pod group or a bare Workload."""

    kind: str
    namespace: str
    name: str
    uid: str = ""


@dataclass(slots=True)
class OwnerContext:
    """What all owners work with."""

    cluster: Cluster
    ledger: Ledger
    config: QueueingConfig
    intake: Intake
    review: Callable[["WorkloadOwner"], None]
    """Have the owner reconciled in the next step."""
    creating: dict["WorkloadOwner", float] = field(default_factory=dict)
    """Those whose Workload is on its way, and since when."""
    prebuilt: dict[tuple[str, str], "WorkloadOwner"] = field(default_factory=dict)
    """Those that wait for a Workload that somebody else makes, by its namespace and name."""
    default_class: PriorityClass | None = None

    def queue_of(self, of: ApiObject) -> str | None:
        return self.intake.queue_of(of)

    def manages(self, of: ApiObject) -> bool:
        return self.intake.queue_of(of) is not None


def _without_topology_gate(pod: Pod) -> Json | None:
    gates = pod.spec.scheduling_gates
    kept = [{"name": each.name} for each in gates if each.name != kueue.TOPOLOGY_GATE]
    return {"spec": {"schedulingGates": kept or None}} if len(kept) < len(gates) else None


class WorkloadOwner:
    """The Job or pods behind a Workload, which are started and stopped as it is admitted.

    This base class stands behind a bare Workload. It has nothing to start or stop, though pods that
    name the Workload take its places.
    """

    def __init__(self, key: OwnerKey, serial: int, context: OwnerContext) -> None:
        self.key = key
        self.serial = serial
        self.pods: dict[str, Pod] = {}
        self.refiled: dict[str, None] = {}
        """The UIDs of the pods that came, changed or went since the charge was last counted."""
        self.state: WorkloadState | None = None
        self.problem = ""
        """Why it has no Workload."""
        self.last_told = ""
        """What its pending pods were last told."""
        self._context = context
        self._cluster = context.cluster
        self._creation: Running | None = None
        self._failures = 0
        self._created_at = float("-inf")
        self._deleted: set[str] = set()
        self._being_patched: set[str] = set()
        """The UIDs of the Job or pods for which a patch may still land, and start them."""

    @property
    def is_idle(self) -> bool:
        """Whether the owner has nothing left, and can be forgotten."""
        return not self.pods and self.state is None and self not in self._context.creating

    @property
    def subject(self) -> ApiObject | None:
        """The job or pod that names the owner's queue."""
        return next(iter(self.pods.values()), None)

    @property
    def holds_pods_back(self) -> bool:
        """Whether the owner's pods must wait for admission."""
        return False

    def why_waiting(self) -> str:
        """Return what the pods are told while they are held back; empty once they may run."""
        if self.state is None:
            return self.problem or "waiting for its Workload to be created"
        return (
            ""
            if self.state.may_start
            else f"waiting for Workload {self.state.workload.ref} to be admitted"
        )

    def pod_set_of(self, pod: Pod) -> str | None:
        assert self.state is not None
        pod_sets = self.state.workload.spec.pod_sets
        return pod_sets[0].name if len(pod_sets) == 1 else pod.metadata.labels.get(kueue.POD_SET)

    def reconcile(self) -> None:
        """Make, correct or delete the Workload, and start or stop the pods."""

    def progress(self) -> OwnerProgress:
        return OwnerProgress()

    def note_finish(self) -> None:
        """Report that the Workload has just been marked `Finished`."""

    def _start_or_stop(self, of: T, patch: Callable[[T], Json | None]) -> None:
        uid = of.metadata.uid

        def noted(now: T) -> Json | None:
            if (body := patch(now)) is not None:
                self._being_patched.add(uid)
            return body

        def await_patch() -> Task[None]:
            yield from self._cluster.publisher.written(of, noted, subresource="")
            if uid in self._being_patched:
                self._being_patched.remove(uid)
                self._context.review(self)

        self._cluster.tasks.start(await_patch(), doing="start or stop", about=of.ref)

    def _lift_topology_gates(self) -> None:
        """Ungate the pods of a template that Kueue gated when it admitted the job by topology."""
        for pod in self.pods.values():
            if _without_topology_gate(pod):
                publish = self._cluster.publisher.publish
                publish(pod, _without_topology_gate, subresource="", topic="gate")

    def _tell(self, about: Ref, reason: str, message: str) -> None:
        self._cluster.outbox.tell(about, reason, message, action="Queueing", source=SOURCE)

    def _warn(self, about: Ref, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            reason = "FailedCreateWorkload"
            self._cluster.outbox.warn(about, reason, problem, action="Queueing", source=SOURCE)

    def _spec(self, of: ApiObject, pod_class: str, version: str) -> Json:
        """Return a Workload's spec, but for its pod sets. Raises `BadValue`."""
        store, default = self._cluster.store, self._context.default_class
        labels = of.metadata.labels | {kueue.QUEUE_NAME: self._context.queue_of(of) or ""}
        return workload_spec(store, labels, pod_class, version, default)

    def _version_for(self, of: ApiObject) -> str:
        store, meta = self._cluster.store, of.metadata
        local = store[LocalQueue].get(self._context.queue_of(of) or "", meta.namespace)
        model = (local and store[ClusterQueue].get(local.spec.cluster_queue)) or local
        model = model or next(iter(store[ClusterQueue]), None)
        return (model and model.api_version) or Workload.KIND.api_version()

    def _create(
        self, of: ApiObject, pod_class: str, metadata: Json, pod_sets: Callable[[], list[Json]]
    ) -> None:
        if self._creation is not None and not self._creation.is_over:
            return
        version = self._version_for(of)
        try:
            spec = self._spec(of, pod_class, version) | {"podSets": pod_sets()}
        except BadValue as error:
            self._warn(of.ref, str(error))
            return
        task = self._send_workload(of.ref, workload_body(of, version, metadata, spec))
        self._creation = self._cluster.tasks.start(task, doing="queue", about=of.ref)

    def _send_workload(self, about: Ref, body: Json) -> Task[None]:
        """Create the Workload, and then pause if another try should not follow at once."""
        clock, name = self._cluster.clock, body["metadata"]["name"]
        self._context.creating[self] = clock.now
        outcome: Outcome = yield Create(Workload.KIND, body)
        del self._context.creating[self]
        self._context.review(self)
        if outcome.result is Result.DONE:
            self.problem, self._failures = "", 0
            self._tell(about, "CreatedWorkload", f"Created Workload: {about.namespace}/{name}")
            # If its owner is gone and the watch is late, the garbage collector takes each one.
            is_repeated, self._created_at = clock.now < self._created_at + 1, clock.now
            if not is_repeated:
                return
        # At first a conflict is most likely a Workload that the watch is about to bring.
        elif outcome.result is Result.REFUSED or (
            outcome.result is Result.CONFLICT and self._failures
        ):
            self._warn(about, f"cannot create Workload {name}: {outcome.message}")
        self._failures += 1
        yield Until(clock.now + backoff_seconds(self._failures))
        self._context.review(self)

    def _follow_labels(self, of: ApiObject, pod_class: str) -> None:
        """Carry a change of queue or priority over to the Workload, as far as its state allows."""
        assert self.state is not None
        present = self.state.workload
        self._follow_gate(of, present)
        try:
            wanted = self._spec(of, pod_class, present.api_version)
        except BadValue:
            return
        spec, has_own_class = present.spec, kueue.PRIORITY_CLASS in of.metadata.labels
        changed: Json = {}
        if present.status.admission is None:
            limit = wanted.get("maximumExecutionTimeSeconds")
            queue = wanted.get("queueName")
            if (queue or "", limit) != (spec.queue_name, spec.maximum_execution_time_seconds):
                changed = {"queueName": queue, "maximumExecutionTimeSeconds": limit}
        elif not spec.has_workload_class:
            return
        label = of.metadata.labels.get(kueue.PRIORITY_CLASS)
        if has_own_class and (label, wanted["priority"]) != (spec.class_name, spec.priority):
            changed |= {key: value for key, value in wanted.items() if key.startswith("priority")}
        if changed:
            self._change_spec("labels", changed)

    def _follow_gate(self, of: ApiObject, present: Workload) -> None:
        wanted = of.metadata.annotations.get(kueue.GATED_BY)

        def patch(workload: Workload) -> Json | None:
            body = {"metadata": {"annotations": {kueue.GATED_BY: wanted}}}
            return body if workload is present else None

        if wanted != present.metadata.annotations.get(kueue.GATED_BY):
            self._cluster.publisher.publish(present, patch, subresource="", topic="gate")

    def _change_spec(self, topic: str, changed: Json) -> None:
        assert self.state is not None
        seen = self.state.workload

        def patch(workload: Workload) -> Json | None:
            # If it has changed since, the owner is reconciled again and asks anew.
            return {"spec": changed} if workload is seen else None

        self._cluster.publisher.publish(seen, patch, subresource="", topic=topic)

    def _delete(self, target: ApiObject) -> None:
        if not target.metadata.deletion_timestamp and target.metadata.uid not in self._deleted:
            self._deleted.add(target.metadata.uid)
            self._cluster.delete_until_gone(target.ref)

    def _adopt_prebuilt(self, of: ApiObject) -> bool:
        """Become the owner of the prebuilt Workload that an object names. Tell if it names one."""
        name = kueue.named_by(of, kueue.PREBUILT_WORKLOAD)
        if not name:
            return False
        self.problem = f"waiting for the prebuilt Workload {name}"

        def patch(workload: Workload) -> Json | None:
            references = [owner_reference(of.ref)]
            is_free = not workload.metadata.owner_references
            return {"metadata": {"ownerReferences": references}} if is_free else None

        if found := self._cluster.store[Workload].get(name, of.metadata.namespace):
            self._cluster.publisher.publish(found, patch, subresource="", topic="owner")
        else:
            self._context.prebuilt[of.metadata.namespace, name] = self
        return True
