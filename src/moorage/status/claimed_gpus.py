"""Which devices of ResourceSlices are GPUs, and how much of one each allocation takes.

A GPU is one device, or all the partitions that share a counter set or a `parentUUID`.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from fractions import Fraction
from typing import NamedTuple

from moorage.feature import Core
from moorage.kube.device_claims import ResourceClaim, ResourceClaimSpec, ResourceClaimTemplate
from moorage.kube.device_slices import DeviceClass, class_behind
from moorage.kube.gpu import FULL, WHOLE_GPU
from moorage.kube.pod import Pod
from moorage.kube.requests import pod_requests
from moorage.ledger.allocation import ClaimChoice, Share
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.placement.devices.allocator import DeviceAllocator
from moorage.placement.devices.extended import any_of_class
from moorage.placement.devices.inventory import PoolDevice
from moorage.placement.devices.needs import RequestOption, offer_of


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
                    parts[device] += _percent(device, grant.share)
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


def claimed_percent(core: Core, pod: Pod) -> int:
    """Estimate the GPUs that a pod or stand-in claims, by the first device that suits a request."""
    requests = (r for spec in _specs_of(core, pod) for r in core.devices.needs.of(spec).requests)
    return sum(_asked(core, options[0]) for options in requests if options)


def _specs_of(core: Core, pod: Pod) -> Iterator[ResourceClaimSpec]:
    store, namespace = core.cluster.store, pod.metadata.namespace
    for entry in pod.spec.resource_claims:
        if claim := store[ResourceClaim].get(entry.resource_claim_name, namespace):
            yield claim.spec
        elif made := store[ResourceClaimTemplate].get(
            entry.resource_claim_template_name, namespace
        ):
            yield made.spec.spec
    for name, count in pod_requests(pod.spec).items():
        # That one counts as GPUs whatever stands behind it.
        if name != WHOLE_GPU and "/" in name and (found := class_behind(name, store[DeviceClass])):
            yield any_of_class(found.metadata.name, count)


def _asked(core: Core, option: RequestOption) -> int:
    request = option.spec
    if request.admin_access:
        return 0
    for row in core.ledger.nodes:
        if matching := offer_of(core.devices.inventory.supply(row), option).matching:
            count = len(matching) if request.allocation_mode == "All" else request.count
            return count * _percent(*matching[0]) if _is_gpu(matching[0].device) else 0
    # Its nodes may have yet to be ordered.
    return FULL * request.count if "gpu" in request.device_class_name else 0


def _text(device: PoolDevice, attribute: str) -> str:
    found = device.spec.attributes.get(attribute)
    return (found and found.string) or ""


def _is_gpu(device: PoolDevice) -> bool:
    # NVIDIA's driver may list a GPU a second time, with the type `vfio`.
    kind = _text(device, "type").lower()
    return kind in ("gpu", "mig") or ("gpu" in device.pool.name.driver and kind != "vfio")


def _is_local_gpu(device: PoolDevice) -> bool:
    return bool(device.node_name) and _is_gpu(device)


def _gpu_of(device: PoolDevice) -> Hashable:
    counter_set = next((name for name, _ in device.counters), "")
    return device.pool.name, counter_set or _text(device, "parentUUID") or device.name


def _percent(device: PoolDevice, share: Share | None) -> int:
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
