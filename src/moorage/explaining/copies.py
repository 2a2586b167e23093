"""Runs a function on a copy of the simulated cluster, so that the original stays as it is."""

import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable
from typing import TypeVar

from moorage.simulation.driver import Simulation

T = TypeVar("T")

WORTH_FORKING = 300
"""With fewer objects than this, loading them again is quicker."""


class Copies:
    def __init__(self, original: Simulation, load: Callable[[], Simulation]) -> None:
        """`load` makes a simulation in the same state as `original`."""
        self._original = original
        self._load = load

    def run(self, use: Callable[[Simulation], T]) -> T:
        """What `use` returns must be picklable."""
        # A child of a process with threads may inherit a lock that nobody will release.
        may_fork = sys.platform != "win32" and threading.active_count() == 1
        if may_fork and len(self._original.server) >= WORTH_FORKING and (sent := self._fork(use)):
            result: T = pickle.loads(sent)
            return result
        # This also raises again, here, whatever ended a child.
        return use(self._load())

    def _fork(self, use: Callable[[Simulation], T]) -> bytes:
        """Empty if the child failed, or there could be none."""
        reading, writing = os.pipe()
        with open(reading, "rb") as inbox:
            with open(writing, "wb") as outbox, warnings.catch_warnings():
                # Python counts NumPy's idle threads too, which are safe to leave behind.
                warnings.simplefilter("ignore", DeprecationWarning)
                try:
                    child = os.fork()
                except OSError:
                    return b""
                if child == 0:
                    code = 1
                    try:
                        outbox.write(pickle.dumps(use(self._original)))
                        outbox.flush()
                        code = 0
                    finally:
                        os._exit(code)
            sent = inbox.read()
        return sent if os.waitpid(child, 0)[1] == 0 else b""
