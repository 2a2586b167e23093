"""The Workload of a plain pod or of a pod group, and gating and deleting those pods."""

import hashlib
from collections import Counter
from functools import partial

import msgspec
from msgspec.structs import replace

from moorage.cluster.templates import steered
from moorage.kube import kueue
from moorage.kube.conditions import Condition, is_true, pod_condition_patch
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue
from moorage.kube.meta import Json
from moorage.kube.pod import ClaimVolume, Pod, Volume
from moorage.kube.requests import pod_requests
from moorage.kube.workload import MAIN, MOST_POD_SETS, Workload, workload_name
from moorage.queueing.entry import Entry, Progress
from moorage.queueing.owner import (
    Desk,
    Key,
    Owner,
    additions,
    owner_reference,
    whole_number,
    without_finalizer,
)
from moorage.queueing.refusal import Refusal, Stage

IS_GROUP = f"{kueue.GROUP}/is-group-workload"

_TOTAL_COUNT = f"{kueue.GROUP}/pod-group-total-count"
_FAST_ADMISSION = f"{kueue.GROUP}/pod-group-fast-admission"
_SERVING = f"{kueue.GROUP}/pod-group-serving"
_RETRIABLE = f"{kueue.GROUP}/retriable-in-group"
_ROLE_HASH = f"{kueue.GROUP}/role-hash"

_IMPORTING = Refusal(Stage.IMPORT, "PendingEvaluation", "its pod is bound or unlabelled; import it")
_NO_PODS = Refusal(Stage.QUEUE, "PendingEvaluation", "its pods are gone and not yet replaced")


