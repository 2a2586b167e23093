"""Finds the nodes that have been underused for long enough, and whose pods may all be moved."""

from collections.abc import Iterable
from typing import Any

from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.kube.karpenter import DO_NOT_DISRUPT
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, Standing
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.scale_down.movable import pods_to_move
from moorage.provisioning.scale_down.utilization import utilization

_NODES_PER_STEP = 4 * WORK_PER_STEP
_RECHECK_SECONDS = 60


class Underused:
    """Times how long each node of a group has been below the threshold."""

    def __init__(
        self, core: Core, threshold: float, groups: NodeGroups, closed: ClosedNodes
    ) -> None:
        self.due: dict[str, float] = {}
        """The utilization of each node that may be drained as far as its own pods go."""
        self.has_news = False
        """Set when a node becomes due, or room may have changed. The reader clears it."""
        self._core = core
        self._clock = core.cluster.clock
        self._threshold = threshold
        self._groups = groups
        self._closed = closed
        self._low_since: dict[str, float] = {}
        self._changed: WorkQueue[str] = WorkQueue(self._clock)
        groups.on_membership.append(self.restart)
        core.ledger.occupant_listeners.append(self._on_occupant)
        core.devices.inventory.listeners.append(self._on_devices)
        core.cluster.store[Node].listen(self._on_node)
        core.cluster.store[Pod].listen_while(self._low_since, self._on_pod)

    @property
    def is_busy(self) -> bool:
        return bool(self._changed)

    def step(self) -> None:
        for name in self._changed.take(_NODES_PER_STEP):
            self._look_at(name)

    def restart(self, name: str) -> None:
        """Make the node wait its whole time again."""
        self._low_since.pop(name, None)
        self.due.pop(name, None)
        self._changed.add(name)

    def _look_at(self, name: str) -> None:
        group, row = self._groups.group_of(name), self._core.ledger.nodes.get(name)
        self.due.pop(name, None)
        if (
            group is None
            or row is None
            or (used := utilization(self._core, row)) >= self._threshold
        ):
            self._low_since.pop(name, None)
            return
        now = self._clock.now
        until = self._low_since.setdefault(name, now) + self._groups.unneeded_seconds(group)
        if now < until:
            self._changed.add_at(until, name)
        elif pods_to_move(self._core, self._closed, row):
            self.due[name], self.has_news = used, True
        elif any(map(_is_protected_for_a_time, row.occupants)):
            self._changed.add_at(now + _RECHECK_SECONDS, name)

    def _note(self, name: str) -> None:
        self.has_news = True
        if self._groups.group_of(name) is not None:
            self._changed.add(name)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        self._note(occupant.row.name)

    def _on_devices(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self._note(row.name)

    def _on_node(self, _: Node | None, new: Node | None) -> None:
        if new is not None:
            self._note(new.metadata.name)

    def _on_pod(self, _: Pod | None, new: Pod | None) -> None:
        if new is not None and new.spec.node_name in self._low_since:
            self._changed.add(new.spec.node_name)

    def on_other_news(self, *_: Any) -> None:
        """Listen to whatever else may let a drain succeed that has failed."""
        self.has_news = True


def _is_protected_for_a_time(occupant: Occupant) -> bool:
    return occupant.pod.metadata.annotations.get(DO_NOT_DISRUPT, "true") != "true"
