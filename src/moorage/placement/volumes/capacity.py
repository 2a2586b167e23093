"""Which nodes have the storage for a new volume, by what their CSI driver reports."""

import numpy as np

from moorage.kube.node import Node, own_label_keys
from moorage.kube.selectors import Selector
from moorage.kube.storage import CsiStorageCapacity, PersistentVolumeClaim, StorageClass
from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.ledger.ledger import Ledger
from moorage.placement.rules.memo import NodeMemo
from moorage.placement.volumes.catalog import Catalog
from moorage.placement.volumes.promises import promises


class StorageCapacities:
    """Judges a claim by CSIStorageCapacity objects, less what is promised and not yet made.

    A node to come has no such object of its own, and is taken to have what its model had when
    it was empty.
    """

    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self._catalog = catalog
        self._ledger = ledger
        self._rows = NodeMemo[Selector, Ints](
            ledger.nodes, lambda each: np.flatnonzero(ledger.nodes.matching(each)), most=65536
        )
        self._when_empty: dict[tuple[str, str], int] = {}
        """By class and model. A cache."""
        for table in (catalog.capacities, catalog.volumes):
            table.listen(lambda old, new: self._when_empty.clear())

    def roomy(self, storage_class: StorageClass, claim: PersistentVolumeClaim) -> Mask:
        """Return the nodes for which the claim's volume could be made."""
        nodes, size = self._ledger.nodes, claim.size_bytes
        driver = self._catalog.drivers.get(storage_class.provisioner)
        if driver is None or not driver.spec.storage_capacity or not size:
            return nodes.everywhere()
        roomy, promised = nodes.nowhere(), self._promised_bytes(claim.class_name)
        is_any_promised = promised.any()
        for selector, each in self._reports(claim.class_name):
            rows = self._rows[selector]
            if each.largest_bytes >= size and not (
                is_any_promised and 0 < promised[rows].sum() > each.free_bytes - size
            ):
                roomy[rows] = True
        for index in np.flatnonzero(nodes.ordered > roomy).tolist():
            own = self._own_bytes(claim.class_name, self._catalog.model_of(nodes[index].node))
            roomy[index] = promised[index] + size <= own
        return roomy

    def _reports(self, class_name: str) -> list[tuple[Selector, CsiStorageCapacity]]:
        return [
            (each.node_topology.compiled(), each)
            for each in self._catalog.capacities
            if each.storage_class_name == class_name and each.node_topology is not None
        ]

    def _promised_bytes(self, class_name: str) -> Floats:
        """Sum, on each node, the volumes that occupants are to have made."""
        promised, counted = np.zeros(self._ledger.nodes.size), set()
        for occupant, (claim, volume) in promises(self._ledger, class_name):
            if volume is None and claim.class_name == class_name and claim.ref not in counted:
                if claim.metadata.uid:
                    counted.add(claim.ref)
                if self._catalog.is_unbound(claim):
                    promised[occupant.row.index] += claim.size_bytes
        return promised

    def _own_bytes(self, class_name: str, model: Node | None) -> int:
        """Return a new node's own storage. With no model, that is the most that any node has."""
        key = (class_name, model.metadata.name if model else "")
        if key not in self._when_empty:
            reports = self._reports(class_name)
            self._when_empty[key] = max(
                (
                    self._with_used(each, node)
                    for selector, each in reports
                    for node in ([model] if model else self._only_node(selector))
                    if is_own(selector, node)
                ),
                default=0,
            )
        return self._when_empty[key]

    def _only_node(self, selector: Selector) -> list[Node]:
        rows = self._rows[selector]
        return [self._ledger.nodes[int(rows[0])].node] if len(rows) == 1 else []

    def _with_used(self, report: CsiStorageCapacity, node: Node) -> int:
        local = self._catalog.local_volumes(node)
        used = sum(
            each.size_bytes for each in local if each.class_name == report.storage_class_name
        )
        return report.largest_bytes + used


def is_own(selector: Selector, node: Node) -> bool:
    """Whether the selector picks this node by a label that no other node has."""
    own = own_label_keys(node)
    is_narrow = any(each.key in own and each.operator == "In" for each in selector.requirements)
    return is_narrow and selector.matches(node.metadata.labels)