class _Pods(Owner):
    """A running pod that has no Workload is left alone: that is how an import begins."""

    def __init__(self, key: Key, serial: int, desk: Desk) -> None:
        super().__init__(key, serial, desk)
        self._had_pods = False

    @property
    def holds_pods_back(self) -> bool:
        return True

    def reconcile(self) -> None:
        entry = self.entry
        self._had_pods |= bool(self.pods)
        for pod in self.pods.values():
            # Kueue's webhook gives pods a finalizer. moorage adds none, but takes that one off.
            if kueue.MANAGED in pod.metadata.finalizers and (pod.is_leaving or pod.is_finished):
                patch = partial(without_finalizer, kueue.MANAGED)
                self._cluster.publisher.publish(pod, patch, subresource="", topic="finalizer")
        if entry is None:
            live = self._live()
            if live and not any(pod.spec.node_name for pod in live):
                self._create_workload(live)
        elif not self.pods:
            if self._had_pods and not self._awaits_replacements(entry):
                self._delete(entry.workload)
        elif not entry.workload.has("Finished"):
            self._run(entry)

    def note_finish(self) -> None:
        assert self.entry is not None
        message = f"Workload '{self.entry.workload.ref}' is declared finished"
        if first := next(iter(self.pods.values()), None):
            self._tell(first.ref, "FinishedWorkload", message)

    def _create_workload(self, live: list[Pod]) -> None:
        raise NotImplementedError

    def _awaits_replacements(self, entry: Entry) -> bool:
        return False

    def _live(self) -> list[Pod]:
        return [pod for pod in self.pods.values() if not pod.is_finished and not pod.is_leaving]

    def _run(self, entry: Entry) -> None:
        live = self._live()
        if live and kueue.QUEUE_NAME in live[0].metadata.labels:
            self._follow_labels(live[0], live[0].spec.priority_class_name)
        if entry.may_run:
            for pod in live:
                if not pod.spec.node_name:
                    self._start_or_stop(pod, self._start_patch)
        else:
            for pod in self._started(entry):
                if not pod.is_leaving:
                    self._stop(pod, entry)

    def _is_stopped(self, entry: Entry) -> bool:
        return not self._started(entry) and self._being_patched.isdisjoint(self.pods)

    def _started(self, entry: Entry) -> list[Pod]:
        """Those that an eviction deletes. A gate cannot be put back, but a pod that has neither
        lost one nor been placed can wait for the next admission."""
        workload, admitted = entry.workload, entry.true_condition("Admitted")
        if admitted is None:
            return []
        if admitted.reason == "Imported" and workload.metadata.deletion_timestamp:
            return []  # Deleting its Workload undoes an import.
        first = {each.uid for each in workload.metadata.owner_references}
        return [
            pod
            for uid, pod in self.pods.items()
            if uid in self._desk.ledger.pods
            or (uid in first and not pod.is_finished and kueue.POD_SET in pod.metadata.labels)
        ]

    def _stop(self, pod: Pod, entry: Entry) -> None:
        if evicted := entry.true_condition("Evicted"):
            reason, message = f"WorkloadEvictedDueTo{evicted.reason}", evicted.message
        else:
            reason, message = "WorkloadDeleted", "Workload is deleted"
        target = Condition("TerminationTarget", "True", reason, message)

        def patch(now: Pod) -> Json | None:
            if is_true(now.status.conditions, target.type):
                return None
            self._tell(now.ref, "Stopped", message)
            return pod_condition_patch(now.status.conditions, target, self._cluster.clock.now)

        then = partial(self._delete, pod)
        self._cluster.publisher.publish(pod, patch, topic="termination", then=then)

    def _start_patch(self, pod: Pod) -> Json | None:
        entry = self.entry
        if entry is None or not entry.may_start or (name := self.pod_set_of(pod)) is None:
            return None
        assert entry.grant is not None
        added, meta = additions(self._cluster, entry, name), pod.metadata
        if not is_gated(pod):
            # Its selector cannot change, so its flavor is applied in placement.
            checks = entry.workload.status.admission_checks
            is_asked = any(each.pod_set_updates for each in checks)
            is_new = not added.annotations.items() <= meta.annotations.items()
            return {"metadata": {"annotations": added.annotations}} if is_asked and is_new else None
        self._tell(pod.ref, "Started", f"Admitted by clusterQueue {entry.grant.queue.name}")
        wanted = steered(pod.spec, added.node_selector, added.tolerations)
        gates = [each for each in pod.spec.scheduling_gates if each.name != kueue.ADMISSION_GATE]
        spec: Json = {"schedulingGates": to_json(tuple(gates)) or None}
        if added.node_selector:
            spec["nodeSelector"] = added.node_selector
        if wanted.tolerations != pod.spec.tolerations:
            spec["tolerations"] = to_json(wanted.tolerations)
        labels = added.labels | {kueue.MANAGED: "true"}
        return {"metadata": {"labels": labels, "annotations": added.annotations}, "spec": spec}


class PodOwner(_Pods):
    def __init__(self, key: Key, serial: int, desk: Desk) -> None:
        super().__init__(key, serial, desk)
        self._was_managed = False

    @property
    def holds_pods_back(self) -> bool:
        return self.entry is not None or self.is_managed

    @property
    def is_managed(self) -> bool:
        return any(map(self._desk.manages, self.pods.values()))

    def reconcile(self) -> None:
        entry, is_managed = self.entry, self.is_managed
        self._was_managed |= is_managed
        if entry and entry.grant is None and self._was_managed and not is_managed:
            self._delete(entry.workload)  # Its user took it out of the queue.
        super().reconcile()

    def _create_workload(self, live: list[Pod]) -> None:
        (pod,) = live
        if self._desk.manages(pod) and not self._adopt_prebuilt(pod):
            metadata = {
                "name": workload_name(pod.ref),
                "labels": {kueue.JOB_UID: pod.metadata.uid},
                "ownerReferences": [owner_reference(pod.ref)],
            }
            self._create(
                pod, pod.spec.priority_class_name, metadata, lambda: [pod_set_json(MAIN, 1, pod)]
            )

    def progress(self) -> Progress:
        pod = next(iter(self.pods.values()), None)
        if pod is None or self.entry is None:
            return Progress(obstacle=_NO_PODS if self._had_pods else None)
        if pod.is_finished:
            message = f"The pod has {pod.status.phase.lower()}"
            return Progress(ending=Condition("Finished", "True", pod.status.phase, message))
        # An import labels the pod last. Until then its Workload must not compete, or preempt.
        is_importing = pod.spec.node_name or kueue.QUEUE_NAME not in pod.metadata.labels
        return Progress(
            is_stopped=self._is_stopped(self.entry),
            are_ready=is_true(pod.status.conditions, "Ready"),
            obstacle=_IMPORTING if is_importing else _NO_PODS if pod.is_leaving else None,
        )


