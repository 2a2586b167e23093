"""Which pods of each Job have ended and are yet to be counted."""

from typing import Any

from msgspec.structs import replace

from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.simulation.kinds import JOB
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

JOB_TRACKING = "batch.kubernetes.io/job-tracking"
"""The finalizer that a dump has on each pod that its Job has not counted yet."""


class JobTracking:
    """Does the work of the Job controller's finalizer: each pod is counted once, or let off."""

    def __init__(self, server: ApiServer) -> None:
        self._settled: set[str] = set()
        self._stopping: dict[tuple[str, str], dict[str, Pod]] = {}
        self._server = server
        server[Pod].listen(self._on_pod)
        server.forget_listeners.append(self._forget)

    def dismiss(self, pod: Stored[Pod]) -> None:
        """Delete a pod that its Job no longer wants, which is no failure."""
        self._settled.add(pod.view.metadata.uid)
        self._server.delete(pod)

    def take(self, job: Ref, *, awaits_failed_phase: bool) -> list[Pod]:
        """Return the pods to count now. Those that have not succeeded have failed."""
        stopping = self._stopping.get((job.namespace, job.name), {})
        due = [pod for pod in stopping.values() if pod.is_finished or not awaits_failed_phase]
        for pod in due:
            del stopping[pod.metadata.uid]
            if self._server.find(pod.ref) is not None:
                self._settled.add(pod.metadata.uid)
        # A Job that is made again under its old name does not answer for the old one's pods.
        return [pod for pod in due if _owner_uid(pod) in ("", job.uid)]

    def _forget(self, old: Stored[Any]) -> None:
        meta = old.view.metadata
        self._settled.discard(meta.uid)
        if old.kind is JOB:
            self._stopping.pop((meta.namespace, meta.name), None)

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        stored = new or old
        assert stored is not None
        pod, meta = stored.view, stored.view.metadata
        if new is not None and not (pod.is_finished or pod.is_leaving):
            return
        if meta.controller is None or not meta.controller.is_of(JOB):
            return
        if old is None and pod.is_leaving and JOB_TRACKING not in meta.finalizers:
            self._settled.add(meta.uid)
        if meta.uid not in self._settled:
            if new is None and not pod.is_finished:
                pod = replace(pod, status=replace(pod.status, phase="Failed"))
            self._stopping.setdefault((meta.namespace, meta.controller.name), {})[meta.uid] = pod
        elif new is None:
            self._settled.remove(meta.uid)


def _owner_uid(pod: Pod) -> str:
    return pod.metadata.controller.uid if pod.metadata.controller else ""
