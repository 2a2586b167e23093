"""Runs a function on a copy of the simulated cluster, so that the original stays as it is."""

import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Generic, TypeVar

from moorage.simulation.driver import Simulation

T = TypeVar("T")

WORTH_FORKING = 300
"""With fewer objects than this, loading them again is quicker."""


class Copies:
    """Makes throwaway copies of a simulation, by forking or by loading it again."""

    def __init__(self, original: Simulation, load: Callable[[], Simulation]) -> None:
        """`load` makes a simulation in the same state as `original`."""
        self._original = original
        self._load = load

    def run(self, use: Callable[[Simulation], T]) -> T:
        """Call `use` on a copy. What `use` returns must be picklable."""
        return self.start(use)()

    def start(self, use: Callable[[Simulation], T]) -> Callable[[], T]:
        """Like `run`, but return at once. Call the result, once, for the answer."""
        return self._aside(lambda: use(self._original), lambda: use(self._load()))

    def side_by_side(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """Run the tasks, at once where possible. They must leave the original as it is."""
        return [finish() for finish in [self._aside(task, task) for task in tasks]]

    def _aside(self, in_child: Callable[[], T], here: Callable[[], T]) -> Callable[[], T]:
        if not self._may_fork:
            return here
        child = _Child(in_child)
        # `here` also raises again whatever ended the child.
        return lambda: sent[0] if (sent := child.answer()) else here()

    @property
    def _may_fork(self) -> bool:
        # A child of a process with threads may inherit a lock that nobody will release.
        is_safe = sys.platform != "win32" and threading.active_count() == 1
        return is_safe and len(self._original.server) >= WORTH_FORKING


class _Child(Generic[T]):
    """A forked process that does one task."""

    def __init__(self, task: Callable[[], T]) -> None:
        self._pid = -1
        self._inbox, writing = os.pipe()
        with open(writing, "wb") as outbox, warnings.catch_warnings():
            # Python counts NumPy's idle threads too, which are safe to leave behind.
            warnings.simplefilter("ignore", DeprecationWarning)
            with suppress(OSError):
                self._pid = os.fork()
            if self._pid == 0:
                code = 1
                try:
                    os.close(self._inbox)
                    outbox.write(pickle.dumps(task()))
                    outbox.flush()
                    code = 0
                finally:
                    os._exit(code)

    def answer(self) -> tuple[T] | None:
        """Wait for the task's result; `None` if the task failed, or could not be started."""
        with open(self._inbox, "rb") as inbox:
            sent = inbox.read()
        is_done = self._pid > 0 and os.waitpid(self._pid, 0)[1] == 0
        return (pickle.loads(sent),) if is_done else None
