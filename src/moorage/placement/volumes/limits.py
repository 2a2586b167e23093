"""NodeVolumeLimits: how many volumes of each CSI driver a node can attach."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from moorage.kube.quantity import LARGEST
from moorage.kube.storage import CsiNode, PersistentVolume, PersistentVolumeClaim, VolumeAttachment
from moorage.ledger.arrays import Ints, Rows
from moorage.ledger.columns import View
from moorage.ledger.conflicts import VolumeClaimName
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.memo import NodeMemo
from moorage.placement.volumes.catalog import Catalog
from moorage.placement.volumes.promises import keeps_its_volumes

_TOO_MANY = Reason("node(s) exceed max volume count", Subject.VOLUMES, is_curable=True)

_Attachment = tuple[str, Hashable]
"""A driver and its volume. A claim stands for a volume that is yet to be made, and a fresh claim
is told from others like it by its hold."""


class _Attached:
    """What is attached in one view, as of a point in the ledger's history."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.cursor = -1
        self.stale: set[int] = set()
        self.versions: dict[int, int] = {}
        self.counts: dict[str, Ints] = {}
        self.of_row: dict[int, set[_Attachment]] = {}
        self.rows_of: dict[_Attachment, set[int]] = {}

    def put(self, row: int, attachments: set[_Attachment]) -> None:
        before = self.of_row.pop(row, set())
        for gone in before - attachments:
            self.counts[gone[0]][row] -= 1
            self.rows_of[gone].remove(row)
            if not self.rows_of[gone]:
                del self.rows_of[gone]
        for new in attachments - before:
            if new[0] not in self.counts:
                self.counts[new[0]] = np.zeros(self.size, np.int64)
            self.counts[new[0]][row] += 1
            self.rows_of.setdefault(new, set()).add(row)
        if attachments:
            self.of_row[row] = attachments


