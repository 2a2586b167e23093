"""Taint the nodes that are not Ready, and collect the pods of those that are gone."""

from moorage.kube.conditions import find_condition
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.simulation.actors.queue import Chores, is_frozen
from moorage.simulation.merging import dig
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_TAINTS = {"False": "node.kubernetes.io/not-ready", "Unknown": "node.kubernetes.io/unreachable"}


class NodeLifecycle:
    """Plays the node lifecycle controller and the collector of pods."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._not_ready = Chores(server, self._taint)
        self._lost = Chores(server, self._collect_pods)
        server[Node].listen(self._on_node)

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        if new is None:
            assert old is not None
            self._lost.add(old.view.metadata.name)
        elif not new.view.is_ready or (old is not None and not old.view.is_ready):
            self._not_ready.add(new.view.metadata.name)

    def _taint(self, names: list[str]) -> None:
        for node in filter(None, map(self._server[Node].get, names)):
            ready = find_condition(node.view.status.conditions, "Ready")
            key = _TAINTS.get(ready.status) if ready else None
            given = dig(node.body, "spec", "taints") or []
            taints = [each for each in given if each["key"] not in set(_TAINTS.values()) - {key}]
            if key and all(each["key"] != key for each in taints):
                taints.append({"key": key, "effect": "NoSchedule"})
            if taints != given and not is_frozen(self._server, node):
                self._server.patch(node, {"spec": {"taints": taints or None}})

    def _collect_pods(self, names: list[str]) -> None:
        server = self._server
        lost = {name for name in names if server[Node].get(name) is None}
        for pod in [each for each in server[Pod] if each.view.spec.node_name in lost]:
            if not pod.view.is_finished:
                server.evict(pod, 0, "DeletionByPodGC")
