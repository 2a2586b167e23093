"""Tells any simulation as the demo is told."""

from collections.abc import Iterator

from moorage.kube.conditions import find_true
from moorage.kube.meta import Ref
from moorage.kube.node import Node
from moorage.kube.times import format_duration, format_time
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.report.answers.waits import RunTotals, queue_lines
from moorage.report.story.telling import Story, Told, in_units, quoted
from moorage.report.text import rounded_number
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored
from moorage.status.history import JobEvent, JobName, Milestone
from moorage.status.naming import job_of

_MOST_SENTENCES = 1000


class WholeStory(Story):
    """The demo's sentences, and also the start, wait, eviction and end of every other job."""

    def __init__(self, simulation: Simulation) -> None:
        super().__init__(simulation)
        self._refused: set[JobName] = set()
        self._stopped_at: float | None = None
        simulation.engine.status().keep_record(simulation.start).listeners.append(self._on_job)
        self._server[Node].listen(self._on_node)

    def lines(self) -> Iterator[str]:
        simulation = self._simulation
        length = format_duration(simulation.now - simulation.start)
        yield f"{length} from {format_time(simulation.start)}, told as it happened."
        yield ""
        yield from self._sentences(_MOST_SENTENCES) if self._told else ["Nothing happened."]
        if self._stopped_at is not None:
            at = format_duration(self._stopped_at - simulation.start)
            yield f"The story stops at {at}, after {_MOST_SENTENCES:,} sentences."
        for title, lines in ([], self._gpu_map()), (["Queues"], queue_lines(RunTotals(simulation))):
            if listed := list(lines):
                yield from ("", *title, *listed)

    def _tell_moment(self) -> None:
        if self._stopped_at is None:
            super()._tell_moment()
            if len(self._told) > _MOST_SENTENCES:
                self._stopped_at = self._simulation.now
        self._news.clear()
        self._events.clear()

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        if old is not None and new is None:
            self._news.append(("", f"Node {old.ref.name} is gone."))

    def _on_job(self, event: JobEvent) -> None:
        job, workload = event.job, event.workload
        if event.at < int(self._simulation.now) or self._stopped_at is not None:
            return
        name = quoted(job.name)
        told: Told | None = None
        match event.milestone, workload:
            case Milestone.STARTED, None if job.name.kind != "PodGroup":
                wait = job.wait(event.at) if len(job.runs) == 1 else 0
                after = f" after {format_duration(wait)}" if wait >= 1 else ""
                gpus = f", for {in_units(rounded_number(job.gpus), 'GPU')}" if job.gpus else ""
                told = "scheduling", f"{name} starts{after}{gpus}."
            case Milestone.EVICTED, None:
                lone = job.name.kind == "Pod"
                told = (
                    "scheduling",
                    f"{name} {'is evicted' if lone else 'loses a pod to eviction'}.",
                )
            case Milestone.EVICTED, _ if workload and not workload.has("Preempted"):
                why = next(it.message for it in workload.status.conditions if it.type == "Evicted")
                told = "queueing", f"{name} is evicted: {why}."
            case Milestone.ENDED, _ if not (workload and workload.has("Finished")):
                if not (job.runs and job.runs[-1].eviction):
                    told = "", f"{name} {'ends' if job.runs else 'is gone before it started'}."
            case Milestone.ENDED, _ if workload and job.name.kind != "Job":
                ending = find_true(workload.status.conditions, "Finished")
                told = (
                    "",
                    f"{name} {'fails' if ending and ending.reason == 'Failed' else 'finishes'}.",
                )
        if told is not None and told not in self._news[-1:]:
            self._news.append(told)

    def _refusal(self, about: Ref) -> Told | None:
        """Tell of the first pod of each job that is refused, and not of all its replicas."""
        if (stored := self._server.find(about)) is None or stored.view.spec.node_name:
            return None
        name = job_of(self._core, about)
        if name in self._refused:
            return None
        self._refused.add(name)
        return super()._refusal(about)

    def _is_worth_telling(self, waiting: WaitingWorkload) -> bool:
        return True
