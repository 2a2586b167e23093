"""Which devices of ResourceSlices are GPUs, and how much of one each allocation takes.

A GPU is one device, or all the partitions that share a counter set or a `parentUUID`.
"""

from collections import Counter
from collections.abc import Hashable
from fractions import Fraction
from typing import NamedTuple

from moorage.kube.gpu import FULL
from moorage.ledger.allocation import ClaimChoice, Share
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.placement.devices.allocator import DeviceAllocator
from moorage.placement.devices.inventory import PoolDevice


class ClaimedGpu(NamedTuple):
    """One GPU of a node's slices, with the percentages of it that run and are held."""

    model: str
    running: int
    held: int


def gpus_on(devices: DeviceAllocator, row: Row) -> list[ClaimedGpu]:
    """List the GPUs that are one node's own."""
    own = {(it.pool.name, it.name): it for it in devices.inventory.on(row) if _is_local_gpu(it)}
    if not own:
        return []
    pods: list[ClaimChoice] = []
    holds: list[ClaimChoice] = []
    for occupant in row.occupants:
        if not isinstance(occupant, Hold):
            pods += occupant.allocation.claims
        elif not any(each.allocation.claims for each in occupant.around()):
            holds += occupant.allocation.claims
    for pool in dict.fromkeys(pool for pool, _ in own):
        pods += devices.usage.loose_on(pool, staying=False)

    def taken(choices: list[ClaimChoice]) -> Counter[Hashable]:
        parts: Counter[Hashable] = Counter()
        for choice in {each.claim or id(each): each for each in choices}.values():
            for grant in choice.grants:
                if (device := own.get((grant.pool, grant.device))) and not grant.is_admin:
                    parts[device] += percent_of_gpu(device, grant.share)
        return parts

    running, held = taken(pods), taken(holds)
    models = {_gpu_of(each): _text(each, "productName") for each in own.values()}
    sums = {gpu: [0, 0] for gpu in models}
    for device in own.values():
        sums[_gpu_of(device)][0] += running[device]
        sums[_gpu_of(device)][1] += max(running[device], held[device])
    return [
        ClaimedGpu(models[gpu], min(FULL, used), min(FULL, kept) - min(FULL, used))
        for gpu, (used, kept) in sums.items()
    ]


def _text(device: PoolDevice, attribute: str) -> str:
    found = device.spec.attributes.get(attribute)
    return (found and found.string) or ""


def is_gpu(device: PoolDevice) -> bool:
    # NVIDIA's driver may list a GPU a second time, with the type `vfio`.
    kind = _text(device, "type").lower()
    return kind in ("gpu", "mig") or ("gpu" in device.pool.name.driver and kind != "vfio")


def _is_local_gpu(device: PoolDevice) -> bool:
    return bool(device.node_name) and is_gpu(device)


def _gpu_of(device: PoolDevice) -> Hashable:
    counter_set = next((name for name, _ in device.counters), "")
    return device.pool.name, counter_set or _text(device, "parentUUID") or device.name


def percent_of_gpu(device: PoolDevice, share: Share | None) -> int:
    """Return the mean part of the GPU's counters or capacities, which adds up to no more than 1."""
    pool, part = device.pool, Fraction(1)
    if device.counters:
        counter_set = next(iter(device.counters))[0]
        own = [(key, n) for key, n in device.counters.items() if key[0] == counter_set and n]
        parts = (Fraction(n) / max(n, pool.counters[key]) for key, n in own)
        part = sum(parts, Fraction()) / max(1, pool.set_sizes[counter_set])
    elif parent := _text(device, "parentUUID"):
        sizes = {
            each: each.capacity.get("memory") or 1
            for each in pool.devices.values()
            if _text(each, "parentUUID") == parent
        }
        part = Fraction(sizes[device]) / sum(sizes.values())
    if share:
        parts = (Fraction(n) / (device.capacity.get(name) or n or 1) for name, n in share)
        part *= sum(parts, Fraction()) / len(share)
    return round(FULL * part)
