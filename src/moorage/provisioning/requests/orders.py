"""The nodes that one request waits for: finding them after a restart, and giving them back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from moorage.cluster.tasks import Future, Task
from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.hold_set import Change, HoldSet
from moorage.holds.policy import PLACE
from moorage.kube.meta import Ref
from moorage.ledger.nodes import Presence, Row
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState, NodePhase, UpcomingNode
from moorage.provisioning.requests.records import OrderRecord, SlotRecord
from moorage.provisioning.scale_down.removal import Removal


class NodeOrder:
    """The new nodes that a request's slots are on, until it is provisioned or rolled back."""

    def __init__(self, core: Core, groups: NodeGroups, on_end: Callable[[], object]) -> None:
        """`on_end` is called when one of the nodes has arrived, or will not come."""
        self.nodes: dict[UpcomingNode, None] = {}
        self.ordered_at = 0.0
        self._ledger = core.ledger
        self._clock = core.cluster.clock
        self._groups = groups
        self._on_end = on_end
        self._is_overdue = False

    def __bool__(self) -> bool:
        return bool(self.nodes or self.ordered_at)

    def failure(self) -> str:
        """Why the nodes will not all come, if they will not."""
        if self._is_overdue:
            return "its nodes did not arrive in time"
        return next((new.failure for new in self.nodes if new.phase is NodePhase.FAILED), "")

    def extend(self, rows: Iterable[Row]) -> list[UpcomingNode]:
        """Add the nodes to come among these rows, and return those that were not in the order."""
        coming = map(self._groups.coming, dict.fromkeys(rows))
        fresh = [new for new in coming if new is not None and new not in self.nodes]
        for new in fresh:
            self._add(new)
        if any(new.phase is NodePhase.PLANNED for new in fresh) or not self.ordered_at:
            self.ordered_at = self._clock.now if self.nodes else 0.0
        return fresh

    def buy(self, nodes: list[UpcomingNode], recorded: Future[bool]) -> Task[None]:
        """Buy the nodes once they are on record, so that no restart buys them again."""
        if (yield from recorded):
            self._groups.buy(new for new in nodes if new.row.occupants)

    def clear(self) -> None:
        self.nodes, self.ordered_at, self._is_overdue = {}, 0.0, False

    def records(self, slots_by_row: Sequence[Counter[Row]]) -> tuple[OrderRecord, ...]:
        """Describe the order by group, given how many slots of each pod set each row has."""
        by_group: dict[NodeGroupState, list[UpcomingNode]] = {}
        for new in self.nodes:
            by_group.setdefault(new.group, []).append(new)
        records = []
        for group, nodes in by_group.items():
            coming = [new for new in nodes if new.is_coming]
            record = OrderRecord(
                group.key,
                coming=tuple(tuple(each[new.row] for each in slots_by_row) for new in coming),
                arrived=tuple(new.name for new in nodes if new.phase is NodePhase.ARRIVED),
                serials=tuple(map(self._groups.serial, coming)),
            )
            records.append(record)
        return tuple(records)

    def recall(
        self, record: SlotRecord, takes: Callable[[Row, Sequence[int]], bool]
    ) -> Iterator[tuple[Row, Sequence[int]]]:
        """Find a row for each node that was to come, and yield it with that node's slot counts.

        Such a node had no name, so any fresh node of its group will do for which `takes` holds.
        Each is looked for only after the caller has dealt with the one before.
        """
        if record.orders:
            self.ordered_at = record.ordered_at
        groups = self._groups.by_key()
        for order in record.orders:
            if (group := groups.get(order.group)) is None:
                continue
            for name in order.arrived:
                if name in group.nodes:
                    self._add(self._arrived(group, name))
            candidates = iter(self._candidates(group, order))
            for counts, serial in zip(order.coming, chain(order.serials, repeat(0)), strict=False):
                among = chain(self._recalled(group, serial), candidates)
                if (found := next((new for new in among if takes(new.row, counts)), None)) is None:
                    due = self.ordered_at + self._groups.provision_seconds(group)
                    self._is_overdue |= self._clock.now >= due
                    break
                self._add(found)
                if serial:
                    self._groups.recall(group, serial, found.row)
                if found.is_coming:
                    self._groups.reclaim(found, self.ordered_at)
                yield found.row, counts

    def _add(self, new: UpcomingNode) -> None:
        self.nodes[new] = None
        new.on_end.append(self._on_end)

    def _recalled(self, group: NodeGroupState, serial: int) -> Iterator[UpcomingNode]:
        if (row := group.recalled.get(serial)) is not None and row.presence is not Presence.ABSENT:
            yield self._groups.coming(row) or self._arrived(group, row.name)

    def _candidates(self, group: NodeGroupState, order: OrderRecord) -> list[UpcomingNode]:
        """List the group's new nodes, and last those that other records have taken for theirs."""
        taken = set(group.recalled.values())
        return sorted(self._new_nodes(group, order), key=lambda new: new.row in taken)

    def _new_nodes(self, group: NodeGroupState, order: OrderRecord) -> Iterator[UpcomingNode]:
        """Yield the nodes that arrived while nobody watched, and then those still to come."""
        known = {*order.arrived, *(new.name for new in group.coming.values())}
        nodes = self._ledger.nodes
        for name in group.nodes:
            row = nodes.get(name)
            is_fresh = row is not None and row.node.metadata.created_at >= int(self.ordered_at)
            if is_fresh and name not in known and row is not None and nodes.ready[row.index]:
                yield self._arrived(group, name)
        yield from [new for new in group.coming.values() if new.phase is NodePhase.ORDERED]

    def _arrived(self, group: NodeGroupState, name: str) -> UpcomingNode:
        row = self._ledger.row(name)
        return UpcomingNode(group, row, NodePhase.ARRIVED, is_ours=True, name=name)


class Rollbacks:
    """Gives back the nodes of an order that was given up.

    A Workload's places outlast its request, so nodes under them go only once the places have.
    """

    def __init__(self, core: Core, removal: Removal) -> None:
        self._holds = core.holds
        self._removal = removal
        self._under_places: dict[Ref, dict[UpcomingNode, None]] = {}
        self._deserted: WorkQueue[UpcomingNode] = WorkQueue(core.cluster.clock)

    @property
    def is_busy(self) -> bool:
        return bool(self._deserted)

    def step(self) -> None:
        self._removal.undo(self._deserted.take())

    def undo(self, nodes: Collection[UpcomingNode], workload: Ref | None) -> None:
        """Give back the nodes that are empty, and the rest when the Workload has no places."""
        self._removal.undo(nodes)
        if workload is not None and nodes and self._has_places(workload):
            if workload not in self._under_places:
                self._holds.follow(workload, self._on_places)
            self._under_places.setdefault(workload, {}).update(dict.fromkeys(nodes))

    def forget(self, workload: Ref | None) -> None:
        """Let the Workload keep the nodes that earlier requests left under its places."""
        if workload in self._under_places:
            del self._under_places[workload]
            self._holds.unfollow(workload, self._on_places)

    def _has_places(self, workload: Ref) -> bool:
        return any(self._holds.of(PLACE, workload) or ())

    def _on_places(self, held: HoldSet[Any], _: Change) -> None:
        if not self._has_places(workload := held.unit.owner):
            self._deserted.add_all(self._under_places.get(workload, ()))
            self.forget(workload)


def counted_by_group(nodes: Iterable[UpcomingNode]) -> str:
    """Say how many of the nodes each group has, as in "2 of group default/pool"."""
    counts = Counter(new.group.name for new in nodes)
    return ", ".join(f"{count} of group {name}" for name, count in counts.items())
