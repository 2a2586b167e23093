"""Binds a pod's `WaitForFirstConsumer` claims before the pod itself."""

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Task, Until
from moorage.kube.meta import Json, Ref
from moorage.kube.storage import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
)
from moorage.kube.writes import Patch, Result
from moorage.ledger.allocation import VolumeChoice
from moorage.ledger.occupants import PlacedPod

_LOOK_AGAIN_SECONDS = 1


class VolumeBinder:
    """Asks for each claim's volume once, however many pods mount it, and waits for it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._asking: set[Ref] = set()
        """The claims for which a write is in flight."""

    def bind(self, placed: PlacedPod, deadline: float) -> Task[str]:
        """Have the pod's claims bound as chosen. Return what went wrong, if anything."""
        fault = yield from self._bind(placed, deadline)
        return fault and f"binding volumes: {fault}"

    def _bind(self, placed: PlacedPod, deadline: float) -> Task[str]:
        cluster, choices = self._cluster, placed.allocation.volumes
        for choice in choices:
            while choice.claim.ref in self._asking:
                yield Until(cluster.clock.now + _LOOK_AGAIN_SECONDS)
            self._asking.add(choice.claim.ref)
            try:
                if fault := (yield from _ask(cluster, choice, placed.row.name, deadline)):
                    return fault
            finally:
                self._asking.remove(choice.claim.ref)
        while unbound := [each for each in choices if not _is_bound(cluster, each)]:
            if fault := next(filter(None, (_fault(cluster, each) for each in unbound)), ""):
                return fault
            if cluster.clock.now >= deadline:
                claim = unbound[0].claim.ref
                return f"timed out waiting for PersistentVolumeClaim {claim} to be bound"
            yield Until(deadline)
        return ""


def _ask(cluster: Cluster, choice: VolumeChoice, node: str, deadline: float) -> Task[str]:
    """A lost write is sent again: others may have been evicted for the room that the pod has."""
    failures = 0
    while (patch := _request(cluster, choice, node)) is not None:
        outcome = yield patch
        if outcome.result is Result.DONE:
            break
        may_have_landed = failures > 0 and outcome.result is Result.CONFLICT
        if not (outcome.is_transient or may_have_landed) or cluster.clock.now >= deadline:
            return f"cannot update {patch.target.kind.name} {patch.target}: {outcome.message}"
        failures += 1
        yield Until(cluster.clock.now + backoff_seconds(failures, longest=10))
    return ""


def _request(cluster: Cluster, choice: VolumeChoice, node: str) -> Patch | None:
    """`None` if it has been asked for already, or if `_fault` will say why it cannot be."""
    claim = cluster.store[PersistentVolumeClaim].find(choice.claim.ref)
    if claim is None or claim.is_bound:
        return None
    meta = claim.metadata
    if choice.volume is None:
        if SELECTED_NODE in meta.annotations:
            return None
        selecting = {"metadata": {"annotations": {SELECTED_NODE: node}}}
        return Patch(claim.ref, selecting, resource_version=meta.resource_version)
    volume = cluster.store[PersistentVolume].find(choice.volume.ref)
    if volume is None or volume.spec.claim_ref is not None:
        return None
    claim_ref = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "uid": meta.uid}
    body: Json = {
        "metadata": {"annotations": {BOUND_BY_CONTROLLER: "yes"}},
        "spec": {"claimRef": claim_ref | {"namespace": meta.namespace, "name": meta.name}},
    }
    return Patch(volume.ref, body, resource_version=volume.metadata.resource_version)


def _is_bound(cluster: Cluster, choice: VolumeChoice) -> bool:
    """The volume must be known too, or its node affinity could not be checked."""
    claim = cluster.store[PersistentVolumeClaim].find(choice.claim.ref)
    volumes = cluster.store[PersistentVolume]
    return claim is not None and claim.is_bound and volumes.get(claim.spec.volume_name) is not None


def _fault(cluster: Cluster, choice: VolumeChoice) -> str:
    claim = cluster.store[PersistentVolumeClaim].find(choice.claim.ref)
    if claim is None:
        return f"PersistentVolumeClaim {choice.claim.ref} was deleted"
    if choice.volume is None:
        # A provisioner asks for another node by taking the annotation off.
        is_selected = SELECTED_NODE in claim.metadata.annotations
        return "" if is_selected else f"provisioning failed for PersistentVolumeClaim {claim.ref}"
    volume = cluster.store[PersistentVolume].find(choice.volume.ref)
    ref = volume.spec.claim_ref if volume else None
    if ref is None or (ref.namespace, ref.name) != (claim.ref.namespace, claim.ref.name):
        return f"PersistentVolume {choice.volume.ref} is no longer kept for {claim.ref}"
    return ""
