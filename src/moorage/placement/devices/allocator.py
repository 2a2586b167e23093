"""Gives the claims of pods and holds their devices."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.kube.device_claims import (
    DELETE_PROTECTION,
    EXTENDED_RESOURCE_CLAIM,
    ResourceClaim,
    ResourceClaimTemplate,
)
from moorage.kube.device_slices import DeviceClass
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.node import HOSTNAME, Namespace
from moorage.kube.pod import Pod
from moorage.ledger.allocation import Allocation, ClaimChoice, Grant, PoolName
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.ledger.shape import Shapes
from moorage.placement.access import Access, AccessRegistry
from moorage.placement.allocator import Allocator
from moorage.placement.applicant import Applicant
from moorage.placement.devices.causes import Cause, Causes
from moorage.placement.devices.claims import AllocatedClaims, key_of
from moorage.placement.devices.demand import (
    Demand,
    Demands,
    ExtendedRequest,
    extended_spec,
)
from moorage.placement.devices.filters import NOT_AVAILABLE, DeviceFilter
from moorage.placement.devices.inventory import Inventory, Pool
from moorage.placement.devices.needs import Candidate, Needs, offer_of
from moorage.placement.devices.results import reach_of
from moorage.placement.devices.search import DeviceSearch, Failure
from moorage.placement.devices.usage import Usage, Uses, UsesOf, tally, unserved
from moorage.placement.devices.writer import ClaimWriter
from moorage.placement.refusal import Refusal

PER_SHARED_DEVICE = 1024
"""The most requests that a device with `allowMultipleAllocations` is thought to serve."""
_NOT_TYPICAL = Access()

_DeviceName = tuple[PoolName, str]


class DeviceAllocator(Allocator):
    """Chooses devices with a `DeviceSearch`, and has them written before their pod is bound.

    Nothing is written for a hold. Its devices only keep others away, and are chosen again after a
    restart. Until a claim or a class is seen, no pod and no other object comes here.
    """

    plugin = "DynamicResources"

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        shapes: Shapes,
        access: AccessRegistry,
        *,
        packs: bool,
    ) -> None:
        store = self._store = cluster.store
        self._ledger = ledger
        self._shapes = shapes
        self._access = access
        self.inventory = inventory = Inventory(store, ledger)
        self.claims = claims = AllocatedClaims(store, ledger, inventory)
        self.usage = usage = Usage(ledger, claims)
        self.needs = Needs(store, inventory)
        self.demands = demands = Demands(store, ledger, self.needs, claims)
        self.filter = DeviceFilter(ledger, inventory, claims, usage, demands, packs=packs)
        self.writer = ClaimWriter(cluster, ledger, inventory, claims, usage, demands)
        self._causes = Causes(ledger, usage)
        self._goes_by_templates = False
        self._is_in_use = False
        demands.on_use = self._begin
        inventory.listeners.append(self._on_devices)
        store[DeviceClass].listen(self._on_class)
        store[ResourceClaim].listen(self._on_claim)
        store[ResourceClaimTemplate].listen(self._on_template)

    def access(self, who: Applicant) -> Access | None:
        """Hold back a pod whose claim is not there, and mark one that is unlike its fellows."""
        if not who.shape.wants_devices or who.is_stand_in:
            return None
        demand = self.demands.of(who)
        if demand.waits_for and not self._goes_by_templates:
            return Access(waits_for=demand.fault or demand.waits_for)
        # The message about an error names the pod's own claim.
        options = (o for each in demand.fresh for request in each.need.requests for o in request)
        return (
            None if demand.is_typical and not any(o.has_failed for o in options) else _NOT_TYPICAL
        )

    def awaits_controller(self, who: Applicant) -> bool:
        """Whether all that the pod lacks is a claim that the claim controller is about to make."""
        demand = self.demands.of(who)
        return bool(demand.waits_for and not demand.fault)

    @contextmanager
    def by_templates(self) -> Iterator[None]:
        """For `explain`: judge a pod that has no claims yet by its templates."""
        before, self._goes_by_templates = self._goes_by_templates, True
        try:
            yield
        finally:
            self._goes_by_templates = before

    def choose(
        self, who: Applicant, row: Row, view: View, kept: Allocation | None, so_far: Allocation
    ) -> Allocation:
        if not who.shape.wants_devices:
            return so_far
        demand, own = self.demands.of(who), _devices_of(kept.claims) if kept else ()
        uses_of: UsesOf = partial(self.usage.of, view=view)
        found = self._choose(demand, row, uses_of, own, only=True) if own else None
        if found is None and (ahead := [h for _, hs in self.filter.kept_ahead(who) for h in hs]):
            minding = partial(self.usage.without, (), view=view, plus=ahead)
            found = self._choose(demand, row, minding, own)
        if found is None:
            # A pod that is gone by then leaves the other devices to those that stay.
            found = self._choose(demand, row, uses_of, own or self.kept_later(row))
        return so_far._replace(claims=found) if found else so_far

    def kept_later(self, row: Row) -> Collection[_DeviceName]:
        """Name the devices of the node's holds that have a start."""
        return _devices_of(
            c for hold in self.filter.held_ahead(row) for c in hold.allocation.claims
        )

    def topology_keys(self, pods: Sequence[tuple[Applicant, int]]) -> Iterable[str]:
        users: Counter[Ref] = Counter()
        for who, count in pods:
            for claim, _, _ in self.demands.of(who).fresh if who.shape.claims else ():
                if claim is not None:
                    users[claim] += count
        is_shared = any(count > 1 for count in users.values())
        return [HOSTNAME] if is_shared and not self.inventory.has_wide_slices else []

    def is_in_doubt(self, occupant: Occupant) -> bool:
        """Whether a hold's devices have gone, no longer suit it, or are had by one who stays."""
        standing = occupant.standing
        if not occupant.shape.wants_devices or standing is None or not standing.soon:
            return False
        demand = self.demands.of(Applicant(occupant.pod, occupant.shape))
        if demand.fault:
            # No other devices would do better.
            return False
        inner = occupant.within() if isinstance(occupant, Hold) else ()
        others = {occupant, *occupant.around(), *inner}
        uses_of = partial(self._beside, others, View.SOON)
        own = _devices_of(occupant.allocation.claims)
        return self._choose(demand, occupant.row, uses_of, own, only=True) is None

    def renew(self, who: Applicant, row: Row, view: View, kept: Allocation) -> Allocation | None:
        holds = (each for each in row.occupants if isinstance(each, Hold) and each.pod is who.pod)
        inner = dict.fromkeys(each for hold in holds for each in hold.within())
        own = _devices_of([*(c for each in inner for c in each.allocation.claims), *kept.claims])
        uses_of = partial(self._beside, inner, view)
        found = self._choose(self.demands.of(who), row, uses_of, own)
        return None if found is None else kept._replace(claims=found)

    def write(self, placed: PlacedPod, deadline: float) -> Task[str] | None:
        return self.writer.write(placed) if placed.allocation.claims else None

    def shortage(self, row: Row, staying: Collection[Occupant], holds: Sequence[Hold]) -> int:
        """Count the devices of holds with a start that would not be free beside these occupants."""

        def uses_of(pool: Pool) -> Uses:
            users = self._ledger.allocated.get(pool.name, ())
            there = [u for u in users if u in staying or (u.row is not row and u.charged.seen_soon)]
            return (tally(pool, there, self.usage.loose_on(pool.name, staying=True)),)

        claims = (each for hold in holds for each in hold.allocation.claims)
        distinct = {c.claim or id(c): c for c in claims if c.claim not in self.claims.choices}
        grants = (grant for each in distinct.values() for grant in each.grants)
        lacking = sum(bool(each.shape.claims) and not each.allocation.claims for each in holds)
        return lacking + unserved(grants, self.inventory.on(row), uses_of)

    def causes(self, who: Applicant, row: Row) -> list[Cause]:
        """Say what stops the pod's claims on a node; nothing if they can be allocated there."""
        demand = self.demands.of(who)
        if demand.fault or not isinstance(
            found := self.filter.search(demand, row, View.BOTH), Failure
        ):
            return []
        wanted = self.demands.wanted_on(demand, row)
        options = [o for each in wanted for request in each.need.requests for o in request]
        return self._causes.of(
            found, wanted[found.claim].label, self.inventory.supply(row), options
        )

    def refused(self, members: Iterable[Applicant], refusal: Refusal) -> None:
        """For each pod that fits nowhere, clear one unreserved allocation that barred a node."""
        if NOT_AVAILABLE not in refusal.nodes_by_reason:
            return
        for who in members:
            for claim, _, reach in self.demands.of(who).fixed if who.shape.wants_devices else ():
                if claim in self.claims.choices and reach is not None and self.writer.clear(claim):
                    break

    def _beside(self, others: Collection[Occupant], view: View, pool: Pool) -> Uses:
        return self.usage.without(others, pool, view, their_claims_too=True)

    def _choose(
        self,
        demand: Demand,
        row: Row,
        uses_of: UsesOf,
        own: Collection[_DeviceName],
        *,
        only: bool = False,
    ) -> tuple[ClaimChoice, ...] | None:
        """Choose the demand's devices, `own` first or `only` those; `None` if there are none."""
        labels, pack = row.node.metadata.labels, self.filter.arrange
        if demand.fault or any(
            c.reach and not c.reach.matches(row.name, labels) for c in demand.fixed
        ):
            return None

        def arrange(free: list[Candidate], uses: UsesOf) -> list[Candidate]:
            free = pack(free, uses) if pack else free
            first = [each for each in free if (each.device.pool.name, each.device.name) in own]
            return first if only else first + [each for each in free if each not in first]

        wanted = self.demands.wanted_on(demand, row)
        search = DeviceSearch(self.inventory.supply(row), uses_of, arrange if own or only else pack)
        if isinstance(picks := search.run([each.need for each in wanted]), Failure):
            return None
        choices = list(demand.fixed)
        for index, each in enumerate(wanted):
            its = [(option, *candidate) for claim, option, candidate in picks if claim == index]
            grants = [Grant(o.name, d.pool.name, d.name, o.spec.admin_access, s) for o, d, s in its]
            reach = reach_of([device for _, device, _ in its], row.name)
            choices.append(ClaimChoice(each.claim, tuple(grants), reach))
        return tuple(choices)

    def _backed_capacity(self, row: Row) -> Mapping[str, int]:
        """Count a node's devices for each extended resource that it does not advertise."""
        capacity = {}
        for resource, name in self.demands.class_by_resource.items():
            need = self.needs.of(extended_spec((ExtendedRequest("any", "", resource, name, 1),)))
            offer = offer_of(self.inventory.supply(row), need.requests[0][0])
            count = sum(1 if share is None else PER_SHARED_DEVICE for _, share in offer.matching)
            if count and not row.node.allocatable.get(resource):
                capacity[resource] = count
        return capacity

    def _begin(self) -> None:
        if not self._is_in_use:
            self._is_in_use = True
            self._access.register(None, self)
            self._ledger.occupant_listeners.append(self._on_occupant)
            self._store[Pod].listen_while(self.demands.askers, self._on_pod)
            self._store[Namespace].listen(self._on_namespace)

    def _on_devices(self, rows: Iterable[Row]) -> None:
        for row in rows:
            if row.presence is Presence.ABSENT:
                continue
            if self._ledger.backed_capacity is not None:
                self._ledger.describe_again(row)
            else:
                self._ledger.announce(row)

    def _on_class(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if old is not None and new is not None and old.spec == new.spec:
            return
        self._begin()
        by_name = sorted(
            self._store[DeviceClass], key=lambda each: each.metadata.name, reverse=True
        )
        # The newest class wins, and among those of one age the first by name.
        backing = {
            each.spec.extended_resource_name: each.metadata.name
            for each in sorted(by_name, key=lambda each: each.metadata.created_at)
            if each.spec.extended_resource_name
        }
        self.demands.class_by_resource = backing
        self._shapes.back_by_devices(backing.keys())
        self._ledger.backed_resources = backing.keys()
        if backing:
            self._ledger.backed_capacity = self._backed_capacity
        self.needs.forget()
        self.filter.forget()
        self.inventory.forget()
        self._access.changed(list(self.demands.askers))

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        claim = new or old
        assert claim is not None
        self._begin()
        meta, owner = claim.metadata, claim.metadata.controller
        key = key_of(meta.namespace, meta.name)
        self._wake(key)
        if owner is not None and owner.uid in self._ledger.pods:
            return
        if owner is not None:
            self._access.changed((owner.uid,))
        is_written = DELETE_PROTECTION in meta.finalizers or claim.status.reserved_for
        if new is not None and (is_written or EXTENDED_RESOURCE_CLAIM in meta.annotations):
            self.writer.to_review.add(key)

    def _on_template(
        self, old: ResourceClaimTemplate | None, new: ResourceClaimTemplate | None
    ) -> None:
        if old is None or new is None or old.spec != new.spec:
            self._wake_for(new or old)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if old is None or new is None or old.metadata.labels != new.metadata.labels:
            self._wake_for(new or old)

    def _wake_for(self, changed: ApiObject | None) -> None:
        assert changed is not None
        self._wake(changed.ref._replace(uid=""))

    def _wake(self, ref: Ref) -> None:
        if ref in self.demands.askers_of:
            self._access.changed(list(self.demands.askers_of[ref]))
        if ref in self.demands.looked_up:
            # Whoever has a stand-in waits for room, and listens to nodes.
            del self.demands.looked_up[ref]
            for row in list(self._ledger.nodes):
                self._ledger.announce(row)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None or (uid := old.metadata.uid) not in self.demands.askers:
            return
        if new is None or new.spec.node_name:
            self.demands.forget(uid)
        elif old.status.resource_claim_statuses != new.status.resource_claim_statuses:
            self._access.changed((uid,))

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if not (choices := occupant.allocation.claims):
            return
        standing, ledger = occupant.standing, self._ledger
        is_given_up = standing is None and type(occupant) is PlacedPod
        for claim, _, _ in choices:
            if claim is not None and is_given_up and not occupant.pod.spec.node_name:
                self.writer.give_up(claim)
            if claim in self.demands.askers_of and (before is None or standing is None):
                # Where the claim is to be, or that it has no place any more, is news to them.
                self._access.changed(
                    [u for u in self.demands.askers_of[claim] if u != occupant.pod.metadata.uid]
                )
        if (
            before is not None and before.soon and not (standing and standing.soon)
        ) or not standing:
            pools = filter(None, (self.inventory.pool(p) for each in choices for p in each.pools))
            wide = (r for each in pools if each.is_wide for r in self.inventory.rows_of(each.name))
            for row in dict.fromkeys(wide):
                ledger.announce(row)


def _devices_of(choices: Iterable[ClaimChoice]) -> set[_DeviceName]:
    return {(grant.pool, grant.device) for each in choices for grant in each.grants}
