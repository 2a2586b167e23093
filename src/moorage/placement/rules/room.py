"""Whether a node has room: resources, GPU devices and host ports."""

from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

import numpy as np

from moorage.kube.gpu import FULL, GpuNeed
from moorage.kube.quantity import PODS
from moorage.ledger.arrays import Mask, Rows, Values
from moorage.ledger.columns import View
from moorage.ledger.conflicts import Exclusive
from moorage.ledger.gpus import bytes_column, device_columns, roomy_devices
from moorage.ledger.ledger import Ledger
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.memo import NodeMemo

_NO_PORTS = Reason(
    "node(s) didn't have free ports for the requested pod ports", Subject.ROOM, is_curable=True
)
_NO_DEVICES = Reason("Insufficient gpu devices", Subject.ROOM, is_curable=True)


@lru_cache(maxsize=1024)
def insufficient(resource: str) -> Reason:
    text = "Too many pods" if resource == PODS else f"Insufficient {resource}"
    return Reason(text, Subject.ROOM, is_curable=True)


def clashing(ledger: Ledger, uses: Iterable[Exclusive], view: View, rows: Rows) -> Values:
    """Say of each node whether a port or disk is taken there.

    A hidden hold keeps its own, which a pod gets only by taking that very hold.
    """
    keys = [key for each in uses for key in each.clashes]
    tallies = map(ledger.pod_counts.carrying, keys)
    taken: list[Collection[int]] = [tally.rows[view] for tally in tallies if tally is not None]
    if ledger.hidden:
        near = ledger.nodes[rows].occupants if isinstance(rows, int) else ledger.hidden
        hidden = (each for each in near if each in ledger.hidden)
        taken.append([h.row.index for h in hidden if any(k in h.shape.conflict_keys for k in keys)])
    if isinstance(rows, int):
        return any(rows in each for each in taken)
    mask = ledger.nodes.nowhere()
    for each in taken:
        mask[list(each)] = True
    return mask[rows]


class _RoomFilter:
    """What the filters that read a node's occupants have in common."""

    subject = Subject.ROOM
    tells_all = True

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger


class Ports(_RoomFilter):
    """Refuses a node on which one of the pod's host ports is taken."""

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if who.shape.ports:
            yield _NO_PORTS, clashing(self._ledger, who.shape.ports, scope.view, rows)


class Resources(_RoomFilter):
    """Refuses a node that has too little of a resource."""

    def __init__(
        self, ledger: Ledger, ignored: Iterable[str], ignored_groups: Iterable[str]
    ) -> None:
        super().__init__(ledger)
        # Only extended resources, which are those with a group, can be ignored.
        self._ignored = {name for name in ignored if "/" in name}
        self._ignored_groups = tuple(f"{group}/" for group in ignored_groups)
        self._ignores_some = bool(self._ignored or self._ignored_groups)
        self._advertising = NodeMemo[str, Mask](ledger.nodes, self._nodes_advertising)

    def ignores(self, resource: str) -> bool:
        return resource in self._ignored or resource.startswith(self._ignored_groups)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        columns, view, wants_devices = self._ledger.columns, scope.view, who.shape.wants_devices
        for name, amount in who.shape.requests.items():
            if not (self._ignores_some and self.ignores(name)):
                is_short = columns[name].room(view)[rows] < amount
                if wants_devices and name in self._ledger.backed_resources:
                    # On the other nodes it is devices, which their own filter judges.
                    is_short = is_short & self._advertising[name][rows]
                yield insufficient(name), is_short

    def _nodes_advertising(self, resource: str) -> Mask:
        nodes = self._ledger.nodes
        return nodes.named(tuple(row.name for row in nodes if row.node.allocatable.get(resource)))


class GpuDevices(_RoomFilter):
    """Refuses a node that has too few GPUs with room for the pod's share.

    A share cannot span devices, so the node's total proves nothing.
    """

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if need := who.shape.gpu:
            short = self._roomy_devices(need, scope.view, rows) < need.devices
            yield _NO_DEVICES, self._ledger.nodes.shares_gpus[rows] & short

    def _roomy_devices(self, need: GpuNeed, view: View, rows: Rows) -> Values:
        if isinstance(rows, int):
            return sum(roomy_devices(self._ledger.nodes[rows], need, view))
        columns, minor = self._ledger.columns, 0
        count: Values = np.int16(0)
        while (names := device_columns(minor))[0] in columns:
            core, memory = (columns[name].room(view)[rows] for name in names)
            roomy = (core >= need.core) & (memory >= need.memory)
            if need.memory_bytes or bytes_column(minor) in columns:
                column = columns[bytes_column(minor)]
                size = need.memory_bytes or column.capacity[rows] * need.memory // FULL
                roomy &= column.room(view)[rows] >= size
                if need.memory_bytes:
                    roomy &= memory >= np.maximum(1, size * FULL // column.divisor[rows])
            count = count + roomy
            minor += 1
        return count
