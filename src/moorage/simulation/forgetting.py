"""Drops finished Jobs from a run that only counts, so that memory follows the live work."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from moorage.kube.job import Job
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.simulation.shelf import Stored

if TYPE_CHECKING:
    from moorage.simulation.driver import Simulation


class FinishedJobs:
    """Forgets each Job that has ended, with its pods and its Workload, if nothing can tell.

    A Job stays if it has an owner, if the input names it again, if its pods count in a gang, or if
    it has left anything else behind, such as a volume claim.
    """

    def __init__(self, simulation: "Simulation") -> None:
        self._simulation = simulation
        self._server = server = simulation.server
        self._just_ended: list[Stored[Job]] = []
        self._ended: list[Ref] = []
        names: Counter[tuple[str, str]] = Counter()
        for document, kind, _, _, deleted_after in simulation.scenario.entries:
            if kind is Job.KIND:
                meta = server.located(kind, document.body["metadata"])
                names[meta["namespace"], meta.get("name", "")] += 1 + (deleted_after is not None)
        self._named_again = {name for name, times in names.items() if times > 1}
        server[Job].listen(self._on_job)

    def sweep_pods(self) -> None:
        """Forget the pods of queued Jobs that have just ended, before the engine looks.

        It learns of the end from the Job, and is spared one version of each pod.
        """
        while self._just_ended:
            dependents = self._simulation.garbage.dependents_of(self._just_ended.pop())
            pods = [each for each in dependents if each.kind is Pod.KIND]
            is_queued = any(each.kind is Workload.KIND for each in dependents)
            if is_queued and all(_is_over(each) and self._is_only_history(each) for each in pods):
                for pod in pods:
                    self._server.forget(pod)

    def sweep(self) -> None:
        """Forget what has ended. Call it between moments, when the engine has seen the ends."""
        ended, self._ended = self._ended, []
        for job in filter(None, map(self._server.find, ended)):
            dependents = self._simulation.garbage.dependents_of(job)
            if not all(map(self._is_only_history, dependents)):
                continue
            if all(map(_is_over, dependents)):
                for each in (*dependents, job):
                    self._server.forget(each)
            else:
                self._ended.append(job.ref)

    def _on_job(self, old: Stored[Job] | None, new: Stored[Job] | None) -> None:
        if new is None or new.view.ending is None or (old and old.view.ending):
            return
        meta = new.view.metadata
        if not (meta.owner_references or (meta.namespace, meta.name) in self._named_again):
            self._just_ended.append(new)
            self._ended.append(new.ref)

    def _is_only_history(self, dependent: Stored[Any]) -> bool:
        """Whether a Job's dependent has ended or is ending, and nothing else counts on it."""
        view = dependent.view
        is_shared = len(view.metadata.owner_references) > 1
        if is_shared or self._simulation.garbage.dependents_of(dependent):
            return False
        if isinstance(view, Pod):
            # One that neither ends nor leaves would be looked at again at every moment.
            is_going = view.is_finished or view.is_leaving
            return is_going and self._simulation.engine.core.cluster.gangs.of(view) is None
        return isinstance(view, Workload) and view.has("Finished")


def _is_over(dependent: Stored[Any]) -> bool:
    return not isinstance(view := dependent.view, Pod) or view.is_finished
