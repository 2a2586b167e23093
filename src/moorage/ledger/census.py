"""Counts of claims per node and per topology domain, kept up to date claim by claim."""

from collections.abc import Iterable, Mapping

import numpy as np

from moorage.cluster.selector_index import Label, SelectorIndex, anchors
from moorage.kube.selectors import Selector
from moorage.ledger.arrays import Ints
from moorage.ledger.claims import Claim
from moorage.ledger.columns import View
from moorage.ledger.marks import Mark
from moorage.ledger.peers import Identity, Peers, Stance

_MOST_SELECTIONS = 4096
_MOST_DENSE = 256

Selection = tuple[Peers, ...]
"""The pods that all of these include."""


class Domains:
    """A division of the nodes, such as by zone. Domain 0 gathers the nodes that are left out."""

    __slots__ = ("count", "of_row")

    def __init__(self, of_row: Ints, count: int) -> None:
        self.of_row = of_row
        self.count = count


class Tally:
    """How many claims of some sort each node has."""

    __slots__ = ("dense", "rows")

    def __init__(self) -> None:
        self.rows: dict[View, dict[int, int]] = {View.BOTH: {}, View.SOON: {}}
        self.dense: dict[tuple[Domains, View], Ints] = {}

    def add(self, row: int, seen: int, seen_soon: int) -> None:
        for counts, change in zip(self.rows.values(), (seen, seen_soon), strict=True):
            if count := counts.get(row, 0) + change:
                counts[row] = count
            else:
                counts.pop(row, None)
        for (domains, view), totals in self.dense.items():
            totals[domains.of_row[row]] += seen if view is View.BOTH else seen_soon


class Census:
    def __init__(self) -> None:
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._claims: dict[Identity, dict[Claim, None]] = {}
        self._identities: dict[Label, dict[Identity, None]] = {}
        self._marked: dict[Mark, Tally] = {}
        self._stances: SelectorIndex[Stance] = SelectorIndex()
        self._selected: dict[Selection, Tally] = {}
        self._selections: SelectorIndex[Selection] = SelectorIndex()
        self._tallies_of: dict[Identity, list[Tally]] = {}
        self._dense: dict[tuple[Tally, Domains, View], None] = {}

    def includes(self, peers: Peers, identity: Identity) -> bool:
        return peers.include(identity, self._namespaces.get(identity.namespace, {}))

    def marked(self, mark: Mark) -> Tally | None:
        return self._marked.get(mark)

    def stances_on(self, identity: Identity) -> list[tuple[Stance, Tally]]:
        """The terms that claims carry and that are about a pod like this."""
        return [
            (stance, self._marked[stance])
            for stance in self._stances.candidates(identity.labels)
            if self.includes(stance.peers, identity)
        ]

    def selected(self, selection: Selection) -> Tally:
        tally = self._selected.get(selection)
        if tally is None:
            if len(self._selected) >= _MOST_SELECTIONS:
                self._forget_selections()
            tally = self._selected[selection] = Tally()
            self._selections.add(selection[0].selector, selection)
            for identity in self._identities_among(selection):
                self._tallies_of[identity].append(tally)
                for claim in self._claims[identity]:
                    tally.add(claim.row.index, 1, claim.charged.seen_soon)
        return tally

    def claims_among(self, peers: Peers) -> list[Claim]:
        identities = self._identities_among((peers,))
        return [claim for identity in identities for claim in self._claims[identity]]

    def per_domain(self, tally: Tally, domains: Domains, view: View) -> Ints:
        """The tally's counts by domain. The array is live: read it at once, and never change it."""
        totals = tally.dense.get((domains, view))
        if totals is None:
            totals = tally.dense[domains, view] = np.zeros(domains.count, np.int64)
            if counts := tally.rows[view]:
                np.add.at(totals, domains.of_row[list(counts)], list(counts.values()))
            self._dense[tally, domains, view] = None
            if len(self._dense) > _MOST_DENSE:
                oldest = next(iter(self._dense))
                del self._dense[oldest], oldest[0].dense[oldest[1:]]
        return totals

    def count(self, claim: Claim, seen: int, seen_soon: int) -> None:
        """Take in a change of -1, 0 or 1 to whether the claim is seen in each view."""
        shape, row = claim.shape, claim.row.index
        identity = shape.identity
        if seen > 0:
            if identity not in self._claims:
                self._add_identity(identity)
            self._claims[identity][claim] = None
        for tally in self._tallies_of[identity]:
            tally.add(row, seen, seen_soon)
        for mark in shape.marks:
            self._count_mark(mark, row, seen, seen_soon)
        if seen < 0:
            del self._claims[identity][claim]
            if not self._claims[identity]:
                self._drop_identity(identity)

    def label_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if labels is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = labels
        if any(peers.namespace_selector for each in self._selected for peers in each):
            self._forget_selections()

    def forget_domains(self) -> None:
        """The nodes changed, so every division of them is out of date."""
        for tally, _, _ in self._dense:
            tally.dense.clear()
        self._dense.clear()

    def _count_mark(self, mark: Mark, row: int, seen: int, seen_soon: int) -> None:
        tally = self._marked.get(mark)
        if tally is None:
            tally = self._marked[mark] = Tally()
            if isinstance(mark, Stance):
                self._stances.add(mark.peers.selector, mark)
        tally.add(row, seen, seen_soon)
        if seen < 0 and not tally.rows[View.BOTH]:
            del self._marked[mark]
            if isinstance(mark, Stance):
                self._stances.remove(mark.peers.selector, mark)

    def _identities_among(self, selection: Selection) -> list[Identity]:
        candidates: Iterable[Identity] = self._claims
        fewest = len(self._claims)
        for requirement in selection[0].selector.requirements:
            if (labels := anchors(Selector((requirement,)))) is not None:
                groups = [self._identities.get(label, {}) for label in labels]
                if sum(map(len, groups)) < fewest:
                    fewest = sum(map(len, groups))
                    candidates = (identity for group in groups for identity in group)
        return [each for each in candidates if self._all_include(selection, each)]

    def _all_include(self, selection: Selection, identity: Identity) -> bool:
        return all(self.includes(peers, identity) for peers in selection)

    def _add_identity(self, identity: Identity) -> None:
        self._claims[identity] = {}
        for label in identity.labels.items():
            self._identities.setdefault(label, {})[identity] = None
        self._tallies_of[identity] = [
            self._selected[selection]
            for selection in self._selections.candidates(identity.labels)
            if self._all_include(selection, identity)
        ]

    def _drop_identity(self, identity: Identity) -> None:
        del self._claims[identity], self._tallies_of[identity]
        for label in identity.labels.items():
            del self._identities[label][identity]
            if not self._identities[label]:
                del self._identities[label]

    def _forget_selections(self) -> None:
        self._selected.clear()
        self._selections = SelectorIndex()
        for tallies in self._tallies_of.values():
            tallies.clear()
