"""VolumeRestrictions, VolumeBinding and VolumeZone."""

from collections.abc import Iterator

from moorage.kube.storage import PersistentVolume
from moorage.ledger.arrays import Rows
from moorage.ledger.conflicts import VolumeClaimName
from moorage.ledger.ledger import Ledger
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.room import clashing
from moorage.placement.volumes.catalog import Catalog
from moorage.placement.volumes.matching import Matcher

_DISK_IN_USE = Reason("node(s) had no available disk", Subject.VOLUMES, is_curable=True)
_CLAIM_IN_USE = Reason(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod",
    Subject.VOLUMES,
    is_curable=True,
)
_OUT_OF_REACH = Reason("node(s) didn't match PersistentVolume's node affinity", Subject.VOLUMES)
_UNSERVED = Reason("node(s) didn't find available persistent volumes to bind", Subject.VOLUMES)
_OUT_OF_SPACE = Reason("node(s) did not have enough free storage", Subject.VOLUMES)
_OTHER_ZONE = Reason("node(s) had no available volume zone", Subject.VOLUMES)

_CURRENT_LABEL = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}


class _VolumeFilter:
    """What the filters that read a pod's claims have in common."""

    subject = Subject.VOLUMES
    tells_all = False

    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self._catalog = catalog
        self._ledger = ledger

    def _bound_volumes(self, who: Applicant) -> Iterator[PersistentVolume]:
        for claim in self._catalog.claims_of(who):
            if claim.is_bound and (volume := self._catalog.volumes.get(claim.spec.volume_name)):
                yield volume


class VolumeRestrictions(_VolumeFilter):
    """Refuses a node whose disk is in use, and all while a `ReadWriteOncePod` claim is."""

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if who.shape.disks:
            yield _DISK_IN_USE, clashing(self._ledger, who.shape.disks, scope.view, rows)
        for claim in self._catalog.claims_of(who):
            users = self._ledger.pod_counts.carrying(
                VolumeClaimName(claim.ref.namespace, claim.ref.name)
            )
            if "ReadWriteOncePod" in claim.spec.access_modes and users and users.rows[scope.view]:
                yield _CLAIM_IN_USE, self._ledger.nodes.everywhere()[rows]


class VolumeBinding(_VolumeFilter):
    """Refuses a node that cannot reach a bound volume, or get one for an unbound claim."""

    tells_all = True

    def __init__(self, catalog: Catalog, ledger: Ledger, matcher: Matcher) -> None:
        super().__init__(catalog, ledger)
        self._matcher = matcher

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        nodes = self._ledger.nodes
        if fault := self._catalog.fault(who):
            yield Reason(fault, Subject.VOLUMES, is_about_pod=True), nodes.everywhere()[rows]
            return
        for volume in self._bound_volumes(who):
            if (required := volume.spec.node_affinity.required) is not None:
                yield _OUT_OF_REACH, ~nodes.matching_any(required)[rows]
        if (matches := self._matcher.match(who, checks_space=not scope.is_granted)) is not None:
            yield _UNSERVED, matches.unserved[rows]
            yield _OUT_OF_SPACE, (matches.out_of_space & ~matches.unserved)[rows]


class VolumeZone(_VolumeFilter):
    """Refuses a node outside the zones and regions that a bound volume's labels list."""

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        nodes = self._ledger.nodes
        for volume in self._bound_volumes(who):
            for key, listed in volume.metadata.labels.items():
                if key not in _CURRENT_LABEL:
                    continue
                values, label = tuple(listed.split("__")), nodes.label(key)
                allowed = label.among(values)
                allowed |= (label.of_row == 0) & nodes.label(_CURRENT_LABEL[key]).among(values)
                # A node with no such label at all is in a cluster of one zone.
                zoned = sum(nodes.label(each).of_row for each in _CURRENT_LABEL) > 0
                yield _OTHER_ZONE, (zoned & ~allowed)[rows]
