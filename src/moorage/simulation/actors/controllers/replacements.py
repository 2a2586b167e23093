"""Make an evicted pod again, as its controller would, whether or not that is in the input."""

from moorage.kube.meta import Json, OwnerReference
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.simulation import kinds
from moorage.simulation.actors.controllers.daemon_sets import pinned
from moorage.simulation.actors.controllers.jobs import is_played
from moorage.simulation.actors.controllers.owned_pods import count_pods_made
from moorage.simulation.actors.garbage import DependentCollector
from moorage.simulation.actors.queue import Chores, is_frozen
from moorage.simulation.limits import MOST_AWAITED_EVICTIONS
from moorage.simulation.merging import dig, without
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_INHERITED = ("namespace", "labels", "ownerReferences")
_ON_ONE_NODE = (kinds.DAEMON_SET.name, Node.KIND.name)


class PodReplacer:
    """Copies each evicted pod, unless a played Job or operator replaces it by its own rules."""

    def __init__(self, server: ApiServer, garbage: DependentCollector) -> None:
        self._server = server
        self._garbage = garbage
        self._awaiting_name: dict[str, Stored[Pod]] = {}
        self._times_replaced: dict[str, int] = {}
        self._freed = Chores(server, self._replace_all)
        server.eviction_listeners.append(self._on_eviction)
        # It listens before the controllers do, so its pod is there when they count.
        server[Pod].listen(self._on_pod)

    def _on_eviction(self, pod: Stored[Pod]) -> None:
        owner = pod.view.metadata.controller
        if owner is None:
            return
        if owner.kind == kinds.STATEFUL_SET.name and self._server.find(pod.ref) is not None:
            self._awaiting_name[pod.view.metadata.uid] = pod
        else:
            self._replace(pod)

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        if new is None and old and (pod := self._awaiting_name.pop(old.view.metadata.uid, None)):
            self._freed.add(pod)

    def _replace_all(self, pods: list[Stored[Pod]]) -> None:
        for pod in pods:
            if self._server[Pod].get(pod.view.metadata.name, pod.view.metadata.namespace) is None:
                self._replace(pod)

    def _replace(self, old: Stored[Pod]) -> None:
        meta, server = old.view.metadata, self._server
        owner, node = meta.controller, old.view.spec.node_name
        assert owner is not None
        if self._garbage.is_deleted(owner, meta.namespace) or self._is_left_to_job(old):
            return
        if self._is_left_to_operator(owner, meta.namespace):
            return
        spec = without(old.body["spec"], ("nodeName",))
        if node and owner.kind in _ON_ONE_NODE:
            if server[Node].get(node) is None:
                return
            spec = pinned(spec, node)
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": self._metadata(old), "spec": spec}
        count_pods_made(server, old, 1)
        new = server.create(body, old.rank).view
        times = self._times_replaced[new.metadata.uid] = self._times_replaced.pop(meta.uid, 0) + 1
        if times >= MOST_AWAITED_EVICTIONS:
            server.note_churn([new])

    def _is_left_to_job(self, pod: Stored[Pod]) -> bool:
        meta = pod.view.metadata
        if meta.controller is None or not meta.controller.is_of(kinds.JOB):
            return False
        job = self._server.shelf(kinds.JOB).get(meta.controller.name, meta.namespace)
        return job is not None and (
            bool(dig(job.body, "spec", "suspend")) or is_played(self._server, job)
        )

    def _is_left_to_operator(self, owner: OwnerReference, namespace: str) -> bool:
        known = self._server.job_kinds.named(owner.api_version, owner.kind)
        if known is None or not known.object_type.KIND.is_operated:
            return False
        job = self._server[known.object_type].get(owner.name, namespace)
        return job is not None and (
            known.is_suspended(job.view) or not is_frozen(self._server, job)
        )

    def _metadata(self, old: Stored[Pod]) -> Json:
        given, owner = old.body["metadata"], old.view.metadata.controller
        assert owner is not None
        meta = {field: given[field] for field in _INHERITED if field in given}
        if annotations := without(given.get("annotations", {}), self._server.placing_annotations):
            meta["annotations"] = annotations
        if owner.kind == kinds.STATEFUL_SET.name:
            return {"name": given["name"], **meta}
        prefix = given.get("generateName")
        return {
            "generateName": prefix if type(prefix) is str and prefix else f"{owner.name}-",
            **meta,
        }
