"""Removes empty nodes: close, taint, look again, and only then tell the provider."""

from collections.abc import Iterable
from functools import partial

from moorage.feature import Core
from moorage.kube.encode import to_json
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.taints import Taint
from moorage.ledger.nodes import Presence
from moorage.provisioning.closed_nodes import ClosedNodes
from moorage.provisioning.fleet import Fleet
from moorage.provisioning.pools import NewNode, Pool, Stage
from moorage.provisioning.provider import Provider, Resized
from moorage.provisioning.settings import Settings
from moorage.provisioning.templates import TO_BE_DELETED

SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"

_OUR_TAINT = Taint(TO_BE_DELETED, "NoSchedule", "moorage")


class Removal:
    def __init__(
        self, core: Core, settings: Settings, provider: Provider, fleet: Fleet, gates: ClosedNodes
    ) -> None:
        self.going: dict[str, Pool] = {}
        """Nodes that are closed for removal, and still members of their groups."""
        self._cluster = core.cluster
        self._ledger = core.ledger
        self._nodes = core.cluster.store[Node]
        self._settings = settings
        self._provider = provider
        self._fleet = fleet
        self._gates = gates
        self._unresumed: dict[str, None] = {}
        self._never_started: list[NewNode] = []
        self._tainted: dict[str, None] = {}
        self._nodes.listen(self._on_node)
        fleet.on_membership.append(self._on_membership)
        fleet.on_news.append(self._on_news)

    @property
    def is_busy(self) -> bool:
        return bool(self._unresumed or self._never_started or self._tainted)

    def step(self) -> None:
        unresumed, self._unresumed = self._unresumed, {}
        for name in unresumed:
            if (pool := self._fleet.pool_of(name)) is not None:
                self._close(pool, name)
        never_started, self._never_started = self._never_started, []
        self.undo(never_started)
        tainted, self._tainted = self._tainted, {}
        for pool, names in self._by_pool(tainted).items():
            self._shrink(pool, names)

    def undo(self, nodes: Iterable[NewNode]) -> None:
        """Take back an increase, but for the nodes that have found other use."""
        registered: dict[str, None] = {}
        for new in nodes:
            if new.is_coming:
                if new.row.occupants or (new.stage is Stage.ORDERED and not new.is_ours):
                    continue
                self._fleet.cancel(new)
            if new.name:
                registered[new.name] = None
        for pool, names in self._by_pool(registered).items():
            self.remove(pool, names, down_to=min(pool.group.min_size, len(pool.nodes)))

    def remove(self, pool: Pool, names: list[str], *, down_to: int) -> None:
        """Remove as many of these as are empty, while the group keeps `down_to` nodes."""
        ref = pool.group.ref
        going = sum(each is pool for each in self.going.values())
        spare = max(0, len(pool.nodes) - going - down_to)
        wanted = [name for name in names if name not in self.going and self.is_unneeded(name)]
        for name in self._provider.removable(ref, self._provider.removable(ref, wanted)[:spare]):
            self._close(pool, name)

    def is_unneeded(self, name: str) -> bool:
        row = self._ledger.nodes.get(name)
        return (
            row is not None
            and row.presence is Presence.PRESENT
            and row.node.metadata.annotations.get(SCALE_DOWN_DISABLED) != "true"
            and self._gates.is_empty(row)
        )

    def _close(self, pool: Pool, name: str) -> None:
        node = self._nodes.get(name)
        if node is None or name in self.going:
            return
        self.going[name] = pool
        self._gates.close(self._ledger.row(name), self)
        # Another scheduler may be binding a pod there right now. Give that time to show.
        wait = partial(
            self._cluster.clock.after,
            self._settings.node_delete_delay_after_taint,
            lambda: self._tainted.setdefault(name),
            awaited=True,
        )
        self._cluster.publisher.publish(node, _tainted, subresource="", topic="taint", then=wait)

    def _shrink(self, pool: Pool, names: list[str]) -> None:
        empty = {name: None for name in names if name in self.going and self.is_unneeded(name)}
        self._reopen(name for name in names if name not in empty)
        if empty:
            self._fleet.shrink(pool, list(empty), 0, partial(self._on_shrunk, pool, list(empty)))

    def _on_shrunk(self, pool: Pool, names: list[str], resized: Resized) -> None:
        self._reopen(resized.spared)
        if removed := len(names) - len(resized.spared):
            message = f"removed {removed} empty node(s)"
            self._cluster.outbox.tell(pool.group.ref, "ScaleDownEmpty", message, action="Scale")
            self._cluster.counters["nodes", "removed"] += removed

    def _reopen(self, names: Iterable[str]) -> None:
        for name in names:
            self.going.pop(name, None)
            self._gates.open(name, self)
            if (node := self._nodes.get(name)) is not None:
                self._cluster.publisher.publish(node, _untainted, subresource="", topic="taint")

    def _by_pool(self, names: Iterable[str]) -> dict[Pool, list[str]]:
        found: dict[Pool, list[str]] = {}
        for name in names:
            if (pool := self._fleet.pool_of(name)) is not None:
                found.setdefault(pool, []).append(name)
        return found

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is None:
            self.going.pop(old.metadata.name, None)
            self._gates.open(old.metadata.name, self)

    def _on_membership(self, name: str) -> None:
        node = self._nodes.get(name)
        if self._fleet.pool_of(name) is not None:
            if node is not None and _OUR_TAINT in node.spec.taints:
                self._unresumed[name] = None
        elif (pool := self.going.pop(name, None)) and pool.group.ref not in self._fleet.pools:
            self._reopen([name])

    def _on_news(self, new: NewNode) -> None:
        if new.stage is Stage.FAILED and new.name and new.is_ours:
            self._never_started.append(new)


def _tainted(node: Node) -> Json | None:
    return None if _OUR_TAINT in node.spec.taints else _with_taints(*_others(node), _OUR_TAINT)


def _untainted(node: Node) -> Json | None:
    return _with_taints(*_others(node)) if _OUR_TAINT in node.spec.taints else None


def _others(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.key != TO_BE_DELETED]


def _with_taints(*taints: Taint) -> Json:
    return {"spec": {"taints": [to_json(taint) for taint in taints] or None}}
