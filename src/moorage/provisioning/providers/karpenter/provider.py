"""The shapes of Karpenter's NodePools, as a `Provider`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from moorage.cluster import Cluster
from moorage.cluster.node_groups import GroupId, NodeGroup, Outline
from moorage.cluster.tasks import Task
from moorage.kube.conditions import find_condition
from moorage.kube.karpenter import INSTANCE_TYPE, NodeClaim, NodePool
from moorage.kube.meta import Kind
from moorage.kube.node import Node
from moorage.kube.writes import INVALID_NODE_GROUP
from moorage.provisioning.groups.provider import HasLoad, Resized
from moorage.provisioning.providers.karpenter.claims import ClaimWriter
from moorage.provisioning.providers.karpenter.inventory import Inventory
from moorage.provisioning.providers.karpenter.shapes import NodeShape, PoolShapes, newest_first
from moorage.provisioning.settings import ProvisioningSettings

_MOST_NODES = 100_000
"""A shape has no maximum size of its own: the pool's limits bound it."""
_MOST_FAULTS_TOLD = 10
_NEARLY_OVERDUE = 0.9
"""Of the time that a node may take. A claim is younger than its order, and by another clock."""


@dataclass(slots=True)
class _Fleet:
    """Our claims of one shape, less those that are being deleted."""

    size: int = 0
    by_node: dict[str, NodeClaim] = field(default_factory=dict)
    unborn: list[NodeClaim] = field(default_factory=list)


@dataclass(slots=True)
class _Pool:
    """One NodePool, with what has been worked out from it."""

    source: NodePool
    shapes: PoolShapes
    shape_by_claim: dict[str, tuple[NodeClaim, str]] = field(default_factory=dict)
    fleets: dict[str, _Fleet] = field(default_factory=dict)
    groups: dict[str, NodeGroup] = field(default_factory=dict)
    allowance: Mapping[str, int] | None = None


