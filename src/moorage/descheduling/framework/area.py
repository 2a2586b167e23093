"""The nodes that one profile looks at in one pass."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from moorage.kube.selectors import Selector
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Nodes, Row


class Area:
    """A set of nodes with an order of its own.

    The ledger's columns may grow while a pass is paused, so plugins keep their arrays in the area's
    order, and turn them into the ledger's masks at the last moment.
    """

    def __init__(self, nodes: Nodes, rows: Sequence[Row] = ()) -> None:
        self._nodes = nodes
        self.rows = rows
        self.index = np.array([row.index for row in rows], np.int64)
        """Picks the area's part of a ledger column."""

    @cached_property
    def position(self) -> dict[Row, int]:
        return {row: position for position, row in enumerate(self.rows)}

    @classmethod
    def ready(cls, nodes: Nodes, selector: Selector) -> "Area":
        """Return the ready nodes that match a selector."""
        chosen = (nodes.ready & nodes.matching(selector)).tolist()
        return cls(nodes, [row for row in nodes if chosen[row.index]])

    def part(self, mask: Mask) -> "Area":
        return Area(
            self._nodes, [self.rows[at] for at in np.flatnonzero(mask[self.index]).tolist()]
        )

    def mask(self, chosen: Mask | None = None) -> Mask:
        """Return all of the area, or the chosen part, as a mask over the ledger's rows."""
        mask = self._nodes.nowhere()
        mask[self.index] = True if chosen is None else chosen
        return mask
