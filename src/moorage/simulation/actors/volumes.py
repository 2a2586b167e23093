"""The volume controllers and a provisioner: bind claims, make volumes, release them."""

from moorage.kube.errors import BadValue, InputError
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.quantity import format_amount
from moorage.kube.storage import (
    BIND_COMPLETED,
    SELECTED_NODE,
    CsiNode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    reach_keys,
)
from moorage.simulation.actors.csi import count_against_capacity
from moorage.simulation.actors.queue import Chores, Reconciler, is_frozen
from moorage.simulation.merging import dig, merged
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored, owner_reference

Claim = Stored[PersistentVolumeClaim]
Volume = Stored[PersistentVolume]


class Volumes:
    """Binds each claim to a listed volume or a new one, and makes pods' ephemeral claims."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._claims, self._volumes = server[PersistentVolumeClaim], server[PersistentVolume]
        self._unclaimed: dict[str, Volume] = {}
        self._promised: dict[tuple[str, str], str] = {}
        self._waiting: dict[tuple[str, str], None] = {}
        self._unbounded: set[str] = set()
        """The classes of which a listed volume shows that they are provisioned for every node."""
        self._reconciler = Reconciler(server, PersistentVolumeClaim.KIND, self._reconcile)
        self._new_volumes = Chores(server, self._make_available)
        self._new_pods = Chores(server, self._claim_ephemeral_volumes)
        self._released = Chores(server, self._release)
        self._volumes.listen(self._on_volume)
        self._claims.listen(self._on_claim)
        server[StorageClass].listen(lambda *_: self._retry())
        server[Node].listen(lambda old, _: self._retry() if old is None else None)
        server[Pod].listen(self._on_pod)

    def _on_volume(self, old: Volume | None, new: Volume | None) -> None:
        if old is not None:
            self._unclaimed.pop(old.view.metadata.name, None)
        if new is None:
            return
        if new.view.was_provisioned_for_every_node:
            self._unbounded.add(new.view.class_name)
        if (claim := new.view.spec.claim_ref) is not None:
            self._promised[claim.namespace, claim.name] = new.view.metadata.name
            self._reconciler.wake(claim.namespace, claim.name)
        else:
            self._unclaimed[new.view.metadata.name] = new
            self._new_volumes.add(new.view.metadata.name)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if new is None and old is not None:
            self._released.add(old)

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if old is None and new is not None and new.view.spec.volumes:
            self._new_pods.add(new)

    def _retry(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for key in waiting:
            self._reconciler.wake(*key)

    def _make_available(self, names: list[str]) -> None:
        for volume in filter(None, map(self._unclaimed.get, names)):
            if volume.view.status.phase in ("", "Pending") and not is_frozen(self._server, volume):
                self._server.patch(volume, {"status": {"phase": "Available"}})
        self._retry()

    def _reconcile(self, claim: Claim) -> None:
        if claim.view.is_bound:
            return
        meta = claim.view.metadata
        volume = self._promised_to(claim.view) or self._find_or_make(claim)
        if volume is None:
            self._waiting[meta.namespace, meta.name] = None
            return
        bound = {"status": {"phase": "Bound"}}
        self._server.patch(volume, {"spec": {"claimRef": _reference(claim)}, **bound})
        completed = {"annotations": {BIND_COMPLETED: "yes"}}
        spec = {"volumeName": volume.view.metadata.name}
        self._server.patch(claim, {"metadata": completed, "spec": spec, **bound})

    def _promised_to(self, claim: PersistentVolumeClaim) -> Volume | None:
        meta = claim.metadata
        name = claim.spec.volume_name or self._promised.get((meta.namespace, meta.name), "")
        volume = self._volumes.get(name)
        held = volume.view.spec.claim_ref if volume else None
        if held is None:
            return volume if claim.spec.volume_name else None
        is_ours = (held.namespace, held.name) == (meta.namespace, meta.name)
        return volume if is_ours and held.uid in ("", meta.uid) else None

    def _find_or_make(self, stored: Claim) -> Volume | None:
        claim = stored.view
        if claim.spec.volume_name:
            return None
        storage_class = self._server[StorageClass].get(claim.class_name)
        node = self._server[Node].get(claim.metadata.annotations.get(SELECTED_NODE, ""))
        if storage_class is None or not storage_class.view.waits_for_pod:
            fitting = (each for each in self._unclaimed.values() if _fits(each.view, claim))
            if best := min(fitting, key=lambda each: each.view.size_bytes, default=None):
                return best
        elif node is None:
            return None
        if storage_class is None or not storage_class.view.can_provision:
            return None
        reach = {}
        if claim.class_name not in self._unbounded:
            csi_node = self._server[CsiNode].get(node.ref.name) if node else None
            reach = _reach(
                claim,
                storage_class.view,
                node.view if node else None,
                csi_node.view if csi_node else None,
            )
        body = _provisioned(stored, storage_class, reach)
        if self._volumes.get(body["metadata"]["name"]) is not None:
            return None
        volume = self._server.create(body, stored.rank)
        count_against_capacity(self._server, volume.view, -1)
        return volume

    def _release(self, claims: list[Claim]) -> None:
        for claim in claims:
            volume = self._promised_to(claim.view)
            if volume is None or not claim.view.is_bound:
                continue
            if dig(volume.body, "spec", "persistentVolumeReclaimPolicy") == "Delete":
                self._server.remove(volume)
                count_against_capacity(self._server, volume.view, 1)
            else:
                self._server.patch(volume, {"status": {"phase": "Released"}})

    def _claim_ephemeral_volumes(self, pods: list[Stored[Pod]]) -> None:
        for pod in pods:
            meta = pod.view.metadata
            if meta.deletion_timestamp or pod.view.is_finished or is_frozen(self._server, pod):
                continue
            for volume in pod.body["spec"]["volumes"]:
                template = dig(volume, "ephemeral", "volumeClaimTemplate")
                name = f"{meta.name}-{volume.get('name')}"
                if isinstance(template, dict) and self._claims.get(name, meta.namespace) is None:
                    self._claim_for(pod, name, template)

    def _claim_for(self, pod: Stored[Pod], name: str, template: Json) -> None:
        owners = [owner_reference(pod)]
        meta = {"name": name, "namespace": pod.ref.namespace, "ownerReferences": owners}
        claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta}
        try:
            self._server.create(merged(template, claim), pod.rank)
        except BadValue as fault:
            where = fault.under("spec.volumes.ephemeral.volumeClaimTemplate")
            raise InputError(f"Pod {pod.ref}: {where}") from None


def _reference(claim: Claim) -> Json:
    kind, namespace, name, uid = claim.ref
    return {"kind": kind.name, "namespace": namespace, "name": name, "uid": uid}


def _fits(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    selector = claim.spec.selector
    return (
        volume.status.phase in ("", "Pending", "Available")
        and volume.class_name == claim.class_name
        and volume.size_bytes >= claim.size_bytes
        and volume.spec.volume_mode == claim.spec.volume_mode
        and set(volume.spec.access_modes) >= set(claim.spec.access_modes)
        and (selector is None or selector.compiled().matches(volume.metadata.labels))
    )


def _provisioned(claim: Claim, storage_class: Stored[StorageClass], reach: dict[str, str]) -> Json:
    name, spec = f"pvc-{claim.view.metadata.uid}", claim.view.spec
    volume: Json = {
        "accessModes": list(spec.access_modes),
        "capacity": {"storage": format_amount("storage", claim.view.size_bytes)},
        "claimRef": _reference(claim),
        "csi": {"driver": storage_class.view.provisioner, "volumeHandle": name},
        "persistentVolumeReclaimPolicy": storage_class.body.get("reclaimPolicy", "Delete"),
        "storageClassName": claim.view.class_name,
        "volumeMode": spec.volume_mode,
    }
    if reach:
        wanted = [{"key": key, "operator": "In", "values": [value]} for key, value in reach.items()]
        volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": wanted}]}}
    metadata = {"name": name}
    return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": volume}


def _reach(
    claim: PersistentVolumeClaim,
    storage_class: StorageClass,
    node: Node | None,
    csi_node: CsiNode | None,
) -> dict[str, str]:
    """Return the labels of the nodes that can mount a new volume."""
    if node is None:
        terms = storage_class.allowed_topologies
        allowed = terms[0].match_label_expressions if terms else ()
        return {each.key: each.values[0] for each in allowed if each.values}
    labels = node.metadata.labels
    keys = reach_keys(claim, storage_class, labels, csi_node)
    return {key: labels[key] for key in keys if key in labels}