class Karpenter:
    """Offers each shape of a NodePool as a node group, whose size is its number of our claims.

    Claims of ours whose shape is no longer listed make a group too, which only shrinks. Nobody
    else would ever remove their nodes.
    """

    kinds: tuple[Kind, ...] = (NodePool.KIND,)

    def __init__(self, cluster: Cluster, settings: ProvisioningSettings, has_load: HasLoad) -> None:
        self.has_news = False
        self._cluster = cluster
        self._patience = settings.max_node_provision_time
        self._pools: dict[str, _Pool] = {}
        self._changed: dict[str, None] = {}
        self._resizing: Counter[GroupId] = Counter()
        self._inventory = Inventory(cluster.store, self._note)
        self._writer = ClaimWriter(cluster, self._inventory, has_load, self._note)
        cluster.store[NodePool].listen(self._on_pool)

    def news(self) -> list[GroupId]:
        changed, self._changed, self.has_news = self._changed, {}, False
        ids: dict[GroupId, None] = {}
        for name in changed:
            old, source = self._pools.pop(name, None), self._cluster.store[NodePool].get(name)
            ids |= {each.id: None for each in old.groups.values()} if old else {}
            if source is not None:
                pool = self._pools[name] = self._read(source, old)
                self._survey(pool)
                ids |= {each.id: None for each in pool.groups.values()}
        return list(ids)

    def group(self, group: GroupId) -> NodeGroup | None:
        pool = self._pool_of(group)
        return pool.groups.get(group.shape) if pool else None

    def nodes(self, group: GroupId) -> Collection[str]:
        return self._fleet(group).by_node

    def vacancies(self, group: GroupId) -> int:
        fleet = self._fleet(group)
        return fleet.size - len(fleet.by_node) - len(fleet.unborn)

    def allowance(self, group: GroupId) -> Mapping[str, int]:
        pool = self._pool_of(group)
        if pool is None or not (limits := pool.source.spec.limits):
            return {}
        if pool.allowance is None:
            name = group.source.name

            def expected(claim: NodeClaim) -> Mapping[str, int]:
                shape = pool.groups.get(self._shape_name(pool, claim))
                return shape.charge if shape else {}

            used = self._inventory.used(name, expected)
            for each in self._writer.awaited():
                used.update(each.charge if each.pool == name else ())
            pool.allowance = {key: most - used[key] for key, most in limits.items()}
        return pool.allowance

    def is_resizing(self, group: GroupId) -> bool:
        return group.source.name in self._changed or group in self._resizing

    def may_shrink(self, group: GroupId) -> bool:
        return True

    def removable(self, group: GroupId, nodes: Collection[str]) -> list[str]:
        ours = self._fleet(group).by_node
        return [name for name in nodes if name in ours]

    def grow(self, group: GroupId, count: int) -> Task[Resized]:
        return self._counted(group, self._grow(group, count))

    def shrink(self, group: GroupId, nodes: Sequence[str], unborn: int) -> Task[Resized]:
        return self._counted(group, self._shrink(group, nodes, unborn))

    def _counted(self, group: GroupId, change: Task[Resized]) -> Task[Resized]:
        self._resizing[group] += 1
        try:
            return (yield from change)
        finally:
            self._resizing -= Counter([group])
            self._note(group.source.name)

    def _grow(self, group: GroupId, count: int) -> Task[Resized]:
        pool, spec = self._pool_of(group), self.group(group)
        if pool is None or spec is None or spec.pause:
            return Resized(problem=spec.pause if spec else "its shape is no longer listed")
        for name, left in self.allowance(group).items():
            if count * spec.charge.get(name, 0) > left:
                return Resized(problem=f"others' nodes have used up the pool's limit on {name}")
        shape, until = pool.shapes.by_name[group.shape], self._cluster.clock.now + self._patience
        problem = yield from self._writer.create(pool.source, shape, count, spec.charge, until)
        return Resized(problem=problem) if problem else Resized(count)

    def _shrink(self, group: GroupId, nodes: Sequence[str], unborn: int) -> Task[Resized]:
        fleet = self._fleet(group)
        of_nodes = {name: fleet.by_node[name] for name in nodes if name in fleet.by_node}
        cancelled = self._to_cancel(group)[:unborn] if unborn else []
        gone, problem = yield from self._writer.delete(list(of_nodes.values()), cancelled)
        uids = {each.metadata.uid for each in gone}
        spared = (n for n in nodes if n not in of_nodes or of_nodes[n].metadata.uid not in uids)
        return Resized(-len(gone), tuple(spared), problem)

    def _to_cancel(self, group: GroupId) -> list[NodeClaim]:
        """List the claims without nodes: first any that are stuck, then those least far along."""
        stuck_before = self._cluster.clock.now - self._patience * _NEARLY_OVERDUE

        def order(claim: NodeClaim) -> tuple[bool, bool, float]:
            created_at = claim.metadata.created_at
            return created_at > stuck_before, bool(claim.status.provider_id), -created_at

        free = (
            each
            for each in self._fleet(group).unborn
            if self._writer.is_staying(each) and not self._writer.is_in_hand(each)
            # Its Node is there and may have pods, though the watch has yet to bring it.
            if not each.status.node_name or each.metadata.created_at <= stuck_before
        )
        return sorted(free, key=order)

    def _pool_of(self, group: GroupId) -> _Pool | None:
        pool = self._pools.get(group.source.name)
        return pool if pool is not None and pool.source.ref == group.source else None

    def _fleet(self, group: GroupId) -> _Fleet:
        pool = self._pool_of(group)
        return (pool.fleets.get(group.shape) if pool else None) or _Fleet()

    def _note(self, name: str) -> None:
        if (pool := self._pools.get(name)) is not None:
            pool.allowance = None
        self._changed[name], self.has_news = None, True

    def _on_pool(self, old: NodePool | None, new: NodePool | None) -> None:
        if (either := new or old) is not None:
            self._note(either.metadata.name)

    def _read(self, source: NodePool, old: _Pool | None) -> _Pool:
        if old is not None and _terms(old.source) == _terms(source):
            old.source = source
            return old
        shapes = PoolShapes(source)
        told = old.shapes.faults if old and old.source.ref == source.ref else ()
        for fault in shapes.faults[:_MOST_FAULTS_TOLD]:
            if fault not in told:
                self._cluster.outbox.warn(source.ref, INVALID_NODE_GROUP, fault, action="Scale")
        return _Pool(source, shapes)

    def _survey(self, pool: _Pool) -> None:
        """Sort the pool's claims by shape, and describe each group."""
        inventory, name = self._inventory, pool.source.metadata.name
        pool.fleets = {shape: _Fleet() for shape in pool.shapes.by_name}
        known = {}
        for claim in inventory.claims(name):
            if claim.is_ours and self._writer.is_staying(claim):
                shape = self._shape_name(pool, claim)
                known[claim.metadata.name] = claim, shape
                fleet = pool.fleets.get(shape) or pool.fleets.setdefault(shape, _Fleet())
                fleet.size += 1
                if (node := inventory.node_of(claim)) is not None:
                    fleet.by_node[node.metadata.name] = claim
                elif not inventory.has_had_node(claim):
                    fleet.unborn.append(claim)
        pool.shape_by_claim, pool.allowance = known, None
        by_type: dict[str, list[Node]] = {}
        for node in newest_first(inventory.nodes(name)) if pool.shapes.by_name else ():
            by_type.setdefault(node.metadata.labels.get(INSTANCE_TYPE, ""), []).append(node)
        pool.groups = {}
        for shape, fleet in pool.fleets.items():
            listed = pool.shapes.by_name.get(shape)
            alike = by_type.get(listed.written.instance_type, []) if listed else []
            pool.groups[shape] = _group(pool.source, shape, fleet.size, listed, alike)

    @staticmethod
    def _shape_name(pool: _Pool, claim: NodeClaim) -> str:
        known = pool.shape_by_claim.get(claim.metadata.name)
        if known is not None and known[0] is claim:
            return known[1]
        shape = pool.shapes.of(claim)
        return shape.name if shape else claim.node_labels.get(INSTANCE_TYPE, "unlisted")


def _terms(pool: NodePool) -> object:
    return pool.metadata.uid, pool.metadata.annotations, pool.spec


def _group(
    pool: NodePool, name: str, size: int, shape: NodeShape | None, alike: list[Node]
) -> NodeGroup:
    if shape is None:
        pause = "its pool does not offer this shape any more"
        return NodeGroup(pool.ref, size, 0, 0, Outline({}, {}, ()), pause=pause, shape=name)
    examples, ready = shape.examples_among(alike), find_condition(pool.status.conditions, "Ready")
    pause = "its NodePool is not Ready" if ready and ready.status == "False" else ""
    return NodeGroup(
        pool.ref,
        size,
        0,
        _MOST_NODES,
        shape.outline,
        pause="its NodePool is being deleted" if pool.metadata.deletion_timestamp else pause,
        shape=name,
        weight=pool.spec.weight,
        charge=shape.charge(examples),
        examples=examples,
    )
