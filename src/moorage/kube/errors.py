"""The two ways in which what a user gave us can be wrong."""

from collections.abc import Iterator
from contextlib import contextmanager


class BadValue(ValueError):
    """A value or field is wrong. Raised by code that does not know which file it came from."""

    def __init__(self, problem: str, field: str = "") -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.problem = problem
        self.field = field

    def under(self, parent: str) -> "BadValue":
        """The same fault, as seen from the field that contains it."""
        joint = "" if self.field.startswith("[") else "."
        return type(self)(self.problem, joint.join(filter(None, (parent, self.field))))


class Unsupported(BadValue):
    """A setting is valid upstream, and moorage lacks it."""


class InputError(Exception):
    """Input, configuration or usage is wrong. The message names the place and the remedy."""


@contextmanager
def in_field(path: str) -> Iterator[None]:
    """A `BadValue` raised inside the block is about this field, or something within it."""
    try:
        yield
    except BadValue as error:
        raise error.under(path) from None


def shown(value: object) -> str:
    """A user's value, quoted and cut short for an error message."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
