"""Finds volumes for `WaitForFirstConsumer` claims: ones that exist, or ones to provision."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from moorage.kube.meta import Ref
from moorage.kube.node import HOSTNAME, own_label_keys
from moorage.kube.selectors import NodeSelector, Requirement, Selector
from moorage.kube.storage import (
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    reach_keys,
)
from moorage.ledger.allocation import VolumeChoice
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.placement.applicant import Applicant
from moorage.placement.rules.memo import NodeMemo
from moorage.placement.volumes.capacity import StorageCapacities
from moorage.placement.volumes.catalog import Catalog
from moorage.placement.volumes.promises import promises

_NEW = -1

_Shelf = str | tuple[str, str]
"""A free volume's class, or the namespace and name of the claim that a volume is kept for."""


class Matches(NamedTuple):
    """The volumes that a pod's unbound claims would get, on all nodes at once."""

    unserved: Mask
    out_of_space: Mask
    volumes: list[PersistentVolume]
    picks: list[tuple[PersistentVolumeClaim, Ints]]
    """For each claim, each node's index into `volumes`."""

    def on(self, row: int) -> tuple[VolumeChoice, ...]:
        if self.unserved[row]:
            return ()
        return tuple(
            VolumeChoice(claim, None if pick[row] == _NEW else self.volumes[pick[row]])
            for claim, pick in self.picks
        )


