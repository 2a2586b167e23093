"""Finds volumes for `WaitForFirstConsumer` claims: ones that exist, or ones to provision."""

from typing import NamedTuple

import numpy as np

from moorage.kube.selectors import NodeSelector, Requirement, Selector
from moorage.kube.storage import (
    NO_PROVISIONER,
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from moorage.ledger.allocation import VolumeChoice
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.ledger import Ledger
from moorage.placement.applicant import Applicant
from moorage.placement.rules.memo import NodeMemo
from moorage.placement.volumes.catalog import Catalog

_NEW = -1

_Shelf = str | tuple[str, str]
"""A free volume's class, or the namespace and name of the claim that a volume is kept for."""


class Matches(NamedTuple):
    """For all nodes at once."""

    unserved: Mask
    out_of_space: Mask
    volumes: list[PersistentVolume]
    picks: list[tuple[PersistentVolumeClaim, Ints]]
    """For each claim, each node's index into `volumes`."""

    def on(self, row: int) -> tuple[VolumeChoice, ...]:
        return tuple(
            VolumeChoice(claim, None if pick[row] == _NEW else self.volumes[pick[row]])
            for claim, pick in self.picks
        )


class Matcher:
    def __init__(self, catalog: Catalog, ledger: Ledger) -> None:
        nodes = ledger.nodes
        self._ledger = ledger
        self.catalog = catalog
        self._nodes = nodes
        self._reach = NodeMemo(nodes, self._rows_matching, most=65536)
        # Most volumes belong to other claims, and a match must not look at those.
        self._volumes: dict[_Shelf, dict[str, PersistentVolume]] = {}
        catalog.volumes.listen(self._on_volume)

    def _on_volume(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if old is not None:
            shelf = self._volumes[_shelf_of(old)]
            del shelf[old.metadata.name]
            if not shelf:
                del self._volumes[_shelf_of(old)]
        if new is not None:
            self._volumes.setdefault(_shelf_of(new), {})[new.metadata.name] = new

    def match(self, who: Applicant) -> Matches | None:
        """Smallest claim first, each takes the smallest volume that suits it, else a new one."""
        claims = [each for each in self.catalog.claims_of(who) if not each.is_bound]
        if not claims:
            return None
        shelves: list[_Shelf] = [(each.metadata.namespace, each.metadata.name) for each in claims]
        shelves += dict.fromkeys(each.class_name for each in claims)
        volumes = [each for key in shelves for each in self._volumes.get(key, {}).values()]
        volumes.sort(key=lambda each: each.size_bytes)
        allocated = self._ledger.allocated
        taken = {
            volume.metadata.name: choice.claim.metadata.uid
            for volume in volumes
            for occupant in allocated.get(volume.ref, ())
            for choice in occupant.allocation.volumes
            if choice.volume and choice.volume.ref == volume.ref
        }
        matches = Matches(self._nodes.nowhere(), self._nodes.nowhere(), volumes, [])
        for claim in sorted(claims, key=lambda each: each.size_bytes):
            node = claim.metadata.annotations.get(SELECTED_NODE)
            for occupant in allocated.get(claim.ref, ()):
                if any(c.ref == claim.ref and not v for c, v in occupant.allocation.volumes):
                    node = occupant.row.name
            self._serve(claim, node, taken, matches)
        return matches

    def _serve(
        self, claim: PersistentVolumeClaim, node: str | None, taken: dict[str, str], so_far: Matches
    ) -> None:
        pick = np.full(self._nodes.size, _NEW)
        suitable, is_promised = ([], False) if node else _suitable(so_far.volumes, claim, taken)
        for index in reversed(suitable):
            rows = self._reach[so_far.volumes[index].spec.node_affinity.required]
            for _, earlier in so_far.picks:
                rows = rows[earlier[rows] != index]
            pick[rows] = index
        so_far.picks.append((claim, pick))
        storage_class = self.catalog.classes.get(claim.class_name)
        new, unserved, out_of_space = pick == _NEW, so_far.unserved, so_far.out_of_space
        if (
            is_promised
            or storage_class is None
            or storage_class.provisioner in ("", NO_PROVISIONER)
        ):
            unserved |= new
            return
        allowed = self._allowed_by(storage_class)
        if node:
            allowed &= self._nodes.named((node,))
        unserved |= new & ~allowed
        out_of_space |= new & ~self._with_space(storage_class, claim)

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

    def _with_space(self, storage_class: StorageClass, claim: PersistentVolumeClaim) -> Mask:
        driver = self.catalog.drivers.get(storage_class.provisioner)
        if driver is None or not driver.spec.storage_capacity or not claim.size_bytes:
            return self._nodes.everywhere()
        roomy = self._nodes.nowhere()
        for each in self.catalog.capacities:
            if (
                each.storage_class_name == claim.class_name
                and each.node_topology is not None
                and each.largest_bytes >= claim.size_bytes
            ):
                roomy[self._reach[each.node_topology.compiled()]] = True
        return roomy

    def _rows_matching(self, selector: NodeSelector | Selector | None) -> Ints:
        if isinstance(selector, NodeSelector):
            return np.flatnonzero(self._nodes.matching_any(selector))
        return np.flatnonzero(self._nodes.matching(selector or Selector()))


def _shelf_of(volume: PersistentVolume) -> _Shelf:
    ref = volume.spec.claim_ref
    return volume.class_name if ref is None else (ref.namespace, ref.name)


def _suitable(
    volumes: list[PersistentVolume], claim: PersistentVolumeClaim, taken: dict[str, str]
) -> tuple[list[int], bool]:
    """Their indexes, and whether it is the one volume that is promised to this claim."""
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
            if (ref.namespace, ref.name) == (meta.namespace, meta.name) and ref.uid in (
                "",
                meta.uid,
            ):
                return [index], True
        elif volume.metadata.name in taken:
            if taken[volume.metadata.name] == meta.uid:
                return [index], True
        elif (
            volume.status.phase == "Available"
            and selector.matches(volume.metadata.labels)
            and all(mode in offered.access_modes for mode in wanted.access_modes)
        ):
            found.append(index)
    return found, False
