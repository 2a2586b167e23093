"""The GPUs that pods share by Koordinator's resources, each known by its minor on its node.

Each is a few more resources of its node, so holds and undo need nothing extra. The devices of
ResourceClaims are in `placement/devices`.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from moorage.kube.gpu import FULL, GPU_CORE, GPU_MEMORY, MOST_DEVICES, GpuNeed
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row

WHOLE_DEVICE = GpuNeed(1, FULL, FULL)


@cache
def device_columns(minor: int) -> tuple[str, str]:
    """Name the columns of a device's core and memory, both in percent."""
    return f"GPU {minor} core", f"GPU {minor} memory"


@cache
def bytes_column(minor: int) -> str:
    """Name the column of a device's memory in bytes, which it has only if its size is known."""
    return f"GPU {minor} bytes"


def advertised_gpus(allocatable: Mapping[str, int]) -> dict[int, int]:
    """Return `Row.gpus` for a node with no Device object: equal ones, numbered from 0."""
    count = allocatable.get(GPU_CORE, 0) // FULL
    size = allocatable.get(GPU_MEMORY, 0) // (count or 1)
    return dict.fromkeys(range(min(count, MOST_DEVICES)), size)


def device_amounts(need: GpuNeed, minors: Iterable[int], row: Row) -> dict[str, int]:
    amounts = {}
    for minor in minors:
        core_column, memory_column = device_columns(minor)
        total = row.gpus.get(minor, 0)
        share = need.on(total) if total or need.memory_bytes else need
        amounts[core_column], amounts[memory_column] = share.core, share.memory
        if total:
            amounts[bytes_column(minor)] = share.memory_bytes
    return amounts


def device_room(row: Row, view: View) -> list[tuple[int, int]]:
    """Return the free core and memory of each device, in percent. A failed one has none."""
    now, soon = (row.now if view is View.BOTH else row.soon), row.soon
    room = []
    for minor in range(row.minor_count):
        core, memory = device_columns(minor)
        used_core = max(now.get(core, 0), soon.get(core, 0))
        used_memory = max(now.get(memory, 0), soon.get(memory, 0))
        room.append((FULL - used_core, FULL - used_memory) if minor in row.gpus else (0, 0))
    return room


def roomy_devices(row: Row, need: GpuNeed, view: View) -> list[bool]:
    """Say of each device whether it holds the share."""
    now, soon = (row.now if view is View.BOTH else row.soon), row.soon
    roomy = []
    for minor, (core, memory) in enumerate(device_room(row, view)):
        if total := row.gpus.get(minor, 0):
            share, name = need.on(total), bytes_column(minor)
            free = total - max(now.get(name, 0), soon.get(name, 0))
            roomy.append(
                core >= share.core and memory >= share.memory and free >= share.memory_bytes
            )
        else:
            roomy.append(core >= need.core and memory >= need.memory and not need.memory_bytes)
    return roomy


def pick_devices(
    row: Row, need: GpuNeed, view: View, preferred: tuple[int, ...] = ()
) -> tuple[int, ...]:
    """The fullest devices that hold the share, so that whole ones stay whole."""
    room, roomy = device_room(row, view), roomy_devices(row, need, view)

    def rank(minor: int) -> tuple[bool, bool, bool, int]:
        return not roomy[minor], minor not in row.gpus, minor not in preferred, sum(room[minor])

    return tuple(sorted(sorted(range(row.minor_count), key=rank)[: need.devices]))


def has_devices_free(row: Row, need: GpuNeed | None, minors: Sequence[int], view: View) -> bool:
    """Whether just these devices would do."""
    if need is None or len(minors) != need.devices:
        return False
    roomy = roomy_devices(row, need, view)
    return all(minor < len(roomy) and roomy[minor] for minor in minors)


def guess_devices(row: Row, need: GpuNeed) -> tuple[int, ...]:
    """For a bound pod that names no device: the first that fit, or failing that the emptiest."""
    room, roomy = device_room(row, View.BOTH), roomy_devices(row, need, View.BOTH)

    def rank(minor: int) -> tuple[bool, int]:
        return (False, 0) if roomy[minor] else (True, -sum(room[minor]))

    return tuple(sorted(sorted(range(row.minor_count), key=rank)[: need.devices]))