class GroupOwner(_Pods):
    def __init__(self, key: Key, serial: int, desk: Desk) -> None:
        super().__init__(key, serial, desk)
        self._roles: dict[str, str] = {}
        self._succeeded: dict[str, str] = {}
        """Roles by UID. They are remembered, because no finalizer keeps the pods."""
        self._is_retriable = True

    def pod_set_of(self, pod: Pod) -> str | None:
        assert self.entry is not None
        uid, demands = pod.metadata.uid, self.entry.demands
        if uid not in self._roles:
            named = (pod.metadata.labels.get(kueue.POD_SET), _role_of(pod))
            found = [each for each in demands if each.name in named]
            # A replacement may be a copy of a pod to which a flavor was applied.
            asked = pod_requests(pod.spec)
            found = found or [each for each in demands if pod_requests(each.pod.spec) == asked]
            if not found:
                return None
            self._roles[uid] = found[0].name
        return self._roles[uid]

    def _awaits_replacements(self, entry: Entry) -> bool:
        return entry.workload.has("Evicted")

    def _create_workload(self, live: list[Pod]) -> None:
        first = live[0]
        self._roles, self._succeeded, self._is_retriable = {}, {}, True
        try:
            total = _total_of(live)
        except BadValue as error:
            self._complain(first.ref, str(error))
            return
        is_fast = first.metadata.annotations.get(_FAST_ADMISSION) == "true"
        if len(live) < total and not is_fast:
            self.problem = f"pod group {self.key.name} has {len(live)} of its {total} pods"
            return
        members = self._without_surplus(live, total)
        metadata = {
            "name": self.key.name,
            "annotations": {IS_GROUP: "true"},
            "ownerReferences": [owner_reference(pod.ref, is_controller=False) for pod in members],
        }

        def pod_sets() -> list[Json]:
            return [pod_set_json(_role_of(first), total, first)] if is_fast else _pod_sets(members)

        self._create(first, first.spec.priority_class_name, metadata, pod_sets)

    def _without_surplus(self, pods: list[Pod], wanted: int) -> list[Pod]:
        if len(pods) <= wanted:
            return pods
        ordered = sorted(
            pods, key=lambda pod: (not pod.spec.node_name, is_gated(pod), pod.metadata.created_at)
        )
        for pod in ordered[wanted:]:
            self._delete(pod)
        return ordered[:wanted]

    def _run(self, entry: Entry) -> None:
        self._roles = {uid: role for uid, role in self._roles.items() if uid in self.pods}
        by_role: dict[str | None, list[Pod]] = {}
        for pod in self._live():
            by_role.setdefault(self.pod_set_of(pod), []).append(pod)
        done = self._done(entry)
        for demand in entry.demands:
            wanted = max(0, demand.count - done[demand.name])
            self._without_surplus(by_role.get(demand.name, []), wanted)
        super()._run(entry)
        if entry.may_run:
            publish = self._cluster.publisher.publish
            publish(entry.workload, self._owners_patch, subresource="", topic="owner")

    def _live(self) -> list[Pod]:
        return [pod for pod in super()._live() if pod.metadata.uid not in self._deleted]

    def _owners_patch(self, workload: Workload) -> Json | None:
        """Replacements become owners too, or the garbage collector would take the Workload."""
        known = {each.uid for each in workload.metadata.owner_references}
        if all(pod.metadata.uid in known for pod in self._live()):
            return None
        pods = (pod for pod in self.pods.values() if not pod.is_leaving)
        references = [owner_reference(pod.ref, is_controller=False) for pod in pods]
        return {"metadata": {"ownerReferences": references}}

    def _done(self, entry: Entry) -> Counter[str]:
        """How many pods of each set have succeeded."""
        for uid, pod in self.pods.items():
            annotations = pod.metadata.annotations
            self._is_retriable &= annotations.get(_RETRIABLE) != "false"
            is_done = pod.status.phase == "Succeeded" and annotations.get(_SERVING) != "true"
            # A pod that is told to stop may well exit with 0.
            if is_done and uid not in self._deleted and (role := self.pod_set_of(pod)):
                self._succeeded[uid] = role
        recorded = {each.name: each.count for each in entry.workload.status.reclaimable_pods}
        return Counter(self._succeeded.values()) | Counter(recorded)

    def progress(self) -> Progress:
        entry = self.entry
        if entry is None or not self._had_pods:
            return Progress()
        done, live, pods = self._done(entry), self._live(), self.pods.values()
        total = sum(each.count for each in entry.demands)
        summary = f"Pods succeeded: {done.total()}/{total}."
        is_serving = any(pod.metadata.annotations.get(_SERVING) == "true" for pod in pods)
        has_given_up = not self._is_retriable and all(pod.is_finished for pod in pods)
        if not is_serving and (done.total() >= total or has_given_up):
            reason = "Succeeded" if done.total() >= total else "Failed"
            return Progress(ending=Condition("Finished", "True", reason, summary))
        ready = sum(is_true(pod.status.conditions, "Ready") for pod in live)
        return Progress(
            is_stopped=self._is_stopped(entry),
            are_ready=ready + done.total() >= total,
            reclaimable={each.name: min(done[each.name], each.count) for each in entry.demands},
            obstacle=None if live else _NO_PODS,
        )


