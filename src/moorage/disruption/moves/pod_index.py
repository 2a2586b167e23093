"""Pods by node and by owner, finished ones included, and the workloads that they make up."""

from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import NamedTuple, TypeVar

from moorage.cluster.store import Store
from moorage.kube.controllers import Deployment, ReplicaSet, ReplicationController, StatefulSet
from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=ApiObject)

_Scalable = Deployment | ReplicaSet | ReplicationController | StatefulSet
_SCALABLE: dict[str, type[_Scalable]] = {
    "Deployment": Deployment,
    "ReplicaSet": ReplicaSet,
    "ReplicationController": ReplicationController,
    "StatefulSet": StatefulSet,
}


class PodOwner(NamedTuple):
    """The object, such as a ReplicaSet, that replaces a pod."""

    namespace: str
    kind: str
    name: str


def owner_of(child: ApiObject) -> PodOwner | None:
    """Return the object's controller, or else its first owner."""
    meta = child.metadata
    if not meta.owner_references:
        return None
    owner = meta.controller or meta.owner_references[0]
    return tuple.__new__(PodOwner, (meta.namespace, owner.kind, owner.name))


def is_owned_by(pod: Pod, kinds: frozenset[str]) -> bool:
    return not kinds.isdisjoint([owner.kind for owner in pod.metadata.owner_references])


class PodIndex:
    """Finds pods by node, by owner and by workload."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._owned: dict[PodOwner, dict[str, Pod]] = {}
        self._sets: dict[PodOwner, dict[str, ReplicaSet]] = {}
        store[Pod].listen(self._on_pod)
        store[ReplicaSet].listen(partial(_refile, self._sets, owner_of))

    def on(self, node: str) -> Collection[Pod]:
        return self._on_node.get(node, {}).values()

    def owners(self) -> list[PodOwner]:
        return list(self._owned)

    def owned_by(self, owner: PodOwner) -> Collection[Pod]:
        return self._owned.get(owner, {}).values()

    def workload_of(self, pod: Pod) -> PodOwner | None:
        """Return the pod's owner, but the Deployment of a ReplicaSet that has one."""
        owner = owner_of(pod)
        if owner is not None and owner.kind == "ReplicaSet":
            replica_set = self._store[ReplicaSet].get(owner.name, owner.namespace)
            above = owner_of(replica_set) if replica_set else None
            if above is not None and above.kind == "Deployment":
                return above
        return owner

    def pods_of(self, workload: PodOwner) -> list[Pod]:
        """Return the workload's unfinished pods."""
        sets = self._sets.get(workload, {}).values()
        owners = [PodOwner(workload.namespace, "ReplicaSet", each.metadata.name) for each in sets]
        owners.append(workload)
        return [pod for owner in owners for pod in self.owned_by(owner) if not pod.is_finished]

    def desired_replicas(self, workload: PodOwner) -> int:
        if found := self._scalable(workload):
            return found.spec.replicas
        return sum(not pod.is_leaving for pod in self.pods_of(workload))

    def is_pinned(self, pod: Pod) -> bool:
        """Whether the pod's replacement would be born with a node, and never meet a scheduler."""
        owner = owner_of(pod)
        found = self._scalable(owner) if owner else None
        return found is not None and bool(found.spec.template.spec.node_name)

    def _scalable(self, owner: PodOwner) -> _Scalable | None:
        type_ = _SCALABLE.get(owner.kind)
        return self._store[type_].get(owner.name, owner.namespace) if type_ else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if (old and old.spec.node_name) or (new and new.spec.node_name):
            _refile(self._on_node, _node_of, old, new)
        if old and new and old.metadata.owner_references == new.metadata.owner_references:
            old = None
        _refile(self._owned, owner_of, old, new)


def _node_of(pod: Pod) -> str | None:
    return pod.spec.node_name or None


def _refile(
    index: dict[K, dict[str, T]], key_of: Callable[[T], K | None], old: T | None, new: T | None
) -> None:
    key = None if new is None else key_of(new)
    if old is not None and (was := key_of(old)) is not None and was != key:
        del index[was][old.metadata.uid]
        if not index[was]:
            del index[was]
    if new is not None and key is not None:
        index.setdefault(key, {})[new.metadata.uid] = new
