"""Closes a node to pods, at once and whatever they tolerate, with a hold on all its `pods`."""

from moorage.holds.policy import CLOSED_NODE
from moorage.kube.controllers import daemon_set_of, node_of_daemon
from moorage.kube.meta import ObjectMeta
from moorage.kube.pod import MIRROR, Pod
from moorage.kube.quantity import PODS
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.ledger.shape import Shapes
from moorage.placement.access import Access, AccessRegistry
from moorage.placement.applicant import Applicant

_ABOVE_ALL = 2**31


class ClosedNodes:
    """Keeps pods off nodes that are starting or being removed, and tells which are empty."""

    def __init__(self, ledger: Ledger, shapes: Shapes, access: AccessRegistry) -> None:
        self._ledger = ledger
        self._closed: dict[str, Hold] = {}
        self._closers: dict[str, set[object]] = {}
        self._stand_in = Pod(metadata=ObjectMeta(name="closed"))
        self._shape = shapes.of(self._stand_in, {PODS: _ABOVE_ALL})
        access.register(CLOSED_NODE, self)

    def close(self, row: Row, by: object) -> None:
        """Close the node, until all who closed it have opened it."""
        self._closers.setdefault(row.name, set()).add(by)
        if row.name not in self._closed:
            hold = self._closed[row.name] = Hold(
                self._stand_in,
                self._shape,
                row,
                policy=CLOSED_NODE,
                owner=row.node.ref,
                priority=_ABOVE_ALL,
            )
            self._ledger.add(hold)

    def open(self, name: str, by: object) -> None:
        if by in self._closers.get(name, ()):
            self._closers[name].remove(by)
            if not self._closers[name]:
                del self._closers[name]
                self._ledger.remove(self._closed.pop(name))

    def is_load(self, occupant: Occupant) -> bool:
        """Whether the occupant keeps its node from being empty."""
        if isinstance(occupant, PlacedPod):
            return (
                not daemon_set_of(occupant.pod) and MIRROR not in occupant.pod.metadata.annotations
            )
        return not (isinstance(occupant, Hold) and occupant.policy is CLOSED_NODE)

    def is_empty(self, row: Row) -> bool:
        return not any(map(self.is_load, row.occupants))

    def has_load(self, name: str) -> bool:
        """Whether the node of that name has anything on it that keeps it from being empty."""
        return (row := self._ledger.nodes.get(name)) is not None and not self.is_empty(row)

    def access(self, who: Applicant) -> Access | None:
        """Let a DaemonSet's pod onto its closed node, which may not start without it."""
        if not self._closed or not daemon_set_of(who.pod):
            return None
        hold = self._closed.get(node_of_daemon(who.pod))
        return Access(ignores=[hold] if hold else [])
