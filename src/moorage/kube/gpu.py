"""Koordinator's way of asking for a share of a GPU, and of recording the device chosen."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from moorage.kube.decode import from_annotation
from moorage.kube.errors import BadValue
from moorage.kube.meta import Fields

WHOLE_GPU = "nvidia.com/gpu"
GPU_CORE = "koordinator.sh/gpu-core"
GPU_MEMORY_RATIO = "koordinator.sh/gpu-memory-ratio"
GPU_SHARE = "koordinator.sh/gpu"
DEVICE_ALLOCATED = "scheduling.koordinator.sh/device-allocated"

FULL = 100
MOST_DEVICES = 256


class GpuNeed(NamedTuple):
    """So many devices, and the percentage of each."""

    devices: int
    core: int
    memory: int


def as_placed(resource: str) -> str:
    """The name under which a shape has the resource."""
    return GPU_CORE if resource == GPU_SHARE else resource


def gpu_need(requests: Mapping[str, int]) -> GpuNeed | None:
    """What the requests ask of a node's devices. `koordinator.sh/gpu` must be spelled out."""
    whole = requests.get(WHOLE_GPU, 0)
    core, memory = requests.get(GPU_CORE, 0), requests.get(GPU_MEMORY_RATIO, 0)
    if not (core or memory):
        return GpuNeed(whole, FULL, FULL) if whole else None
    if whole:
        raise BadValue(f"{WHOLE_GPU} together with a GPU share; ask for one or the other")
    if any(percent > FULL and percent % FULL for percent in (core, memory)):
        raise BadValue("a GPU share above 100 that is not a multiple of 100; ask for whole devices")
    devices = max(1, core // FULL, memory // FULL)
    return GpuNeed(devices, -(-core // devices), -(-memory // devices))


class _Device(Fields, frozen=True):
    minor: int


class _Allocated(Fields, frozen=True):
    gpu: tuple[_Device, ...] = ()


def recorded_devices(annotations: Mapping[str, str]) -> tuple[int, ...]:
    """The devices named in the annotation; none if it is absent or unreadable."""
    if DEVICE_ALLOCATED not in annotations:
        return ()
    allocated = from_annotation(_Allocated, annotations[DEVICE_ALLOCATED]) or _Allocated()
    return tuple(dict.fromkeys(device.minor for device in allocated.gpu))


def device_annotation(need: GpuNeed, devices: tuple[int, ...]) -> dict[str, str]:
    resources = {GPU_CORE: str(need.core), GPU_MEMORY_RATIO: str(need.memory)}
    allocated = {"gpu": [{"minor": minor, "resources": resources} for minor in devices]}
    return {DEVICE_ALLOCATED: msgspec.json.encode(allocated).decode()}
