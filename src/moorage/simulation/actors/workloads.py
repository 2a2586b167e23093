"""Finish the Workloads that no job stands behind, once they have run their time."""

from functools import partial

from moorage.cluster.clock import Timer
from moorage.kube.conditions import Condition, with_conditions
from moorage.kube.meta import Ref
from moorage.kube.workload import Workload
from moorage.simulation.annotations import RUNS_FOR, seconds_in
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_READY = Condition("PodsReady", "True", "Started", "All pods reached readiness")
_FINISHED = Condition("Finished", "True", "Succeeded", "It has run its time")


class BareWorkloads:
    """Plays the controller of each ownerless Workload that has a run time. It makes no pods."""

    def __init__(self, server: ApiServer, runs_for: float | None) -> None:
        """`runs_for` is for those that declare none."""
        self._server = server
        self._runs_for = runs_for
        self._ends: dict[str, Timer] = {}
        server[Workload].listen(self._on_workload)

    def _on_workload(self, old: Stored[Workload] | None, new: Stored[Workload] | None) -> None:
        stored = new or old
        assert stored is not None
        workload, meta, clock = stored.view, stored.view.metadata, self._server.clock
        if meta.owner_references and meta.uid not in self._ends:
            return
        seconds = seconds_in(meta.annotations, RUNS_FOR)
        seconds = self._runs_for if seconds is None else seconds
        if seconds is None or meta.owner_references or new is None or not _is_running(workload):
            if (timer := self._ends.pop(meta.uid, None)) is not None:
                timer.cancel()
        elif meta.uid not in self._ends:
            clock.at(clock.now, partial(self._set, stored.ref, _READY))
            finish = partial(self._set, stored.ref, _FINISHED)
            self._ends[meta.uid] = clock.after(seconds, finish, awaited=True)

    def _set(self, ref: Ref, condition: Condition) -> None:
        if ref.uid in self._ends and (stored := self._server.find(ref)) is not None:
            now = self._server.clock.now
            conditions = with_conditions(stored.view.status.conditions, condition, now=now)
            self._server.patch(stored, {"status": {"conditions": conditions}})


def _is_running(workload: Workload) -> bool:
    return workload.has("Admitted") and not (workload.has("Evicted") or workload.has("Finished"))
