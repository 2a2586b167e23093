"""Remembers what was worked out from the Node objects, until one of them changes."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from moorage.ledger.nodes import Nodes

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class NodeMemo(Generic[K, V]):
    """A mapping that works out each value on first use, and forgets all when a node changes."""

    def __init__(self, nodes: Nodes, work_out: Callable[[K], V], most: int = 1024) -> None:
        self._nodes = nodes
        self._work_out = work_out
        self._most = most
        self._version = -1
        self._known: dict[K, V] = {}

    def __getitem__(self, key: K) -> V:
        if self._version != self._nodes.version:
            self._version = self._nodes.version
            self._known.clear()
        try:
            return self._known[key]
        except KeyError:
            if len(self._known) >= self._most:
                self._known.clear()
            value = self._known[key] = self._work_out(key)
            return value

    def clear(self) -> None:
        self._known.clear()
