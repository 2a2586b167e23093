"""Finds the nodes that have been empty for long enough."""

from moorage.cluster.clock import Timer
from moorage.feature import Core
from moorage.kube.node import Node
from moorage.ledger.occupants import Occupant, Standing
from moorage.provisioning.closed_nodes import ClosedNodes
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.settings import ProvisioningSettings


class ScaleDown:
    def __init__(
        self,
        core: Core,
        settings: ProvisioningSettings,
        groups: NodeGroups,
        closed: ClosedNodes,
        removal: Removal,
    ) -> None:
        self._clock = core.cluster.clock
        self._settings = settings
        self._groups = groups
        self._closed = closed
        self._removal = removal
        self._timers: dict[str, Timer] = {}
        self._removable: dict[str, None] = {}
        self._changed: dict[str, None] = {}
        self._is_due = False
        self._after_growth: Timer | None = None
        self._seen_version = 0
        if settings.scale_down_enabled:
            groups.on_membership.append(self._restart)
            core.ledger.occupant_listeners.append(self._on_occupant)
            core.cluster.store[Node].listen(self._on_node)

    @property
    def is_busy(self) -> bool:
        return bool(self._changed) or self._is_due

    def step(self) -> None:
        changed, self._changed = self._changed, {}
        for name in changed:
            self._look_at(name)
        is_due, self._is_due = self._is_due or self._seen_version != self._groups.version, False
        self._seen_version = self._groups.version
        if not (is_due and self._removable):
            return
        calm_at = self._groups.last_grown_at + self._settings.scale_down_delay_after_add
        if self._clock.now >= calm_at:
            self._remove()
        elif self._after_growth is None or not self._after_growth.is_set:
            self._after_growth = self._clock.at(calm_at, self._wake)

    def _remove(self) -> None:
        by_group: dict[NodeGroupState, list[str]] = {}
        for name in self._removable:
            if (group := self._groups.group_of(name)) is not None and not group.coming:
                by_group.setdefault(group, []).append(name)
        for group, names in by_group.items():
            # Nodes beyond the group's size are going anyway, and cannot stand for its minimum.
            beyond = max(0, len(group.nodes) - group.expected_size)
            if group.expected_size > group.spec.min_size:
                self._removal.remove(group, names, down_to=group.spec.min_size + beyond)
        for name in [name for name in self._removable if name in self._removal.going]:
            del self._removable[name]

    def _look_at(self, name: str) -> None:
        group = self._groups.group_of(name)
        if group is None or name in self._removal.going or not self._removal.is_unneeded(name):
            self._forget(name)
        elif name not in self._timers and name not in self._removable:
            seconds = group.spec.unneeded_seconds
            if seconds is None:
                seconds = self._settings.scale_down_unneeded_time
            self._timers[name] = self._clock.after(
                max(1, seconds), lambda: self._mark_removable(name)
            )

    def _mark_removable(self, name: str) -> None:
        del self._timers[name]
        self._removable[name] = None
        self._is_due = True

    def _wake(self) -> None:
        self._is_due = True

    def _forget(self, name: str) -> None:
        self._removable.pop(name, None)
        if (timer := self._timers.pop(name, None)) is not None:
            timer.cancel()

    def _restart(self, name: str) -> None:
        self._forget(name)
        self._changed[name] = None

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        name = occupant.row.name
        if self._groups.group_of(name) is not None:
            if occupant.standing is None:
                self._changed[name] = None
            elif self._closed.is_load(occupant):
                self._forget(name)

    def _on_node(self, _: Node | None, new: Node | None) -> None:
        if new is not None and self._groups.group_of(new.metadata.name) is not None:
            self._changed[new.metadata.name] = None
