"""Finds the pods that a selector includes, without asking the selector about each."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from moorage.kube.selectors import Requirement
from moorage.ledger.affinity import PodLabels, PodSelector
from moorage.ledger.arrays import Ints, Mask

_Group = dict[PodLabels, int]
_FEW = 256


class LabelIndex:
    """Numbers the occupants' `PodLabels` by arrival, and groups them by namespace and label."""

    def __init__(self) -> None:
        self.numbers: _Group = {}
        self._by_number: list[PodLabels | None] = []
        self._by_namespace: dict[Hashable, _Group] = {}
        self._by_label: dict[Hashable, _Group] = {}
        """By each key, and by each pair of key and value."""
        self._ungrouped: _Group = {}
        """The newest. Most belong to a trial or a short job, and go before anybody asks."""

    def add(self, pod_labels: PodLabels) -> None:
        self.numbers[pod_labels] = self._ungrouped[pod_labels] = len(self._by_number)
        self._by_number.append(pod_labels)
        if len(self._ungrouped) > _FEW:
            self._group()

    def remove(self, pod_labels: PodLabels) -> None:
        self._by_number[self.numbers.pop(pod_labels)] = None
        if self._ungrouped.pop(pod_labels, None) is None:
            for index, key in self._entries(pod_labels):
                del index[key][pod_labels]
                if not index[key]:
                    del index[key]
        if len(self._by_number) > 4 * len(self.numbers) + 16 * _FEW:
            self._by_number.clear()
            for each in list(self.numbers):
                self.add(each)
            self._group()

    def among(
        self, selection: Sequence[PodSelector], namespaces: Mapping[str, Mapping[str, str]]
    ) -> Mask:
        """Return, by number, whom all these selectors include. `namespaces` has their labels."""
        self._group()
        kept = np.ones(len(self._by_number), np.bool_)
        for peers in selection:
            for requirement in peers.selector.requirements:
                kept &= self._meeting(requirement)
        for peers in selection:
            if np.count_nonzero(kept) <= _FEW:
                for number in np.flatnonzero(kept).tolist():
                    each = self._by_number[number]
                    name = each.namespace if each else ""
                    kept[number] = each is not None and peers.span(name, namespaces.get(name, {}))
            else:
                names = self._by_namespace if peers.namespace_selector else peers.namespaces
                spanned = (n for n in map(str, names) if peers.span(n, namespaces.get(n, {})))
                kept &= self._mask(self._by_namespace.get(name, {}) for name in spanned)
        return kept

    def listed(self, kept: Mask) -> list[PodLabels]:
        """Return those that `among` has just selected, oldest first."""
        numbers: Ints = np.flatnonzero(kept)
        return [each for number in numbers.tolist() if (each := self._by_number[number])]

    def _group(self) -> None:
        for pod_labels, number in self._ungrouped.items():
            for index, key in self._entries(pod_labels):
                index.setdefault(key, {})[pod_labels] = number
        self._ungrouped.clear()

    def _meeting(self, requirement: Requirement) -> Mask:
        key, operator = requirement.key, requirement.operator
        if operator in ("In", "NotIn"):
            values = dict.fromkeys(requirement.values)
            having = self._mask(self._by_label.get((key, value), {}) for value in values)
        elif operator in ("Exists", "DoesNotExist"):
            having = self._mask([self._by_label.get(key, {})])
        else:
            group = self._by_label.get(key, {}).items()
            having = self._mask([{e: n for e, n in group if requirement.allows(e.labels[key])}])
        return ~having if operator in ("NotIn", "DoesNotExist") else having

    def _mask(self, groups: Iterable[_Group]) -> Mask:
        mask = np.zeros(len(self._by_number), np.bool_)
        mask[np.fromiter(chain.from_iterable(each.values() for each in groups), np.int64)] = True
        return mask

    def _entries(self, pod_labels: PodLabels) -> Iterator[tuple[dict[Hashable, _Group], Hashable]]:
        yield self._by_namespace, pod_labels.namespace
        for key in chain(pod_labels.labels, pod_labels.labels.items()):
            yield self._by_label, key
