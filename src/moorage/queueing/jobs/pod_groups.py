"""The Workload of a group of plain pods that share Kueue's `pod-group-name`."""

import hashlib
from collections import Counter
from functools import reduce
from operator import or_

import msgspec

from moorage.kube import kueue
from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue
from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.requests import pod_requests
from moorage.kube.workload import MOST_POD_SETS, Workload
from moorage.queueing.jobs.owner import OwnerContext, OwnerKey
from moorage.queueing.jobs.pods import NO_PODS, PodsOwner, is_gated
from moorage.queueing.workloads.manifests import (
    owner_reference,
    pod_set_json,
    whole_number,
)
from moorage.queueing.workloads.state import OwnerProgress, WorkloadState

IS_GROUP = f"{kueue.GROUP}/is-group-workload"
_FAST_ADMISSION = f"{kueue.GROUP}/pod-group-fast-admission"
_SERVING = f"{kueue.GROUP}/pod-group-serving"
_RETRIABLE = f"{kueue.GROUP}/retriable-in-group"
ROLE_HASH = f"{kueue.GROUP}/role-hash"


class GroupOwner(PodsOwner):
    """A group of plain pods with one Workload, which has a pod set for each shape of pod."""

    def __init__(self, key: OwnerKey, serial: int, context: OwnerContext) -> None:
        super().__init__(key, serial, context)
        self._roles: dict[str, str] = {}
        self._succeeded: dict[str, str] = {}
        """Roles by UID. They are remembered, because no finalizer keeps the pods."""
        self._is_retriable = True

    def pod_set_of(self, pod: Pod) -> str | None:
        assert self.state is not None
        uid, demands = pod.metadata.uid, self.state.demands
        if uid not in self._roles:
            named = (pod.metadata.labels.get(kueue.POD_SET), role_hash_of(pod))
            found = [each for each in demands if each.name in named]
            # A replacement may be a copy of a pod to which a flavor was applied.
            asked = pod_requests(pod.spec)
            found = found or [each for each in demands if pod_requests(each.pod.spec) == asked]
            if not found:
                return None
            self._roles[uid] = found[0].name
        return self._roles[uid]

    def _awaits_replacements(self, state: WorkloadState) -> bool:
        return state.workload.has("Evicted")

    def _create_workload(self, live: list[Pod]) -> None:
        first = live[0]
        self._roles, self._succeeded, self._is_retriable = {}, {}, True
        try:
            total = _total_of(live)
        except BadValue as error:
            self._warn(first.ref, str(error))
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
            return (
                [pod_set_json(role_hash_of(first), total, first)] if is_fast else _pod_sets(members)
            )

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

    def _run(self, state: WorkloadState) -> None:
        self._roles = {uid: role for uid, role in self._roles.items() if uid in self.pods}
        by_role: dict[str | None, list[Pod]] = {}
        for pod in self._live():
            by_role.setdefault(self.pod_set_of(pod), []).append(pod)
        done = self._done(state)
        for demand in state.demands:
            wanted = max(0, demand.count - done[demand.name])
            self._without_surplus(by_role.get(demand.name, []), wanted)
        super()._run(state)
        if state.may_run:
            publish = self._cluster.publisher.publish
            publish(state.workload, self._owners_patch, subresource="", topic="owner")

    def _live(self) -> list[Pod]:
        return [pod for pod in super()._live() if pod.metadata.uid not in self._deleted]

    def _owners_patch(self, workload: Workload) -> Json | None:
        """Make replacement pods owners too, or the garbage collector would take the Workload."""
        known = {each.uid for each in workload.metadata.owner_references}
        if all(pod.metadata.uid in known for pod in self._live()):
            return None
        pods = (pod for pod in self.pods.values() if not pod.is_leaving)
        references = [owner_reference(pod.ref, is_controller=False) for pod in pods]
        return {"metadata": {"ownerReferences": references}}

    def _done(self, state: WorkloadState) -> Counter[str]:
        """Count the pods of each set that have succeeded."""
        for uid, pod in self.pods.items():
            annotations = pod.metadata.annotations
            self._is_retriable &= annotations.get(_RETRIABLE) != "false"
            is_done = pod.status.phase == "Succeeded" and annotations.get(_SERVING) != "true"
            # A pod that is told to stop may well exit with 0.
            if is_done and uid not in self._deleted and (role := self.pod_set_of(pod)):
                self._succeeded[uid] = role
        recorded = {each.name: each.count for each in state.workload.status.reclaimable_pods}
        return Counter(self._succeeded.values()) | Counter(recorded)

    def progress(self) -> OwnerProgress:
        state = self.state
        if state is None or not self._had_pods:
            return OwnerProgress()
        done, live, pods = self._done(state), self._live(), self.pods.values()
        total = sum(each.count for each in state.demands)
        summary = f"Pods succeeded: {done.total()}/{total}."
        is_serving = any(pod.metadata.annotations.get(_SERVING) == "true" for pod in pods)
        has_given_up = not self._is_retriable and all(pod.is_finished for pod in pods)
        if not is_serving and (done.total() >= total or has_given_up):
            reason = "Succeeded" if done.total() >= total else "Failed"
            return OwnerProgress(ending=Condition("Finished", "True", reason, summary))
        ready = sum(pod.is_ready for pod in live)
        return OwnerProgress(
            stops_once_gone=True,
            is_stopped=self._is_stopped(state),
            are_ready=ready + done.total() >= total,
            reclaimable={each.name: min(done[each.name], each.count) for each in state.demands},
            obstacle=None if live else NO_PODS,
        )


def _total_of(pods: list[Pod]) -> int:
    totals = {whole_number(pod.metadata.annotations, kueue.POD_GROUP_SIZE) for pod in pods}
    if len({pod.metadata.labels.get(kueue.QUEUE_NAME) for pod in pods}) > 1:
        raise BadValue("the group's pods name different queues; give them one", kueue.QUEUE_NAME)
    total = totals.pop()
    if total is None or totals:
        raise BadValue(
            "give every pod of the group this annotation, with one value", kueue.POD_GROUP_SIZE
        )
    return total


def role_hash_of(pod: Pod) -> str:
    """Return the name of a pod's set: its annotation, or else a hash of what places it."""
    if role := pod.metadata.annotations.get(ROLE_HASH):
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
        by_role.setdefault(role_hash_of(pod), []).append(pod)
    if len(by_role) > MOST_POD_SETS:
        raise BadValue(f"the group's pods have {len(by_role)} shapes; use {MOST_POD_SETS} or fewer")
    return [
        pod_set_json(role, len(alike), _largest(alike)) for role, alike in sorted(by_role.items())
    ]


def _largest(pods: list[Pod]) -> Pod:
    """Return the pod whose requests cover those of all the others of its role."""
    sizes = [+Counter(pod_requests(pod.spec)) for pod in pods]
    most = reduce(or_, sizes)
    if most not in sizes:
        raise BadValue("pods that ask for different resources share it; remove it", ROLE_HASH)
    return pods[sizes.index(most)]
