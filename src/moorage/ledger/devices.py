"""GPU devices. Each is two more resources of its node, so holds and undo need nothing extra."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

from moorage.kube.gpu import FULL, GPU_CORE, MOST_DEVICES, GpuNeed
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row


@cache
def device_columns(minor: int) -> tuple[str, str]:
    return f"GPU {minor} core", f"GPU {minor} memory"


def device_count(allocatable: Mapping[str, int]) -> int:
    return min(allocatable.get(GPU_CORE, 0) // FULL, MOST_DEVICES)


def device_amounts(core: int, memory: int, minors: Iterable[int]) -> dict[str, int]:
    amounts = {}
    for minor in minors:
        core_column, memory_column = device_columns(minor)
        amounts[core_column], amounts[memory_column] = core, memory
    return amounts


def device_room(row: Row, view: View) -> list[tuple[int, int]]:
    """The free core and memory of each device."""
    now, soon = (row.now if view is View.BOTH else row.soon), row.soon
    room = []
    for minor in range(row.devices):
        core, memory = device_columns(minor)
        used_core = max(now.get(core, 0), soon.get(core, 0))
        used_memory = max(now.get(memory, 0), soon.get(memory, 0))
        room.append((FULL - used_core, FULL - used_memory))
    return room


def pick_devices(
    row: Row, need: GpuNeed, view: View, preferred: tuple[int, ...] = ()
) -> tuple[int, ...]:
    """The fullest devices that hold the share, so that whole ones stay whole."""
    room = device_room(row, view)

    def rank(minor: int) -> tuple[bool, bool, int]:
        return not _holds(room[minor], need), minor not in preferred, sum(room[minor])

    return tuple(sorted(sorted(range(row.devices), key=rank)[: need.devices]))


def has_devices_free(row: Row, need: GpuNeed | None, minors: Sequence[int], view: View) -> bool:
    """Whether just these devices would do."""
    if need is None or len(minors) != need.devices:
        return False
    room = device_room(row, view)
    return all(minor < len(room) and _holds(room[minor], need) for minor in minors)


def guess_devices(row: Row, need: GpuNeed) -> tuple[int, ...]:
    """For a bound pod that names no device: the first that fit, or failing that the emptiest."""
    room = device_room(row, View.BOTH)

    def rank(minor: int) -> tuple[bool, int]:
        return (False, 0) if _holds(room[minor], need) else (True, -sum(room[minor]))

    return tuple(sorted(sorted(range(row.devices), key=rank)[: need.devices]))


def _holds(room: tuple[int, int], need: GpuNeed) -> bool:
    return room[0] >= need.core and room[1] >= need.memory
