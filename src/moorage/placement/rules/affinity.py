"""InterPodAffinity: the pod's own terms, and the terms of other occupants about it."""

from collections.abc import Iterator

import numpy as np

from moorage.kube.node import PLANNED_IN
from moorage.ledger.affinity import AffinityTerm
from moorage.ledger.arrays import Floats, Ints, Mask, Rows, Values
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.pod_counts import Domains, NodeCounts, Selection
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.config import PodAffinityArgs
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.contracts import TOP_SCORE, Rating
from moorage.placement.rules.memo import NodeMemo

_NO_PEER_NEAR = Reason("node(s) didn't match pod affinity rules", Subject.PEERS)
_AVOIDING = Reason("node(s) didn't match pod anti-affinity rules", Subject.PEERS, is_curable=True)
SHUNNED = Reason(
    "node(s) didn't satisfy existing pods anti-affinity rules", Subject.PEERS, is_curable=True
)


class PodAffinities:
    """The filter and the score of `InterPodAffinity`."""

    subject = Subject.PEERS
    tells_all = False
    if_indifferent: int | None = None

    def __init__(self, ledger: Ledger, args: PodAffinityArgs) -> None:
        self._nodes = ledger.nodes
        self._pod_counts = ledger.pod_counts
        self._args = args
        self._domains = NodeMemo(ledger.nodes, self._divide)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        shape, view, pod_counts = who.shape, scope.view, self._pod_counts
        if shape.affinity_terms:
            if required := [each for each in shape.affinity_terms if each.kind == "require"]:
                yield from self._without_peers(shape, required, view, rows)
            for term in shape.affinity_terms:
                if (
                    term.kind == "forbid"
                    and (tally := pod_counts.selected((term.peers,))).rows[view]
                ):
                    yield _AVOIDING, self._near(tally, term, view, rows)
                if term.kind == "forbid" and (coming := self._foreseen((term.peers,))) is not None:
                    yield (
                        _AVOIDING,
                        coming[rows] & (self._domains[term.topology_key].of_row[rows] > 0),
                    )
        for term, tally in pod_counts.terms_on(shape.identity):
            if term.kind == "forbid":
                yield SHUNNED, self._near(tally, term, view, rows)

    def rating(self, who: Applicant, scope: Scope) -> Rating | None:
        shape, pod_counts = who.shape, self._pod_counts
        theirs = pod_counts.terms_on(shape.identity)
        if not (theirs or shape.affinity_terms):
            return None
        own = [
            (s, pod_counts.selected((s.peers,))) for s in shape.affinity_terms if s.kind == "prefer"
        ]
        if self._args.ignore_preferred_terms_of_existing_pods and not own:
            return None
        worth: Ints | None = None
        for term, tally in own + theirs:
            required = term.kind == "require"
            weight = self._args.hard_pod_affinity_weight if required else term.weight
            if weight and tally.rows[scope.view]:
                domains = self._domains[term.topology_key]
                weighed = pod_counts.per_domain(tally, domains, scope.view) * weight
                weighed[0] = 0
                part = weighed[domains.of_row]
                worth = part if worth is None else worth + part
        return None if worth is None else lambda fits: _across_range(worth, fits)

    def _without_peers(
        self, shape: Shape, required: list[AffinityTerm], view: View, rows: Rows
    ) -> Iterator[Veto]:
        pod_counts = self._pod_counts
        # One and the same pod must answer every term.
        selection = tuple(each.peers for each in required)
        tally, coming = pod_counts.selected(selection), self._foreseen(selection)
        divisions = [self._domains[each.topology_key] for each in required]
        empty = [pod_counts.per_domain(tally, domains, view) == 0 for domains in divisions]
        is_first = all(each[1:].all() for each in empty) and all(
            pod_counts.includes(each.peers, shape.identity) for each in required
        )
        for domains, refused in zip(divisions, empty, strict=True):
            if is_first:
                refused[:] = False
            refused[0] = True
            lonely = refused[domains.of_row[rows]]
            if coming is not None:
                lonely = lonely & ~(coming[rows] & (domains.of_row[rows] > 0))
            yield _NO_PEER_NEAR, lonely

    def _foreseen(self, selection: Selection) -> Mask | None:
        """Return the nodes to come on which a DaemonSet will put such a pod, if any may."""
        if not (groups := self._pod_counts.groups_foreseen_with(selection)):
            return None
        return self._nodes.label(PLANNED_IN).among(groups) & self._nodes.ordered

    def _near(self, tally: NodeCounts, term: AffinityTerm, view: View, rows: Rows) -> Values:
        domains = self._domains[term.topology_key]
        occupied = self._pod_counts.per_domain(tally, domains, view) > 0
        occupied[0] = False
        return occupied[domains.of_row[rows]]

    def _divide(self, key: str) -> Domains:
        label = self._nodes.label(key)
        return Domains(label.of_row.copy(), len(label.numbers))


def _across_range(worth: Ints, fits: Mask) -> Floats:
    fitting = worth[fits]
    low, high = fitting.min(), fitting.max()
    scores: Floats = np.trunc(TOP_SCORE * ((worth - low) / (high - low or 1)))
    return scores
