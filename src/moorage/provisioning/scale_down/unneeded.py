"""Finds the nodes that have been empty for long enough."""

from typing import Any

import numpy as np

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.holds.hold_set import Change, HoldSet
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.storage import PersistentVolume
from moorage.ledger.occupants import Occupant, Standing
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.settings import ProvisioningSettings


class ScaleDown:
    """Times how long each node of a group has been empty, and has it removed when that is up."""

    def __init__(
        self,
        core: Core,
        settings: ProvisioningSettings,
        groups: NodeGroups,
        closed: ClosedNodes,
        removal: Removal,
    ) -> None:
        self._clock = core.cluster.clock
        self._nodes = core.ledger.nodes
        self._groups = groups
        self._closed = closed
        self._removal = removal
        self._idle_until: dict[str, float] = {}
        """For each empty node, when it may go."""
        self._removable: dict[str, None] = {}
        self._changed: WorkQueue[str] = WorkQueue(self._clock)
        self._passes: WorkQueue[None] = WorkQueue(self._clock)
        self._seen_version = 0
        if settings.scale_down_enabled:
            groups.on_membership.append(self._restart)
            core.ledger.listen_while(groups.by_id, self._on_occupant)
            core.holds.listeners.append(self._on_set)
            core.cluster.store[Node].listen(self._on_node)
            core.cluster.store[PersistentVolume].listen(self._on_volume)

    @property
    def is_busy(self) -> bool:
        return bool(self._changed or self._passes)

    def step(self) -> None:
        for name in self._changed.take():
            self._look_at(name)
        is_due = bool(list(self._passes.take())) or self._seen_version != self._groups.version
        self._seen_version = self._groups.version
        if not (is_due and self._removable):
            return
        if self._clock.now >= (calm_at := self._groups.calm_at):
            self._remove()
        else:
            self._passes.add_at(calm_at, None)

    def _remove(self) -> None:
        for group, names in self._groups.by_group(self._removable).items():
            if (floor := self._removal.floor(group)) is not None:
                self._removal.remove(group, names, down_to=floor)
        for name in [name for name in self._removable if name in self._removal.going]:
            del self._removable[name]

    def _look_at(self, name: str) -> None:
        group = self._groups.group_of(name)
        if group is None or name in self._removal.going or not self._removal.is_unneeded(name):
            self._forget(name)
        elif name not in self._removable:
            seconds = self._groups.unneeded_seconds(group)
            until = self._idle_until.setdefault(name, self._clock.now + seconds)
            if self._clock.now < until:
                self._changed.add_at(until, name)
            else:
                del self._idle_until[name]
                self._removable[name] = None
                self._passes.add(None)

    def _forget(self, name: str) -> None:
        self._removable.pop(name, None)
        self._idle_until.pop(name, None)

    def _restart(self, name: str) -> None:
        self._forget(name)
        self._changed.add(name)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        name = occupant.row.name
        if self._groups.group_of(name) is not None:
            if occupant.standing is None:
                self._changed.add(name)
            elif self._closed.is_load(occupant):
                self._forget(name)

    def _on_set(self, held: HoldSet[Any], _: Change) -> None:
        for row in held.rows if held.policy.starts_later else ():
            if self._groups.group_of(row.name) is not None:
                self._changed.add(row.name)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        hostnames = self._nodes.label(HOSTNAME)
        for volume in filter(None, (old, new)):
            values = tuple(volume.listed_values)
            for index in np.flatnonzero(hostnames.among(values) | self._nodes.named(values)):
                if self._groups.group_of(name := self._nodes[int(index)].name) is not None:
                    self._changed.add(name)

    def _on_node(self, _: Node | None, new: Node | None) -> None:
        if new is not None and self._groups.group_of(new.metadata.name) is not None:
            self._changed.add(new.metadata.name)