class Matcher:
    """Matches a pod's unbound claims on every node, keeping what other occupants were promised.

    The first occupant that mounts a claim decides its volume, or the node that it is made for.
    Later ones may go wherever that volume will be within reach.
    """

    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        self._catalog = catalog
        self._ledger = ledger
        self._nodes = ledger.nodes
        self._capacities = StorageCapacities(catalog, ledger)
        self._reach = NodeMemo(ledger.nodes, self._rows_matching, most=65536)
        # Most volumes belong to other claims, and a match must not look at those.
        self._volumes: dict[_Shelf, dict[str, PersistentVolume]] = {}
        self._unbounded: Counter[str] = Counter()
        """By class, the volumes that show that its provisioner's reach every node."""
        catalog.volumes.listen(self._on_volume)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None:
            shelf = self._volumes[_shelf_of(old)]
            del shelf[old.metadata.name]
            if not shelf:
                del self._volumes[_shelf_of(old)]
            self._unbounded[old.class_name] -= old.was_provisioned_for_every_node
        if new is not None:
            self._volumes.setdefault(_shelf_of(new), {})[new.metadata.name] = new
            self._unbounded[new.class_name] += new.was_provisioned_for_every_node

    def match(
        self, who: Applicant, *, preferred: Collection[Ref] = (), checks_space: bool = True
    ) -> Matches | None:
        """Smallest claim first, each takes the smallest volume that suits it, else a new one."""
        claims = [each for each in self._catalog.claims_of(who) if not each.is_bound]
        if not claims:
            return None
        shelves: list[_Shelf] = [(each.metadata.namespace, each.metadata.name) for each in claims]
        shelves += dict.fromkeys(each.class_name for each in claims)
        volumes = [each for key in shelves for each in self._volumes.get(key, {}).values()]
        volumes.sort(key=lambda each: (each.ref not in preferred, each.size_bytes))
        taken = {
            volume.metadata.name: choice.claim.metadata.uid
            for volume in volumes
            if volume.ref in self._ledger.allocated
            for _, choice in promises(self._ledger, volume.ref)
            if choice.volume
            and choice.volume.ref == volume.ref
            and self._catalog.is_unbound(choice.claim)
        }
        matches = Matches(self._nodes.nowhere(), self._nodes.nowhere(), volumes, [])
        for claim in sorted(claims, key=lambda each: each.size_bytes):
            self._serve(who, claim, taken, matches, checks_space=checks_space)
        return matches

    def single_node(self, who: Applicant) -> Mask | None:
        """Return the node for which a volume that only one node can mount is about to be made."""
        for claim in self._catalog.claims_of(who):
            if not claim.is_bound and claim.is_for_one_node and (node := self._made_for(claim)):
                return self._nodes.named((node,))
        return None

    def keys_to_share(self, claim: PersistentVolumeClaim) -> list[str]:
        """Return the labels in which the pods that mount an undecided claim must agree."""
        storage_class = self._catalog.classes.get(claim.class_name)
        if self._made_for(claim) or next(promises(self._ledger, claim.ref), None):
            return []
        if storage_class is None or not storage_class.can_provision:
            free = self._volumes.get(claim.class_name, {}).values()
            keys = [{each.key for each in volume.requirements} for volume in free]
            return sorted(set.intersection(*keys) - {"metadata.name"}) if keys else []
        rows = [self._nodes[index] for index in np.flatnonzero(self._nodes.present).tolist()]
        row = next((each for each in rows if self._has_driver(each, storage_class)), None)
        if (row := row or next(iter(rows), None)) is None:
            return []
        own = own_label_keys(row.node)
        return [HOSTNAME if k in own else k for k in self._reach_keys(claim, storage_class, row)]

    def _serve(
        self,
        who: Applicant,
        claim: PersistentVolumeClaim,
        taken: dict[str, str],
        so_far: Matches,
        *,
        checks_space: bool,
    ) -> None:
        pick, node = np.full(self._nodes.size, _NEW), self._made_for(claim)
        suitable, is_promised = ([], False) if node else _suitable(so_far.volumes, claim, taken)
        for index in reversed(suitable):
            rows = self._reach[so_far.volumes[index].spec.node_affinity.required]
            for _, earlier in so_far.picks:
                rows = rows[earlier[rows] != index]
            pick[rows] = index
        so_far.picks.append((claim, pick))
        storage_class = self._catalog.classes.get(claim.class_name)
        new, unserved, out_of_space = pick == _NEW, so_far.unserved, so_far.out_of_space
        if is_promised or storage_class is None or not storage_class.can_provision:
            unserved |= new
            return
        allowed = self._allowed_by(storage_class)
        if node and (who.is_stand_in or claim.ref in self._ledger.allocated):
            unserved |= ~(allowed & self._near(node, claim, storage_class))
            return
        if node:
            # Nothing of ours depends on the claim, so the pod can wait to see what it gets.
            allowed &= self._nodes.named((node,))
        unserved |= new & ~allowed
        if checks_space:
            out_of_space |= new & ~self._capacities.roomy(storage_class, claim)

    def _made_for(self, claim: PersistentVolumeClaim) -> str:
        """Return the node for which the claim's volume is being made, or is promised to be."""
        if not claim.metadata.uid:
            return ""
        if node := claim.metadata.annotations.get(SELECTED_NODE):
            return node
        for occupant, choice in promises(self._ledger, claim.ref):
            if choice.volume is None and choice.claim.ref == claim.ref:
                return occupant.row.name
        return ""

    def _near(self, node: str, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Mask:
        """Return the nodes that will reach a volume that is made for this one."""
        if (row := self._nodes.get(node)) is None:
            return self._nodes.nowhere()
        near = self._nodes.everywhere()
        for key in self._reach_keys(claim, storage_class, row):
            values = self._nodes.label(key).of_row
            near &= values == values[row.index]
        return near

    def _reach_keys(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, row: Row
    ) -> tuple[str, ...]:
        if self._unbounded[claim.class_name]:
            return ()
        csi_node = self._catalog.csi_node(row.node)
        return reach_keys(claim, storage_class, row.node.metadata.labels, csi_node)

    def _has_driver(self, row: Row, storage_class: StorageClass) -> bool:
        csi_node = self._catalog.csi_node(row.node)
        return csi_node is not None and csi_node.driver(storage_class.provisioner) is not None

    def _allowed_by(self, storage_class: StorageClass) -> Mask:
        terms = storage_class.allowed_topologies
        allowed = self._nodes.nowhere() if terms else self._nodes.everywhere()
        for term in terms:
            labels = [
                Requirement(each.key, "In", each.values) for each in term.match_label_expressions
            ]
            if labels:
                allowed |= self._nodes.matching(Selector(tuple(labels)))
        return allowed

    def _rows_matching(self, selector: NodeSelector | None) -> Ints:
        nodes = self._nodes
        return np.flatnonzero(
            nodes.everywhere() if selector is None else nodes.matching_any(selector)
        )


def _shelf_of(volume: PersistentVolume) -> _Shelf:
    ref = volume.spec.claim_ref
    return volume.class_name if ref is None else (ref.namespace, ref.name)


def _suitable(
    volumes: list[PersistentVolume], claim: PersistentVolumeClaim, taken: dict[str, str]
) -> tuple[list[int], bool]:
    """Return the indexes of the volumes that suit a claim, and whether one is promised to it."""
    meta, wanted, found = claim.metadata, claim.spec, []
    selector = wanted.selector.compiled() if wanted.selector else Selector()
    for index, volume in enumerate(volumes):
        offered, ref = volume.spec, volume.spec.claim_ref
        if (
            volume.class_name != claim.class_name
            or volume.size_bytes < claim.size_bytes
            or volume.metadata.deletion_timestamp
            or offered.volume_mode != wanted.volume_mode
            or offered.volume_attributes_class_name != wanted.volume_attributes_class_name
        ):
            continue
        if ref is not None:
            is_named = (ref.namespace, ref.name) == (meta.namespace, meta.name)
            if is_named and ref.uid in ("", meta.uid):
                return [index], True
        elif volume.metadata.name in taken:
            if meta.uid and taken[volume.metadata.name] == meta.uid:
                return [index], True
        elif (
            volume.status.phase == "Available"
            and selector.matches(volume.metadata.labels)
            and all(mode in offered.access_modes for mode in wanted.access_modes)
        ):
            found.append(index)
    return found, False
