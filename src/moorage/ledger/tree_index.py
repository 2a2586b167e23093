"""A tree's domains as arrays over the ledger's rows."""

import numpy as np

from moorage.cluster.trees import ROOT, NodeTree, Path
from moorage.kube.errors import BadValue
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.nodes import Nodes, Presence

_MOST_TREES = 16


class TreeIndex:
    """Numbers the domains of each depth in tree order. Those of the last depth are the nodes.

    Tree order compares paths as text, so a domain's children have consecutive numbers.
    """

    def __init__(self, tree: NodeTree, nodes: Nodes) -> None:
        self.tree = tree
        self.depth = len(tree.levels) + (not tree.ends_in_hosts)
        """That of the nodes."""
        self.fault = ""
        """Why the tree is none. It then has no nodes."""
        present = (row for row in nodes if row.presence is Presence.PRESENT)
        try:
            found = [(tree.path_of(row.node), row.name, row.index) for row in present]
        except BadValue as error:
            self.fault, found = str(error), []
        # On a level where a node has no domain it stands alone, under a name that no label has.
        leaves = sorted(
            (tuple(f"~{name}" if each is None else each for each in path), name, index, path)
            for path, name, index in found
            if path is not None
        )
        self.rows: Ints = np.array([each[2] for each in leaves], np.int64)
        """The ledger's row of each node."""
        self._paths: list[Path] = [(*path, name) for _, name, _, path in leaves]
        self.of_node: list[Ints] = [np.zeros(len(leaves), np.int64)]
        """By depth, each node's domain."""
        self.parents: list[Ints] = [np.zeros(1, np.int64)]
        """By depth, each domain's parent."""
        self.is_real: list[Mask] = [np.ones(1, np.bool_)]
        """By depth, false for what only stands in for a domain."""
        begins = np.arange(len(leaves)) == 0
        for depth in range(1, self.depth + 1):
            values = np.array([path[depth - 1] for path in self._paths], object)
            is_missing = np.array([each is None for each in values], np.bool_)
            begins[1:] |= (values[1:] != values[:-1]) | is_missing[1:] | (depth == self.depth)
            self.parents.append(self.of_node[-1][begins])
            self.is_real.append(~is_missing[begins])
            self.of_node.append(np.cumsum(begins) - 1)
        self.position: Ints = np.full(nodes.size, -1, np.int64)
        """Each row's number among the nodes; -1 if it is not in the tree."""
        self.position[self.rows] = np.arange(len(leaves))

    def of_row(self, depth: int) -> Ints:
        """Return each row's domain, from 1; 0 if it is in none."""
        domains, of_node = np.zeros_like(self.position), self.of_node[depth]
        domains[self.rows] = (of_node + 1) * self.is_real[depth][of_node]
        return domains

    def children(self, depth: int, domain: int) -> Ints:
        first, end = np.searchsorted(self.parents[depth + 1], (domain, domain + 1))
        return np.arange(first, end)

    def level_name(self, depth: int) -> str:
        return ("cluster", *self.tree.levels, "node")[depth]

    def path(self, depth: int, domain: int) -> Path:
        return self._paths[int(np.searchsorted(self.of_node[depth], domain))][:depth]

    def name(self, depth: int, domain: int) -> str:
        path = dict.fromkeys if self.tree.hyper_nodes else list
        return "/".join(filter(None, path(self.path(depth, domain)))) if depth > ROOT else "all"


class TreeIndexes:
    """Keeps each tree's index until a node changes."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._version = -1
        self._indexes: dict[NodeTree, TreeIndex] = {}

    def of(self, tree: NodeTree) -> TreeIndex:
        if self._version != self._nodes.version or len(self._indexes) > _MOST_TREES:
            self._version, self._indexes = self._nodes.version, {}
        if (index := self._indexes.get(tree)) is None:
            index = self._indexes[tree] = TreeIndex(tree, self._nodes)
        return index
