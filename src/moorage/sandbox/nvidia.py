"""Device classes and slices in the form that NVIDIA's DRA driver publishes, for fake A100s."""

from collections.abc import Iterator
from typing import NamedTuple
from uuid import NAMESPACE_DNS, uuid5

from moorage.kube.gpu import WHOLE_GPU
from moorage.kube.meta import Json

DRIVER = "gpu.nvidia.com"
_API_VERSION = "resource.k8s.io/v1"
_MOST_PER_SLICE = 128


class _Profile(NamedTuple):
    """One size of MIG device, and the memory slices at which a device of that size may start."""

    name: str
    id: int
    memory: str
    multiprocessors: int
    slices: int
    starts: tuple[int, ...]


_WHOLE = _Profile("7g.40gb", 0, "40192Mi", 98, 8, (0,))
_PROFILES = (
    _Profile("1g.5gb", 19, "4864Mi", 14, 1, tuple(range(7))),
    _Profile("2g.10gb", 14, "9984Mi", 28, 2, (0, 2, 4)),
    _Profile("3g.20gb", 9, "20096Mi", 42, 4, (0, 4)),
    _Profile("4g.20gb", 5, "20096Mi", 56, 4, (0,)),
    _WHOLE,
)


def device_classes() -> list[Json]:
    """Return the classes of whole GPUs and of MIG devices."""
    classes = []
    for type_ in ("gpu", "mig"):
        test = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{type_}'"
        spec: Json = {"selectors": [{"cel": {"expression": test}}]}
        if type_ == "gpu":
            spec["extendedResourceName"] = WHOLE_GPU
        classes.append(_manifest("DeviceClass", f"{type_}.nvidia.com", spec))
    return classes


def slices_of(node: str, gpus: int, *, with_mig: bool = False) -> list[Json]:
    """Return one node's pool. `with_mig` offers each GPU whole and in every MIG placement."""
    parts: list[Json] = []
    if with_mig:
        for index in range(gpus):
            counters = {"name": _counter_set(index), "counters": _counters(_WHOLE, 0)}
            # Kubernetes 1.34 looks for a counter set only in the slice of its devices.
            parts.append({"sharedCounters": [counters], "devices": list(_partitions(node, index))})
    else:
        devices = [_gpu(node, index) for index in range(gpus)]
        starts = range(0, gpus, _MOST_PER_SLICE)
        parts = [{"devices": devices[start : start + _MOST_PER_SLICE]} for start in starts]
    pool = {"name": node, "generation": 1, "resourceSliceCount": len(parts)}
    common = {"driver": DRIVER, "nodeName": node, "pool": pool}
    return [
        _manifest("ResourceSlice", f"{node}-{DRIVER}-{index}", common | part)
        for index, part in enumerate(parts)
    ]


def _manifest(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": _API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _attributes(index: int) -> Json:
    return {
        "productName": {"string": "NVIDIA A100-SXM4-40GB"},
        "brand": {"string": "Nvidia"},
        "architecture": {"string": "Ampere"},
        "cudaComputeCapability": {"version": "8.0.0"},
        "driverVersion": {"version": "580.82.7"},
        "cudaDriverVersion": {"version": "13.0.0"},
        "resource.kubernetes.io/pcieRoot": {"string": f"pci0000:{index // 2:02x}"},
    }


def _uuid(node: str, index: int) -> Json:
    return {"string": f"GPU-{uuid5(NAMESPACE_DNS, f'{index}.{node}')}"}


def _gpu(node: str, index: int) -> Json:
    attributes = {"type": {"string": "gpu"}, "uuid": _uuid(node, index), **_attributes(index)}
    capacity = {"memory": {"value": "40Gi"}}
    return {"name": f"gpu-{index}", "attributes": attributes, "capacity": capacity}


def _partitions(node: str, index: int) -> Iterator[Json]:
    def taking(profile: _Profile, start: int) -> Json:
        taken = {"counterSet": _counter_set(index), "counters": _counters(profile, start)}
        return {"capacity": _capacity(profile), "consumesCounters": [taken]}

    yield _gpu(node, index) | taking(_WHOLE, 0)
    for profile in _PROFILES:
        attributes = {
            "type": {"string": "mig"},
            "profile": {"string": profile.name},
            "parentUUID": _uuid(node, index),
            **_attributes(index),
        }
        for start in profile.starts:
            name = f"gpu-{index}-mig-{profile.name.replace('.', '')}-{profile.id}-{start}"
            yield {"name": name, "attributes": attributes, **taking(profile, start)}


def _counter_set(index: int) -> str:
    return f"gpu-{index}-counter-set"


def _capacity(profile: _Profile) -> Json:
    return {
        "memory": {"value": profile.memory},
        "multiprocessors": {"value": str(profile.multiprocessors)},
    }


def _counters(profile: _Profile, start: int) -> Json:
    used = range(start, start + profile.slices)
    return _capacity(profile) | {f"memory-slice-{each}": {"value": "1"} for each in used}
