"""Whether a subject has started, or ended."""

from collections.abc import Iterable

from moorage.explaining.subjects import POD_GROUP, Subject, job_kind_of
from moorage.kube.conditions import is_true
from moorage.kube.job import Job
from moorage.kube.pod import Pod
from moorage.kube.provisioning import FAILED, PROVISIONED, ProvisioningRequest
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored


class Progress:
    """Whether a subject has started. It follows the pods, so that asking costs little."""

    def __init__(self, subject: Subject, simulation: Simulation, pods: Iterable[Pod]) -> None:
        """Follow a subject from the pods that it has now.

        The caller gives `pods`, as finding them again would cost every trial a scan.
        """
        self.subject = subject
        self._simulation = simulation
        self.pods = {pod.metadata.uid: pod for pod in pods}
        members = self.pods.values() if subject.kind == POD_GROUP else ()
        owners = (pod.metadata.controller for pod in members)
        self._makers = {each.name if each and each.kind == Job.KIND.name else "" for each in owners}
        """The names of a gang's Jobs. The empty name stands for any other maker."""
        simulation.server[Pod].listen(self._on_pod)

    @property
    def has_started(self) -> bool:
        stored = self.subject.stored(self._simulation.server)
        view = stored.view if stored else None
        if isinstance(view, Reservation):
            return view.status.phase in ("Available", "Waiting", "Succeeded")
        if isinstance(view, ProvisioningRequest):
            return is_true(view.status.conditions, PROVISIONED)
        if isinstance(view, Workload) and not self.pods:
            return view.has("Admitted") and not view.has("Evicted")
        live = [pod for pod in self.pods.values() if not (pod.is_finished or pod.is_leaving)]
        bound = [pod for pod in live if pod.spec.node_name]
        if bound and self.subject.kind == POD_GROUP:
            gang = self._simulation.engine.core.cluster.gangs.of(bound[0])
            if gang is not None and 0 < gang.rules.minimum <= len(gang.counted):
                return True
        return bool(bound) and len(bound) == len(live)

    @property
    def ending(self) -> str:
        """How the subject has ended, if it has."""
        stored = self.subject.stored(self._simulation.server)
        view = stored.view if stored else None
        if isinstance(view, Pod) and (view.is_finished or view.is_leaving):
            return f"it has {view.status.phase}" if view.is_finished else "it is being deleted"
        if isinstance(view, Job) and (ending := _ending_of(view)):
            return f"it is {ending}"
        if (
            view
            and (kind := job_kind_of(view, self._simulation.server))
            and (end := kind.verdict(view))
        ):
            outcome = "it has succeeded" if end.has_succeeded else "it has failed"
            return ": ".join(filter(None, (outcome, end.message)))
        if isinstance(view, Workload) and view.has("Finished"):
            return "it is Finished"
        if isinstance(view, Reservation) and view.is_final:
            reasons = [each.reason for each in view.status.conditions if each.type == "Ready"]
            return ": ".join([f"it has {view.status.phase}", *reasons])
        is_failed = isinstance(view, ProvisioningRequest) and is_true(
            view.status.conditions, FAILED
        )
        return "it has Failed" if is_failed else self._ending_of_makers()

    def _ending_of_makers(self) -> str:
        """How the Jobs that make a gang's members ended, if all have. That ends the gang."""
        jobs, endings = self._simulation.server[Job], []
        for name in self._makers:
            if (job := jobs.get(name, self.subject.namespace)) is None or not job.view.ending:
                return ""
            endings.append(f"Job {job.ref} is {_ending_of(job.view)}")
        return max(endings, default="")

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if new is not None and self.subject.has(new.view, self._simulation.server):
            self.pods[new.view.metadata.uid] = new.view
        elif old is not None:
            self.pods.pop(old.view.metadata.uid, None)


def _ending_of(job: Job) -> str:
    ending = job.ending
    return f"{ending.type}: {ending.message or ending.reason}" if ending else ""
