"""Koordinator's way of asking for a share of a GPU, and of recording the device chosen."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from moorage.kube.decode import from_annotation
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Crd, Fields, Kind
from moorage.kube.quantity import LARGEST, MEMORY, NOTHING, Amounts, format_amount

WHOLE_GPU = "nvidia.com/gpu"
GPU_CORE = "koordinator.sh/gpu-core"
GPU_MEMORY_RATIO = "koordinator.sh/gpu-memory-ratio"
GPU_MEMORY = "koordinator.sh/gpu-memory"
GPU_SHARED = "koordinator.sh/gpu.shared"
"""Over how many devices a share is divided. It is no amount that a node must have."""
GPU_SHARE = "koordinator.sh/gpu"
DEVICE_ALLOCATED = "scheduling.koordinator.sh/device-allocated"

FULL = 100
MOST_DEVICES = 256


class GpuNeed(NamedTuple):
    """So many devices, and the percentage of each."""

    devices: int
    core: int
    memory: int
    memory_bytes: int = 0
    """Of each device, if memory is asked for in bytes and not in percent."""

    @property
    def share(self) -> int:
        """The percentage of each device for scores and reports, which know no device's size."""
        return max(self.core, self.memory, 1)

    def on(self, total_bytes: int) -> "GpuNeed":
        """Return the need with its memory in both forms, for a device that has so much.

        Both are rounded down, as Koordinator rounds them. A total of 0 is one that is not known.
        """
        if not self.memory_bytes:
            return self._replace(memory_bytes=self.memory * total_bytes // FULL)
        # At least 1, or the device would pass for untouched.
        return self._replace(memory=max(1, self.memory_bytes * FULL // (total_bytes or LARGEST)))


class DeviceInfo(Fields, frozen=True):
    type: str = ""
    minor: int | None = None
    health: bool = False
    resources: Amounts | None = None


class DeviceSpec(Fields, frozen=True):
    devices: tuple[DeviceInfo, ...] = ()


class Device(ApiObject, frozen=True):
    """Koordinator's node agent writes one for each node, under the node's name."""

    KIND = Kind(
        "scheduling.koordinator.sh",
        "Device",
        "devices",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=Crd(is_foreign=True),
    )

    spec: DeviceSpec = DeviceSpec()

    @property
    def gpus(self) -> dict[int, int] | None:
        """The memory in bytes of each healthy GPU, by minor; `None` if it lists no GPU at all."""
        listed = [each for each in self.spec.devices if each.type == "gpu"]
        healthy = {
            each.minor: (each.resources or NOTHING).get(GPU_MEMORY, 0)
            for each in listed
            if each.health and each.minor is not None and 0 <= each.minor < MOST_DEVICES
        }
        return dict(sorted(healthy.items())) if listed else None


def as_placed(resource: str) -> str:
    """The name under which a shape has the resource."""
    return GPU_CORE if resource == GPU_SHARE else resource


def gpu_percent(amounts: Mapping[str, int]) -> int:
    """Count the GPUs in requests or an allocatable, whole or shared, in hundredths of a device."""
    get = amounts.get
    return max(
        get(WHOLE_GPU, 0) * FULL, get(GPU_CORE, 0), get(GPU_MEMORY_RATIO, 0), get(GPU_SHARE, 0)
    )


def gpu_need(requests: Mapping[str, int]) -> GpuNeed | None:
    """What the requests ask of a node's devices. `koordinator.sh/gpu` must be spelled out."""
    whole = requests.get(WHOLE_GPU, 0)
    core, memory = requests.get(GPU_CORE, 0), requests.get(GPU_MEMORY_RATIO, 0)
    size, shared = requests.get(GPU_MEMORY, 0), requests.get(GPU_SHARED, 0)
    if not (core or memory or size or shared):
        return GpuNeed(whole, FULL, FULL) if whole else None
    if whole:
        raise BadValue(f"{WHOLE_GPU} together with a GPU share; ask for one or the other")
    if memory and size:
        raise BadValue(f"{GPU_MEMORY} together with {GPU_MEMORY_RATIO}; ask for one or the other")
    if not (core or memory or size):
        raise BadValue(f"{GPU_SHARED} alone; add {GPU_MEMORY_RATIO} or {GPU_MEMORY}")
    if shared and any(percent % shared or percent > FULL * shared for percent in (core, memory)):
        raise BadValue(
            f"a GPU share that {GPU_SHARED} does not divide into equal parts of at most 100; "
            "change one of them"
        )
    if not shared and any(percent > FULL and percent % FULL for percent in (core, memory)):
        raise BadValue("a GPU share above 100 that is not a multiple of 100; ask for whole devices")
    devices = shared or max(1, core // FULL, memory // FULL)
    return GpuNeed(devices, -(-core // devices), -(-memory // devices), -(-size // devices))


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


def device_annotation(
    need: GpuNeed, devices: tuple[int, ...], memory_of: Mapping[int, int]
) -> dict[str, str]:
    """Return the record of the choice. The node agent needs the memory in bytes to enforce it."""

    def resources(share: GpuNeed) -> dict[str, str]:
        percents = {GPU_CORE: str(share.core), GPU_MEMORY_RATIO: str(share.memory)}
        size = share.memory_bytes
        return percents | {GPU_MEMORY: format_amount(MEMORY, size)} if size else percents

    allocated = {
        "gpu": [
            {"minor": minor, "resources": resources(need.on(memory_of.get(minor, 0)))}
            for minor in devices
        ]
    }
    return {DEVICE_ALLOCATED: msgspec.json.encode(allocated).decode()}
