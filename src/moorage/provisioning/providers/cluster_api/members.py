"""Which Machines and Nodes belong to which group, kept up to date change by change."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from moorage.cluster.store import Store
from moorage.kube.cluster_api import (
    DEPLOYMENT_NAME,
    MACHINE_OF_NODE,
    NAMESPACE_OF_NODE,
    POOL_NAME,
    Machine,
    MachineDeployment,
    MachinePool,
    MachineSet,
    Scalable,
)
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.node import Node

K = TypeVar("K")
V = TypeVar("V")

_DEPLOYMENT, _POOL, _SET = MachineDeployment.KIND.name, MachinePool.KIND.name, MachineSet.KIND.name


class ObjectKey(NamedTuple):
    """An object by its name, as others refer to it."""

    kind: str
    namespace: str
    name: str


def key_of(ref: Ref) -> ObjectKey:
    return ObjectKey(ref.kind.name, ref.namespace, ref.name)


_Clue = tuple[str, ...]
"""Something that a Node and its Machine or group both say, such as a provider ID."""


class _Membership(NamedTuple):
    """The group that a node belongs to, and its Machine if it has one."""

    group: ObjectKey
    machine: ObjectKey | None


class Members:
    """An index from each group to its Machines and Nodes, which are matched by shared clues."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._machines_by_clue: defaultdict[_Clue, dict[ObjectKey, None]] = defaultdict(dict)
        self._groups_by_clue: defaultdict[_Clue, dict[ObjectKey, None]] = defaultdict(dict)
        self._nodes_by_clue: defaultdict[_Clue, dict[str, None]] = defaultdict(dict)
        self._machines_by_owner: defaultdict[ObjectKey, dict[ObjectKey, None]] = defaultdict(dict)
        self._sets_by_owner: defaultdict[ObjectKey, dict[ObjectKey, None]] = defaultdict(dict)
        self._labelled: defaultdict[ObjectKey, dict[ObjectKey, None]] = defaultdict(dict)
        self._memberships: dict[str, _Membership] = {}
        self._nodes: defaultdict[ObjectKey, dict[str, None]] = defaultdict(dict)
        self._stale_nodes: dict[str, None] = {}
        self._changed: dict[ObjectKey, None] = {}
        store[Node].listen(self._on_node)
        store[Machine].listen(self._on_machine)
        store[MachineSet].listen(self._on_set)
        store[MachineDeployment].listen(self._on_group)
        store[MachinePool].listen(self._on_group)

    @property
    def is_stale(self) -> bool:
        return bool(self._stale_nodes or self._changed)

    def take_changes(self) -> dict[ObjectKey, None]:
        self._refresh()
        changed, self._changed = self._changed, {}
        return changed

    def staying(self, group: ObjectKey) -> dict[str, Machine | None]:
        """The group's nodes, less those whose Machines are being deleted."""
        self._refresh()
        found = {name: self.machine_of(name) for name in self._nodes.get(group, ())}
        return {name: each for name, each in found.items() if each is None or not each.is_leaving}

    def machines(self, group: ObjectKey) -> list[Machine]:
        """The Machines that count towards the group's size."""
        owners = (group, *self._sets_by_owner.get(group, ()))
        keys = (key for owner in owners for key in self._machines_by_owner.get(owner, ()))
        return [each for key in keys if (each := self._machine(key)) and not each.is_leaving]

    def sets(self, group: ObjectKey) -> list[MachineSet]:
        sets, keys = self._store[MachineSet], self._sets_by_owner.get(group, ())
        return [each for key in keys if (each := sets.get(key.name, key.namespace))]

    def set_names(self, group: ObjectKey) -> Collection[str]:
        """The group's sets that have Machines, even leaving ones, and even if not yet seen."""
        machines = filter(None, map(self._machine, self._labelled.get(group, ())))
        return {each.set_name for each in machines} - {""}

    def has_machines(self, machine_set: MachineSet) -> bool:
        return key_of(machine_set.ref) in self._machines_by_owner

    def without_node(self, group: ObjectKey) -> list[Machine]:
        self._refresh()
        taken = {self._memberships[name].machine for name in self._nodes.get(group, ())}
        return [each for each in self.machines(group) if key_of(each.ref) not in taken]

    def vacancies(self, group: ObjectKey) -> int:
        return sum(bool(each.status.node_ref.name) for each in self.without_node(group))

    def machine_of(self, node: str) -> Machine | None:
        member = self._memberships.get(node)
        return self._machine(member.machine) if member and member.machine else None

    def _machine(self, key: ObjectKey) -> Machine | None:
        return self._store[Machine].get(key.name, key.namespace)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        name = _either(old, new).metadata.name
        before, after = (_clues_of_node(each) if each else [] for each in (old, new))
        if before != after:
            _refile(self._nodes_by_clue, name, before, after)
            self._stale_nodes[name] = None

    def _on_machine(self, old: Machine | None, new: Machine | None) -> None:
        key = key_of(_either(old, new).ref)
        before, after = (_clues_of_machine(each) if each else [] for each in (old, new))
        _refile(self._machines_by_clue, key, before, after)
        owned, owns = (_owners(each) for each in (old, new))
        _refile(self._machines_by_owner, key, owned, owns)
        _refile(self._labelled, key, _labelled_as(old), _labelled_as(new))
        self._match_again([*before, *after])
        self._changed |= {group: None for each in owned + owns if (group := self._group_of(each))}

    def _on_set(self, old: MachineSet | None, new: MachineSet | None) -> None:
        key = key_of(_either(old, new).ref)
        owned, owns = (_owners(each) for each in (old, new))
        self._changed |= dict.fromkeys(owned + owns)
        if owned != owns:
            _refile(self._sets_by_owner, key, owned, owns)
            for member in self._machines_by_owner.get(key, ()):
                if machine := self._machine(member):
                    self._match_again(_clues_of_machine(machine))

    def _on_group(self, old: Scalable | None, new: Scalable | None) -> None:
        before, after = (_clues_of_group(each) if each else {} for each in (old, new))
        gone = [clue for clue in before if clue not in after]
        added = [clue for clue in after if clue not in before]
        _refile(self._groups_by_clue, key_of(_either(old, new).ref), gone, added)
        self._match_again(gone + added)

    def _match_again(self, clues: Iterable[_Clue]) -> None:
        for clue in clues:
            self._stale_nodes |= self._nodes_by_clue.get(clue, {})

    def _refresh(self) -> None:
        stale, self._stale_nodes = self._stale_nodes, {}
        for name in stale:
            node = self._store[Node].get(name)
            old, new = (
                self._memberships.pop(name, None),
                self._find_membership(node) if node else None,
            )
            if new is not None:
                self._memberships[name] = new
            if old != new:
                left, joined = ([each.group] if each else [] for each in (old, new))
                _refile(self._nodes, name, left, joined)
                self._changed |= dict.fromkeys(left + joined)

    def _find_membership(self, node: Node) -> _Membership | None:
        clues = _clues_of_node(node)
        for clue in clues:
            for key in self._machines_by_clue.get(clue, ()):
                machine = self._machine(key)
                if machine is None or _contradict(machine, node):
                    continue
                for owner in _owners(machine):
                    if group := self._group_of(owner):
                        return _Membership(group, key)
        groups = (group for clue in clues for group in self._groups_by_clue.get(clue, ()))
        return next((_Membership(group, None) for group in groups), None)

    def _group_of(self, owner: ObjectKey) -> ObjectKey | None:
        if owner.kind != _SET:
            return owner
        return next(iter(_owners(self._store[MachineSet].get(owner.name, owner.namespace))), None)


