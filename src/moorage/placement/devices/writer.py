"""Writes claims before their pods are bound, and takes that back for pods that stay unbound.

Each claim has one task at a time, which no rollback cancels. So a write in doubt is always seen
through, and its devices count until then.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Future, Task, Until
from moorage.cluster.work import WorkQueue
from moorage.kube.device_claims import (
    DELETE_PROTECTION,
    EXTENDED_RESOURCE_CLAIM,
    Consumer,
    ResourceClaim,
)
from moorage.kube.device_slices import DeviceClass
from moorage.kube.encode import to_json
from moorage.kube.meta import Json, Ref
from moorage.kube.pod import Pod
from moorage.kube.writes import Create, Delete, Outcome, Patch, Read, Result
from moorage.ledger.allocation import ClaimChoice
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import PlacedPod
from moorage.placement.devices.attaching import await_conditions
from moorage.placement.devices.claims import AllocatedClaims
from moorage.placement.devices.demand import ClaimDemands
from moorage.placement.devices.extended import (
    ExtendedRequest,
    backed_on,
    extended_claim_of,
    extended_requests,
    extended_spec,
)
from moorage.placement.devices.inventory import DeviceInventory, Pool
from moorage.placement.devices.results import allocation_json
from moorage.placement.devices.usage import DeviceUsage, Uses, tally, unserved

_MOST_FAILURES = 10


class _Asking(NamedTuple):
    """A seated pod that waits to be in a claim's `reservedFor`."""

    placed: PlacedPod
    choice: ClaimChoice
    fault: Future[str]


