"""Counts what became of pods, Jobs and Workloads as it happens, so none need stay to the end."""

from collections import Counter
from typing import Any

from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.kube.writes import Event
from moorage.report.jobs import is_part_of_a_job, job_name
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored


class Fates:
    """Follows a simulation for its summary. Make it before the simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._server = server = simulation.server
        self.finished_pods = 0
        self.removed_pods = 0
        """Those that were evicted or deleted while they ran."""
        self.placed: dict[str, list[str]] = {}
        """The node of each pod that was bound, by job or controller."""
        self.endings: Counter[tuple[str, str]] = Counter()
        """Of Jobs and Workloads, by kind and state."""
        self.event_reasons: Counter[str] = Counter()
        self._last: tuple[object, list[str]] = (None, [])
        server[Pod].listen(self._on_pod)
        server[Job].listen(self._on_job)
        server[Workload].listen(self._on_workload)
        server.event_listeners.append(self._on_event)

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if old is not None and old.view.is_finished:
            return
        if new is None:
            self.removed_pods += bool(old and old.view.spec.node_name)
            return
        pod = new.view
        if pod.is_finished:
            is_removed = pod.is_leaving and pod.status.phase == "Failed"
            self.removed_pods += is_removed and bool(pod.spec.node_name)
            self.finished_pods += not is_removed
        elif old is not None and pod.spec.node_name and not old.view.spec.node_name:
            self._nodes_of(pod).append(pod.spec.node_name)

    def _nodes_of(self, pod: Pod) -> list[str]:
        owners, nodes = self._last
        if not owners or owners is not pod.metadata.owner_references:
            nodes = self.placed.setdefault(job_name(self._server, pod.metadata), [])
            self._last = (pod.metadata.owner_references if pod.metadata.controller else None, nodes)
        return nodes

    def _on_job(self, old: Stored[Job] | None, new: Stored[Job] | None) -> None:
        ending = new.view.ending if new else None
        if new and ending and not (old and old.view.ending):
            self.endings["Job", ending.type] += not is_part_of_a_job(self._server, new)

    def _on_workload(self, old: Stored[Workload] | None, new: Stored[Workload] | None) -> None:
        if new and new.view.has("Finished") and not (old and old.view.has("Finished")):
            self.endings["Workload", "Finished"] += 1

    def _on_event(self, event: Event) -> None:
        self.event_reasons[event.reason] += 1


def has_ended(stored: Stored[Any]) -> bool:
    """Whether `Fates.endings` has counted the object."""
    view = stored.view
    return bool(view.ending if isinstance(view, Job) else None) or (
        isinstance(view, Workload) and view.has("Finished")
    )
