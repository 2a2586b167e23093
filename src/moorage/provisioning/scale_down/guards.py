"""Keeps outside autoscalers from removing a node that has a hold or a member of a gang."""

from typing import Any

from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.feature import Core
from moorage.holds.hold_set import Change, HoldSet
from moorage.holds.policy import CLOSED_NODE, MAINTENANCE
from moorage.kube.karpenter import DO_NOT_DISRUPT, NODE_POOL, ORDERED
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.scale_down.removal import SCALE_DOWN_DISABLED
from moorage.provisioning.settings import KIND, read_settings

GUARD = "moorage.dev/guard"
"""On a Node: the key of the annotation that moorage has set there, and will take off again."""

_KEYS = (DO_NOT_DISRUPT, SCALE_DOWN_DISABLED)
_NODES_PER_STEP = 4 * WORK_PER_STEP


class NodeGuards:
    """Sets the annotation that a node's autoscaler honours, for as long as the node needs it.

    Neither Karpenter nor Cluster Autoscaler sees holds, or knows that a gang fails as a whole.
    """

    def __init__(self, core: Core, groups: NodeGroups | None) -> None:
        """`groups` is `None` where moorage buys no nodes."""
        settings = read_settings(core.settings.document(KIND))
        self._core = core
        self._groups = groups
        self._nodes = core.cluster.store[Node]
        self._minds_cluster_autoscaler = settings.guard_for_cluster_autoscaler
        self._watched: set[str] = set()
        """The nodes that may need a guard, or have one."""
        self._changed: WorkQueue[str] = WorkQueue(core.cluster.clock)
        self._is_listening = False
        self._nodes.listen(self._on_node)

    @property
    def is_busy(self) -> bool:
        return bool(self._changed)

    def step(self) -> None:
        for name in self._changed.take(_NODES_PER_STEP):
            if (node := self._nodes.get(name)) is not None and self._patch(node):
                self._core.cluster.publisher.publish(node, self._patch, subresource="", topic=GUARD)

    def _patch(self, node: Node) -> Json | None:
        row = self._core.ledger.nodes.get(node.metadata.name)
        if row is None or row.presence is not Presence.PRESENT:
            # The node is outside the pool that this process schedules, so another may guard it.
            return None
        is_needed = any(map(self._needs_guard, row.occupants)) or any(
            held.policy is not MAINTENANCE for held in self._core.ahead.on(row)
        )
        annotations, wanted = node.metadata.annotations, self._key(node) if is_needed else None
        ours, changes = annotations.get(GUARD), dict[str, str | None]()
        if ours is not None and ours != wanted:
            changes[GUARD] = None
            if ours in _KEYS and annotations.get(ours) == "true":
                changes[ours] = None
        if wanted is not None and wanted not in annotations:
            changes |= {GUARD: wanted, wanted: "true"}
        return {"metadata": {"annotations": changes}} if changes else None

    def _needs_guard(self, occupant: Occupant) -> bool:
        if isinstance(occupant, Hold):
            return occupant.policy is not CLOSED_NODE
        return self._core.cluster.gangs.of(occupant.pod) is not None

    def _key(self, node: Node) -> str | None:
        """Return the annotation that would spare the node; `None` if nobody else may remove it."""
        labels = node.metadata.labels
        group = self._groups.group_of(node.metadata.name) if self._groups else None
        if NODE_POOL in labels:
            is_ours = labels.get(ORDERED) == "true" or (group is not None and group.spec.shape)
            return None if is_ours else DO_NOT_DISRUPT
        return SCALE_DOWN_DISABLED if self._minds_cluster_autoscaler and group is None else None

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new is not None and (
            self._minds_cluster_autoscaler
            or NODE_POOL in new.metadata.labels
            or GUARD in new.metadata.annotations
        ):
            self._listen()
            self._watched.add(new.metadata.name)
            self._changed.add(new.metadata.name)
        elif old is not None:
            self._watched.discard(old.metadata.name)

    def _listen(self) -> None:
        """Begin to follow holds and pods. A cluster with no such node never pays for that."""
        if not self._is_listening:
            self._is_listening, core = True, self._core
            core.ledger.occupant_listeners.append(self._on_occupant)
            core.holds.listeners.append(self._on_set)
            core.cluster.store[Pod].listen(self._on_pod)
            if self._groups is not None:
                self._groups.on_membership.append(self._note)

    def _note(self, name: str) -> None:
        if name in self._watched:
            self._changed.add(name)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        self._note(occupant.row.name)

    def _on_set(self, held: HoldSet[Any], _: Change) -> None:
        for row in held.rows if held.policy.starts_later else ():
            self._note(row.name)

    def _on_pod(self, _: Pod | None, new: Pod | None) -> None:
        """A running pod may join or leave a gang."""
        if new is not None:
            self._note(new.spec.node_name)