class ResourceClaimWriter:
    """Allocates and reserves claims. As a stage, it gives back what unbound pods have of them."""

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        inventory: DeviceInventory,
        allocated: AllocatedClaims,
        usage: DeviceUsage,
        demands: ClaimDemands,
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._inventory = inventory
        self._allocated = allocated
        self._usage = usage
        self._demands = demands
        self._claims = cluster.store[ResourceClaim]
        self._pods = cluster.store[Pod]
        self.to_review: WorkQueue[Ref] = WorkQueue(cluster.clock)
        """The claims that may have something to give back."""
        self._barring: set[Ref] = set()
        """The claims to deallocate, as their devices keep a pod from the nodes that fit it."""
        self._written: set[Ref] = set()
        """The claims that were written for pods that have been given up since."""
        self._asking: dict[Ref, list[_Asking]] = {}
        self._busy: set[Ref] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self.to_review)

    def step(self) -> None:
        for key in self.to_review.take():
            if key not in self._busy:
                self._start(key)

    def give_up(self, key: Ref) -> None:
        """Note that a pod which was seated with this claim is not going to be bound."""
        self._written.add(key)
        self.to_review.add(key)

    def forget(self, key: Ref) -> None:
        """Drop what was to be done for a claim that is gone."""
        self.to_review.discard(key)
        self._written.discard(key)
        self._barring.discard(key)

    def clear(self, key: Ref) -> bool:
        """Deallocate a claim that no pod has reserved. Return whether this is such a one."""
        if (claim := self._claims.find(key)) is None or claim.status.reserved_for:
            return False
        self._barring.add(key)
        self.give_up(key)
        return True

    def write(self, placed: PlacedPod) -> Task[str]:
        """Have all the pod's claims allocated, reserved and ready. Return what went wrong."""
        choices = [each for each in placed.allocation.claims if each.claim is not None]
        if len(choices) < len(placed.allocation.claims):
            return "its ResourceClaim is not created yet"
        faults = [self._ask(placed, each) for each in choices]
        for future in faults:
            if fault := (yield from future):
                return fault
        for choice in choices:
            assert choice.claim is not None
            if fault := (yield from await_conditions(self._cluster, choice.claim)):
                return fault
        return ""

    def _ask(self, placed: PlacedPod, choice: ClaimChoice) -> Future[str]:
        assert choice.claim is not None
        asking = _Asking(placed, choice, Future())
        self._asking.setdefault(choice.claim, []).append(asking)
        if choice.claim not in self._busy:
            self._start(choice.claim)
        return asking.fault

    def _start(self, key: Ref) -> None:
        self._busy.add(key)
        self._cluster.tasks.start(self._work(key), doing="write ResourceClaim", about=key)

    def _work(self, key: Ref) -> Task[None]:
        batch: list[_Asking] = []
        try:
            while True:
                if batch := self._asking.pop(key, []):
                    fault = yield from self._persist(partial(self._next_for, key, batch))
                    for each in batch:
                        each.fault.settle(fault and f"ResourceClaim {key}: {fault}")
                    continue
                fault = yield from self._persist(partial(self._next_to_give_back, key))
                if key not in self._asking:
                    break
            if fault:
                self.to_review.add_at(self._cluster.clock.now + 60, key)
            else:
                self._written.discard(key)
                self._barring.discard(key)
        finally:
            self._busy.discard(key)
            for each in (*batch, *self._asking.pop(key, ())):
                each.fault.settle("a fault in moorage")

    def _persist(self, next_write: Callable[[], Task[Outcome] | str]) -> Task[str]:
        """Make the writes that `next_write` asks for, until it names a fault or none."""
        clock, failures = self._cluster.clock, 0
        while not isinstance(task := next_write(), str):
            outcome = yield from task
            # A write that is done and changes nothing must not be sent for ever either.
            failures += 1
            may_work = outcome.is_transient or outcome.result in (Result.DONE, Result.CONFLICT)
            if not may_work or failures > _MOST_FAILURES:
                return f"cannot write it: {outcome.message or 'the API server drops a field'}"
            if outcome.is_transient:
                yield Until(clock.now + backoff_seconds(failures, longest=10))
        return task

    def _next_for(self, key: Ref, batch: list[_Asking]) -> Task[Outcome] | str:
        """Return the next write that these pods need; if there is none, what went wrong."""
        if not (seated := [each for each in batch if each.placed.standing is not None]):
            return ""
        placed, choice, _ = seated[0]
        pod = self._pods.find(placed.pod.ref) or placed.pod
        extended: tuple[ExtendedRequest, ...] = ()
        if placed.shape.is_backed:
            asked = extended_requests(pod.spec, self._demands.class_by_resource)
            extended = backed_on(asked, placed.row)
            extended = extended if extended and key == extended_claim_of(pod) else ()
        if (claim := self._claims.find(key)) is None:
            return self._create(key, pod, extended) if extended else "it was deleted"
        meta, status = claim.metadata, claim.status
        if meta.deletion_timestamp is not None:
            return "it is being deleted"
        known = {each.uid for each in status.reserved_for}
        pods = [each.placed.pod.metadata for each in seated]
        new = [Consumer("", "pods", p.name, p.uid) for p in pods if p.uid not in known]
        reserving = {"reservedFor": to_json((*status.reserved_for, *new))}
        if status.allocation is None:
            return self._allocate(claim, placed, choice, reserving)
        if not all(_is_same(self._allocated.choices[key], each.choice) for each in seated):
            return "it was allocated elsewhere meanwhile"
        if new:
            return self._patch(claim, {"status": reserving}, "status")
        if extended and pod.status.extended_resource_claim_status is None:
            return self._name_in_pod(pod, key, extended)
        return ""

    def _allocate(
        self, claim: ResourceClaim, placed: PlacedPod, choice: ClaimChoice, reserving: Json
    ) -> Task[Outcome] | str:
        if DELETE_PROTECTION not in (finalizers := claim.metadata.finalizers):
            return self._patch(
                claim, {"metadata": {"finalizers": [*finalizers, DELETE_PROTECTION]}}
            )
        on_node = {(each.pool.name, each.name): each for each in self._inventory.on(placed.row)}
        devices = [on_node[at] for g in choice.grants if (at := (g.pool, g.device)) in on_node]
        if unserved(choice.grants, devices, partial(self._given_to_others, choice)):
            return "one of its devices has gone, or was allocated to another claim meanwhile"
        classes, now = self._cluster.store[DeviceClass], self._cluster.clock.now
        if (allocation := allocation_json(claim, choice, devices, classes, now)) is None:
            return "it was replaced by one with other requests"
        return self._sending(claim, choice, {"status": {"allocation": allocation, **reserving}})

    def _given_to_others(self, choice: ClaimChoice, pool: Pool) -> Uses:
        users = self._ledger.allocated.get(pool.name, ())
        bound = [each for each in users if type(each) is PlacedPod and each.pod.spec.node_name]
        return (tally(pool, bound, self._usage.loose_on(pool.name, staying=False)),)

    def _sending(self, claim: ResourceClaim, choice: ClaimChoice, body: Json) -> Task[Outcome]:
        assert choice.claim is not None
        self._allocated.note_sent(choice.claim, choice)
        try:
            return (yield from self._patch(claim, body, "status"))
        finally:
            self._allocated.note_sent(choice.claim, None)

    def _patch(
        self, claim: ResourceClaim, body: Json, subresource: Literal["", "status"] = ""
    ) -> Task[Outcome]:
        """Patch this very version. Once there is another, a write in doubt can land no more."""
        version = claim.metadata.resource_version
        outcome = yield from self._cluster.sure_writes.send_until_known(
            Patch(claim.ref, body, subresource, version),
            lambda found: found is None or found.metadata.resource_version != version,
        )
        if outcome.result is Result.CONFLICT and self._claims.find(claim.ref) is claim:
            yield Read(claim.ref)
        return outcome

    def _create(self, key: Ref, pod: Pod, requests: tuple[ExtendedRequest, ...]) -> Task[Outcome]:
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.metadata.name}
        owner_flags = {"uid": pod.metadata.uid, "controller": True, "blockOwnerDeletion": True}
        body = {
            "apiVersion": ResourceClaim.KIND.api_version(),
            "kind": ResourceClaim.KIND.name,
            "metadata": {
                "name": key.name,
                "namespace": key.namespace,
                "annotations": {EXTENDED_RESOURCE_CLAIM: "true"},
                "ownerReferences": [{**owner, **owner_flags}],
            },
            "spec": to_json(extended_spec(requests), required=("allocationMode", "count")),
        }
        outcome: Outcome = yield Create(ResourceClaim.KIND, body)
        if outcome.result is Result.CONFLICT and self._claims.find(key) is None:
            # An earlier Create has landed after all, and the watch will bring it.
            yield from self._cluster.sure_writes.await_change(key, self._cluster.clock.now + 1)
        return outcome

    def _name_in_pod(
        self, pod: Pod, key: Ref | None, requests: tuple[ExtendedRequest, ...] = ()
    ) -> Task[Outcome]:
        mappings = [
            {"containerName": container, "resourceName": each.resource, "requestName": each.name}
            for each in requests
            for container in each.containers
        ]
        named = key and {"resourceClaimName": key.name, "requestMappings": mappings}
        patch = Patch(pod.ref, {"status": {"extendedResourceClaimStatus": named}}, "status")
        return self._cluster.sure_writes.send_until_known(
            patch,
            lambda found: (
                found is None
                or (found.status.extended_resource_claim_status is None) == (key is None)
            ),
        )

    def _next_to_give_back(self, key: Ref) -> Task[Outcome] | str:
        """Return the next write that undoes what was done for pods that stay unbound, if any."""
        if (claim := self._claims.find(key)) is None or key in self._asking:
            return ""
        meta, status, pod_of = claim.metadata, claim.status, self._allocated.consumer_pod
        owner = meta.controller
        own = pod_of(meta.namespace, Consumer("", "pods", owner.name, owner.uid)) if owner else None
        is_wanted = any(type(each) is PlacedPod for each in self._ledger.allocated.get(key, ()))
        is_extended = EXTENDED_RESOURCE_CLAIM in meta.annotations and self._is_unseated(own)
        if is_extended and own and own.status.extended_resource_claim_status is not None:
            return self._name_in_pod(own, None)
        kept = [c for c in status.reserved_for if not self._is_unseated(pod_of(meta.namespace, c))]
        has_left = len(kept) < len(status.reserved_for)
        is_protected = DELETE_PROTECTION in meta.finalizers
        is_idle = not (kept or is_wanted)
        if status.allocation and is_idle and ((has_left and is_protected) or key in self._barring):
            cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
            return self._patch(claim, {"status": cleared}, "status")
        if has_left:
            return self._patch(
                claim, {"status": {"reservedFor": to_json(tuple(kept)) or None}}, "status"
            )
        if status.allocation is not None or not is_idle:
            return ""
        if is_protected and (key in self._written or self._is_unseated(own) or self._is_named(key)):
            others = [each for each in meta.finalizers if each != DELETE_PROTECTION]
            return self._patch(claim, {"metadata": {"finalizers": others or None}})
        return self._delete(claim) if is_extended and meta.deletion_timestamp is None else ""

    def _delete(self, claim: ResourceClaim) -> Task[Outcome]:
        writes = self._cluster.sure_writes
        outcome = yield from writes.send_until_known(Delete(claim.ref), lambda found: not found)
        if outcome.result is Result.DONE and self._claims.find(claim.ref) is claim:
            yield from writes.await_change(claim.ref, self._cluster.clock.now + 10)
        return outcome

    def _is_named(self, key: Ref) -> bool:
        """Whether a pod that moorage has tried to place names the claim."""
        return key in self._demands.askers_of

    def _is_unseated(self, pod: Pod | None) -> bool:
        """Whether this is a pending pod of ours that is not on its way to a node."""
        return (
            pod is not None
            and not pod.spec.node_name
            and pod.metadata.uid not in self._ledger.pods
            and self._allocated.serves(pod.spec.scheduler_name)
        )


def _is_same(one: ClaimChoice, other: ClaimChoice) -> bool:
    """Whether two choices have the same devices. Writing a share may have rounded it."""
    ones, others = ([(g.request, g.pool, g.device) for g in each.grants] for each in (one, other))
    return one.reach == other.reach and ones == others
