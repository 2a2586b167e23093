"""The storage objects, as a pod's claims lead to them."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from moorage.cluster.store import Store
from moorage.kube.meta import ApiObject, ObjectMeta
from moorage.kube.node import MODELLED_ON, Node, own_label_keys
from moorage.kube.pod import Pod
from moorage.kube.storage import (
    CsiDriver,
    CsiNode,
    CsiStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    default_class,
)
from moorage.ledger.conflicts import VolumeClaimName
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant

_TYPES: tuple[type[ApiObject], ...] = (
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
    VolumeAttachment,
)


def on_storage_change(store: Store, action: Callable[[], None]) -> None:
    for type_ in _TYPES:
        store[type_].listen(lambda old, new: action())


class Catalog:
    """Looks up the storage objects of a pod or a node."""

    def __init__(self, store: Store) -> None:
        self.claims = store[PersistentVolumeClaim]
        self.volumes = store[PersistentVolume]
        self.classes = store[StorageClass]
        self.csi_nodes = store[CsiNode]
        self.drivers = store[CsiDriver]
        self.capacities = store[CsiStorageCapacity]
        self.attachments = store[VolumeAttachment]
        self._nodes = store[Node]
        self._pods = store[Pod]
        self._by_value: dict[str, dict[str, PersistentVolume]] = {}
        """The volumes whose node affinity lists a label value or a node's name."""
        self.volumes.listen(self._on_volume)

    def claim(self, name: VolumeClaimName) -> PersistentVolumeClaim | None:
        return self.claims.get(name.name, name.namespace)

    def claims_of(self, who: Applicant) -> Iterator[PersistentVolumeClaim]:
        """Yield the pod's claims that exist, or its fresh ones if the pod is yet to be made."""
        return self.claims_for(who.pod, who.shape, is_to_come=self.is_to_come(who))

    def claims_for(
        self, pod: Pod, shape: Shape, *, is_to_come: bool
    ) -> Iterator[PersistentVolumeClaim]:
        for name, is_ephemeral in shape.volumes.items():
            if not (is_ephemeral and is_to_come) and (claim := self.claim(name)) is not None:
                yield claim
        if is_to_come:
            yield from self._fresh_claims(pod)

    def is_to_come(self, who: Applicant) -> bool:
        """Whether room is sought for a pod that does not exist yet.

        That is so of a stand-in, and of a bound pod: only its replacement can go anywhere.
        """
        pod = who.pod
        return who.is_stand_in or bool(pod.spec.node_name) or self._pods.find(pod.ref) is None

    def is_pending(self, pod: Pod) -> bool:
        """Whether a hold's pod is a real one that waits, and so has claims of its own already."""
        real = self._pods.find(pod.ref)
        return real is not None and not real.spec.node_name

    def is_unbound(self, claim: PersistentVolumeClaim) -> bool:
        """Whether a claim, as it was seen some time ago, still needs a volume."""
        now = self.claims.find(claim.ref) if claim.metadata.uid else claim
        return now is not None and not now.is_bound

    def model_of(self, planned: Node) -> Node | None:
        """Return the real node that a node to come is a copy of."""
        return self._nodes.get(planned.metadata.annotations.get(MODELLED_ON, ""))

    def csi_node(self, node: Node) -> CsiNode | None:
        """Return the node's registered drivers; for a node to come, its model's."""
        return self.csi_nodes.get(node.metadata.annotations.get(MODELLED_ON, node.metadata.name))

    def local_volumes(self, node: Node) -> list[PersistentVolume]:
        """Return the volumes that are tied to this very node."""
        labels = node.metadata.labels
        names = {node.metadata.name, *(labels[key] for key in own_label_keys(node))}
        listing = {k: v for name in sorted(names) for k, v in self._by_value.get(name, {}).items()}
        return [each for each in listing.values() if each.is_local_to(node)]

    def fault(self, who: Applicant) -> str:
        """Say why the pod's claims keep it off every node, if they do."""
        is_to_come = self.is_to_come(who)
        for name, is_ephemeral in who.shape.volumes.items():
            if not (is_ephemeral and is_to_come) and (
                fault := self._fault_of(name, who, is_ephemeral=is_ephemeral)
            ):
                return fault
        for claim in self.claims_of(who):
            storage_class = self.classes.get(claim.class_name)
            waits_for_pod = storage_class is not None and storage_class.waits_for_pod
            is_overdue = claim.metadata.uid and (claim.spec.volume_name or not waits_for_pod)
            if is_overdue and not claim.is_bound:
                return "pod has unbound immediate PersistentVolumeClaims"
        for claim in self.claims_of(who):
            if claim.is_bound and self.volumes.get(claim.spec.volume_name) is None:
                return f'persistentvolume "{claim.spec.volume_name}" not found'
        return ""

    def _fresh_claims(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        """Yield the claims that a new pod's ephemeral volumes would get. They have no UID."""
        for volume in pod.spec.volumes:
            if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
                spec = template.spec
                if spec.storage_class_name is None:
                    spec = replace(spec, storage_class_name=default_class(self.classes))
                meta = ObjectMeta(name=f"({volume.name})", namespace=pod.metadata.namespace)
                yield PersistentVolumeClaim(metadata=meta, spec=spec)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None:
            for value in old.listed_values:
                del self._by_value[value][old.metadata.name]
                if not self._by_value[value]:
                    del self._by_value[value]
        if new is not None:
            for value in new.listed_values:
                self._by_value.setdefault(value, {})[new.metadata.name] = new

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
