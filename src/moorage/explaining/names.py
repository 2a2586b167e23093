"""Pods and Workloads under the names that their users gave: those of the jobs that made them."""

import re
from functools import cached_property

from moorage.kube.meta import ApiObject
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.report.jobs import makers_of
from moorage.simulation.driver import Simulation
from moorage.status.naming import MENTION


class Names:
    """Translates what the engine calls things into what a user can look up with kubectl."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._server = simulation.server

    def of(self, thing: ApiObject) -> str:
        """Name the topmost maker of a pod or Workload, or else the thing itself."""
        meta = thing.metadata
        if makers := makers_of(self._server, meta):
            return f"{makers[-1].kind.title} {makers[-1]}"
        owners = meta.owner_references
        if isinstance(thing, Workload) and len(owners) == 1:
            return f"{owners[0].kind} {meta.namespace}/{owners[0].name}"
        return str(thing.ref)

    def is_simulated(self, pod: Pod) -> bool:
        """Whether a controller made the pod in this simulation, so that nobody else knows it."""
        meta = pod.metadata
        if meta.controller is None or meta.uid in self._simulation.scenario.uids:
            return False
        return (meta.namespace, meta.name) not in self._given_pods

    def translated(self, text: str) -> str:
        """Put its job's name in place of each Workload, and of each pod that is only simulated."""
        return MENTION.sub(self._in_place_of, text)

    @cached_property
    def _given_pods(self) -> set[tuple[str, str]]:
        entries = self._simulation.scenario.entries
        metas = (each.document.body["metadata"] for each in entries if each.kind is Pod.KIND)
        return {(each.get("namespace", "default"), each.get("name", "")) for each in metas}

    def _in_place_of(self, mention: re.Match[str]) -> str:
        lead, namespace, name = mention.groups()
        pod = None if lead == "Workload" else self._server[Pod].get(name, namespace)
        if pod is not None:
            return f"a pod of {self.of(pod.view)}" if self.is_simulated(pod.view) else mention[0]
        workload = self._server[Workload].get(name, namespace)
        if workload is None or (known_as := self.of(workload.view)) == str(workload.ref):
            return mention[0]
        return known_as
