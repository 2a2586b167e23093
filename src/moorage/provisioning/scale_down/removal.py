"""Removes empty nodes: close, taint, look again, and only then tell the provider."""

from collections.abc import Iterable

from moorage.cluster.tasks import Future, Task, Until
from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.holds.policy import MAINTENANCE
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.taints import Taint
from moorage.ledger.nodes import Presence, Row
from moorage.placement.volumes.catalog import Catalog
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState, NodePhase, UpcomingNode
from moorage.provisioning.groups.templates import TO_BE_DELETED
from moorage.provisioning.settings import ProvisioningSettings

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

_OUR_TAINT = Taint(TO_BE_DELETED, "NoSchedule", "moorage")


class Removal:
    """Carries out the removal of empty nodes, for scale-down, drains and rollbacks."""

    def __init__(
        self,
        core: Core,
        settings: ProvisioningSettings,
        groups: NodeGroups,
        closed: ClosedNodes,
    ) -> None:
        self.going: dict[str, NodeGroupState] = {}
        """Nodes that are closed for removal, and still members of their groups."""
        self._cluster = core.cluster
        self._ledger = core.ledger
        self._ahead = core.ahead
        self._nodes = core.cluster.store[Node]
        self._storage = Catalog(core.cluster.store)
        self._settings = settings
        self._groups = groups
        self._closed = closed
        self._unresumed: WorkQueue[str] = WorkQueue(core.cluster.clock)
        """Members that were found with our taint, as an earlier process began to remove them."""
        self._never_started: WorkQueue[UpcomingNode] = WorkQueue(core.cluster.clock)
        self._tainted: WorkQueue[str] = WorkQueue(core.cluster.clock)
        self._nodes.listen(self._on_node)
        groups.on_membership.append(self._on_membership)
        groups.on_news.append(self._on_news)

    @property
    def is_busy(self) -> bool:
        return bool(self._unresumed or self._never_started or self._tainted)

    def step(self) -> None:
        if not self.is_busy:
            return
        for name in self._unresumed.take():
            if (group := self._groups.group_of(name)) is not None:
                self._close(group, name)
        self.undo(self._never_started.take())
        for group, names in self._groups.by_group(self._tainted.take()).items():
            self._cluster.tasks.start(self._shrink(group, names), doing="shrink", about=group.ref)

    def undo(self, nodes: Iterable[UpcomingNode]) -> None:
        """Take back an increase, but for the nodes that have found other use."""
        registered: dict[str, None] = {}
        for new in nodes:
            if new.is_coming:
                if new.row.occupants or (new.phase is NodePhase.ORDERED and not new.is_ours):
                    continue
                self._groups.cancel(new)
            if new.name:
                registered[new.name] = None
        for group, names in self._groups.by_group(registered).items():
            self.remove(group, names, down_to=min(group.spec.min_size, len(group.nodes)))

    def remove(self, group: NodeGroupState, names: list[str], *, down_to: int) -> None:
        """Remove as many of these as are empty, while the group keeps `down_to` nodes."""
        wanted = [name for name in names if name not in self.going and self.is_unneeded(name)]
        spare = self._spare(group, down_to)
        for name in self.removable(group, self.removable(group, wanted)[:spare]):
            self._close(group, name)

    def removable(self, group: NodeGroupState, names: list[str]) -> list[str]:
        """Return those of these nodes that the provider can remove together."""
        return self._groups.providers[group.id].removable(group.id, names)

    def floor(self, group: NodeGroupState) -> int | None:
        """Return how many nodes scale-down must leave the group; `None` if it may take none."""
        if group.coming or group.expected_size <= group.spec.min_size:
            return None
        # Nodes beyond the group's size are going anyway, and cannot stand for its minimum.
        return group.spec.min_size + max(0, len(group.nodes) - group.expected_size)

    def can_spare_one(self, group: NodeGroupState) -> bool:
        return (floor := self.floor(group)) is not None and self._spare(group, floor) > 0

    def set_aside(self, group: NodeGroupState, name: str) -> None:
        """Close a node and count it as going. `taint` and `finish`, or `reopen`, must follow."""
        self.going[name] = group
        self._closed.close(self._ledger.row(name), self)

    def taint(self, node: Node) -> Future[bool]:
        return self._cluster.publisher.written(node, _tainted, subresource="", topic="taint")

    def finish(self, name: str) -> None:
        """Remove a node that has been tainted for long enough, or reopen it if it is not empty."""
        self._tainted.add(name)

    def is_unneeded(self, name: str) -> bool:
        row = self._ledger.nodes.get(name)
        return row is not None and self._closed.is_empty(row) and self.could_go_if_empty(row)

    def could_go_if_empty(self, row: Row) -> bool:
        return (
            row.presence is Presence.PRESENT
            and row.node.metadata.annotations.get(SCALE_DOWN_DISABLED) != "true"
            and all(held.policy is MAINTENANCE for held in self._ahead.on(row))
            and not any(each.is_in_use for each in self._storage.local_volumes(row.node))
        )

    def _spare(self, group: NodeGroupState, down_to: int) -> int:
        going = sum(each is group for each in self.going.values())
        return max(0, len(group.nodes) - going - down_to)

    def _close(self, group: NodeGroupState, name: str) -> None:
        node = self._nodes.get(name)
        if node is None or name in self.going:
            return
        self.set_aside(group, name)
        self._cluster.tasks.start(self._taint(node), doing="taint node", about=name)

    def _taint(self, node: Node) -> Task[None]:
        clock = self._cluster.clock
        if (yield from self.taint(node)):
            # Another scheduler may be binding a pod there right now. Give that time to show.
            yield Until(clock.now + self._settings.node_delete_delay_after_taint, awaited=True)
            self.finish(node.metadata.name)

    def _shrink(self, group: NodeGroupState, names: list[str]) -> Task[None]:
        empty = {name: None for name in names if name in self.going and self.is_unneeded(name)}
        self.reopen(name for name in names if name not in empty)
        if not empty:
            return
        resized = yield from self._groups.shrink(group, list(empty), 0)
        # If the group was dropped and taken up again meanwhile, a node's new removal stands.
        self.reopen(name for name in resized.spared if self.going.get(name, group) is group)
        if removed := len(empty) - len(resized.spared):
            message = f"removed {removed} empty node(s)"
            self._cluster.outbox.tell(group.ref, "ScaleDownEmpty", message, action="Scale")
            self._cluster.counters["nodes", "removed"] += removed

    def reopen(self, names: Iterable[str]) -> None:
        for name in names:
            self.going.pop(name, None)
            self._closed.open(name, self)
            if (node := self._nodes.get(name)) is not None:
                self._cluster.publisher.publish(node, _untainted, subresource="", topic="taint")

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is None:
            self.going.pop(old.metadata.name, None)
            self._closed.open(old.metadata.name, self)

    def _on_membership(self, name: str) -> None:
        node = self._nodes.get(name)
        if self._groups.group_of(name) is not None:
            if node is not None and _OUR_TAINT in node.spec.taints:
                self._unresumed.add(name)
        elif (group := self.going.pop(name, None)) and group.id not in self._groups.by_id:
            self.reopen([name])

    def _on_news(self, new: UpcomingNode) -> None:
        if new.phase is NodePhase.FAILED and new.name and new.is_ours:
            self._never_started.add(new)


def _tainted(node: Node) -> Json | None:
    return None if _OUR_TAINT in node.spec.taints else _with_taints(*_others(node), _OUR_TAINT)


def _untainted(node: Node) -> Json | None:
    return _with_taints(*_others(node)) if _OUR_TAINT in node.spec.taints else None


def _others(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.key != TO_BE_DELETED]


def _with_taints(*taints: Taint) -> Json:
    return {"spec": {"taints": [to_json(taint) for taint in taints] or None}}
