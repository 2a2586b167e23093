"""Hands the holds on an ordered node's row over to the real node, once that has started."""

from collections.abc import Mapping

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.closed_nodes import ClosedNodes
from moorage.kube.controllers import DaemonSet, daemon_set_of
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodePhase, UpcomingNode
from moorage.provisioning.groups.templates import daemon_pods, has_started

_DAEMON_PATIENCE_SECONDS = 30


class Arrivals:
    """Keeps a new node closed while it starts, and then gives it the holds that waited for it."""

    def __init__(self, core: Core, groups: NodeGroups, closed: ClosedNodes) -> None:
        self._core = core
        self._ledger = core.ledger
        self._groups = groups
        self._closed = closed
        self._starting: dict[str, UpcomingNode] = {}
        self._changed: WorkQueue[str] = WorkQueue(core.cluster.clock)
        groups.on_news.append(self._on_news)
        groups.on_membership.append(self._note)
        core.ledger.node_listeners.append(lambda row: self._note(row.name))
        core.ledger.listen_while(self._starting, self._on_occupant)

    @property
    def is_busy(self) -> bool:
        return bool(self._changed)

    def step(self) -> None:
        for name in self._changed.take():
            new, row = self._starting.get(name), self._ledger.nodes.get(name)
            if new is None:
                continue
            if not new.is_coming or new.name != name:
                del self._starting[name]
                self._closed.open(name, self)
            elif row is None or row.presence is not Presence.PRESENT:
                continue
            elif self._has_arrived(new, row):
                del self._starting[name]
                self._hand_over(new, row)
            elif new.row.occupants:
                self._closed.close(row, self)
            else:
                self._closed.open(name, self)

    def _has_arrived(self, new: UpcomingNode, row: Row) -> bool:
        wanted: dict[str, int] = {}
        for occupant in new.row.occupants:
            wanted |= _advertised(occupant.shape.requests, new.row)
        if not self._groups.has_slices(new.group, row.name):
            return False
        if not has_started(row.node, new.group.spec.outline, wanted):
            return False
        # The Node comes before its DaemonSet pods, and strangers would take their room.
        cluster = self._core.cluster
        daemons = daemon_pods(cluster.store[DaemonSet], row.node) if new.row.occupants else {}
        if not daemons.keys() - {daemon_set_of(occupant.pod) for occupant in row.occupants}:
            return True
        if new.started_at is None:
            new.started_at = cluster.clock.now
        if cluster.clock.now >= (until := new.started_at + _DAEMON_PATIENCE_SECONDS):
            return True
        self._changed.add_at(until, row.name, awaited=True)
        return False

    def _hand_over(self, new: UpcomingNode, real: Row) -> None:
        self._closed.open(real.name, self)
        has_holds = bool(new.row.occupants)
        moved = self._core.holds.hand_over(new.row, real)
        group = new.group
        group.has_delivered = group.is_model_stale = True
        if has_holds and not moved:
            why = (
                f"node {real.name} of group {group.name} suits none of the pods it was ordered for"
            )
            self._groups.back_off(group, why)
            # A stranger that got there first says nothing about the group.
            if all(daemon_set_of(each.pod) for each in real.occupants):
                refused = (each for each in new.row.occupants if isinstance(each, Hold))
                self._groups.note_disappointment(group, refused)
        self._core.cluster.counters["nodes", "arrived"] += 1
        self._groups.end(new, NodePhase.ARRIVED)

    def _on_news(self, new: UpcomingNode) -> None:
        if new.name and new.is_coming:
            self._starting[new.name] = new
        self._note(new.name)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        if self._starting:
            new = self._groups.coming(occupant.row)
            self._note(new.name if new else occupant.row.name)

    def _note(self, name: str) -> None:
        if name in self._starting:
            self._changed.add(name)


def _advertised(requests: Mapping[str, int], ordered: Row) -> dict[str, int]:
    """Leave out the extended resources that are to come from ResourceSlices."""
    room, backed = ordered.node.allocatable, ordered.capacity
    return {name: n for name, n in requests.items() if room.get(name) or not backed.get(name)}
