"""The ledger's rows, and what their Node objects say, as columns."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

from moorage.kube.node import Node
from moorage.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement, Selector
from moorage.kube.taints import Taint
from moorage.ledger.arrays import Mask, grown

if TYPE_CHECKING:
    from moorage.ledger.occupants import Occupant

V = TypeVar("V", bound=Hashable)

_MOST_LABELS = 256
"""Kept as columns. Pods may select on any key, and each column costs every change to a node."""


class Presence(Enum):
    """Whether a row's node exists, is on order, or is only named."""

    ABSENT = "absent"
    """Occupants name this node, but it is not (or no longer) known."""
    ORDERED = "ordered"
    """Asked for but not arrived. It takes only holds."""
    PRESENT = "present"


class Row:
    """One node. The exact amounts live here, and the columns mirror them."""

    __slots__ = (
        "capacity",
        "gpus",
        "index",
        "lists_gpus",
        "minor_count",
        "name",
        "node",
        "now",
        "occupants",
        "presence",
        "soon",
        "version",
    )

    def __init__(self, index: int, name: str) -> None:
        self.index = index
        self.name = name
        self.node = Node()
        self.presence = Presence.ABSENT
        self.minor_count = 0
        """One more than the highest minor of the GPUs that can be shared, failed ones included."""
        self.gpus: Mapping[int, int] = {}
        """The memory in bytes of each healthy one, by minor; 0 where that is not known."""
        self.lists_gpus = False
        """Whether a Device object says so, and not only the node's allocatable."""
        self.capacity: dict[str, int] = {}
        self.now: dict[str, int] = {}
        self.soon: dict[str, int] = {}
        self.occupants: dict[Occupant, None] = {}
        self.version = 0
        """Grows with every change to the node or its occupants, undone ones included."""


class Attribute(Generic[V]):
    """One property of every node, as a small number per row. Number 0 means it has none."""

    def __init__(self, read: Callable[[Row], V | None], size: int) -> None:
        self._read = read
        self.numbers: dict[V | None, int] = {None: 0}
        self.of_row = np.zeros(size, np.int64)

    def update(self, row: Row) -> None:
        value = None if row.presence is Presence.ABSENT else self._read(row)
        self.of_row[row.index] = self.numbers.setdefault(value, len(self.numbers))

    def where(self, holds: Callable[[V | None], bool]) -> Mask:
        return np.array([holds(value) for value in self.numbers], np.bool_)[self.of_row]

    def among(self, values: tuple[V, ...]) -> Mask:
        chosen = np.zeros(len(self.numbers), np.bool_)
        chosen[[self.numbers[value] for value in values if value in self.numbers]] = True
        return chosen[self.of_row]


def _taints_of(row: Row) -> tuple[Taint, ...]:
    return row.node.spec.taints


