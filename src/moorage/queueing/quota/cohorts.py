"""The trees that cohorts form by their parents' names."""

from moorage.cluster.store import Store
from moorage.kube.kueue import (
    WEIGHT_SCALE,
    Cohort,
)
from moorage.queueing.quota.tree import QuotaNode, quotas_of

_DEEPEST_TREE = 100


class Cohorts:
    """Links ClusterQueues and cohorts into trees. A cohort needs no object: a name is enough."""

    def __init__(self, store: Store) -> None:
        self._specs = {each.metadata.name: each.spec for each in store[Cohort]}
        self.nodes: dict[str, QuotaNode] = {}
        # A cohort with no ClusterQueue under it still lends its quota.
        for name in self._specs:
            if not self._fault(name):
                self._node(name)

    def roots(self) -> list[QuotaNode]:
        return [node for node in self.nodes.values() if node.parent is None]

    def attach(self, queue: QuotaNode, cohort: str) -> str:
        """Put a queue under its cohort, and return what is wrong with the way to the root."""
        fault = self._fault(cohort)
        queue.parent = self._node(cohort) if cohort and not fault else None
        if queue.parent:
            queue.parent.children.append(queue)
        return fault

    def _fault(self, name: str) -> str:
        path: list[str] = []
        while name in self._specs:
            if name in path:
                cycle = " -> ".join([*path[path.index(name) :], name])
                return f"its cohorts form a cycle, {cycle}; change one parentName"
            if len(path) == _DEEPEST_TREE:
                return f"its cohorts are nested more than {_DEEPEST_TREE} deep; flatten them"
            path.append(name)
            name = self._specs[name].parent_name
        return ""

    def _node(self, name: str) -> QuotaNode:
        if name not in self.nodes:
            spec = self._specs.get(name)
            node = QuotaNode(name, quotas_of(spec.resource_groups) if spec else None)
            node.weight = spec.fair_sharing.parsed() if spec else WEIGHT_SCALE
            self.nodes[name] = node
            if spec and spec.parent_name:
                node.parent = self._node(spec.parent_name)
                node.parent.children.append(node)
        return self.nodes[name]
