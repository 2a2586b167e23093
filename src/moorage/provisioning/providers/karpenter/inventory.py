"""The NodeClaims and Nodes that carry each pool's label, whoever made them."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping

from moorage.cluster.store import Store
from moorage.kube.karpenter import NODE_POOL, NODES, NodeClaim
from moorage.kube.node import Node
from moorage.provisioning.providers.karpenter.shapes import capacity_of


class Inventory:
    """An index from each pool's name to its claims and Nodes, and from a claim to its Node."""

    def __init__(self, store: Store, on_change: Callable[[str], object]) -> None:
        """`on_change` is given the name of a pool whose claims or Nodes have changed."""
        self._store = store
        self._on_change = on_change
        self._claims: dict[str, dict[str, NodeClaim]] = {}
        self._nodes: dict[str, dict[str, Node]] = {}
        self._by_provider_id: dict[str, str] = {}
        self._pool_by_node_name: dict[str, str] = {}
        self._had_node: set[str] = set()
        """The UIDs of the claims whose Nodes have been seen."""
        store[NodeClaim].listen(self._on_claim)
        store[Node].listen(self._on_node)

    def claims(self, pool: str) -> Collection[NodeClaim]:
        return self._claims.get(pool, {}).values()

    def nodes(self, pool: str) -> Collection[Node]:
        return self._nodes.get(pool, {}).values()

    def node_of(self, claim: NodeClaim) -> Node | None:
        name = claim.status.node_name or self._by_provider_id.get(claim.status.provider_id, "")
        if (node := self._store[Node].get(name)) is None:
            return None
        self._had_node.add(claim.metadata.uid)
        # A name that is made of an address may have passed to another machine.
        machines = {claim.status.provider_id, node.spec.provider_id} - {""}
        return node if len(machines) < 2 else None

    def has_had_node(self, claim: NodeClaim) -> bool:
        return self.node_of(claim) is not None or claim.metadata.uid in self._had_node

    def used(self, pool: str, expected: Callable[[NodeClaim], Mapping[str, int]]) -> Counter[str]:
        """Sum the capacity of the pool's machines, counting a claim and its Node once.

        `expected` gives the capacity of a claim's shape, which stands in until it is launched.
        """
        unclaimed, machines = dict(self._nodes.get(pool, {})), list[Mapping[str, int]]()
        for claim in self.claims(pool):
            resources = claim.spec.resources
            size = claim.status.capacity or expected(claim) or (resources and resources.requests)
            if (node := self.node_of(claim)) is not None:
                unclaimed.pop(node.metadata.name, None)
                # A Node reports its GPUs some time after it registers, and at first as zero.
                size = {**(size or {}), **{k: n for k, n in capacity_of(node).items() if n}}
            machines.append(size or {})
        machines += map(capacity_of, unclaimed.values())
        total: Counter[str] = Counter()
        for each in machines:
            for name, amount in each.items():
                total[name] += amount
        total[NODES] = len(machines)
        return total

    def _on_claim(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if old is not None and old.pool:
            self._pool_by_node_name.pop(old.status.node_name, None)
            if new is None or new.pool != old.pool:
                _drop(self._claims, old.pool, old.metadata.name)
                self._had_node.discard(old.metadata.uid)
                self._on_change(old.pool)
        if new is not None and new.pool:
            self._claims.setdefault(new.pool, {})[new.metadata.name] = new
            if new.status.node_name:
                self._pool_by_node_name[new.status.node_name] = new.pool
            if old is None or _of_claim(old) != _of_claim(new):
                self._on_change(new.pool)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        before, after = self._pool_of(old), self._pool_of(new)
        if old is not None and before:
            self._by_provider_id.pop(old.spec.provider_id, None)
            if before != after:
                _drop(self._nodes, before, old.metadata.name)
                self._on_change(before)
        if new is not None and after:
            self._nodes.setdefault(after, {})[new.metadata.name] = new
            if new.spec.provider_id:
                self._by_provider_id[new.spec.provider_id] = new.metadata.name
            if old is None or _of_node(old) != _of_node(new):
                self._on_change(after)
        elif (either := new or old) and (pool := self._pool_by_node_name.get(either.metadata.name)):
            self._on_change(pool)

    @staticmethod
    def _pool_of(node: Node | None) -> str:
        return node.metadata.labels.get(NODE_POOL, "") if node else ""


def _drop(
    index: dict[str, dict[str, Node]] | dict[str, dict[str, NodeClaim]], pool: str, name: str
) -> None:
    del index[pool][name]
    if not index[pool]:
        del index[pool]


def _of_claim(claim: NodeClaim) -> object:
    return claim.metadata.labels, claim.is_leaving, claim.spec, claim.status


def _of_node(node: Node) -> object:
    """Return what matters here of a Node, so that its heartbeats cost nothing."""
    status = node.status
    return node.metadata.labels, node.spec, status.capacity, status.allocatable, node.is_ready