class VolumeLimits:
    """A filter that counts the volumes of pods and holds, and those that are still attached."""

    subject = Subject.VOLUMES
    tells_all = False

    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self._catalog = catalog
        self._ledger = ledger
        self._limits = NodeMemo(ledger.nodes, self._limits_of)
        self._attached = NodeMemo[View, _Attached](
            ledger.nodes, lambda _: _Attached(ledger.nodes.size)
        )
        self._attachments_by_node: dict[str, dict[str, VolumeAttachment]] = {}
        self._nodes_by_volume: dict[str, dict[str, str]] = {}
        """Both indexes have an attachment's name as their second key."""
        self._follow_a_pod: set[str] = set()
        """The UIDs of the attachments that a pod was seen to use. They go when their pods do."""
        catalog.attachments.listen(self._on_attachment)
        catalog.claims.listen(self._on_claim)
        catalog.volumes.listen(self._on_volume)
        catalog.classes.listen(lambda old, new: self._attached.clear())
        catalog.csi_nodes.listen(self._on_csi_node)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if not (who.shape.volumes and len(self._catalog.csi_nodes)):
            return
        wanted = set(self._attachments(self._catalog.claims_of(who), None))
        attached = self._brought_up_to_date(scope.view)
        for driver, count in sorted(Counter(driver for driver, _ in wanted).items()):
            new = np.full(attached.size, count)
            for each in wanted:
                if each[0] == driver:
                    new[list(attached.rows_of.get(each, ()))] -= 1
            over = attached.counts.get(driver, 0) + new > self._limits[driver]
            yield _TOO_MANY, (over & (new > 0))[rows]

    def _attachments(
        self, claims: Iterable[PersistentVolumeClaim], of: Occupant | None
    ) -> Iterator[_Attachment]:
        catalog = self._catalog
        for claim in claims:
            if (volume := catalog.volumes.get(claim.spec.volume_name)) is not None:
                if csi := volume.spec.csi:
                    yield csi.driver, csi.volume_handle
            elif (storage_class := catalog.classes.get(claim.class_name)) is not None:
                is_fresh = not claim.metadata.uid
                yield storage_class.provisioner, (claim.ref, of) if is_fresh else claim.ref

    def _on_row(self, row: Row, view: View) -> set[_Attachment]:
        """Return what the node's occupants need, and what is still attached without them."""
        catalog = self._catalog
        needed: set[_Attachment] = set()
        mounted: set[_Attachment] = set()
        for each in row.occupants:
            if not (each.shape.volumes and keeps_its_volumes(each)):
                continue
            is_hold = isinstance(each, Hold)
            is_to_come = is_hold and not catalog.is_pending(each.pod)
            claims = catalog.claims_for(each.pod, each.shape, is_to_come=is_to_come)
            own = set(self._attachments(claims, each))
            if view is View.BOTH or (each.standing and each.standing.soon):
                needed |= own
            if not is_hold and each.pod.spec.node_name:
                mounted |= own
        for attachment in self._attachments_by_node.get(row.name, {}).values():
            volume = catalog.volumes.get(attachment.spec.source.persistent_volume_name)
            if volume is None or volume.spec.csi is None:
                continue
            key = (attachment.spec.attacher, volume.spec.csi.volume_handle)
            meta = attachment.metadata
            if key in mounted:
                self._follow_a_pod.add(meta.uid)
            if view is View.BOTH or not (meta.deletion_timestamp or meta.uid in self._follow_a_pod):
                needed.add(key)
        return needed

    def _brought_up_to_date(self, view: View) -> _Attached:
        ledger, attached = self._ledger, self._attached[view]
        changed = ledger.changed_since(attached.cursor)
        if changed is None:
            known = attached.versions
            changed = [row.index for row in ledger.nodes if known.get(row.index) != row.version]
        for index in attached.stale.union(changed):
            if ledger.nodes.present[index] or ledger.nodes.ordered[index]:
                row = ledger.nodes[index]
                attached.put(index, self._on_row(row, view))
                attached.versions[index] = row.version
        attached.cursor, attached.stale = ledger.cursor, set()
        return attached

    def _limits_of(self, driver: str) -> Ints:
        limits = np.full(self._ledger.nodes.size, LARGEST)
        for row in self._ledger.nodes:
            csi_node = self._catalog.csi_node(row.node)
            if csi_node and (own := csi_node.driver(driver)) and own.allocatable.count is not None:
                limits[row.index] = min(own.allocatable.count, LARGEST)
        return limits

    def _on_csi_node(self, old: CsiNode | None, new: CsiNode | None) -> None:
        self._limits.clear()

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if claim := new or old:
            self._recount(VolumeClaimName(claim.metadata.namespace, claim.metadata.name))

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for volume in (old, new):
            if (ref := volume.spec.claim_ref if volume else None) is not None:
                self._recount(VolumeClaimName(ref.namespace, ref.name))
            elif volume is not None and not (old and new):
                self._attached.clear()
        if volume := new or old:
            for node in self._nodes_by_volume.get(volume.metadata.name, {}).values():
                self._recount_node(node)

    def _on_attachment(self, old: VolumeAttachment | None, new: VolumeAttachment | None) -> None:
        if old is not None:
            name, spec = old.metadata.name, old.spec
            _unlist(self._attachments_by_node, spec.node_name, name)
            _unlist(self._nodes_by_volume, spec.source.persistent_volume_name, name)
            self._recount_node(spec.node_name)
            if new is None:
                self._follow_a_pod.discard(old.metadata.uid)
        if new is not None:
            name, node = new.metadata.name, new.spec.node_name
            self._attachments_by_node.setdefault(node, {})[name] = new
            volume_name = new.spec.source.persistent_volume_name
            self._nodes_by_volume.setdefault(volume_name, {})[name] = node
            self._recount_node(node)

    def _recount_node(self, name: str) -> None:
        if (row := self._ledger.nodes.get(name)) is not None:
            for view in View:
                self._attached[view].stale.add(row.index)

    def _recount(self, name: VolumeClaimName) -> None:
        if (tally := self._ledger.pod_counts.carrying(name)) is not None:
            for view in View:
                self._attached[view].stale.update(tally.rows[View.BOTH])


def _unlist(index: dict[str, dict[str, Any]], key: str, name: str) -> None:
    del index[key][name]
    if not index[key]:
        del index[key]
