"""Finds the pods that a selector includes, without asking the selector about each."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain

from moorage.kube.selectors import Requirement
from moorage.ledger.affinity import PodLabels, PodSelector

_Group = dict[PodLabels, None]


class LabelIndex:
    """The `PodLabels` of the ledger's occupants, by namespace, label and label key."""

    def __init__(self) -> None:
        self._all: _Group = {}
        self._by_namespace: dict[Hashable, _Group] = {}
        self._by_label: dict[Hashable, _Group] = {}
        """By each key, and by each pair of key and value."""

    def add(self, pod_labels: PodLabels) -> None:
        self._all[pod_labels] = None
        for index, key in self._entries(pod_labels):
            index.setdefault(key, {})[pod_labels] = None

    def remove(self, pod_labels: PodLabels) -> None:
        del self._all[pod_labels]
        for index, key in self._entries(pod_labels):
            del index[key][pod_labels]
            if not index[key]:
                del index[key]

    def among(
        self, selection: Sequence[PodSelector], namespaces: Mapping[str, Mapping[str, str]]
    ) -> list[PodLabels]:
        """Return those that all these selectors include. `namespaces` has their labels."""
        narrowing = (each for each in selection[0].selector.requirements if each.operator == "In")
        groups = min([[self._all], *map(self._groups, narrowing)], key=_size)
        candidates = list(dict.fromkeys(chain.from_iterable(groups)))
        kept = set(candidates)
        for peers in selection:
            for requirement in peers.selector.requirements:
                kept = self._meeting(kept, requirement)
            for name in {each.namespace for each in kept}:
                if not peers.span(name, namespaces.get(name, {})):
                    kept -= self._by_namespace[name].keys() & kept
        return [each for each in candidates if each in kept]

    def _meeting(self, kept: set[PodLabels], requirement: Requirement) -> set[PodLabels]:
        if requirement.operator in ("Gt", "Lt"):
            return {each for each in kept if requirement.allows(each.labels.get(requirement.key))}
        having: set[PodLabels] = set()
        for group in self._groups(requirement):
            having |= group.keys() & kept
        if requirement.operator in ("In", "Exists"):
            return having
        kept -= having
        return kept

    def _groups(self, requirement: Requirement) -> list[_Group]:
        """Return those who have the requirement's key, with one of its values if it has any."""
        keys: Iterable[Hashable] = (requirement.key,)
        if requirement.operator in ("In", "NotIn"):
            keys = dict.fromkeys((requirement.key, value) for value in requirement.values)
        return [self._by_label[key] for key in keys if key in self._by_label]

    def _entries(self, pod_labels: PodLabels) -> Iterator[tuple[dict[Hashable, _Group], Hashable]]:
        yield self._by_namespace, pod_labels.namespace
        for key in chain(pod_labels.labels, pod_labels.labels.items()):
            yield self._by_label, key


def _size(groups: list[_Group]) -> int:
    return sum(map(len, groups))
