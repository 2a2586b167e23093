"""Moves pods that are beside a pod that their required anti-affinity refuses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from moorage.descheduling.framework.args import Scoped, read_args
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.order import eviction_order
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.kube.node import Node
from moorage.ledger.affinity import AffinityTerm
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.ledger.shape import Shape


class _Term(NamedTuple):
    term: AffinityTerm
    matches_itself: bool
    matches: Counter[str | None]
    """By domain, as first counted in this pass. It spares most pods a closer look."""


class RemovePodsViolatingInterPodAntiAffinity(Strategy):
    """Moves each pod whose own required anti-affinity is broken."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        self._scope = read_args(Scoped, given).scope()
        self._terms: dict[Shape, list[_Term]] = {}
        self._matches: dict[AffinityTerm, Counter[str | None]] = {}

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        for row in self.profile.area.rows:
            suspects = [
                occupant
                for occupant in self.occupancy.staying_on(row, attrgetter("affinity_terms"))
                if self._crowded(occupant) and occupant.pod in self._scope
            ]
            for occupant in sorted(suspects, key=lambda each: eviction_order(each.pod)):
                if rival := next(
                    filter(None, (self._rival(occupant, each) for each in self._crowded(occupant))),
                    None,
                ):
                    reason = f"its anti-affinity refuses {rival.pod.ref}"
                    self.evictor.attempt(Wish(occupant.pod, reason, is_soft=False))
                yield
            yield
        return None

    def forget(self) -> None:
        self._terms.clear()
        self._matches.clear()

    def _crowded(self, occupant: PlacedPod) -> list[AffinityTerm]:
        shape = occupant.shape
        if shape not in self._terms:
            includes = self.ledger.pod_counts.includes
            self._terms[shape] = [
                _Term(term, includes(term.peers, shape.identity), self._count(term))
                for term in shape.affinity_terms
                if term.kind == "forbid"
            ]
        labels = occupant.row.node.metadata.labels
        return [
            term
            for term, matches_itself, matches in self._terms[shape]
            if (domain := labels.get(term.topology_key)) is not None
            and matches[domain] > matches_itself
        ]

    def _count(self, term: AffinityTerm) -> Counter[str | None]:
        if term not in self._matches:
            matches = self._matches[term] = Counter()
            for row, count in self._rows_with_peers(term):
                matches[row.node.metadata.labels.get(term.topology_key)] += count
        return self._matches[term]

    def _rival(self, occupant: PlacedPod, term: AffinityTerm) -> Occupant | None:
        """Find a pod that breaks the term. Held room counts only if a move brings a pod there."""
        key = term.topology_key
        domain = occupant.row.node.metadata.labels.get(key)
        for row, _ in self._rows_with_peers(term):
            for other in row.occupants if row.node.metadata.labels.get(key) == domain else ():
                if (
                    other is not occupant
                    and other.charged.seen_soon
                    and (
                        isinstance(other, PlacedPod)
                        or (self.moves.is_destination(other) and other is not occupant.inside)
                    )
                    and self.ledger.pod_counts.includes(term.peers, other.shape.identity)
                ):
                    return other
        return None

    def _rows_with_peers(self, term: AffinityTerm) -> list[tuple[Row, int]]:
        ledger = self.ledger
        counts = ledger.pod_counts.selected((term.peers,)).rows[View.SOON]
        self.effort.spent += 10 + len(counts)
        return [(ledger.nodes[index], count) for index, count in counts.items()]
