"""Counts of occupants per node and per topology domain, kept up to date occupant by occupant."""

from collections.abc import Mapping

import numpy as np

from moorage.cluster.selector_index import SelectorIndex
from moorage.ledger.affinity import AffinityTerm, PodLabels, PodSelector
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.columns import View
from moorage.ledger.conflicts import ConflictKey
from moorage.ledger.label_index import LabelIndex
from moorage.ledger.occupants import Occupant

_MOST_SELECTIONS = 4096
_MOST_DENSE = 256
_MANY = 64

Selection = tuple[PodSelector, ...]
"""The pods that all of these include."""


class Domains:
    """A division of the nodes, such as by zone. Domain 0 gathers the nodes that are left out."""

    __slots__ = ("count", "of_row")

    def __init__(self, of_row: Ints, count: int) -> None:
        self.of_row = of_row
        self.count = count


class NodeCounts:
    """How many occupants of some sort each node has."""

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


class PodCounts:
    """Counts the occupants that a selector matches, or that carry a conflict key, on each node.

    A selector's count is made when first asked for, and from then on kept up to date.
    """

    def __init__(self) -> None:
        self._foreseen: dict[str, tuple[PodLabels, ...]] = {}
        self._groups_foreseen: dict[Selection, tuple[str, ...]] = {}
        """A cache."""
        self._namespaces: dict[str, Mapping[str, str]] = {}
        self._occupants: dict[PodLabels, dict[Occupant, None]] = {}
        self._index = LabelIndex()
        self._by_key: dict[ConflictKey, NodeCounts] = {}
        self._terms: SelectorIndex[AffinityTerm] = SelectorIndex()
        self._selected: dict[Selection, NodeCounts] = {}
        self._selections: SelectorIndex[Selection] = SelectorIndex()
        self._tallies_of: dict[PodLabels, list[NodeCounts]] = {}
        """A cache."""
        self._census: Ints | None = None
        """Each occupant's labels, row, and pods in each view, until any of them changes."""
        self._dense: dict[tuple[NodeCounts, Domains, View], None] = {}

    def includes(self, selector: PodSelector, pod_labels: PodLabels) -> bool:
        return selector.include(pod_labels, self._namespaces.get(pod_labels.namespace, {}))

    def carrying(self, key: ConflictKey) -> NodeCounts | None:
        return self._by_key.get(key)

    def terms_on(self, pod_labels: PodLabels) -> list[tuple[AffinityTerm, NodeCounts]]:
        """The terms that occupants carry and that are about a pod like this."""
        if not self._by_key:
            return []
        return [
            (term, self._by_key[term])
            for term in self._terms.candidates(pod_labels.labels)
            if self.includes(term.peers, pod_labels)
        ]

    def selected(self, selection: Selection) -> NodeCounts:
        tally = self._selected.get(selection)
        if tally is None:
            if len(self._selected) >= _MOST_SELECTIONS:
                self._forget_selections()
            tally = self._selected[selection] = NodeCounts()
            self._selections.add(selection[0].selector, selection)
            kept = self._index.among(selection, self._namespaces)
            if np.count_nonzero(kept) > _MANY + len(self._occupants) // 8:
                self._count_many(tally, kept)
                return tally
            for pod_labels in self._index.listed(kept):
                if pod_labels in self._tallies_of:
                    self._tallies_of[pod_labels].append(tally)
                for each in self._occupants[pod_labels]:
                    tally.add(each.row.index, each.pods, each.pods * each.charged.seen_soon)
        return tally

    def foresee(self, group: str, pods: tuple[PodLabels, ...]) -> None:
        """Record the DaemonSet pods that each of a node group's nodes to come will have."""
        self._groups_foreseen.clear()
        if pods:
            self._foreseen[group] = pods
        else:
            self._foreseen.pop(group, None)

    def groups_foreseen_with(self, selection: Selection) -> tuple[str, ...]:
        """Return the node groups whose nodes to come will each have such a pod."""
        if not self._foreseen:
            return ()
        if (groups := self._groups_foreseen.get(selection)) is None:
            if len(self._groups_foreseen) >= _MOST_SELECTIONS:
                self._groups_foreseen.clear()
            groups = self._groups_foreseen[selection] = tuple(
                group
                for group, pods in self._foreseen.items()
                if any(self._all_include(selection, each) for each in pods)
            )
        return groups

    def occupants_among(self, selector: PodSelector) -> list[Occupant]:
        selected = self._index.listed(self._index.among((selector,), self._namespaces))
        return [occupant for pod_labels in selected for occupant in self._occupants[pod_labels]]

    def per_domain(self, tally: NodeCounts, domains: Domains, view: View) -> Ints:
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

    def count(self, occupant: Occupant, seen: int, seen_soon: int) -> None:
        """Take in a change of -1, 0 or 1 to whether the occupant is seen in each view."""
        shape, row = occupant.shape, occupant.row.index
        pod_labels = shape.identity
        seen, seen_soon = seen * occupant.pods, seen_soon * occupant.pods
        self._census = None
        if seen > 0:
            if pod_labels not in self._occupants:
                self._occupants[pod_labels] = {}
                self._index.add(pod_labels)
            self._occupants[pod_labels][occupant] = None
        for tally in self._tallies_for(pod_labels) if self._selected else ():
            tally.add(row, seen, seen_soon)
        for key in shape.conflict_keys:
            self._count_key(key, row, seen, seen_soon)
        if seen < 0:
            del self._occupants[pod_labels][occupant]
            if not self._occupants[pod_labels]:
                del self._occupants[pod_labels]
                self._tallies_of.pop(pod_labels, None)
                self._index.remove(pod_labels)

    def label_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        if labels is None:
            self._namespaces.pop(name, None)
        else:
            self._namespaces[name] = labels
        self._groups_foreseen.clear()
        if any(selector.namespace_selector for each in self._selected for selector in each):
            self._forget_selections()

    def forget_domains(self) -> None:
        """Drop the counts by domain, which a change of nodes has put out of date."""
        for tally, _, _ in self._dense:
            tally.dense.clear()
        self._dense.clear()

    def _count_key(self, key: ConflictKey, row: int, seen: int, seen_soon: int) -> None:
        tally = self._by_key.get(key)
        if tally is None:
            tally = self._by_key[key] = NodeCounts()
            if isinstance(key, AffinityTerm):
                self._terms.add(key.peers.selector, key)
        tally.add(row, seen, seen_soon)
        if seen < 0 and not tally.rows[View.BOTH]:
            del self._by_key[key]
            if isinstance(key, AffinityTerm):
                self._terms.remove(key.peers.selector, key)

    def _all_include(self, selection: Selection, pod_labels: PodLabels) -> bool:
        return all(self.includes(selector, pod_labels) for selector in selection)

    def _count_many(self, tally: NodeCounts, kept: Mask) -> None:
        """Fill a new tally by arithmetic, as a pod may have many terms that each match all pods."""
        if self._census is None:
            numbers = self._index.numbers
            self._census = np.array(
                [
                    (numbers[labels], each.row.index, each.pods, each.pods * each.charged.seen_soon)
                    for labels, occupants in self._occupants.items()
                    for each in occupants
                ]
            ).T
        _, rows, *by_view = self._census[:, kept[self._census[0]]]
        for view, pods in zip((View.BOTH, View.SOON), by_view, strict=True):
            counts = np.bincount(rows, pods).astype(np.int64)
            occupied = np.flatnonzero(counts)
            tally.rows[view] = dict(zip(occupied.tolist(), counts[occupied].tolist(), strict=True))
        self._tallies_of.clear()

    def _tallies_for(self, pod_labels: PodLabels) -> list[NodeCounts]:
        tallies = self._tallies_of.get(pod_labels)
        if tallies is None:
            tallies = self._tallies_of[pod_labels] = [
                self._selected[selection]
                for selection in self._selections.candidates(pod_labels.labels)
                if self._all_include(selection, pod_labels)
            ]
        return tallies

    def _forget_selections(self) -> None:
        self._selected.clear()
        self._selections = SelectorIndex()
        self._tallies_of.clear()
