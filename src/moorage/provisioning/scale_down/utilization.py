"""How much of a node is in use, by Cluster Autoscaler's measure."""

from moorage.feature import Core
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.gpu import FULL, GPU_CORE, WHOLE_GPU
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.placement.devices.gpus import gpus_on


def utilization(core: Core, row: Row) -> float:
    """Return the larger of a node's requested shares of CPU and memory, or that of its GPUs."""
    pods = [each.shape.requests for each in row.occupants if isinstance(each, PlacedPod)]

    def requested(name: str) -> int:
        return sum(each.get(name, 0) for each in pods)

    room = row.capacity
    shares = [requested(name) / n for name, n in room.items() if n and name.endswith("/gpu")]
    if hundredths := room.get(GPU_CORE):
        shares.append((requested(WHOLE_GPU) * FULL + requested(GPU_CORE)) / hundredths)
    if core.cluster.store[ResourceSlice] and (gpus := gpus_on(core.devices, row)):
        shares.append(sum(each.running for each in gpus) / (len(gpus) * FULL))
    if not shares:
        shares = [requested(name) / room[name] for name in (CPU, MEMORY) if room.get(name)]
    return max(shares, default=1)
