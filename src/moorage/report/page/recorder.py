"""Follows a simulation, and gives its page."""

from collections import Counter

from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.text import printable
from moorage.kube.times import format_time
from moorage.report.page.ahead import promises
from moorage.report.page.document import document
from moorage.report.page.history import History
from moorage.report.page.node_map import NodeMap
from moorage.report.page.pending import pending_json
from moorage.report.page.quota import QuotaUse
from moorage.report.page.timeline import timeline_json
from moorage.report.page.waits import Waits, by_job, by_queue
from moorage.report.pending import pending_requests_and_reservations
from moorage.report.summary import not_modelled
from moorage.report.usage import Usage
from moorage.simulation.driver import Simulation
from moorage.status.history import JobEvent
from moorage.status.naming import translated


class Recorder:
    """Gathers all parts of the page. Make it before the simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._usage = Usage(simulation)
        loads = simulation.engine.status().nodes
        self._waits = Waits(simulation, self._usage)
        self._history = History(simulation, loads, self._waits)
        self._map = NodeMap(simulation, loads, self._waits)
        self._quota = QuotaUse(simulation)
        self._record = simulation.engine.status().keep_record(since=simulation.start)
        self._job_names: dict[tuple[str, str], str] = {}
        """By each Workload's namespace and name, as Events outlast the Workloads."""
        self._record.listeners.append(self._on_job)

    def html(self) -> str:
        return document(self.data())

    def data(self) -> Json:
        simulation = self._simulation
        alive, histories = simulation.engine.status().jobs(), self._record.jobs()
        return {
            "summary": self._summary(),
            "history": self._history.json(),
            "map": self._map.json(),
            "queues": self._quota.json(),
            "waits": self._waits.json(),
            "queueTotals": by_queue(histories, simulation.now),
            "jobs": by_job(histories, simulation.now, self._translated),
            "timeline": timeline_json(simulation, self._translated),
            "ahead": promises(simulation.engine.core, alive),
            "pending": pending_json(simulation, alive),
        }

    def _on_job(self, event: JobEvent) -> None:
        if (workload := event.workload) is not None and workload.metadata.owner_references:
            meta = workload.metadata
            self._job_names[meta.namespace, meta.name] = str(event.job.name)

    def _translated(self, text: str) -> str:
        return translated(text, lambda namespace, name: self._job_names.get((namespace, name)))

    def _summary(self) -> Json:
        simulation, server = self._simulation, self._simulation.server
        finished = sum(each.view.is_finished for each in server[Pod])
        others = Counter(each.KIND.name for each, _ in pending_requests_and_reservations(server))
        return {
            "start": format_time(simulation.start),
            "seconds": simulation.now - simulation.start,
            "scoring": simulation.settings.scoring,
            "nodes": len(server[Node]),
            "placed": len(self._usage.waits),
            "running": len(server[Pod]) - finished - self._waits.pending_pods,
            "finished": finished,
            "pendingPods": self._waits.pending_pods,
            "pendingWorkloads": self._waits.pending_workloads,
            "pendingRequests": others["ProvisioningRequest"],
            "pendingReservations": others["Reservation"],
            "now": simulation.now,
            "notModelled": [printable(note) for note in not_modelled(simulation)],
        }
