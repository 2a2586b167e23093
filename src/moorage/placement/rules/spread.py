"""PodTopologySpread. A leaving pod is not counted, so every count is of the *soon* view."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.kube.node import HOSTNAME
from moorage.ledger.affinity import Spread
from moorage.ledger.arrays import Floats, Ints, Mask, Rows
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.pod_counts import Domains
from moorage.ledger.shape import NodeRules, Shape
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.contracts import TOP_SCORE, Rating
from moorage.placement.rules.default_spread import DefaultSpreads
from moorage.placement.rules.memo import NodeMemo
from moorage.placement.rules.nodes import selected_by, tainted_against

_UNEVEN = Reason(
    "node(s) didn't match pod topology spread constraints", Subject.PEERS, is_curable=True
)
_UNLABELLED = Reason(f"{_UNEVEN.text} (missing required label)", Subject.NODE)


class _Counted(NamedTuple):
    """Which nodes' pods a constraint counts."""

    key: str
    all_keys: tuple[str, ...]
    selecting: NodeRules | None
    tolerating: NodeRules | None
    with_ordered: bool


class _Division(NamedTuple):
    """The nodes, divided into the domains of one spread constraint."""

    counted: Domains
    existing: Ints
    """The domains that have a counted node."""
    of_row: Ints
    """Each node's domain, whether it is counted or not."""
    unlabelled: Mask


class Spreading:
    """The filter and the score of `PodTopologySpread`."""

    subject = Subject.PEERS
    tells_all = False
    if_indifferent: int | None = None

    def __init__(self, ledger: Ledger, defaults: DefaultSpreads, *, are_built_in: bool) -> None:
        self._nodes = ledger.nodes
        self._pod_counts = ledger.pod_counts
        self._defaults = defaults
        self._defaults_are_built_in = are_built_in
        self._divisions = NodeMemo(ledger.nodes, self._divide)
        self._each_node = NodeMemo[None, Domains](
            ledger.nodes, lambda _: Domains(np.arange(ledger.nodes.size), ledger.nodes.size)
        )

    def of(self, shape: Shape) -> tuple[Spread, ...]:
        return shape.spreads or self._defaults.of(shape)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if not (spreads := self.of(who.shape)):
            return
        hard = [each for each in spreads if each.is_hard]
        keys = tuple([each.topology_key for each in hard])
        for spread in hard:
            division = self._division(spread, keys, who.shape, scope)
            yield _UNLABELLED, division.unlabelled[rows]
            counts = self._counts(spread, division.counted)
            enough_domains = len(division.existing) >= spread.min_domains
            fewest = counts[division.existing].min() if enough_domains else 0
            crowded = counts > fewest + spread.max_skew - spread.counts_itself
            yield _UNEVEN, crowded[division.of_row[rows]]

    def round_length(self, shape: Shape, scope: Scope) -> int:
        """Return the fewest of these pods that could give all domains of each hard constraint as
        many; 0 if no constraint counts them, or one has too few domains."""
        sizes = [
            len(division.existing) if len(division.existing) >= spread.min_domains else 0
            for spread, division in self._counting_itself(shape, scope)
        ]
        return math.lcm(*sizes) if sizes else 0

    def is_even(self, shape: Shape, scope: Scope, rows: list[int]) -> bool:
        """Whether one more pod on each of these nodes changes no hard constraint's skew."""
        for _, (counted, existing, *_) in self._counting_itself(shape, scope):
            if np.ptp(np.bincount(counted.of_row[rows], minlength=counted.count)[existing]):
                return False
        return True

    def _counting_itself(self, shape: Shape, scope: Scope) -> list[tuple[Spread, _Division]]:
        hard = [each for each in self.of(shape) if each.is_hard]
        keys = tuple([each.topology_key for each in hard])
        return [(s, self._division(s, keys, shape, scope)) for s in hard if s.counts_itself]

    def rating(self, who: Applicant, scope: Scope) -> Rating | None:
        spreads = self.of(who.shape)
        soft = spreads and [each for each in spreads if not each.is_hard]
        return partial(self._rate, soft, who.shape, scope) if soft else None

    def _rate(self, soft: list[Spread], shape: Shape, scope: Scope, fits: Mask) -> Floats:
        # The built-in defaults must also work on clusters that have no zones.
        lenient = self._defaults_are_built_in and not shape.spreads
        keys = () if lenient else tuple([each.topology_key for each in soft])
        divisions = [self._division(each, keys, shape, scope) for each in soft]
        scored = fits
        if not lenient:
            for division in divisions:
                scored = scored & ~division.unlabelled
        crowding = np.full(len(fits), 0.5)
        for spread, division in zip(soft, divisions, strict=True):
            crowding += self._crowding(spread, division, scored)
        np.floor(crowding, out=crowding)
        among = crowding[scored]
        low, high = (among.min(), among.max()) if len(among) else (0, 0)
        scores: Floats = np.floor(TOP_SCORE * (high + low - crowding) / high if high else TOP_SCORE)
        return scores * scored

    def _crowding(self, spread: Spread, division: _Division, scored: Mask) -> Floats:
        if spread.topology_key == HOSTNAME:
            weight = math.log(np.count_nonzero(scored) + 2)
            crowding = self._counts(spread, self._each_node[None]) * weight + (spread.max_skew - 1)
            return crowding * ~division.unlabelled
        in_play = np.bincount(division.of_row[scored])
        weight = math.log(np.count_nonzero(in_play) + 2)
        by_domain = self._counts(spread, division.counted) * weight + (spread.max_skew - 1)
        by_domain[0] = 0
        return by_domain[division.of_row]

    def _counts(self, spread: Spread, domains: Domains) -> Ints:
        return self._pod_counts.per_domain(
            self._pod_counts.selected((spread.peers,)), domains, View.SOON
        )

    def _division(
        self, spread: Spread, keys: tuple[str, ...], shape: Shape, scope: Scope
    ) -> _Division:
        selecting = shape.rules if spread.honours_affinity else None
        tolerating = shape.rules if spread.honours_taints else None
        key = spread.topology_key
        return self._divisions[_Counted(key, keys, selecting, tolerating, scope.with_ordered)]

    def _divide(self, counted: _Counted) -> _Division:
        nodes = self._nodes
        mask = nodes.open_to(with_ordered=counted.with_ordered)
        for key in counted.all_keys:
            mask &= nodes.label(key).of_row > 0
        if counted.selecting is not None:
            mask &= selected_by(nodes, counted.selecting)
        if counted.tolerating is not None:
            mask &= ~tainted_against(nodes, counted.tolerating)
        label = nodes.label(counted.key)
        domains = Domains(label.of_row * mask, len(label.numbers))
        existing = np.flatnonzero(np.bincount(domains.of_row)[1:]) + 1
        return _Division(domains, existing, label.of_row.copy(), label.of_row == 0)