class Nodes:
    """All rows, by name and by index, with their nodes' properties as columns."""

    def __init__(self) -> None:
        self.size = 0
        """The length of every column. Spare rows are neither present nor ordered."""
        self.version = 0
        """Grows when a node changes in a way that placement can see."""
        self.present: Mask = np.zeros(0, np.bool_)
        self.ordered: Mask = np.zeros(0, np.bool_)
        self.ready: Mask = np.zeros(0, np.bool_)
        self.cordoned: Mask = np.zeros(0, np.bool_)
        self.shares_gpus: Mask = np.zeros(0, np.bool_)
        self.images: dict[str, dict[int, int]] = {}
        """Image name to row to size in bytes."""
        self._rows: dict[int, Row] = {}
        self._by_name: dict[str, Row] = {}
        self._spare: list[int] = []
        self._attributes: dict[str, Attribute[str]] = {}
        self._label_keys: Counter[str] = Counter()
        """How many nodes have each."""
        self._no_label: Attribute[str] = Attribute(lambda _: None, 0)
        self.taints = self._attribute(_taints_of)

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]

    def __iter__(self) -> Iterator[Row]:
        return iter(self._by_name.values())

    def get(self, name: str) -> Row | None:
        return self._by_name.get(name)

    def open(self, name: str) -> Row:
        if not self._spare:
            self._grow()
        row = Row(heapq.heappop(self._spare), name)
        self._rows[row.index] = self._by_name[name] = row
        return row

    def close(self, row: Row) -> None:
        del self._rows[row.index], self._by_name[row.name]
        heapq.heappush(self._spare, row.index)

    def describe(self, row: Row, node: Node, presence: Presence) -> None:
        self._unlist_images(row)
        self._count_label_keys(row.node, node)
        row.node, row.presence = node, presence
        index = row.index
        self.present[index] = presence is Presence.PRESENT
        self.ordered[index] = presence is Presence.ORDERED
        self.ready[index] = presence is Presence.PRESENT and node.is_ready
        self.cordoned[index] = node.spec.unschedulable
        self.shares_gpus[index] = row.minor_count > 0
        self.taints.update(row)
        # Taints carry times, so old ones never recur.
        if len(self.taints.numbers) > 2 * self.size:
            self.taints = self._attribute(_taints_of)
        for key, attribute in list(self._attributes.items()):
            attribute.update(row)
            # The names of nodes long gone would otherwise stay for ever.
            if len(attribute.numbers) > 2 * self.size:
                del self._attributes[key]
        for image in node.status.images:
            for name in image.names:
                self.images.setdefault(name, {})[index] = image.size_bytes
        self.version += 1

    def label(self, key: str) -> Attribute[str]:
        attribute = self._attributes.get(key)
        if attribute is None:
            if key not in self._label_keys:
                return self._no_label  # Pods may name any key, so such keys must cost nothing.
            if len(self._attributes) >= _MOST_LABELS:
                del self._attributes[next(iter(self._attributes))]
            attribute = self._attribute(lambda row: row.node.metadata.labels.get(key))
            self._attributes[key] = attribute
        return attribute

    def _attribute(self, read: Callable[[Row], V | None]) -> Attribute[V]:
        attribute = Attribute(read, self.size)
        for row in self:
            attribute.update(row)
        return attribute

    def open_to(self, *, with_ordered: bool) -> Mask:
        """A new mask of the rows that stand for nodes."""
        return self.present | self.ordered if with_ordered else self.present.copy()

    def everywhere(self) -> Mask:
        return np.ones(self.size, np.bool_)

    def nowhere(self) -> Mask:
        return np.zeros(self.size, np.bool_)

    def named(self, names: tuple[str, ...]) -> Mask:
        mask = self.nowhere()
        mask[[self._by_name[name].index for name in names if name in self._by_name]] = True
        return mask

    def matching(self, selector: Selector) -> Mask:
        mask = self.everywhere()
        for requirement in selector.requirements:
            mask &= self._meeting(requirement)
        return mask

    def matching_term(self, term: NodeSelectorTerm) -> Mask:
        if not term.can_match:
            return self.nowhere()
        mask = self.matching(Selector(term.match_expressions))
        for field in term.match_fields:
            named = self.named(field.values if field.key == "metadata.name" else ())
            mask &= named if field.operator == "In" else ~named
        return mask

    def matching_any(self, selector: NodeSelector) -> Mask:
        mask = self.nowhere()
        for term in selector.node_selector_terms:
            mask |= self.matching_term(term)
        return mask

    def _meeting(self, requirement: Requirement) -> Mask:
        label = self.label(requirement.key)
        if requirement.operator == "In":
            return label.among(requirement.values)
        if requirement.operator == "NotIn":
            return ~label.among(requirement.values)
        if requirement.operator in ("Exists", "DoesNotExist"):
            return label.of_row > 0 if requirement.operator == "Exists" else label.of_row == 0
        return label.where(requirement.allows)

    def _count_label_keys(self, old: Node, new: Node) -> None:
        self._label_keys.update(new.metadata.labels.keys())
        for key in old.metadata.labels:
            self._label_keys[key] -= 1
            if not self._label_keys[key]:
                del self._label_keys[key]

    def _unlist_images(self, row: Row) -> None:
        for image in row.node.status.images:
            for name in image.names:
                rows = self.images.get(name, {})
                rows.pop(row.index, None)
                if not rows:
                    self.images.pop(name, None)

    def _grow(self) -> None:
        # Every decision reads whole columns, so spare rows cost time: grow in small steps.
        size = self.size + self.size // 32 + 8
        self._spare = list(range(self.size, size))
        self.size = size
        self.present, self.ordered = grown(self.present, size), grown(self.ordered, size)
        self.ready, self.cordoned = grown(self.ready, size), grown(self.cordoned, size)
        self.shares_gpus = grown(self.shares_gpus, size)
        self.taints.of_row = grown(self.taints.of_row, size)
        self._no_label.of_row = grown(self._no_label.of_row, size)
        for attribute in self._attributes.values():
            attribute.of_row = grown(attribute.of_row, size)
        self.version += 1
