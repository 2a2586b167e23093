"""A progress bar on standard error, for runs that turn out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from moorage.kube.pod import Pod
from moorage.kube.times import format_duration
from moorage.simulation.driver import Simulation

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2


@contextmanager
def showing_progress(simulation: Simulation) -> Iterator[None]:
    bar = _Bar(simulation)
    if sys.stderr is not None and sys.stderr.isatty():
        simulation.round_listeners.append(bar.update)
    try:
        yield
    finally:
        bar.close()


class _Bar:
    """A bar that appears only once a run has taken a while."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._due_at = time.monotonic() + _QUIET_SECONDS
        self._progress: Progress | None = None
        self._listed = sum(entry.kind is Pod.KIND for entry in simulation.scenario.entries)

    def update(self) -> None:
        if time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + _REDRAW_SECONDS
        simulation, progress = self._simulation, self._progress or self._open()
        total = self._listed + simulation.server.pods_made
        untried = simulation.engine.status().queue_sizes.get("active", 0)
        done = max(0, len(simulation.server[Pod]) - untried)
        clock = f"at {format_duration(simulation.now - simulation.start)}"
        progress.update(
            progress.task_ids[0], total=total, completed=done, clock=clock, refresh=True
        )

    def close(self) -> None:
        if self._progress is not None:
            self._progress.stop()

    def _open(self) -> "Progress":
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        self._progress = Progress(
            "Simulating",
            BarColumn(),
            MofNCompleteColumn(),
            "pods, {task.fields[clock]}",
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )
        self._progress.add_task("", clock="")
        self._progress.start()
        return self._progress
