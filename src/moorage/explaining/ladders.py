"""A change in several sizes, and the search for the smallest that works."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from moorage.explaining.edits import Edit

T = TypeVar("T")


class Change(NamedTuple):
    text: str
    edits: Sequence[Edit]


class Ladder(NamedTuple):
    sizes: Sequence[Any]
    """The smallest change first."""
    change: Callable[[Any], Change]

    @classmethod
    def single(cls, text: str, edits: Sequence[Edit]) -> "Ladder":
        return cls([None], lambda _: Change(text, edits))

    def after(self, first: Change) -> "Ladder":
        """Each of its changes together with another."""

        def both(size: Any) -> Change:
            text, edits = self.change(size)
            return Change(f"{first.text}, and {text[0].lower()}{text[1:]}", [*first.edits, *edits])

        return Ladder(self.sizes, both)

    def climb(self, works: Callable[[Change], T | None]) -> T | None:
        """What `works` said of the smallest. The largest is tried second: most ladders fail."""
        if not self.sizes:
            return None
        if (best := works(self.change(self.sizes[0]))) is not None or len(self.sizes) == 1:
            return best
        low, high = 0, len(self.sizes) - 1
        best = works(self.change(self.sizes[high]))
        while best is not None and high - low > 1:
            middle = (low + high) // 2
            if (found := works(self.change(self.sizes[middle]))) is None:
                low = middle
            else:
                high, best = middle, found
        return best
