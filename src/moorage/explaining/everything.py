"""What `explain` says when it is given no name: a verdict on each pending pod and queued job."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from moorage.explaining.names import Names
from moorage.explaining.subjects import jobs_without_workloads
from moorage.explaining.trials import come_to_rest
from moorage.kube.document import Document
from moorage.kube.pod import Pod
from moorage.kube.pools import SchedulerPool, pool_of
from moorage.kube.text import printable
from moorage.kube.workload import Workload
from moorage.placement.verdict import Judgement
from moorage.queueing.workloads.refusal import WaitingWorkload
from moorage.report.explanation import explanation_lines
from moorage.report.promises import told_promise
from moorage.report.requests import request_lines
from moorage.report.text import counted
from moorage.simulation.driver import Simulation
from moorage.simulation.snapshot import snapshot

_MOST_PODS_IN_FULL = 5


class Everything:
    """All that waits in a cluster, or in one namespace. Raises `InputError`."""

    def __init__(
        self,
        documents: Sequence[Document],
        scoring: str,
        now: float | None,
        namespace: str | None,
        pools: Sequence[SchedulerPool],
    ) -> None:
        self._of_pool: Callable[[SchedulerPool | None], Simulation] = cache(
            partial(snapshot, documents, scoring, now)
        )
        self.simulation = self._of_pool(None)
        self._pools = pools
        self._is_asked: Callable[[str], bool] = lambda other: namespace in (None, "", other)
        pending = self.simulation.engine.pending_pods()
        self._pods = [each for each in pending if self._is_asked(each.metadata.namespace)]

    def judgements(self) -> Iterator[Judgement]:
        """Judge each pending pod alone, against the nodes of the scheduler that serves it."""
        return map(self._judge, self._pods)

    def lines(self) -> Iterator[str]:
        """Yield the answer in words. This uses the simulation up."""
        requests, names = self.simulation.engine.requests, Names(self.simulation)
        assert requests is not None
        waiting = [
            each for each in requests.refs(waiting_only=True) if self._is_asked(each.namespace)
        ]
        with_nodes = len(self._pods) <= _MOST_PODS_IN_FULL
        yield from map(
            names.translated, explanation_lines(self.judgements(), with_nodes=with_nodes)
        )
        yield from request_lines(map(requests.judge, waiting))
        queued = [*map(printable, self._queued_lines(names))]
        yield from queued
        if not (self._pods or waiting or queued):
            yield "Nothing waits: no pod is pending, and no job is queued."

    def _judge(self, pod: Pod) -> Judgement:
        return self._of_pool(pool_of(pod.spec.scheduler_name, self._pools)).engine.explain(pod)

    def _queued_lines(self, names: Names) -> Iterator[str]:
        server = self.simulation.server
        views = [each.view for each in server[Workload]]
        before = [
            names.of(w)
            for w in views
            if self._is_asked(w.metadata.namespace) and not (w.has("Admitted") or w.has("Finished"))
        ]
        before += [
            str(job) for job in jobs_without_workloads(server) if self._is_asked(job.namespace)
        ]
        if not before:
            return
        come_to_rest(self.simulation)
        waiting = self.simulation.engine.status().quota.waiting()
        still = set()
        for each in (each for each in waiting if self._is_asked(each.workload.namespace)):
            if stored := server.find(each.workload):
                still.add(name := names.of(stored.view))
                yield f"{name} {_place(each)}"
                yield f"  {names.translated(each.why)}"
                if each.planned_start:
                    yield f"  promised start: {told_promise(each.planned_start)}"
        admitted = {
            names.of(each.view) for each in server[Workload] if each.view.has("Admitted")
        } - still
        yield from (f"{name} can be admitted now" for name in before if name in admitted)
        if still:
            yield ""
            yield f"{counted(len(still), 'job')} queued. Name one to see what would start it."


def _place(waiting: WaitingWorkload) -> str:
    if waiting.position:
        return f"is number {waiting.position:,} in ClusterQueue {waiting.cluster_queue}"
    return f"waits in LocalQueue {waiting.local_queue}"
