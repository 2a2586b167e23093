"""Give each DaemonSet one pod for every node that it may run on."""

from typing import Any

from moorage.kube.controllers import node_of_daemon
from moorage.kube.decode import from_dict
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.pod import Pod, PodSpec
from moorage.kube.selectors import Selector
from moorage.kube.taints import is_tolerated
from moorage.simulation.actors.controllers.owned_pods import PodsByOwner, make_pods, pod_of
from moorage.simulation.actors.controllers.revisions import Revisions
from moorage.simulation.kinds import DAEMON_SET
from moorage.simulation.merging import merged
from moorage.simulation.schemas import Controller
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class DaemonSets:
    """Plays the DaemonSet controller, which looks only at the nodes where something changed."""

    def __init__(self, server: ApiServer, pods_by_owner: PodsByOwner) -> None:
        self._server = server
        self._pods_by_owner = pods_by_owner
        self._revisions = Revisions(server, pods_by_owner, DAEMON_SET)
        # By the namespace and name of a DaemonSet: the nodes to look at, and each node's pods.
        self._doubtful: dict[tuple[str, str], dict[str, None]] = {}
        self._pods: dict[tuple[str, str, str], dict[str, Stored[Pod]]] = {}
        self._reconciler = pods_by_owner.control(DAEMON_SET, self._reconcile)
        self._checked_generations: dict[str, int] = {}
        server[Node].listen(self._on_node)
        server[Pod].listen(self._on_pod)

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        node = new or old
        assert node is not None
        for namespace, name in self._server.shelf(DAEMON_SET).by_name:
            self._doubt(namespace, name, node.view.metadata.name)

    def _on_pod(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        for each in (old, new) if self._pods else (new,):
            if each is None or not each.view.metadata.owner_references:
                continue
            meta = each.view.metadata
            if (owner := meta.controller) and owner.kind == DAEMON_SET.name:
                node = node_of_daemon(each.view)
                pods = self._pods.setdefault((meta.namespace, owner.name, node), {})
                if each is old:
                    pods.pop(meta.name, None)
                elif each.view.status.phase != "Failed":
                    pods[meta.name] = each
                if each is old and (new is None or new.view.is_finished):
                    self._doubt(meta.namespace, owner.name, node)

    def _doubt(self, namespace: str, name: str, node: str) -> None:
        self._doubtful.setdefault((namespace, name), {})[node] = None
        self._reconciler.wake(namespace, name)

    def _reconcile(self, stored: Stored[Any], owner: Controller) -> None:
        server, meta = self._server, owner.metadata
        self._revisions.roll_out(stored, owner.spec)
        names = list(self._doubtful.pop((meta.namespace, meta.name), ()))
        if self._checked_generations.get(meta.uid) != meta.generation:
            self._checked_generations[meta.uid] = meta.generation
            names = [each.view.metadata.name for each in server[Node]]
        spec = _with_daemon_tolerations(stored.body["spec"]["template"]["spec"])
        typed = from_dict(PodSpec, spec)
        for name in names:
            node = server[Node].get(name)
            pods = list(self._pods.get((meta.namespace, meta.name, name), {}).values())
            if node is None or not _may_stay(typed, node.view):
                for pod in pods:
                    server.delete(pod)
            elif not pods and _tolerates(typed, node.view, "NoSchedule"):
                make_pods(server, stored, {**pod_of(stored), "spec": pinned(spec, name)})
        owned = self._pods_by_owner.of(stored)
        status = {"desiredNumberScheduled": len(owned), "numberReady": owned.ready}
        server.patch(stored, {"status": status})


def pinned(spec: Json, node: str) -> Json:
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    return merged(spec, {"affinity": {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}})


def _with_daemon_tolerations(spec: Json) -> Json:
    effects = dict.fromkeys(("not-ready", "unreachable"), "NoExecute")
    problems = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]
    if spec.get("hostNetwork"):
        problems.append("network-unavailable")
    effects |= dict.fromkeys(problems, "NoSchedule")
    own = spec.get("tolerations", [])
    usual = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": effect}
        for key, effect in effects.items()
    ]
    return {**spec, "tolerations": [*own, *(each for each in usual if each not in own)]}


def _may_stay(spec: PodSpec, node: Node) -> bool:
    name, labels = node.metadata.name, node.metadata.labels
    required = spec.affinity.node_affinity.required if spec.affinity else None
    return (
        spec.node_name in ("", name)
        and Selector.of(spec.node_selector or {}).matches(labels)
        and (required is None or required.matches(name, labels))
        and _tolerates(spec, node, "NoExecute")
    )


def _tolerates(spec: PodSpec, node: Node, effect: str) -> bool:
    taints = (each for each in node.spec.taints if each.effect == effect)
    return all(is_tolerated(taint, spec.tolerations) for taint in taints)
