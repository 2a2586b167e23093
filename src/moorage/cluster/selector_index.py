"""Finds the selectors that may match a set of labels without trying them all."""

from collections.abc import Hashable, Mapping
from typing import Generic, TypeVar

from moorage.kube.selectors import Selector

T = TypeVar("T", bound=Hashable)

Label = tuple[str, str]

_ANY = [None]


def anchors(selector: Selector) -> list[Label] | None:
    """Labels of which whatever matches must have one; `None` if there are no such labels."""
    listed = [each for each in selector.requirements if each.operator == "In"]
    if not listed:
        return None
    return [(listed[0].key, value) for value in dict.fromkeys(listed[0].values)]


class SelectorIndex(Generic[T]):
    """Items filed by their selectors, and looked up by the labels that those may match."""

    def __init__(self) -> None:
        self._by_label: dict[Label | None, dict[T, None]] = {}
        self._filed_under: dict[tuple[Selector, T], list[Label] | list[None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_label)

    def add(self, selector: Selector, item: T) -> None:
        if (selector, item) in self._filed_under:
            return
        # Apps share labels such as `tier: web`. File under the label that fewest others use.
        options = [anchors(Selector((each,))) for each in selector.requirements]
        labels: list[Label] | list[None]
        labels = min(filter(None, options), key=self._crowding, default=None) or _ANY
        self._filed_under[selector, item] = labels
        for label in labels:
            self._by_label.setdefault(label, {})[item] = None

    def remove(self, selector: Selector, item: T) -> None:
        for label in self._filed_under.pop((selector, item), ()):
            items = self._by_label.get(label, {})
            items.pop(item, None)
            if not items:
                self._by_label.pop(label, None)

    def candidates(self, labels: Mapping[str, str]) -> list[T]:
        """Every item whose selector matches, and some whose selector does not."""
        found: list[T] = []
        if self._by_label:
            for label in (None, *labels.items()):
                if items := self._by_label.get(label):
                    found.extend(items)
        return found

    def _crowding(self, labels: list[Label]) -> int:
        return sum(len(self._by_label.get(label, ())) for label in labels)
