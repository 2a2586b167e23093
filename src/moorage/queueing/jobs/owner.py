"""What stands behind a Workload and is started and stopped for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import msgspec

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Running, Task, Until
from moorage.cluster.templates import steered
from moorage.kube import kueue
from moorage.kube.conditions import Condition, is_true, pod_condition_patch
from moorage.kube.controllers import ReplicaSet
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue
from moorage.kube.kueue import ClusterQueue, LocalQueue
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.kube.workload import PodSetUpdate, Workload
from moorage.kube.writes import Create, Outcome, Result
from moorage.ledger.ledger import Ledger
from moorage.queueing.config import QueueingConfig
from moorage.queueing.intake.intake import Intake
from moorage.queueing.jobs.lineage import Ancestry, Lineage
from moorage.queueing.workloads.manifests import (
    additions,
    given_limit,
    owner_reference,
    without_finalizer,
    workload_body,
    workload_spec,
)
from moorage.queueing.workloads.state import OwnerProgress, WorkloadState

SOURCE = "moorage-queueing"
_LIFTED_GATES = (*kueue.GATES, f"{kueue.GROUP}/elastic-job")
"""Those that Kueue leaves on a job's pods."""

T = TypeVar("T", bound=ApiObject)

_NO_PROGRESS = OwnerProgress()


class OwnerKey(msgspec.Struct, frozen=True, gc=False):
    """Names a job, a pod, a pod group or a bare Workload."""

    kind: str
    namespace: str
    name: str
    uid: str = ""
    group: int | None = None
    """Which of a job's groups, if each has a Workload of its own."""


@dataclass(slots=True)
class OwnerContext:
    """What all owners work with."""

    cluster: Cluster
    ledger: Ledger
    config: QueueingConfig
    intake: Intake
    review: Callable[["WorkloadOwner"], None]
    """Have the owner reconciled in the next step."""
    lineage: Lineage
    released: list[str] = field(default_factory=list)
    """The UIDs of pending pods that have left an owner which held them back."""
    creating: dict["WorkloadOwner", float] = field(default_factory=dict)
    """Those whose Workload is on its way, and since when."""
    prebuilt: dict[tuple[str, str], "WorkloadOwner"] = field(default_factory=dict)
    """Those that wait for a Workload that somebody else makes, by its namespace and name."""
    default_class: PriorityClass | None = None

    def queue_of(self, of: ApiObject) -> str | None:
        return self.intake.queue_of(of)

    def manages(self, of: ApiObject) -> bool:
        return self.intake.queue_of(of) is not None

    def awaits(self, ancestry: Ancestry) -> bool:
        """Tell whether a missing controller, which may be queued, is still being asked for."""
        # Where there is no queue there is no quota to get around.
        if ancestry.missing is None or ancestry.is_settled or not self.cluster.store[LocalQueue]:
            return False
        self.lineage.ask_for(ancestry.missing)
        return True

    def topmost_queued(self, ancestry: Ancestry) -> ApiObject | None:
        """Return the job that is queued for everything below it, if there is one."""
        for each in reversed(ancestry.owners):
            if not isinstance(each, Pod | ReplicaSet) and self.manages(each):
                return each
        return None

    def is_top(self, job: ApiObject, *, unsure: bool) -> bool:
        """Tell whether no job above this one is queued. `unsure` answers until that is known."""
        ancestry = self.lineage.above(job)
        if self.topmost_queued(ancestry) is not None:
            return False
        return unsure if self.awaits(ancestry) else True