def is_gated(pod: Pod) -> bool:
    return any(gate.name == kueue.ADMISSION_GATE for gate in pod.spec.scheduling_gates)


def _total_of(pods: list[Pod]) -> int:
    totals = {whole_number(pod.metadata.annotations, _TOTAL_COUNT) for pod in pods}
    if len({pod.metadata.labels[kueue.QUEUE_NAME] for pod in pods}) > 1:
        raise BadValue("the group's pods name different queues; give them one", kueue.QUEUE_NAME)
    total = totals.pop()
    if total is None or totals:
        raise BadValue("give every pod of the group this annotation, with one value", _TOTAL_COUNT)
    return total


def _role_of(pod: Pod) -> str:
    if role := pod.metadata.annotations.get(_ROLE_HASH):
        return role
    spec = pod.spec
    shape = (
        [
            [(each.resources.wanted, each.ports) for each in part]
            for part in (spec.init_containers, spec.containers)
        ],
        (spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints),
        (
            spec.priority,
            spec.overhead,
            spec.runtime_class_name,
            spec.resource_claims,
            spec.resources,
        ),
    )
    return hashlib.sha256(msgspec.json.encode(shape, order="sorted")).hexdigest()[:8]


def _pod_sets(pods: list[Pod]) -> list[Json]:
    by_role: dict[str, list[Pod]] = {}
    for pod in pods:
        by_role.setdefault(_role_of(pod), []).append(pod)
    if len(by_role) > MOST_POD_SETS:
        raise BadValue(f"the group's pods have {len(by_role)} shapes; use {MOST_POD_SETS} or fewer")
    return [pod_set_json(role, len(alike), alike[0]) for role, alike in sorted(by_role.items())]


def pod_set_json(name: str, count: int, pod: Pod) -> Json:
    """The template holds what decides where the pod can run."""
    volumes = tuple(
        Volume(each.name, ClaimVolume(f"{pod.metadata.name}-{each.name}"))
        if each.ephemeral
        else each
        for each in pod.spec.volumes
        if each.ephemeral or each.persistent_volume_claim
    )
    spec = to_json(replace(pod.spec, volumes=volumes, scheduling_gates=()))
    metadata = {"labels": dict(pod.metadata.labels), "annotations": dict(pod.metadata.annotations)}
    template = {"metadata": metadata, "spec": spec}
    return {"name": name, "count": count, "template": template}
