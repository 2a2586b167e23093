"""A change in several sizes, and the search for the smallest that works."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from moorage.explaining.changes.edits import Edit

T = TypeVar("T")


class Change(NamedTuple):
    """Edits to a cluster, with the advice that describes them."""

    text: str
    edits: Sequence[Edit]


class SizedChange(NamedTuple):
    """One kind of change, such as more nodes, with the sizes in which it could be made."""

    sizes: Sequence[Any]
    """The smallest change first."""
    change: Callable[[Any], Change]
    finer: Sequence[Callable[[Any], Sequence[Any]]] = ()
    """In turn, each gives sizes that are smaller in one respect than the best so far."""

    @classmethod
    def single(cls, text: str, edits: Sequence[Edit]) -> "SizedChange":
        return cls([None], lambda _: Change(text, edits))

    def after(self, first: Change) -> "SizedChange":
        """Return the same sizes, each made together with another change."""

        def both(size: Any) -> Change:
            text, edits = self.change(size)
            return Change(f"{first.text}, and {text[0].lower()}{text[1:]}", [*first.edits, *edits])

        return self._replace(change=both)

    def smallest(self, works: Callable[[Change], T | None]) -> T | None:
        """Find the smallest change that works, and return what `works` said of that."""

        def at(size: Any) -> tuple[Any, T] | None:
            return None if (said := works(self.change(size))) is None else (size, said)

        if (best := _bisect(self.sizes, at)) is None:
            return None
        for smaller_than in self.finer:
            best = _bisect(smaller_than(best[0]), at) or best
        return best[1]


def _bisect(sizes: Sequence[Any], works: Callable[[Any], T | None]) -> T | None:
    """Find the first size that works. The largest is tried second, as most searches fail."""
    if not sizes:
        return None
    if (best := works(sizes[0])) is not None or len(sizes) == 1:
        return best
    low, high = 0, len(sizes) - 1
    best = works(sizes[high])
    while best is not None and high - low > 1:
        middle = (low + high) // 2
        if (found := works(sizes[middle])) is None:
            low = middle
        else:
            high, best = middle, found
    return best
