"""Trees of nodes, and what a unit asks of one. Every dialect is read into these two forms."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from moorage.cluster.store import Store
from moorage.kube.errors import BadValue, shown
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.selectors import Selector
from moorage.kube.topology import (
    ClusterNetworkTopology,
    HyperNode,
    HyperNodeSpec,
    KaiTopology,
    KueueTopology,
    MemberSelector,
)

ROOT = 0
"""The depth of the domain that has all nodes. The first level is at depth 1."""
NODE_LAYER = "NodeTopologyLayer"

_MOST_LEVELS = 16

Path = tuple[str | None, ...]
"""A node's domain on each level; `None` where it is in none."""


class HyperNodes:
    """Volcano's HyperNodes, checked to be a forest."""

    def __init__(self, specs: Mapping[str, HyperNodeSpec]) -> None:
        self.tiers = sorted({each.tier for each in specs.values()}, reverse=True)
        if len(self.tiers) > _MOST_LEVELS:
            raise BadValue(f"the HyperNodes have {len(self.tiers)} tiers; use {_MOST_LEVELS}")
        self.specs = specs
        self._parents: dict[str, str] = {}
        self._by_name: dict[str, list[str]] = {}
        self._by_pattern: list[tuple[re.Pattern[str], str]] = []
        self._by_labels: list[tuple[Selector, str]] = []
        for name, spec in specs.items():
            for member in spec.members:
                if member.type == "Node":
                    self._add_nodes(name, member.selector)
                elif member.type == "HyperNode" and member.selector.exact_match:
                    self._add_child(name, member.selector.exact_match.name)
                else:
                    problem = f"HyperNode {name} has a member that is no Node or named HyperNode"
                    raise BadValue(f"{problem}; correct it")

    def path_of(self, node: Node) -> Path:
        """Return on each tier the node's highest HyperNode that is no higher. Raises `BadValue`."""
        name, labels = node.metadata.name, node.metadata.labels
        parents = {
            *self._by_name.get(name, ()),
            *(owner for pattern, owner in self._by_pattern if pattern.search(name)),
            *(owner for selector, owner in self._by_labels if selector.matches(labels)),
        }
        if len(parents) > 1:
            both = " and ".join(sorted(parents))
            raise BadValue(f"node {name} is a member of the HyperNodes {both}; keep one")
        chain = list(parents)
        while chain and chain[0] in self._parents:
            chain.insert(0, self._parents[chain[0]])
        return tuple(
            next((each for each in chain if self.specs[each].tier <= tier), None)
            for tier in self.tiers
        )

    def _add_nodes(self, owner: str, selector: MemberSelector) -> None:
        if selector.exact_match:
            self._by_name.setdefault(selector.exact_match.name, []).append(owner)
        elif selector.label_match:
            selector.label_match.check(f"HyperNode {owner}: labelMatch")
            self._by_labels.append((selector.label_match.compiled(), owner))
        elif selector.regex_match:
            try:
                self._by_pattern.append((re.compile(selector.regex_match.pattern), owner))
            except (re.error, OverflowError, RecursionError) as error:
                raise BadValue(f"HyperNode {owner} has a bad pattern ({error}); mend it") from None
        else:
            raise BadValue(f"HyperNode {owner} has a member with no selector; give it one")

    def _add_child(self, owner: str, child: str) -> None:
        if child not in self.specs:
            return
        # A cycle cannot descend all the way round, so this finds cycles too.
        if self.specs[child].tier >= self.specs[owner].tier:
            problem = f"HyperNode {owner} has the member {child}, whose tier is not lower"
            raise BadValue(f"{problem}; correct the tiers, or break the cycle")
        if (other := self._parents.setdefault(child, owner)) != owner:
            raise BadValue(f"HyperNode {child} is a member of {other} and of {owner}; keep one")


class NodeTree(NamedTuple):
    """How nodes are grouped, level by level from the coarsest. The nodes are below the last."""

    name: str
    levels: tuple[str, ...]
    keys: tuple[tuple[str, ...], ...] = ()
    """For each level, the node labels of which the first that is present names the domain."""
    optional: int = 0
    """How many of the last levels a node may be without."""
    hyper_nodes: HyperNodes | None = None
    """In place of `keys`."""

    @property
    def ends_in_hosts(self) -> bool:
        return self.keys[-1:] == ((HOSTNAME,),)

    def depth_of(self, level: str) -> int:
        if level not in self.levels:
            known = ", ".join(self.levels)
            raise BadValue(
                f'topology "{self.name}" has no level {shown(level)}; use one of {known}'
            )
        return self.levels.index(level) + 1

    def path_of(self, node: Node) -> Path | None:
        """Return the node's domains; `None` if it is not in the tree. Raises `BadValue`."""
        if self.hyper_nodes is not None:
            return self.hyper_nodes.path_of(node)
        labels, path = node.metadata.labels, list[str | None]()
        for keys in self.keys:
            value = labels.get(keys[0])
            for key in keys[1:]:
                value = labels.get(key) if value is None else value
            path.append(value)
        return None if None in path[: len(path) - self.optional] else tuple(path)


