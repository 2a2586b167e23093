"""What the built-in filters and scores have in common."""

from collections.abc import Callable, Iterator
from typing import Protocol

from moorage.ledger.arrays import Floats, Mask, Rows, Values
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Subject, Veto

TOP_SCORE = 100

Rating = Callable[[Mask], Floats]
"""From the nodes that fit to each node's score. Scores of other nodes mean nothing."""


class Filter(Protocol):
    """A built-in rule that refuses nodes, and gives its reasons."""

    subject: Subject
    tells_all: bool
    """Whether a node gets all of the filter's reasons that apply, or only the first."""

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]: ...


class NodeScore(Protocol):
    """A score that depends on one node and the shape's `row_key` alone, and so is cached."""

    def scores(self, shape: Shape, rows: Rows) -> Values | None: ...


class RelativeScore(Protocol):
    """A score that is scaled over the nodes that fit, and so is worked out for each decision."""

    if_indifferent: int | None
    """What every node scores when `rating` gives `None`."""

    def rating(self, who: Applicant, scope: Scope) -> Rating | None: ...
