"""Follows a simulation, for the figures that its final state cannot give."""

from collections import Counter, defaultdict

from moorage.kube.device_slices import ResourceSlice
from moorage.kube.gpu import GPU_CORE, GPU_MEMORY_RATIO, GPU_SHARE, WHOLE_GPU, gpu_percent
from moorage.kube.node import Node
from moorage.kube.pod import Pod, PodSpec
from moorage.kube.quantity import PODS
from moorage.kube.requests import pod_requests, sized_parts
from moorage.report.node_groups import GroupUsage
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored

GPU_PERCENT = "GPUs"
"""Whole GPUs and shares draw on the same devices, so they are one resource, in hundredths."""

_GPU_FORMS = (WHOLE_GPU, GPU_CORE, GPU_MEMORY_RATIO, GPU_SHARE)


class Usage:
    """Sums up use over time. Make it before the simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._requests: dict[str, dict[str, int]] = {}
        self.allocatable: Counter[str] = Counter()
        self._has_had_slices = False
        self.requested: dict[str, int] = defaultdict(int)
        self._last: tuple[object, dict[str, int]] = None, {}
        self.peak_share: dict[str, float] = {}
        self.waits: list[float] = []
        """Of each pod that was bound: the seconds since it arrived."""
        self.groups = GroupUsage(simulation)
        simulation.server[Node].listen(self._on_node)
        simulation.server[Pod].listen(self._on_pod)
        simulation.moment_listeners.append(self._note_peaks)

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        if old is not None:
            self.allocatable.subtract(_with_gpus_as_one(old.view.allocatable))
        if new is not None:
            self.allocatable.update(_with_gpus_as_one(new.view.allocatable))

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        takes_room = new is not None and new.view.spec.node_name and not new.view.is_finished
        if old and new and takes_room and old.view.spec is new.view.spec:
            return
        requested = self.requested
        if old is not None and (freed := self._requests.pop(old.view.metadata.uid, None)):
            for name, amount in freed.items():
                requested[name] -= amount
        if new is not None and takes_room:
            pod = new.view
            asked = self._requests[pod.metadata.uid] = self._asked_by(pod.spec)
            for name, amount in asked.items():
                requested[name] += amount
            if old is not None and not old.view.spec.node_name:
                now, start = self._simulation.now, self._simulation.start
                self.waits.append(max(0, int(now) - max(int(start), pod.metadata.created_at)))

    def _asked_by(self, spec: PodSpec) -> dict[str, int]:
        """Replicas come one after another, and share the answer."""
        if (sizes := sized_parts(spec)) != self._last[0]:
            self._last = sizes, _with_gpus_as_one(pod_requests(spec)) | {PODS: 1}
        return self._last[1]

    def _note_peaks(self) -> None:
        self._has_had_slices |= bool(self._simulation.server[ResourceSlice])
        if self._has_had_slices:
            # Neither Nodes nor pods show these GPUs.
            loads = self._simulation.engine.status().nodes
            loads.refresh()
            self.requested[GPU_PERCENT], _, self.allocatable[GPU_PERCENT] = loads.totals[0]
        for resource, room in self.allocatable.items():
            if room and (share := self.requested[resource] / room) > self.peak_share.get(
                resource, 0
            ):
                self.peak_share[resource] = share


def _with_gpus_as_one(amounts: dict[str, int]) -> dict[str, int]:
    others = {name: amount for name, amount in amounts.items() if name not in _GPU_FORMS}
    if len(others) < len(amounts):
        others[GPU_PERCENT] = gpu_percent(amounts)
    return others
