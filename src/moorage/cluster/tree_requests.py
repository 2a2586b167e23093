"""Reads Volcano's, Koordinator's and KAI's ways to ask for a domain. Each raises `BadValue`."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import msgspec

from moorage.cluster.store import Store
from moorage.cluster.trees import (
    NODE_LAYER,
    ROOT,
    Gathering,
    NodeTree,
    koordinator_tree,
    label_tree,
    volcano_tree,
)
from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import Fields
from moorage.kube.pod_group import KOORDINATOR, NetworkTopology, TaskTopology
from moorage.kube.topology import (
    KAI_PREFERRED,
    KAI_REQUIRED,
    KAI_TOPOLOGY,
    VOLCANO_TASK,
    HyperNode,
    KaiTopology,
    KueueTopology,
)

NETWORK_TOPOLOGY = f"{KOORDINATOR}/network-topology-spec"


class _GatherRule(Fields, frozen=True):
    layer: str
    strategy: str = "PreferGather"
    pod_count_multiple: int = 0


class _GatherSpec(Fields, frozen=True):
    gather_strategy: tuple[_GatherRule, ...] = ()


class TreeRequests:
    """Reads the dialects' requests against the trees that the cluster has now."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._hyper_nodes: NodeTree | None = None
        store[HyperNode].listen(self._on_hyper_node)

    def _on_hyper_node(self, old: HyperNode | None, new: HyperNode | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self._hyper_nodes = None

    def all(self) -> list[NodeTree]:
        """Return every valid tree: Kueue's, KAI's, Koordinator's and Volcano's."""
        store, trees = self._store, []
        readers = [
            *(
                partial(label_tree, store, KueueTopology, e.metadata.name)
                for e in store[KueueTopology]
            ),
            *(partial(label_tree, store, KaiTopology, e.metadata.name) for e in store[KaiTopology]),
            partial(koordinator_tree, store),
            partial(volcano_tree, store[HyperNode]),
        ]
        for read in readers:
            with suppress(BadValue):
                trees.append(read())
        return [each for each in trees if each.levels]

    def volcano(self, asked: NetworkTopology, field: str = "spec.networkTopology") -> Gathering:
        if asked.mode not in ("hard", "soft"):
            raise BadValue(f"{shown(asked.mode)} is not known; write hard or soft", f"{field}.mode")
        tree = self._hyper_nodes = self._hyper_nodes or volcano_tree(self._store[HyperNode])
        assert tree.hyper_nodes is not None
        tiers, highest = tree.hyper_nodes.tiers, asked.highest_tier_allowed
        if name := asked.highest_tier_name:
            if highest is not None:
                raise BadValue("set either highestTierAllowed or highestTierName", field)
            specs = tree.hyper_nodes.specs.values()
            highest = max((each.tier for each in specs if each.tier_name == name), default=None)
            if highest is None:
                raise BadValue(f"no HyperNode has the tierName {shown(name)}; correct it", field)
        if asked.mode == "soft" or highest is None:
            return Gathering(tree, len(tiers))
        if not tiers or highest < tiers[-1]:
            raise BadValue(f"there is no HyperNode of tier {highest} or lower; create some", field)
        return Gathering(tree, len(tiers), 1 + sum(tier > highest for tier in tiers))

    def volcano_task(self, text: str) -> Gathering | None:
        """Read what a queued Volcano Job's task asks. Hard partitions are slices."""
        try:
            asked = msgspec.json.decode(text, type=TaskTopology)
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadValue(f"{error}; remove the annotation", VOLCANO_TASK) from None
        whole = self.volcano(asked.network_topology) if asked.network_topology else None
        if (policy := asked.partition_policy) is None or policy.network_topology is None:
            return whole
        each = self.volcano(policy.network_topology, "partitionPolicy.networkTopology")
        if each.required <= (whole.required if whole else ROOT):
            return whole
        slices = ((each.required, max(1, policy.partition_size)),)
        return (whole or each._replace(required=ROOT))._replace(start=each.required, slices=slices)

    def koordinator(self, text: str, minimum: int) -> Gathering:
        try:
            rules = msgspec.json.decode(text, type=_GatherSpec).gather_strategy
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadValue(f"{error}; write a gatherStrategy in JSON", NETWORK_TOPOLOGY) from None
        tree, required, multiples = koordinator_tree(self._store), ROOT, dict[int, int]()
        of_nodes = len(tree.levels) + 1
        for rule in rules:
            depth = of_nodes if rule.layer == NODE_LAYER else tree.depth_of(rule.layer)
            if rule.strategy not in ("MustGather", "PreferGather"):
                problem = f"{shown(rule.strategy)} is not known; write MustGather or PreferGather"
                raise BadValue(problem, NETWORK_TOPOLOGY)
            required = max(required, depth) if rule.strategy == "MustGather" else required
            if rule.pod_count_multiple > 1:
                multiples[depth] = rule.pod_count_multiple
        slices, whole = tuple(sorted(multiples.items())), minimum
        for _, size in slices:
            if whole % size or size > minimum:
                problem = f"the podCountMultiple {size} does not divide {whole}; change either"
                raise BadValue(problem, NETWORK_TOPOLOGY)
            whole = size
        index = f"{KOORDINATOR}/network-topology-index"
        return Gathering(tree, of_nodes, required, slices, rank_annotation=index)

    def kai(self, annotations: Mapping[str, str]) -> Gathering | None:
        required, preferred = annotations.get(KAI_REQUIRED), annotations.get(KAI_PREFERRED)
        if not (required or preferred):
            return None
        if not (name := annotations.get(KAI_TOPOLOGY)):
            raise BadValue(f"a placement needs the annotation {KAI_TOPOLOGY}; name a Topology")
        tree = label_tree(self._store, KaiTopology, name)
        least = tree.depth_of(required) if required else ROOT
        return Gathering(tree, max(least, tree.depth_of(preferred) if preferred else ROOT), least)
