"""Passes changes to classes, slices, claims and templates on to those who wait for them."""

from collections.abc import Iterable

from moorage.cluster.store import Store
from moorage.kube.device_claims import (
    DELETE_PROTECTION,
    EXTENDED_RESOURCE_CLAIM,
    ResourceClaim,
    ResourceClaimTemplate,
)
from moorage.kube.device_slices import DeviceClass, class_behind
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Occupant, PlacedPod, Standing
from moorage.ledger.shape import Shapes
from moorage.placement.access import AccessGiver, AccessRegistry
from moorage.placement.devices.claims import key_of
from moorage.placement.devices.demand import ClaimDemands
from moorage.placement.devices.extended import PER_SHARED_DEVICE, any_of_class
from moorage.placement.devices.filters import DeviceFilter
from moorage.placement.devices.inventory import DeviceInventory
from moorage.placement.devices.needs import Needs, offer_of
from moorage.placement.devices.writer import ResourceClaimWriter


class DeviceNews:
    """Wakes pods by their access, and everybody else by announcing nodes.

    It listens to pods and occupants only once a claim or a class has been seen or asked for.
    """

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        shapes: Shapes,
        access: AccessRegistry,
        *,
        giver: AccessGiver,
        inventory: DeviceInventory,
        needs: Needs,
        demands: ClaimDemands,
        device_filter: DeviceFilter,
        writer: ResourceClaimWriter,
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._shapes = shapes
        self._access = access
        self._giver = giver
        self._inventory = inventory
        self._needs = needs
        self._demands = demands
        self._filter = device_filter
        self._writer = writer
        self._is_in_use = False
        self._ever_backed: set[str] = set()
        demands.on_use = self._begin
        inventory.listeners.append(self._on_devices)
        store[DeviceClass].listen(self._on_class)
        store[ResourceClaim].listen(self._on_claim)
        store[ResourceClaimTemplate].listen(self._on_template)

    def _backed_capacity(self, row: Row) -> dict[str, int]:
        """Count a node's devices for each extended resource that it does not advertise."""
        capacity = {}
        for resource, name in self._demands.class_by_resource.items():
            need = self._needs.of(any_of_class(name))
            offer = offer_of(self._inventory.supply(row), need.requests[0][0])
            count = sum(1 if share is None else PER_SHARED_DEVICE for _, share in offer.matching)
            if count and not row.node.allocatable.get(resource):
                capacity[resource] = count
        return capacity

    def _begin(self) -> None:
        if not self._is_in_use:
            self._is_in_use = True
            self._access.register(None, self._giver)
            self._ledger.occupant_listeners.append(self._on_occupant)
            self._store[Pod].listen_while(self._demands.askers, self._on_pod)
            self._store[Namespace].listen(self._on_namespace)

    def _on_devices(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.presence is Presence.ABSENT:
                continue
            counted = {name: row.capacity.get(name, 0) for name in self._ever_backed}
            own = {name: row.node.allocatable.get(name, 0) for name in self._ever_backed}
            if counted != own | self._backed_capacity(row):
                self._ledger.describe_again(row)
            else:
                self._ledger.announce(row)

    def _on_class(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if old is not None and new is not None and old.spec == new.spec:
            return
        self._begin()
        classes = self._store[DeviceClass]
        resources = sorted({each.spec.extended_resource_name for each in classes} - {""})
        backing = {
            each: found.metadata.name
            for each in resources
            if (found := class_behind(each, classes))
        }
        self._demands.class_by_resource = backing
        self._shapes.back_by_devices(backing.keys())
        self._ledger.backed_resources = backing.keys()
        self._ever_backed.update(backing)
        if backing:
            self._ledger.backed_capacity = self._backed_capacity
        self._needs.forget()
        self._filter.forget()
        self._inventory.forget()
        self._access.changed(list(self._demands.askers))

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        claim = new or old
        assert claim is not None
        self._begin()
        meta, owner = claim.metadata, claim.metadata.controller
        key = key_of(meta.namespace, meta.name)
        self._wake(key)
        if new is None:
            self._writer.forget(key)
        if owner is not None and owner.uid in self._ledger.pods:
            return
        if owner is not None:
            self._access.changed((owner.uid,))
        is_written = DELETE_PROTECTION in meta.finalizers or claim.status.reserved_for
        if new is not None and (is_written or EXTENDED_RESOURCE_CLAIM in meta.annotations):
            self._writer.to_review.add(key)

    def _on_template(
        self, old: ResourceClaimTemplate | None, new: ResourceClaimTemplate | None
    ) -> None:
        if new is None and old is not None:
            self._demands.looked_up.pop(old.ref._replace(uid=""), None)
        elif old is None or new is None or old.spec != new.spec:
            self._wake_for(new)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if old is None or new is None or old.metadata.labels != new.metadata.labels:
            self._wake_for(new or old)

    def _wake_for(self, changed: ApiObject | None) -> None:
        assert changed is not None
        self._wake(changed.ref._replace(uid=""))

    def _wake(self, ref: Ref) -> None:
        if ref in self._demands.askers_of:
            self._access.changed(list(self._demands.askers_of[ref]))
        if ref in self._demands.looked_up:
            # Whoever has a stand-in waits for room, and listens to nodes.
            del self._demands.looked_up[ref]
            for row in list(self._ledger.nodes):
                self._ledger.announce(row)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (uid := old.metadata.uid) not in self._demands.askers:
            return
        if new is None or new.spec.node_name:
            self._demands.forget(uid)
        elif old.status.resource_claim_statuses != new.status.resource_claim_statuses:
            self._access.changed((uid,))

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if not (choices := occupant.allocation.claims):
            return
        standing, ledger = occupant.standing, self._ledger
        is_given_up = standing is None and type(occupant) is PlacedPod
        for claim, _, _ in choices:
            if claim is not None and is_given_up and not occupant.pod.spec.node_name:
                self._writer.give_up(claim)
            if claim in self._demands.askers_of and (before is None or standing is None):
                # Where the claim is to be, or that it has no place any more, is news to them.
                self._access.changed(
                    [u for u in self._demands.askers_of[claim] if u != occupant.pod.metadata.uid]
                )
        if standing is None or (before is not None and before.soon and not standing.soon):
            pools = filter(None, (self._inventory.pool(p) for each in choices for p in each.pools))
            wide = (r for each in pools if each.is_wide for r in self._inventory.rows_of(each.name))
            for row in dict.fromkeys(wide):
                ledger.announce(row)
