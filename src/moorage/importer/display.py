"""What the user sees: a bar while a phase runs, and its summary however it ends."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from moorage.importer.check import Failed, Skipped
from moorage.importer.summary import Outcome, Summary
from moorage.kube.text import printable


class Display:
    """Shows the phases: progress on standard error, and results through `show`."""

    def __init__(self, show: Callable[[Iterable[str]], None], verbosity: int = 0) -> None:
        self.show = show
        self._verbosity = verbosity
        self._console = Console(stderr=True)

    @contextmanager
    def phase(self, name: str, total: int | None = None) -> Iterator[Summary]:
        bar = Progress(
            *(f"{name}ing", BarColumn(), MofNCompleteColumn(), "pods", TimeRemainingColumn()),
            console=self._console,
            transient=True,
            refresh_per_second=5,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        task = bar.add_task("", total=total)

        def note(pod: str, outcome: Outcome) -> None:
            bar.advance(task)
            if self._verbosity >= (1 if isinstance(outcome, Failed) else 2):
                self._console.out(printable(f"{name} {pod}: {_told(outcome)}"), highlight=False)

        summary, ending = Summary(name, note), "interrupted"
        try:
            with bar:
                yield summary
            ending = "done"
        finally:
            self.show(summary.lines(ending))


def _told(outcome: Outcome) -> str:
    if isinstance(outcome, Failed):
        return f"failed: {outcome}"
    if isinstance(outcome, Skipped):
        return f"skipped {outcome}"
    flavors = ", ".join(f"{stock.resource} in {stock.flavor}" for stock in outcome.usage)
    return f"LocalQueue {outcome.local_queue}, ClusterQueue {outcome.queue.name}: {flavors or '-'}"
