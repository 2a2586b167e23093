"""Follows a simulation, and gives its page."""

from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.text import printable
from moorage.kube.times import format_time
from moorage.report.page.document import document
from moorage.report.page.history import History
from moorage.report.page.node_map import NodeMap
from moorage.report.page.pending import pending_json
from moorage.report.page.quota import QuotaUse
from moorage.report.page.timeline import timeline_json
from moorage.report.page.waits import Waits
from moorage.report.summary import not_modelled
from moorage.report.usage import Usage
from moorage.simulation.driver import Simulation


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

    def html(self) -> str:
        return document(self.data())

    def data(self) -> Json:
        return {
            "summary": self._summary(),
            "history": self._history.json(),
            "map": self._map.json(),
            "queues": self._quota.json(),
            "waits": self._waits.json(),
            "timeline": timeline_json(self._simulation),
            "pending": pending_json(self._simulation),
        }

    def _summary(self) -> Json:
        simulation, server = self._simulation, self._simulation.server
        finished = sum(each.view.is_finished for each in server[Pod])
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
            "notModelled": [printable(note) for note in not_modelled(simulation)],
        }
