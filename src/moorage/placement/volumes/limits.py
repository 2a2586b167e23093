"""NodeVolumeLimits: how many volumes of each CSI driver a node can attach."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from moorage.kube.quantity import LARGEST
from moorage.kube.storage import CsiNode, PersistentVolume, PersistentVolumeClaim
from moorage.ledger.arrays import Ints, Rows
from moorage.ledger.columns import View
from moorage.ledger.conflicts import VolumeClaimName
from moorage.ledger.ledger import Ledger
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.memo import NodeMemo
from moorage.placement.volumes.catalog import Catalog

_TOO_MANY = Reason("node(s) exceed max volume count", Subject.VOLUMES, is_curable=True)

_Attachment = tuple[str, str | VolumeClaimName]
"""A driver and its volume. A claim stands for a volume that is yet to be made."""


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
    subject = Subject.VOLUMES
    tells_all = False

    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self._catalog = catalog
        self._ledger = ledger
        self._limits = NodeMemo(ledger.nodes, self._limits_of)
        self._attached = NodeMemo[View, _Attached](
            ledger.nodes, lambda _: _Attached(ledger.nodes.size)
        )
        catalog.claims.listen(self._on_claim)
        catalog.volumes.listen(self._on_volume)
        catalog.classes.listen(lambda old, new: self._attached.clear())
        catalog.csi_nodes.listen(self._on_csi_node)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if not (who.shape.volumes and len(self._catalog.csi_nodes)):
            return
        wanted = self._attachments(who.shape.volumes)
        attached = self._brought_up_to_date(scope.view)
        for driver, count in sorted(Counter(driver for driver, _ in wanted).items()):
            new = np.full(attached.size, count)
            for each in wanted:
                if each[0] == driver:
                    new[list(attached.rows_of.get(each, ()))] -= 1
            over = attached.counts.get(driver, 0) + new > self._limits[driver]
            yield _TOO_MANY, (over & (new > 0))[rows]

    def _attachments(self, names: Iterable[VolumeClaimName]) -> set[_Attachment]:
        catalog = self._catalog
        found: set[_Attachment] = set()
        for name in names:
            if (claim := catalog.claim(name)) is None:
                continue
            if (volume := catalog.volumes.get(claim.spec.volume_name)) is not None:
                if csi := volume.spec.csi:
                    found.add((csi.driver, csi.volume_handle))
            elif (storage_class := catalog.classes.get(claim.class_name)) is not None:
                found.add((storage_class.provisioner, name))
        return found

    def _brought_up_to_date(self, view: View) -> _Attached:
        ledger, attached = self._ledger, self._attached[view]
        changed = ledger.changed_since(attached.cursor)
        if changed is None:
            known = attached.versions
            changed = [row.index for row in ledger.nodes if known.get(row.index) != row.version]
        for index in attached.stale.union(changed):
            if ledger.nodes.present[index] or ledger.nodes.ordered[index]:
                row = ledger.nodes[index]
                seen = (
                    claim
                    for claim in row.occupants
                    if (claim.charged.seen if view is View.BOTH else claim.charged.seen_soon)
                )
                attached.put(index, self._attachments(n for c in seen for n in c.shape.volumes))
                attached.versions[index] = row.version
        attached.cursor, attached.stale = ledger.cursor, set()
        return attached

    def _limits_of(self, driver: str) -> Ints:
        limits = np.full(self._ledger.nodes.size, LARGEST)
        for csi_node in self._catalog.csi_nodes:
            row = self._ledger.nodes.get(csi_node.metadata.name)
            for each in csi_node.spec.drivers or ():
                if row and each.name == driver and each.allocatable.count is not None:
                    limits[row.index] = min(each.allocatable.count, LARGEST)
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
            if volume is not None and (ref := volume.spec.claim_ref) is not None:
                self._recount(VolumeClaimName(ref.namespace, ref.name))
            elif volume is not None and not (old and new):
                self._attached.clear()

    def _recount(self, name: VolumeClaimName) -> None:
        if (tally := self._ledger.pod_counts.carrying(name)) is not None:
            for view in View:
                self._attached[view].stale.update(tally.rows[View.BOTH])
