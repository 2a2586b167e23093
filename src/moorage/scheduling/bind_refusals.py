"""Keeps a unit whose binds are always turned down from evicting others again and again."""

import re

from moorage.placement.contracts import Status

_MOST_REFUSALS = 2
_INCIDENTAL = re.compile(r"[0-9a-f-]{8,}|\d+")
"""Times, counts and IDs, in which one refusal may differ from the next."""


class BindRefusals:
    """Counts how often in a row one unit got its room and was then refused in the same words."""

    __slots__ = ("_cause", "_count", "message")

    def __init__(self) -> None:
        self._cause = self.message = ""
        self._count = 0

    @property
    def bars_preemption(self) -> bool:
        return self._count >= _MOST_REFUSALS

    def note(self, status: Status, *names: str) -> None:
        """Take in a failure of the binder. `names` are those of the pod and its node."""
        if not status.plugin:
            return
        cause = status.message
        for name in sorted(names, key=len, reverse=True):
            cause = re.sub(rf"(?<![\w.-]){re.escape(name)}(?![\w-])", "", cause)
        cause = _INCIDENTAL.sub("", cause)
        is_news = self.bars_preemption and cause != self._cause
        self._cause, self.message = cause, status.message
        self._count = 1 if is_news else self._count + 1
