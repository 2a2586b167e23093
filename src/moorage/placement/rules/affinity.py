"""InterPodAffinity: the pod's own terms, and the terms of other claims about it."""

from collections.abc import Iterator

import numpy as np

from moorage.ledger.arrays import Floats, Ints, Mask, Rows, Values
from moorage.ledger.census import Domains, Tally
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.peers import Stance
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.config import PodAffinityArgs
from moorage.placement.memo import NodeMemo
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.contracts import TOP_SCORE, Rating

_NO_PEER_NEAR = Reason("node(s) didn't match pod affinity rules", Subject.PEERS)
_AVOIDING = Reason("node(s) didn't match pod anti-affinity rules", Subject.PEERS, is_curable=True)
SHUNNED = Reason(
    "node(s) didn't satisfy existing pods anti-affinity rules", Subject.PEERS, is_curable=True
)


class PodAffinities:
    subject = Subject.PEERS
    tells_all = False
    if_indifferent: int | None = None

    def __init__(self, ledger: Ledger, args: PodAffinityArgs) -> None:
        self._nodes = ledger.nodes
        self._census = ledger.census
        self._args = args
        self._domains = NodeMemo(ledger.nodes, self._divide)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        shape, view, census = who.shape, scope.view, self._census
        if shape.stances:
            if required := [each for each in shape.stances if each.kind == "require"]:
                yield from self._without_peers(shape, required, view, rows)
            for stance in shape.stances:
                if (
                    stance.kind == "forbid"
                    and (tally := census.selected((stance.peers,))).rows[view]
                ):
                    yield _AVOIDING, self._near(tally, stance, view, rows)
        for stance, tally in census.stances_on(shape.identity):
            if stance.kind == "forbid":
                yield SHUNNED, self._near(tally, stance, view, rows)

    def rating(self, who: Applicant, scope: Scope) -> Rating | None:
        shape, census = who.shape, self._census
        theirs = census.stances_on(shape.identity)
        if not (theirs or shape.stances):
            return None
        own = [(s, census.selected((s.peers,))) for s in shape.stances if s.kind == "prefer"]
        if self._args.ignore_preferred_terms_of_existing_pods and not own:
            return None
        worth: Ints | None = None
        for stance, tally in own + theirs:
            required = stance.kind == "require"
            weight = self._args.hard_pod_affinity_weight if required else stance.weight
            if weight and tally.rows[scope.view]:
                domains = self._domains[stance.topology_key]
                weighed = census.per_domain(tally, domains, scope.view) * weight
                weighed[0] = 0
                part = weighed[domains.of_row]
                worth = part if worth is None else worth + part
        return None if worth is None else lambda fits: _across_range(worth, fits)

    def _without_peers(
        self, shape: Shape, required: list[Stance], view: View, rows: Rows
    ) -> Iterator[Veto]:
        census = self._census
        # One and the same pod must answer every term.
        tally = census.selected(tuple(each.peers for each in required))
        divisions = [self._domains[each.topology_key] for each in required]
        empty = [census.per_domain(tally, domains, view) == 0 for domains in divisions]
        is_first = all(each[1:].all() for each in empty) and all(
            census.includes(each.peers, shape.identity) for each in required
        )
        for domains, refused in zip(divisions, empty, strict=True):
            if is_first:
                refused[:] = False
            refused[0] = True
            yield _NO_PEER_NEAR, refused[domains.of_row[rows]]

    def _near(self, tally: Tally, stance: Stance, view: View, rows: Rows) -> Values:
        domains = self._domains[stance.topology_key]
        occupied = self._census.per_domain(tally, domains, view) > 0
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
