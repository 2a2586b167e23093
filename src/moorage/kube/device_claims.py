"""Dynamic Resource Allocation's demand: ResourceClaims, their templates and their allocations."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from moorage.kube.conditions import Condition
from moorage.kube.device_slices import (
    DeviceSelector,
    DeviceTaint,
    amount_of,
    check_selectors,
    dra_kind,
)
from moorage.kube.errors import BadValue, in_field
from moorage.kube.meta import ApiObject, Fields, Json, ObjectMeta
from moorage.kube.pod import Pod, PodResourceClaim
from moorage.kube.quantity import Quantity
from moorage.kube.selectors import NodeSelector

DELETE_PROTECTION = "resource.kubernetes.io/delete-protection"
ADMIN_ACCESS = "resource.kubernetes.io/admin-access"
POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"
IN_PLACE_OF = "in place of"
"""See `in_place_of`. No object of an API server can have an annotation with this key."""

MOST_REQUESTS = 32
MOST_ALLOCATED = 32
MOST_ALTERNATIVES = 8
MOST_CONSUMERS = 256


class DeviceToleration(Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: DeviceTaint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or self.value == taint.value


class CapacityRequirements(Fields, frozen=True):
    requests: dict[str, Quantity] = {}


class ExactRequest(Fields, frozen=True):
    """A request's `exactly`, or one of its alternatives, which alone have a name."""

    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: CapacityRequirements = CapacityRequirements()


class DeviceRequest(Fields, frozen=True):
    name: str
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> tuple[ExactRequest, ...]:
        return (self.exactly,) if self.exactly else self.first_available

    def check(self) -> None:
        if (self.exactly is None) == (not self.first_available):
            raise BadValue("set just one of exactly and firstAvailable")
        if len(self.first_available) > MOST_ALTERNATIVES:
            raise BadValue(f"keep at most {MOST_ALTERNATIVES} alternatives", "firstAvailable")
        for index, each in enumerate(self.alternatives):
            with in_field("exactly" if self.exactly else f"firstAvailable[{index}]"):
                check_selectors(each.selectors, "selectors")
                with in_field("capacity.requests"):
                    if any(amount_of(amount) < 0 for amount in each.capacity.requests.values()):
                        raise BadValue("an amount is negative; use zero or more")


class DeviceConstraint(Fields, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class DeviceClaim(Fields, frozen=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[Json, ...] = ()


class ResourceClaimSpec(Fields, frozen=True):
    devices: DeviceClaim = DeviceClaim()

    def check(self, path: str) -> None:
        requests, constraints = self.devices.requests, self.devices.constraints
        if max(len(requests), len(constraints)) > MOST_REQUESTS:
            raise BadValue(f"keep at most {MOST_REQUESTS} requests, and as many constraints", path)
        if len({each.name for each in requests}) < len(requests):
            raise BadValue("two have the same name; rename one", f"{path}.devices.requests")
        for index, request in enumerate(requests):
            with in_field(f"{path}.devices.requests[{index}]"):
                request.check()
        for index, constraint in enumerate(constraints):
            if bool(constraint.match_attribute) == bool(constraint.distinct_attribute):
                raise BadValue(
                    "set just one of matchAttribute and distinctAttribute",
                    f"{path}.devices.constraints[{index}]",
                )


class DeviceResult(Fields, frozen=True):
    """One device that a claim was given, for one of its requests."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, Quantity] = {}


class DeviceResults(Fields, frozen=True):
    results: tuple[DeviceResult, ...] = ()


class AllocationResult(Fields, frozen=True):
    devices: DeviceResults = DeviceResults()
    node_selector: NodeSelector | None = None
    allocation_timestamp: datetime | None = None


class Consumer(Fields, frozen=True):
    """An entry of `reservedFor`."""

    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class AllocatedDeviceStatus(Fields, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str = field(default="", name="shareID")
    conditions: tuple[Condition, ...] = ()


class ResourceClaimStatus(Fields, frozen=True):
    allocation: AllocationResult | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[AllocatedDeviceStatus, ...] = ()


class ResourceClaim(ApiObject, frozen=True):
    KIND = dra_kind("ResourceClaim", "resourceclaims", namespaced=True, versions=("v1",))

    spec: ResourceClaimSpec = ResourceClaimSpec()
    status: ResourceClaimStatus = ResourceClaimStatus()

    @property
    def results(self) -> tuple[DeviceResult, ...]:
        return self.status.allocation.devices.results if self.status.allocation else ()

    def check(self) -> None:
        self.spec.check("spec")
        with in_field("status.allocation.devices.results"):
            for result in self.results:
                for amount in result.consumed_capacity.values():
                    amount_of(amount)


class ResourceClaimTemplateSpec(Fields, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: ResourceClaimSpec = ResourceClaimSpec()


class ResourceClaimTemplate(ApiObject, frozen=True):
    KIND = dra_kind(
        "ResourceClaimTemplate", "resourceclaimtemplates", namespaced=True, versions=("v1",)
    )

    spec: ResourceClaimTemplateSpec = ResourceClaimTemplateSpec()

    def check(self) -> None:
        self.spec.spec.check("spec.spec")


def in_place_of(pod: Pod, uid: str) -> Pod:
    """Mark a pod in memory as the replacement of another, whose claims it will find cleared."""
    if not any(each.resource_claim_name for each in pod.spec.resource_claims):
        return pod
    annotations = {**pod.metadata.annotations, IN_PLACE_OF: uid}
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations))


def claim_name_of(pod: Pod, entry: PodResourceClaim) -> str | None:
    """Name an entry's claim. It is `None` until one is made, and empty if none is needed."""
    if entry.resource_claim_name:
        return entry.resource_claim_name
    for status in pod.status.resource_claim_statuses:
        if status.name == entry.name:
            return status.resource_claim_name
    return None