def _owners(of: ApiObject | None) -> list[ObjectKey]:
    """The one set or group that the object belongs to, if any."""
    if of is None:
        return []
    meta = of.metadata
    named = [(each.kind, each.name) for each in meta.owner_references]
    named += [(_DEPLOYMENT, meta.labels.get(DEPLOYMENT_NAME, ""))]
    named += [(_POOL, meta.labels.get(POOL_NAME, ""))]
    kinds = (_DEPLOYMENT, _POOL, _SET) if isinstance(of, Machine) else (_DEPLOYMENT,)
    return [
        ObjectKey(kind, meta.namespace, name) for kind, name in named if name and kind in kinds
    ][:1]


def _labelled_as(machine: Machine | None) -> list[ObjectKey]:
    name = machine.metadata.labels.get(DEPLOYMENT_NAME) if machine else None
    return [ObjectKey(_DEPLOYMENT, machine.metadata.namespace, name)] if machine and name else []


def _clues_of_node(node: Node) -> list[_Clue]:
    """The clues to the node's Machine or group, the most trustworthy first."""
    meta = node.metadata
    namespace = meta.annotations.get(NAMESPACE_OF_NODE, "")
    clues: list[_Clue] = [
        ("provider", node.spec.provider_id),
        ("machine", namespace, meta.annotations.get(MACHINE_OF_NODE, "")),
        ("node", meta.name),
        ("group", namespace, meta.labels.get(DEPLOYMENT_NAME, "")),
    ]
    return [clue for clue in clues if clue[-1]]


def _clues_of_machine(machine: Machine) -> list[_Clue]:
    clues: list[_Clue] = [
        ("provider", machine.spec.provider_id),
        ("machine", machine.metadata.namespace, machine.metadata.name),
        ("node", machine.status.node_ref.name),
    ]
    return [clue for clue in clues if clue[-1]]


def _clues_of_group(group: Scalable) -> dict[_Clue, None]:
    meta = group.metadata
    clues: list[_Clue] = [("provider", each) for each in group.spec.provider_id_list]
    return dict.fromkeys([*clues, ("group", meta.namespace, meta.name), ("group", "", meta.name)])


def _contradict(machine: Machine, node: Node) -> bool:
    """Whether the provider IDs differ. Machines of other clusters may name nodes like ours."""
    ids = (machine.spec.provider_id, node.spec.provider_id)
    return all(ids) and ids[0] != ids[1]


def _either(old: ApiObject | None, new: ApiObject | None) -> ApiObject:
    found = new or old
    assert found is not None
    return found


def _refile(index: defaultdict[K, dict[V, None]], item: V, old: list[K], new: list[K]) -> None:
    for key in old:
        index[key].pop(item, None)
        if not index[key]:
            del index[key]
    for key in new:
        index[key][item] = None
