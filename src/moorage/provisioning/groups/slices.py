"""The ResourceSlices that a group's next node will publish, and whether a real one has."""

from collections.abc import Iterable, Mapping, Sequence

from moorage.cluster.node_groups import Outline
from moorage.kube.device_slices import ResourceSliceSpec
from moorage.kube.node import Node
from moorage.ledger.allocation import PoolName
from moorage.placement.devices.extended import PER_SHARED_DEVICE
from moorage.placement.devices.inventory import DeviceInventory


def expected_slices(
    inventory: DeviceInventory, outline: Outline, members: Iterable[Node]
) -> tuple[ResourceSliceSpec, ...]:
    """Copy the newest of the members with the most drivers. The outline adds any other driver.

    A member with fewer drivers may be Ready and yet still be starting them.
    """
    offered = ((_published(inventory, each.metadata.name), each) for each in members)
    copied, _ = max(
        (each for each in offered if each[0]),
        key=lambda each: (len(_drivers(each[0])), each[1].metadata.created_at),
        default=([], None),
    )
    return (*copied, *(each for each in outline.slices if each.driver not in _drivers(copied)))


def has_slices(
    inventory: DeviceInventory, node: str, expected: Sequence[ResourceSliceSpec]
) -> bool:
    """Tell whether each expected driver has published a whole pool for the node."""
    return not expected or _drivers(expected) <= _drivers(_published(inventory, node))


def with_devices(
    room: Mapping[str, int], slices: Sequence[ResourceSliceSpec], backed: Iterable[str]
) -> Mapping[str, int]:
    """Add to a node's room a bound on each extended resource that its devices may stand behind."""
    devices = (device for each in slices for device in each.devices)
    most = sum(PER_SHARED_DEVICE if each.allow_multiple_allocations else 1 for each in devices)
    return {**room, **{name: most for name in backed if not room.get(name)}} if most else room


def _published(inventory: DeviceInventory, node: str) -> list[ResourceSliceSpec]:
    return [
        each
        for each in inventory.slices_of(node)
        if (pool := inventory.pool(PoolName(each.driver, each.pool.name))) and not pool.fault
    ]


def _drivers(slices: Iterable[ResourceSliceSpec]) -> set[str]:
    return {each.driver for each in slices}
