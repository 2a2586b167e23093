"""Each ClusterQueue against its quota, over time."""

from moorage.kube.kueue import ClusterQueue
from moorage.kube.meta import Json
from moorage.kube.text import printable
from moorage.queueing.overview import QueueUse, ResourceUse
from moorage.queueing.workloads.usage import FlavorResource
from moorage.report.page.series import Series, scaled, unit_of
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored

_POINTS_IN_ALL = 60_000
_FEWEST_POINTS, _MOST_POINTS = 12, 900


class QuotaUse:
    """Records each ClusterQueue's use of its quota as a simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._overview = simulation.engine.status().quota
        self._series: dict[tuple[str, FlavorResource], Series] = {}
        self._changed: dict[str, None] = {}
        simulation.server[ClusterQueue].listen(self._on_queue)
        simulation.moment_listeners.append(self._note)

    def json(self) -> list[Json]:
        """One row for each flavor and resource of each queue."""
        queues = self._overview.queues()
        for queue in queues:
            self._record(queue)
        points = min(_MOST_POINTS, max(_FEWEST_POINTS, _POINTS_IN_ALL // (len(self._series) + 1)))
        return [self._row(queue, use, points) for queue in queues for use in queue.flavor_resources]

    def _row(self, queue: QueueUse, use: ResourceUse, points: int) -> Json:
        series = self._series[queue.name, use.flavor_resource]
        _, divisor = unit_of(use.flavor_resource.resource)
        stored = self._simulation.server[ClusterQueue].get(queue.name)
        waiting = stored.view.status.pending_workloads if stored else 0
        return quota_row(queue, use, waiting or 0) | {
            "peak": scaled(series.peak(0), divisor),
            "series": series.columns(points, divisor),
        }

    def _on_queue(self, _: Stored[ClusterQueue] | None, new: Stored[ClusterQueue] | None) -> None:
        if new is not None:
            self._changed[new.view.metadata.name] = None

    def _note(self) -> None:
        changed, self._changed = self._changed, {}
        for name in changed:
            if (queue := self._overview.queue(name)) is not None:
                self._record(queue)

    def _record(self, queue: QueueUse) -> None:
        seconds = self._simulation.now - self._simulation.start
        for use in queue.flavor_resources:
            series = self._series.setdefault((queue.name, use.flavor_resource), Series(2))
            series.add(seconds, (use.reserved, use.quota.nominal))


def quota_row(queue: QueueUse, use: ResourceUse, waiting: int) -> Json:
    """Return how a ClusterQueue stands in one resource of one flavor."""
    unit, divisor = unit_of(use.flavor_resource.resource)
    return {
        "queue": printable(queue.name),
        "cohort": printable(queue.cohorts[0]) if queue.cohorts else "",
        "fault": "" if queue.state.status == "True" else printable(queue.state.message),
        "flavor": printable(use.flavor_resource.flavor),
        "resource": printable(use.flavor_resource.resource),
        "unit": unit,
        "quota": scaled(use.quota.nominal, divisor),
        "reserved": scaled(use.reserved, divisor),
        "admitted": queue.admitted,
        "waiting": waiting,
    }
