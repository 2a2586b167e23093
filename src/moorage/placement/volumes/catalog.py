"""The storage objects, as a pod's claims lead to them."""

from collections.abc import Callable, Iterator

from moorage.cluster.store import Store
from moorage.kube.meta import ApiObject
from moorage.kube.storage import (
    CsiDriver,
    CsiNode,
    CsiStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from moorage.ledger.conflicts import VolumeClaimName
from moorage.placement.applicant import Applicant

_TYPES: tuple[type[ApiObject], ...] = (
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
)


def on_storage_change(store: Store, action: Callable[[], None]) -> None:
    for type_ in _TYPES:
        store[type_].listen(lambda old, new: action())


class Catalog:
    def __init__(self, store: Store) -> None:
        self.claims = store[PersistentVolumeClaim]
        self.volumes = store[PersistentVolume]
        self.classes = store[StorageClass]
        self.csi_nodes = store[CsiNode]
        self.drivers = store[CsiDriver]
        self.capacities = store[CsiStorageCapacity]

    def claim(self, name: VolumeClaimName) -> PersistentVolumeClaim | None:
        return self.claims.get(name.name, name.namespace)

    def claims_of(self, who: Applicant) -> Iterator[PersistentVolumeClaim]:
        """Those that exist."""
        for name in who.shape.volumes:
            if (claim := self.claim(name)) is not None:
                yield claim

    def fault(self, who: Applicant) -> str:
        """Why the pod's claims keep it off every node, if they do."""
        for name, is_ephemeral in who.shape.volumes.items():
            if not (is_ephemeral and who.is_stand_in) and (
                fault := self._fault_of(name, who, is_ephemeral=is_ephemeral)
            ):
                return fault
        for claim in self.claims_of(who):
            storage_class = self.classes.get(claim.class_name)
            waits_for_pod = storage_class is not None and storage_class.waits_for_pod
            if not claim.is_bound and (claim.spec.volume_name or not waits_for_pod):
                return "pod has unbound immediate PersistentVolumeClaims"
        for claim in self.claims_of(who):
            if claim.is_bound and self.volumes.get(claim.spec.volume_name) is None:
                return f'persistentvolume "{claim.spec.volume_name}" not found'
        return ""

    def _fault_of(self, name: VolumeClaimName, who: Applicant, *, is_ephemeral: bool) -> str:
        claim, named = self.claim(name), f'persistentvolumeclaim "{name.name}"'
        if claim is None and is_ephemeral:
            return f"waiting for ephemeral volume controller to create the {named}"
        if claim is None:
            return f"{named} not found"
        if claim.status.phase == "Lost":
            return f'{named} bound to non-existent persistentvolume "{claim.spec.volume_name}"'
        if claim.metadata.deletion_timestamp:
            return f"{named} is being deleted"
        owner = claim.metadata.controller
        if is_ephemeral and (owner is None or owner.uid != who.pod.metadata.uid):
            return f"PVC {claim.ref} was not created for pod {who.pod.ref} (pod is not owner)"
        return ""