class Gathering(NamedTuple):
    """How close together some pods must be, in depths of one tree."""

    tree: NodeTree
    start: int
    """The depth at which one domain for all of them is sought first."""
    required: int = ROOT
    """The depth above which the search may not climb."""
    slices: tuple[tuple[int, int], ...] = ()
    """Depths, each with a number of which its domains get a multiple. The outermost is first."""
    fills_gaps: bool = False
    """Whether the fullest domains are taken first, as many as it takes."""
    rank_annotation: str = ""
    """Orders a gang's pods, ahead of their names."""
    exclusive: str = ""
    """If set, a domain at depth 1 takes one slice at the most, and none beside a pod that has this
    annotation."""

    @property
    def is_binding(self) -> bool:
        """Whether any node could be the wrong one for a pod."""
        return self.required > ROOT or bool(self.slices)


class Part(NamedTuple):
    """Those pod sets of a unit that share one request."""

    keys: tuple[str, ...]
    """As in `PodSet.key`."""
    gathering: Gathering
    leader: str = ""
    """The key of a set of one pod that goes with the others."""
    pins: tuple[int, ...] = ()
    """The ledger row of each of its pods that has room already."""
    rivals: frozenset[object] = frozenset()
    """For an exclusive request, the holds that bar a domain whatever their pods say, each as
    itself or by its owner."""


def one_level(label: str) -> NodeTree:
    """Return the tree whose domains are the values of one node label."""
    return NodeTree(label, (label,), ((label,),))


def label_tree(store: Store, kind: type[KueueTopology | KaiTopology], name: str) -> NodeTree:
    """Return the tree of a Topology object. Raises `BadValue`."""
    if (found := store[kind].get(name)) is None:
        raise BadValue(f"there is no Topology {shown(name)} ({kind.KIND.group}); create it")
    return _label_tree(name, tuple(each.node_label for each in found.spec.levels))


@lru_cache(maxsize=64)
def _label_tree(name: str, labels: tuple[str, ...]) -> NodeTree:
    if not (0 < len(labels) == len({*labels} - {""}) <= _MOST_LEVELS) or HOSTNAME in labels[:-1]:
        remedy = f"give 1 to {_MOST_LEVELS} different labels, with {HOSTNAME} last if at all"
        raise BadValue(f"Topology {name} has invalid levels; {remedy}")
    return NodeTree(name, labels, tuple((each,) for each in labels))


def volcano_tree(objects: Iterable[HyperNode]) -> NodeTree:
    """Return the tree of the HyperNodes. Raises `BadValue`."""
    specs = {each.metadata.name: each.spec for each in objects}
    forest = HyperNodes(dict(sorted(specs.items())))
    return NodeTree("HyperNodes", tuple(f"tier {n}" for n in forest.tiers), hyper_nodes=forest)


def koordinator_tree(store: Store) -> NodeTree:
    """Return the tree of the ClusterNetworkTopology, above the nodes. Raises `BadValue`."""
    if (found := store[ClusterNetworkTopology].get("default")) is None:
        raise BadValue("there is no ClusterNetworkTopology named default; create it")
    listed = found.spec.network_topology_spec
    layers = {each.topology_layer: each for each in listed}
    chain: Sequence[str] = [NODE_LAYER]
    while chain[0] in layers and len(chain) <= min(len(listed), _MOST_LEVELS):
        if not (parent := layers[chain[0]].parent_topology_layer):
            break
        chain = [parent, *chain]
    above = [name for name in chain[:-1] if name != "ClusterTopologyLayer"]
    is_whole = len(chain) == len({*chain}) and {*above, NODE_LAYER} == layers.keys()
    if not is_whole or not all(layers[name].label_key for name in above):
        remedy = f"chain its layers down to {NODE_LAYER}, and give each above that a labelKey"
        raise BadValue(f"the ClusterNetworkTopology is invalid; {remedy}")
    keys = tuple(layers[name].label_key for name in above)
    return NodeTree("default", tuple(above), keys, optional=min(1, len(above)))
