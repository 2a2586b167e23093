"""Use, holds and pending work over time."""

from moorage.kube.gpu import FULL
from moorage.kube.meta import Json
from moorage.kube.quantity import CPU, MEMORY
from moorage.report.page.series import Series, scaled, unit_of
from moorage.report.page.waits import Waits
from moorage.simulation.driver import Simulation
from moorage.status.loads import NodeLoads, NodeUse

_MOST_POINTS = 1500
_RESOURCES = (("GPUs", "GPUs", FULL), ("CPU", *unit_of(CPU)), ("Memory", *unit_of(MEMORY)))


class History:
    """Records the cluster's use and holds as a simulation runs."""

    def __init__(self, simulation: Simulation, loads: NodeLoads, waits: Waits) -> None:
        self._simulation = simulation
        self._loads = loads
        self._waits = waits
        self._resources = [Series(len(NodeUse._fields)) for _ in _RESOURCES]
        self._pending = Series(2)
        simulation.moment_listeners.append(self._note)

    def json(self) -> Json:
        resources = [
            {
                "name": name,
                "unit": unit,
                "peak": scaled(series.peak(0), divisor),
                "series": series.columns(_MOST_POINTS, divisor),
            }
            for (name, unit, divisor), series in zip(_RESOURCES, self._resources, strict=True)
            if series.peak(2)
        ]
        return {"resources": resources, "pending": self._pending.columns(_MOST_POINTS)}

    def _note(self) -> None:
        seconds = self._simulation.now - self._simulation.start
        self._loads.refresh()
        for series, total in zip(self._resources, self._loads.totals, strict=True):
            series.add(seconds, total)
        self._pending.add(seconds, (self._waits.pending_pods, self._waits.pending_workloads))
