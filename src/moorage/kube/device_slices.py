"""Dynamic Resource Allocation's supply: devices, their slices, classes and taint rules."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from typing import Annotated

from msgspec import Meta

from moorage.kube.errors import BadValue, in_field
from moorage.kube.meta import ApiObject, Crd, Fields, Json, Kind
from moorage.kube.quantity import Quantity, parse_number
from moorage.kube.selectors import NodeSelector

GROUP = "resource.k8s.io"
CLASS_RESOURCE_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a class's name after it, the extended resource that every class stands behind."""

MOST_DEVICES_IN_SLICE = 128
MOST_SELECTORS = 32
LONGEST_EXPRESSION = 10 * 1024


def dra_kind(name: str, plural: str, *, namespaced: bool, versions: tuple[str, ...]) -> Kind:
    """Make a kind of this API group, which a cluster may lack."""
    return Kind(GROUP, name, plural, versions, namespaced, custom=True, crd=Crd(is_gated=True))


@lru_cache(maxsize=4096)
def amount_of(quantity: Quantity) -> int | Fraction:
    """Return a quantity exactly. Raises `BadValue`."""
    exact = parse_number(quantity)
    return exact.numerator if exact.denominator == 1 else exact


class Expression(Fields, frozen=True):
    expression: str = ""


class DeviceSelector(Fields, frozen=True):
    cel: Expression = Expression()


def check_selectors(selectors: tuple[DeviceSelector, ...], path: str) -> None:
    if len(selectors) > MOST_SELECTORS:
        raise BadValue(f"there are {len(selectors)}; keep at most {MOST_SELECTORS}", path)
    for index, selector in enumerate(selectors):
        if not 0 < len(selector.cel.expression.encode()) <= LONGEST_EXPRESSION:
            raise BadValue("write an expression of at most 10 KiB", f"{path}[{index}].cel")


class DeviceClassSpec(Fields, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[Json, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(ApiObject, frozen=True):
    KIND = dra_kind("DeviceClass", "deviceclasses", namespaced=False, versions=("v1",))

    spec: DeviceClassSpec = DeviceClassSpec()

    def check(self) -> None:
        check_selectors(self.spec.selectors, "spec.selectors")


class DeviceTaint(Fields, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""

    @property
    def is_hard(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")


class DeviceAttribute(Fields, frozen=True, rename={"integer": "int", "boolean": "bool"}):
    """One typed value. With none of these it is a list, which moorage does not support."""

    string: str | None = None
    integer: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | None = None
    boolean: bool | None = None
    version: str | None = None


class ValidRange(Fields, frozen=True):
    min: Quantity = 0
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Fields, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class DeviceCapacity(Fields, frozen=True):
    value: Quantity = 0
    request_policy: RequestPolicy | None = None

    def check(self) -> None:
        policy = self.request_policy or RequestPolicy()
        span = policy.valid_range or ValidRange()
        for each in (self.value, policy.default, *policy.valid_values, span.min, span.max):
            amount_of(each or 0)
        if span.step is not None and amount_of(span.step) <= 0:
            raise BadValue("the step is not above zero; raise it", "requestPolicy.validRange")


class Counter(Fields, frozen=True):
    value: Quantity = 0


class CounterSet(Fields, frozen=True):
    name: str = ""
    counters: dict[str, Counter] = {}


class CounterConsumption(Fields, frozen=True):
    counter_set: str = ""
    counters: dict[str, Counter] = {}


class SliceDevice(Fields, frozen=True):
    """One device, as its driver publishes it."""

    name: str
    attributes: dict[str, DeviceAttribute] = {}
    capacity: dict[str, DeviceCapacity] = {}
    consumes_counters: tuple[CounterConsumption, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    taints: tuple[DeviceTaint, ...] = ()
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    allow_multiple_allocations: bool = False
    node_allocatable_resource_mappings: Json | None = None
    """Set on a device that stands for CPU or memory, which moorage does not support."""


class ResourcePool(Fields, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class ResourceSliceSpec(Fields, frozen=True):
    driver: str = ""
    pool: ResourcePool = ResourcePool()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[SliceDevice, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class ResourceSlice(ApiObject, frozen=True):
    KIND = dra_kind("ResourceSlice", "resourceslices", namespaced=False, versions=("v1",))

    spec: ResourceSliceSpec = ResourceSliceSpec()

    def check(self) -> None:
        spec = self.spec
        if not (spec.driver and spec.pool.name):
            raise BadValue("driver or pool.name is missing; add it", "spec")
        reaches = (spec.node_name, spec.node_selector, spec.all_nodes)
        if sum(map(bool, reaches)) + spec.per_device_node_selection != 1:
            raise BadValue(
                "set just one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection",
                "spec",
            )
        if len(spec.devices) > MOST_DEVICES_IN_SLICE:
            raise BadValue(
                f"there are {len(spec.devices)}; put at most {MOST_DEVICES_IN_SLICE} in a slice",
                "spec.devices",
            )
        with in_field("spec.sharedCounters"):
            _check_counters(spec.shared_counters)
        for index, device in enumerate(spec.devices):
            with in_field(f"spec.devices[{index}]"):
                _check_counters(device.consumes_counters)
                for capacity in device.capacity.values():
                    capacity.check()


def _check_counters(sets: tuple[CounterSet, ...] | tuple[CounterConsumption, ...]) -> None:
    for each in sets:
        for counter in each.counters.values():
            amount_of(counter.value)


class TaintedDevices(Fields, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    """Only Kubernetes 1.34 has this and `selectors`."""
    selectors: tuple[DeviceSelector, ...] = ()


class DeviceTaintRuleSpec(Fields, frozen=True):
    device_selector: TaintedDevices | None = None
    """With none the rule taints nothing, and with an empty one everything."""
    taint: DeviceTaint = DeviceTaint()


class DeviceTaintRule(ApiObject, frozen=True):
    KIND = dra_kind(
        "DeviceTaintRule",
        "devicetaintrules",
        namespaced=False,
        versions=("v1", "v1beta2", "v1alpha3"),
    )

    spec: DeviceTaintRuleSpec = DeviceTaintRuleSpec()


def class_behind(resource: str, classes: Iterable[DeviceClass]) -> DeviceClass | None:
    """Find the class that serves an extended resource: of several, the newest."""
    named = (
        each
        for each in classes
        if resource
        in (each.spec.extended_resource_name, CLASS_RESOURCE_PREFIX + each.metadata.name)
    )
    return min(named, key=lambda it: (-it.metadata.created_at, it.metadata.name), default=None)


def pool_on(node: str, pool: str, *, like: str) -> str:
    """Name the copy, on a new node, of a pool that the node `like` has."""
    return node if pool == like else f"{node}/{pool.removeprefix(f'{like}/')}"
