"""What becomes of an exception that moorage's own code should not have raised."""

from collections.abc import Callable

OnFault = Callable[[str, Exception], None]
"""Gets what was being done, such as "take in Pod a/b". If it returns, all other work goes on."""


def raise_fault(doing: str, error: Exception) -> None:
    """Let the exception through. In an offline run a wrong answer is worse than none."""
    error.add_note(f"while trying to {doing}")
    raise error
