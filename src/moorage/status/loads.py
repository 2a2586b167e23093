"""What runs and what is held on each node, kept up to date at the cost of what changes."""

from itertools import groupby
from typing import NamedTuple

from moorage.feature import Core
from moorage.kube.gpu import FULL, WHOLE_GPU
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.gpus import device_columns
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.devices.gpus import ClaimedGpu, gpus_on

GPU_MODEL = "nvidia.com/gpu.product"


class NodeUse(NamedTuple):
    """How much of one resource runs and is held on a node."""

    running: int = 0
    held: int = 0
    """Kept for pods to come. A hold and the pods inside it count once."""
    capacity: int = 0


class DeviceRun(NamedTuple):
    """Neighbouring GPUs that are used alike, with the percentages of each."""

    number: int
    running: int
    held: int


class NodeLoad(NamedTuple):
    """One node's GPUs, CPU and memory."""

    name: str
    row_index: int
    model: str
    is_ordered: bool
    gpu: NodeUse
    """In percent of a device."""
    cpu: NodeUse
    memory: NodeUse
    devices: tuple[DeviceRun, ...]
    has_slices: bool = False
    """Whether its GPUs are those of ResourceSlices."""


class NodeLoads:
    """Every node's load and their sums, as of the last `refresh`."""

    def __init__(self, core: Core) -> None:
        ledger, self._devices = core.ledger, core.devices
        self.by_node: dict[str, NodeLoad] = {}
        self.totals = [NodeUse(), NodeUse(), NodeUse()]
        """Of GPUs, CPU and memory. A node on order adds its holds, but no capacity yet."""
        self.changes = 0
        self._stale = dict.fromkeys(ledger.nodes)
        ledger.occupant_listeners.append(self._on_occupant)
        ledger.node_listeners.append(self._on_row)
        ledger.doubt_listeners.append(self._on_row)

    def refresh(self) -> None:
        stale, self._stale = self._stale, {}
        # All go before any comes back: a name may have passed from one row to another.
        for row in stale:
            if (old := self.by_node.pop(row.name, None)) is not None:
                self._count(old, -1)
        for row in stale:
            if row.presence is not Presence.ABSENT:
                new = self.by_node[row.name] = _load_of(row, gpus_on(self._devices, row))
                self._count(new, 1)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        self._on_row(occupant.row)

    def _on_row(self, row: Row) -> None:
        self._stale[row] = None
        self.changes += 1

    def _count(self, node: NodeLoad, sign: int) -> None:
        self.totals = [
            NodeUse(
                total.running + sign * load.running,
                total.held + sign * load.held,
                total.capacity + (0 if node.is_ordered else sign * load.capacity),
            )
            for total, load in zip(self.totals, (node.gpu, node.cpu, node.memory), strict=True)
        ]


def _load_of(row: Row, claimed: list[ClaimedGpu]) -> NodeLoad:
    holds = [occupant.charged.now for occupant in row.occupants if isinstance(occupant, Hold)]

    def load(*columns: str) -> NodeUse:
        running = max(row.now.get(c, 0) - sum(hold.get(c, 0) for hold in holds) for c in columns)
        taken = max(view.get(c, 0) for view in (row.now, row.soon) for c in columns)
        capacity = row.capacity.get(columns[0], 0)
        return NodeUse(running, max(0, min(taken, capacity) - running), capacity)

    # A node that advertises GPUs too is taken to offer the same ones in both ways.
    has_slices = bool(claimed) and not (row.minor_count or row.node.allocatable.get(WHOLE_GPU))
    if has_slices:
        alike_gpus = groupby((each.running, each.held) for each in claimed)
        devices = [DeviceRun(len(list(alike)), *use) for use, alike in alike_gpus]
    elif row.minor_count:
        shares = (load(*device_columns(minor)) for minor in range(row.minor_count))
        devices = [
            DeviceRun(len(list(alike)), min(share.running, FULL), share.held)
            for share, alike in groupby(shares)
        ]
    else:
        running, held, count = load(WHOLE_GPU)
        running = min(running, count)
        runs = (running, FULL, 0), (held, 0, FULL), (count - running - held, 0, 0)
        devices = [DeviceRun(*run) for run in runs if run[0]]
    gpu = NodeUse(
        sum(each.number * each.running for each in devices),
        sum(each.number * each.held for each in devices),
        sum(each.number for each in devices) * FULL,
    )
    model, is_ordered = (
        row.node.metadata.labels.get(GPU_MODEL, claimed[0].model if claimed else ""),
        row.presence is Presence.ORDERED,
    )
    cpu, memory = load(CPU), load(MEMORY)
    return NodeLoad(
        row.name, row.index, model, is_ordered, gpu, cpu, memory, tuple(devices), has_slices
    )