def _without_gates(pod: Pod) -> Json | None:
    gates = pod.spec.scheduling_gates
    kept = [{"name": each.name} for each in gates if each.name not in _LIFTED_GATES]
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
        self.unprepared: set[str] = set()
        """The UIDs of pending pods that must be patched before they are bound."""
        self._prepared_for: object = None
        self._visible: tuple[object, dict[str, PodSetUpdate | None]] = (None, {})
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

    def refresh(self) -> None:
        """Read the job anew, and write nothing."""

    def rank_of(self, pod: Pod) -> int | None:
        """Return a pod's number in its pod set, from 0, if its kind of job numbers its pods."""
        return None

    def reconcile(self) -> None:
        """Make, correct or delete the Workload, and start or stop the pods."""

    def progress(self) -> OwnerProgress:
        return _NO_PROGRESS

    def has_flavors(self, pod: Pod) -> bool:
        """Tell whether the pod has its flavors from its template, as they were at admission."""
        return False

    def change_pod_sets(self, pod_sets: list[Json]) -> None:
        self._change_spec("pod sets", {"podSets": pod_sets})

    def note_finish(self) -> None:
        """Report that the Workload has just been marked `Finished`."""

    def _start_or_stop(self, of: T, patch: Callable[[T], Json | None]) -> None:
        task = self._await_patch(of, partial(self._noted, patch))
        self._cluster.tasks.start(task, doing="start or stop", about=of.ref)

    def _noted(self, patch: Callable[[T], Json | None], now: T) -> Json | None:
        if (body := patch(now)) is not None:
            self._being_patched.add(now.metadata.uid)
        return body

    def _await_patch(self, of: T, patch: Callable[[T], Json | None]) -> Task[None]:
        yield from self._cluster.publisher.written(of, patch, subresource="")
        if of.metadata.uid in self._being_patched:
            self._being_patched.remove(of.metadata.uid)
            self._context.review(self)

    def _live(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if not pod.is_finished and not pod.is_leaving]

    def _drop_finalizers(self) -> None:
        """Take off the finalizer that Kueue's webhook gives pods. moorage adds none."""
        for pod in filter(None, map(self.pods.get, self.refiled)):
            if kueue.MANAGED in pod.metadata.finalizers and (pod.is_leaving or pod.is_finished):
                patch = partial(without_finalizer, kueue.MANAGED)
                self._cluster.publisher.publish(pod, patch, subresource="", topic="finalizer")

    def _prepare_pods(self, *, are_from_template: bool) -> None:
        """Lift Kueue's gates from an admitted job's pods, and patch in what others must see."""
        state, publish = self.state, self._cluster.publisher.publish
        if state is None or not state.may_run:
            self.unprepared, self._prepared_for = set(), None
            return
        basis = (state.quota, state.workload.status.admission_checks)
        due = self.refiled if basis == self._prepared_for else self.pods
        self.unprepared = self.unprepared.difference(self.refiled, due)
        self._prepared_for = basis
        for uid in due:
            if (pod := self.pods.get(uid)) is None or pod.spec.node_name:
                continue
            if pod.spec.scheduling_gates and _without_gates(pod):
                publish(pod, _without_gates, subresource="", topic="gate")
            if not are_from_template and self._preparation(pod):
                self.unprepared.add(uid)
                publish(pod, self._preparation, subresource="", topic="admission")

    def _preparation(self, pod: Pod, *, is_plain: bool = False) -> Json | None:
        """Return the patch that gives a pod its flavors' tolerations and what the checks ask for.

        A selector cannot change, so placement applies that. A plain pod gets only annotations.
        """
        state = self.state
        if state is None or not state.may_run or (added := self._additions(state, pod)) is None:
            return None
        meta, body = pod.metadata, Json()
        tolerations = steered(pod.spec, {}, added.tolerations).tolerations
        if tolerations != pod.spec.tolerations and not is_plain:
            body["spec"] = {"tolerations": to_json(tolerations)}
        if any(each.pod_set_updates for each in state.workload.status.admission_checks):
            labels = {} if is_plain else added.labels
            has_all = labels.items() <= meta.labels.items()
            if not (has_all and added.annotations.items() <= meta.annotations.items()):
                body["metadata"] = {"annotations": added.annotations}
                body["metadata"] |= {"labels": labels} if labels else {}
        return body or None

    def _additions(self, state: WorkloadState, pod: Pod) -> PodSetUpdate | None:
        """Return what admission adds to a pod, if anybody but moorage needs to see any of that."""
        checks = state.workload.status.admission_checks
        if self._visible[0] != (state.quota, checks):
            self._visible = ((state.quota, checks), {})
        known, name = self._visible[1], self.pod_set_of(pod) or ""
        if name not in known:
            added = additions(self._cluster, state, name)
            is_needed = added.tolerations or any(each.pod_set_updates for each in checks)
            known[name] = added if name and is_needed else None
        return known[name]

    def _stop(self, pod: Pod, state: WorkloadState) -> Task[None]:
        """Write into the pod why it must go, and then delete the pod."""
        if evicted := state.true_condition("Evicted"):
            reason, message = f"WorkloadEvictedDueTo{evicted.reason}", evicted.message
        else:
            reason, message = "WorkloadDeleted", "Workload is deleted"
        target = Condition("TerminationTarget", "True", reason, message)

        def patch(now: Pod) -> Json | None:
            if is_true(now.status.conditions, target.type):
                return None
            self._tell(now.ref, "Stopped", message)
            return pod_condition_patch(now.status.conditions, target, self._cluster.clock.now)

        if (yield from self._cluster.publisher.written(pod, patch, topic="termination")):
            self._delete(pod)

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
        if present.status.admission is not None and not present.spec.has_workload_class:
            return
        try:
            wanted = self._spec(of, pod_class, present.api_version)
        except BadValue:
            return
        spec, has_own_class = present.spec, kueue.PRIORITY_CLASS in of.metadata.labels
        changed: Json = {}
        if present.status.admission is None:
            limit = wanted.get("maximumExecutionTimeSeconds") or given_limit(present)
            queue = wanted.get("queueName")
            if (queue or "", limit) != (spec.queue_name, spec.maximum_execution_time_seconds):
                changed = {"queueName": queue, "maximumExecutionTimeSeconds": limit}
        label = of.metadata.labels.get(kueue.PRIORITY_CLASS)
        if has_own_class and (label, wanted["priority"]) != (spec.class_name, spec.priority):
            changed |= {key: value for key, value in wanted.items() if key.startswith("priority")}
        if changed:
            self._change_spec("labels", changed)

    def _follow_gate(self, of: ApiObject, present: Workload) -> None:
        wanted = of.metadata.annotations.get(kueue.GATED_BY)
        if wanted == present.metadata.annotations.get(kueue.GATED_BY):
            return

        def patch(workload: Workload) -> Json | None:
            body = {"metadata": {"annotations": {kueue.GATED_BY: wanted}}}
            return body if workload is present else None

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


class UnreadOwner(WorkloadOwner):
    """Holds pending pods until their controller has been read, as that may be in a queue."""

    @property
    def holds_pods_back(self) -> bool:
        return True

    def why_waiting(self) -> str:
        return f"waiting to learn whether its owner, {self.key.name}, is in a queue"
