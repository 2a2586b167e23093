"""Gives the unbound claims of pods and holds their volumes."""

from collections.abc import Iterator, Sequence

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.kube.meta import Ref
from moorage.kube.storage import PersistentVolume, PersistentVolumeClaim
from moorage.ledger.allocation import Allocation
from moorage.ledger.arrays import Mask
from moorage.ledger.columns import View
from moorage.ledger.conflicts import VolumeClaimName
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.allocator import Allocator
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.volumes.binding import VolumeBinder
from moorage.placement.volumes.catalog import Catalog
from moorage.placement.volumes.filters import VolumeBinding, VolumeZone
from moorage.placement.volumes.matching import Matcher

_GRANTED = Scope(is_granted=True)


class VolumeAllocator(Allocator):
    """Chooses volumes with the `Matcher`, and has them bound before their pod is.

    Nothing is written for a hold. Its choice only keeps others away, and is made again after a
    restart.
    """

    plugin = "VolumeBinding"

    def __init__(self, cluster: Cluster, ledger: Ledger) -> None:
        self.catalog = catalog = Catalog(cluster.store)
        self._ledger = ledger
        self._matcher = Matcher(catalog, ledger)
        self._binder = VolumeBinder(cluster)
        self.binding_filter = VolumeBinding(catalog, ledger, self._matcher)
        self.zone_filter = VolumeZone(catalog, ledger)
        catalog.claims.listen(self._on_claim)
        catalog.volumes.listen(self._on_volume)

    def choose(
        self, who: Applicant, row: Row, view: View, kept: Allocation | None, so_far: Allocation
    ) -> Allocation:
        if not who.shape.volumes:
            return so_far
        preferred = {volume.ref for _, volume in kept.volumes if volume} if kept else set()
        matches = self._matcher.match(who, preferred=preferred, checks_space=False)
        return so_far._replace(volumes=matches.on(row.index)) if matches else so_far

    def preferred(self, who: Applicant) -> Mask | None:
        return self._matcher.single_node(who) if who.shape.volumes else None

    def topology_keys(self, pods: Sequence[tuple[Applicant, int]]) -> Iterator[str]:
        users: dict[Ref, int] = {}
        for who, count in pods:
            for claim in self.catalog.claims_of(who) if who.shape.volumes else ():
                if claim.metadata.uid and not claim.is_bound:
                    before = users.get(claim.ref, 0)
                    users[claim.ref] = before + count
                    if before < 2 <= before + count:
                        yield from self._matcher.keys_to_share(claim)

    def is_in_doubt(self, occupant: Occupant) -> bool:
        return bool(occupant.shape.volumes)

    def renew(self, who: Applicant, row: Row, view: View, kept: Allocation) -> Allocation | None:
        who = who._replace(is_stand_in=not self.catalog.is_pending(who.pod))
        if self.catalog.fault(who):
            # No other node would do better, and a claim passes through such states as it binds.
            return kept
        for each in (self.binding_filter, self.zone_filter):
            if any(refused for _, refused in each.vetoes(who, _GRANTED, row.index)):
                return None
        return self.choose(who, row, view, kept, kept._replace(volumes=()))

    def write(self, placed: PlacedPod, deadline: float) -> Task[str] | None:
        return self._binder.bind(placed, deadline) if placed.allocation.volumes else None

    def _on_claim(
        self, old: PersistentVolumeClaim | None, new: PersistentVolumeClaim | None
    ) -> None:
        if claim := new or old:
            self._doubt_users(VolumeClaimName(claim.metadata.namespace, claim.metadata.name))

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if (volume := new or old) is None:
            return
        for occupant in self._ledger.allocated.get(volume.ref, ()):
            self._ledger.doubt(occupant.row)
        if (ref := volume.spec.claim_ref) is not None:
            self._doubt_users(VolumeClaimName(ref.namespace, ref.name))

    def _doubt_users(self, name: VolumeClaimName) -> None:
        if (users := self._ledger.pod_counts.carrying(name)) is not None:
            for index in users.rows[View.BOTH]:
                self._ledger.doubt(self._ledger.nodes[index])
