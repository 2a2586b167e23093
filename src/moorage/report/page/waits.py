"""How many pods and Workloads wait, and how long those that started had waited."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from moorage.kube.meta import Json
from moorage.kube.pod import Pod
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.report.usage import Usage
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored

_BOUNDS_SECONDS = (0, 10, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)
_BANDS = ("none", *(f"≤ {format_duration(each)}" for each in _BOUNDS_SECONDS[1:]), "longer")


class Waits:
    """Records the waits of pods and Workloads as a simulation runs."""

    def __init__(self, simulation: Simulation, usage: Usage) -> None:
        self._simulation = simulation
        self._usage = usage
        self.pending_pods = 0
        self._queued_at: dict[str, float] = {}
        self._admission_waits: list[float] = []
        simulation.server[Pod].listen(self._on_pod)
        simulation.server[Workload].listen(self._on_workload)

    @property
    def pending_workloads(self) -> int:
        return len(self._queued_at)

    def json(self) -> Json:
        return {
            "bands": _BANDS,
            "pods": _spread(self._usage.waits),
            "workloads": _spread(self._admission_waits),
        }

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        self.pending_pods += _is_pending(new) - _is_pending(old)

    def _on_workload(self, old: Stored[Workload] | None, new: Stored[Workload] | None) -> None:
        now = self._simulation.now
        if new is not None and not (new.view.has("Admitted") or new.view.has("Finished")):
            self._queued_at.setdefault(new.view.metadata.uid, now)
        elif old is not None:
            since = self._queued_at.pop(old.view.metadata.uid, None)
            if since is not None and new is not None and new.view.has("Admitted"):
                self._admission_waits.append(now - since)


def _is_pending(stored: Stored[Pod] | None) -> bool:
    pod = None if stored is None else stored.view
    return pod is not None and not (pod.spec.node_name or pod.is_finished or pod.is_leaving)


def _spread(seconds: Sequence[float]) -> Json | None:
    if not seconds:
        return None
    waits = sorted(seconds)
    counts = Counter(bisect_left(_BOUNDS_SECONDS, each) for each in waits)
    return {
        "counts": [counts[band] for band in range(len(_BANDS))],
        "median": waits[len(waits) // 2],
        "high": waits[len(waits) * 95 // 100],
        "longest": waits[-1],
    }
