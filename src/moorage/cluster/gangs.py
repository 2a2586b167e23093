"""Which pods make up each gang, and how they stand."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from moorage.cluster.gang_rules import GangRules, read_rules
from moorage.cluster.owner_gangs import OwnerGangs
from moorage.cluster.store import Store
from moorage.cluster.tree_requests import TreeRequests
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod, WorkloadRef
from moorage.kube.pod_group import (
    GROUP_TYPES,
    Dialect,
    GangKey,
    KubernetesWorkload,
    PodGroup,
    gang_key,
    role_of,
    workload_gang,
    workload_ref_in,
)
from moorage.kube.policy import PriorityClass
from moorage.kube.topology import KAI_TOPOLOGY, ClusterNetworkTopology, HyperNode, KaiTopology

ReadRules = Callable[[GangKey, PodGroup | None, Pod | None], GangRules]


def _gives_rules(key: GangKey, first: Pod | None) -> bool:
    """Whether a gang's first pod has a say in its rules."""
    is_annotated = first is not None and KAI_TOPOLOGY in first.metadata.annotations
    return is_annotated or key.dialect is Dialect.KOORDINATOR


class Gang:
    """One gang's members and rules, kept for as long as its PodGroup or any member exists."""

    def __init__(self, key: GangKey, read: ReadRules) -> None:
        self.key = key
        self.group: PodGroup | None = None
        self.pods: dict[str, Pod] = {}
        """Every member by UID, in order of arrival."""
        self.counted: dict[str, Pod] = {}
        """Those that are bound, not leaving and not failed. Succeeded ones count."""
        self.phases: Counter[str] = Counter()
        self._read = read
        self._rules: GangRules | None = None

    @property
    def ref(self) -> Ref:
        """Its group's, which has no UID if there is no such object."""
        if self.group is not None:
            return self.group.ref
        return Ref(GROUP_TYPES[self.key.dialect].KIND, self.key.namespace, self.key.name)

    @property
    def rules(self) -> GangRules:
        if self._rules is None:
            first = next(iter(self.pods.values()), None)
            self._rules = self._read(self.key, self.group, first)
        return self._rules

    def spare(self, leaving: Collection[str] = ()) -> int:
        """How many more members it can lose, beside those with these UIDs."""
        if self.rules.goes_whole:
            return 0
        staying = len(self.counted) - sum(uid in self.counted for uid in leaving)
        return max(0, staying - self.rules.minimum)

    def can_spare(self, pod: Pod, leaving: Collection[str] = ()) -> bool:
        """Whether it keeps its minimum, and the pod's role its own, without the pod."""
        if not self.spare(leaving):
            return False
        role = role_of(pod)
        if not (least := self.rules.minimum_by_role.get(role)):
            return True
        staying = (each for uid, each in self.counted.items() if uid not in leaving)
        return sum(role_of(each) == role for each in staying) > least

    def _put(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        if (old := self.pods.get(uid)) is not None:
            self.phases[old.status.phase] -= 1
        self.pods[uid] = pod
        self.phases[pod.status.phase] += 1
        if pod.spec.node_name and not pod.is_leaving and pod.status.phase != "Failed":
            self.counted[uid] = pod
        else:
            self.counted.pop(uid, None)
        self._reread_if_first(uid)

    def _drop(self, uid: str) -> None:
        self._reread_if_first(uid)
        self.phases[self.pods.pop(uid).status.phase] -= 1
        self.counted.pop(uid, None)

    def _reread_if_first(self, uid: str) -> None:
        if next(iter(self.pods)) == uid and _gives_rules(self.key, self.pods[uid]):
            self._rules = None


class Gangs:
    """Every gang, kept up to date with its pods and with the objects that give its rules."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.trees = TreeRequests(store)
        self._owners = OwnerGangs(store, self._on_owner)
        self._gangs: dict[GangKey, Gang] = {}
        self._of_pod: dict[str, Gang] = {}
        self.listeners: list[Callable[[Gang], None]] = []
        """Hear of every change to a gang's group object, members or priority class."""
        store[Pod].listen(self._on_pod)
        store[PriorityClass].listen(self._on_class)
        store[KubernetesWorkload].listen(self._on_workload)
        store[HyperNode].listen(self._on_tree)
        store[ClusterNetworkTopology].listen(self._on_tree)
        store[KaiTopology].listen(self._on_tree)
        for dialect, type_ in GROUP_TYPES.items():
            store[type_].listen(partial(self._on_group, dialect))

    def __iter__(self) -> Iterator[Gang]:
        return iter(self._gangs.values())

    def get(self, key: GangKey) -> Gang | None:
        return self._gangs.get(key)

    def rules_for(self, key: GangKey, stand_in: Pod | None) -> GangRules:
        """Return a gang's rules. Until the gang has a pod, the stand-in is taken for its first."""
        gang = self._gangs.get(key)
        if gang is not None and (gang.pods or not _gives_rules(key, stand_in)):
            return gang.rules
        return self.read(key, gang.group if gang else None, stand_in)

    def read(self, key: GangKey, group: PodGroup | None, first: Pod | None) -> GangRules:
        """Work out the rules that a gang has with this group object and this first member."""
        if group is None and (minimum := self._owners.minimums.get(key)):
            return GangRules(minimum)
        return read_rules(key, group, first, self._store, self.trees)

    def of(self, pod: Pod) -> Gang | None:
        """For a stand-in, which is nobody's member, ask `get(key_of(pod))`."""
        return self._of_pod.get(pod.metadata.uid)

    def key_of(self, pod: Pod) -> GangKey | None:
        """Return the gang that a pod or stand-in names, else the one its controller declares."""
        return gang_key(pod) or self._owners.key_of(pod)

    def touch(self, pod: Pod) -> None:
        """The pod has begun or ceased to count as leaving, though its object does not say so."""
        if (gang := self.of(pod)) is not None:
            self._announce(gang)

    def _open(self, key: GangKey) -> Gang:
        gang = self._gangs.get(key)
        if gang is None:
            gang = self._gangs[key] = Gang(key, self.read)
        return gang

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        key = None if new is None else self.key_of(new)
        if old is not None and (left := self._of_pod.get(old.metadata.uid)) and left.key != key:
            del self._of_pod[old.metadata.uid]
            left._drop(old.metadata.uid)
            self._announce(left)
        if new is not None and key is not None:
            gang = self._of_pod[new.metadata.uid] = self._open(key)
            gang._put(new)
            self._announce(gang)

    def _on_group(self, dialect: Dialect, old: PodGroup | None, new: PodGroup | None) -> None:
        if (group := new or old) is not None:
            gang = self._open(GangKey(dialect, group.metadata.namespace, group.metadata.name))
            gang.group, gang._rules = new, None
            self._announce(gang)

    def _on_owner(self, key: GangKey, pods: Iterable[Pod]) -> None:
        if (gang := self._gangs.get(key)) is not None:
            gang._rules = None
            self._announce(gang)
        for pod in pods:
            if gang_key(pod) is None:
                # Whoever sorts pods by gang listens to pods, and this one's gang may be new.
                self._store[Pod].put(pod)

    def _on_workload(self, old: KubernetesWorkload | None, new: KubernetesWorkload | None) -> None:
        if (workload := new or old) is None or (old and new and old.spec == new.spec):
            return
        namespace, name = workload.metadata.namespace, workload.metadata.name
        # Those without pods too, for which a queued Job may be waiting.
        for each in workload.spec.pod_groups:
            self._open(workload_gang(namespace, WorkloadRef(name, each.name)))
        for key, gang in list(self._gangs.items()):
            if key.namespace == namespace and (ref := workload_ref_in(key)) and ref.name == name:
                gang._rules = None
                self._announce(gang)

    def _on_tree(self, old: Any, new: Any) -> None:
        if old is None or new is None or old.spec != new.spec:
            for gang in list(self._gangs.values()):
                rules = gang._rules
                if rules is None or rules.fault or rules.topology or rules.sub_groups:
                    gang._rules = None
                    self._announce(gang)

    def _on_class(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        names = [each.metadata.name for each in (old, new) if each is not None]
        for gang in list(self._gangs.values()):
            if gang.group and getattr(gang.group.spec, "priority_class_name", "") in names:
                gang._rules = None
                self._announce(gang)

    def _announce(self, gang: Gang) -> None:
        if gang.group is None and not gang.pods:
            del self._gangs[gang.key]
        for listener in self.listeners:
            listener(gang)
