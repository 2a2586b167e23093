"""Which queues are this moorage's, when it has only one pool of nodes."""

import logging

from moorage.cluster import Cluster
from moorage.kube.kueue import ClusterQueue, LocalQueue
from moorage.kube.selectors import Selector
from moorage.kube.workload import Workload
from moorage.queueing.quota.accounts import CohortTree
from moorage.queueing.quota.queues import Queues

STRADDLES = "StraddlesPools"

_log = logging.getLogger("moorage")


class Shard:
    """The cohorts all of whose flavors lie in the pool; with no pool, all of them.

    Only a flavor's `nodeLabels` count, and not the nodes that have them now. So the shards of
    pools that do not overlap agree without talking, and never both own a queue.
    """

    def __init__(self, cluster: Cluster, queues: Queues, pool: Selector | None) -> None:
        self.has_pool = pool is not None
        self._cluster = cluster
        self._queues = queues
        self._requirements = pool.requirements if pool else ()
        self._owned: set[str] = set()
        self._locals: set[tuple[str, str]] = set()
        self._told: set[str] = set()
        if self.has_pool:
            cluster.store[LocalQueue].listen(self._on_local_queue)

    def owns(self, cluster_queue: str) -> bool:
        return not self.has_pool or cluster_queue in self._owned

    def owns_local(self, namespace: str, name: str) -> bool:
        return not self.has_pool or (namespace, name) in self._locals

    def owns_workload(self, workload: Workload) -> bool:
        if admission := workload.status.admission:
            return self.owns(admission.cluster_queue)
        return self.owns_local(workload.metadata.namespace, workload.spec.queue_name)

    def owns_flavor(self, name: str) -> bool:
        return not self.has_pool or self._lies_inside(name) is True

    def refresh(self) -> bool:
        """Judge each cohort anew, name those that straddle, and tell whether ours have changed."""
        if not self.has_pool:
            return False
        before, self._owned, told = self._owned, set(), set()
        for tree in dict.fromkeys(queue.tree for queue in self._queues.by_name.values()):
            sides = {name: self._lies_inside(name) for name in self._flavors_of(tree)}
            names = [queue.name for queue in tree.queues]
            if set(sides.values()) == {True}:
                self._owned.update(names)
            elif set(sides.values()) - {False}:
                told.add(self._name_straddler(tree, sides))
            else:
                # A deleted ClusterQueue has no flavors, and its Workloads must still be wound up.
                self._owned.update(before.intersection(names) if not sides else ())
        self._told = told
        locals_before = self._locals
        self._locals = {
            (each.metadata.namespace, each.metadata.name)
            for each in self._cluster.store[LocalQueue]
            if each.spec.cluster_queue in self._owned
        }
        return (before, locals_before) != (self._owned, self._locals)

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        if old is None or new is None or old.spec.cluster_queue != new.spec.cluster_queue:
            self._queues.is_stale = True

    def _flavors_of(self, tree: CohortTree) -> list[str]:
        """List the flavors that exist. A missing one stops its own ClusterQueue and no other."""
        nodes = (node for queue in tree.queues for node in (queue, *queue.ancestors()))
        names = {key.flavor for node in nodes for key in node.quotas}
        return sorted(filter(self._queues.flavor, names))

    def _lies_inside(self, name: str) -> bool | None:
        """Tell whether a flavor lies in the pool or outside; `None` if its labels do not say."""
        flavor = self._queues.flavor(name)
        labels = flavor.spec.node_labels if flavor else {}
        said = [each.allows(labels[each.key]) for each in self._requirements if each.key in labels]
        if not all(said):
            return False
        return True if len(said) == len(self._requirements) else None

    def _name_straddler(self, tree: CohortTree, sides: dict[str, bool | None]) -> str:
        first = tree.queues[0]
        *_, root = first, *first.ancestors()
        strays = ", ".join(name for name, is_inside in sides.items() if not is_inside)
        keys = ", ".join(dict.fromkeys(each.key for each in self._requirements))
        message = (
            f"{'ClusterQueue' if root is first else 'cohort'} {root.name} straddles node pools, so "
            f"it admits nothing: the nodeLabels of flavor {strays} do not keep it in this pool; "
            f"give its flavors the pool's {keys}, or split it"
        )
        if message not in self._told:
            _log.warning("%s", message)
            if found := self._cluster.store[ClusterQueue].get(first.name):
                self._cluster.outbox.warn(found.ref, STRADDLES, message, action="Queueing")
        return message
