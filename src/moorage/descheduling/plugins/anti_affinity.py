"""Moves pods that are beside a pod that their required anti-affinity refuses."""

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from moorage.descheduling.args import Scoped, read_args
from moorage.descheduling.evictor import Wish
from moorage.descheduling.order import eviction_order
from moorage.descheduling.profile import Profile
from moorage.descheduling.protocols import Steps
from moorage.descheduling.strategy import Strategy
from moorage.kube.node import Node
from moorage.ledger.claims import Claim, PodClaim
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.peers import Stance
from moorage.ledger.shape import Shape


class _Term(NamedTuple):
    stance: Stance
    matches_itself: bool
    matches: Counter[str | None]
    """By domain, as first counted in this pass. It spares most pods a closer look."""


class RemovePodsViolatingInterPodAntiAffinity(Strategy):
    def __init__(self, given: Mapping[str, Any], profile: Profile) -> None:
        super().__init__(profile)
        self._scope = read_args(Scoped, given).scope()
        self._terms: dict[Shape, list[_Term]] = {}
        self._matches: dict[Stance, Counter[str | None]] = {}

    def deschedule(self, nodes: Sequence[Node]) -> Steps:
        for row in self.profile.area.rows:
            suspects = [
                claim
                for claim in self.world.staying_on(row, attrgetter("stances"))
                if self._crowded(claim) and claim.pod in self._scope
            ]
            for claim in sorted(suspects, key=lambda each: eviction_order(each.pod)):
                if rival := next(
                    filter(None, (self._rival(claim, each) for each in self._crowded(claim))), None
                ):
                    reason = f"its anti-affinity refuses {rival.pod.ref}"
                    self.evictor.attempt(Wish(claim.pod, reason, is_soft=False))
                yield
            yield
        return None

    def forget(self) -> None:
        self._terms.clear()
        self._matches.clear()

    def _crowded(self, claim: PodClaim) -> list[Stance]:
        shape = claim.shape
        if shape not in self._terms:
            includes = self.world.ledger.census.includes
            self._terms[shape] = [
                _Term(stance, includes(stance.peers, shape.identity), self._count(stance))
                for stance in shape.stances
                if stance.kind == "forbid"
            ]
        labels = claim.row.node.metadata.labels
        return [
            stance
            for stance, matches_itself, matches in self._terms[shape]
            if (domain := labels.get(stance.topology_key)) is not None
            and matches[domain] > matches_itself
        ]

    def _count(self, stance: Stance) -> Counter[str | None]:
        if stance not in self._matches:
            matches = self._matches[stance] = Counter()
            for row, count in self._rows_with_peers(stance):
                matches[row.node.metadata.labels.get(stance.topology_key)] += count
        return self._matches[stance]

    def _rival(self, claim: PodClaim, stance: Stance) -> Claim | None:
        """Room that is merely kept for a pod is no reason to evict, unless a move brings it."""
        world, key = self.world, stance.topology_key
        domain = claim.row.node.metadata.labels.get(key)
        for row, _ in self._rows_with_peers(stance):
            for other in row.claims if row.node.metadata.labels.get(key) == domain else ():
                if (
                    other is not claim
                    and other.charged.seen_soon
                    and (
                        isinstance(other, PodClaim)
                        or (world.moves.is_destination(other) and other is not claim.inside)
                    )
                    and world.ledger.census.includes(stance.peers, other.shape.identity)
                ):
                    return other
        return None

    def _rows_with_peers(self, stance: Stance) -> list[tuple[Row, int]]:
        ledger = self.world.ledger
        counts = ledger.census.selected((stance.peers,)).rows[View.SOON]
        self.world.effort += 10 + len(counts)
        return [(ledger.nodes[index], count) for index, count in counts.items()]
