"""The Workloads that wait in one ClusterQueue.

Workloads that would get the same answer stand in one line, and only a line's head is tried. So
what a wake-up costs follows the kinds of Workload that wait, not their number. Under StrictFIFO
the whole queue is one line.
"""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from moorage.placement.waiting import Rank
from moorage.queueing.entry import Entry
from moorage.queueing.refusal import Refusal, Stage

STRICT = "strict"

_rank = attrgetter("rank")


@dataclass(slots=True, eq=False)
class Line:
    """Workloads of one ClusterQueue that would get the same answer, in order of rank."""

    backlog: "Backlog"
    likeness: Hashable
    entries: list[Entry] = field(default_factory=list)
    refusal: Refusal | None = None
    """The latest answer to its head."""
    is_blocked: bool = False
    offers_epoch: int = 0
    """When its members were last found to be offered the same Reservations and bookings."""

    @property
    def rank(self) -> Rank:
        return self.entries[0].rank

    def refusal_of(self, entry: Entry) -> Refusal | None:
        head = self.entries[0]
        if self.likeness is not STRICT or entry is head:
            return self.refusal
        ahead = head.workload.ref
        message = f"it is behind {ahead} in a StrictFIFO queue"
        return Refusal(Stage.ORDER, "PendingEvaluation", message, waits_for=(ahead,))


class Backlog:
    def __init__(self) -> None:
        self._lines: dict[Hashable, Line] = {}
        self._open: list[Line] = []
        self.blocked: dict[Line, None] = {}

    def __iter__(self) -> Iterator[Entry]:
        """In the order in which they would be admitted."""
        entries = [entry for line in self._lines.values() for entry in line.entries]
        return iter(sorted(entries, key=_rank))

    @property
    def lines(self) -> list[Line]:
        return list(self._lines.values())

    @property
    def head(self) -> Entry | None:
        return self._open[0].entries[0] if self._open else None

    @property
    def is_short_of_quota(self) -> bool:
        """Whether somebody here might take any quota that is freed."""
        return any(
            line.refusal is None or line.refusal.reason == "WaitingForQuota"
            for line in self._lines.values()
        )

    def add(self, entry: Entry, likeness: Hashable) -> None:
        line = self._lines.get(likeness)
        if line is None:
            line = self._lines[likeness] = Line(self, likeness)
        entry.line = line
        if line.entries and line.rank < entry.rank:
            insort(line.entries, entry, key=_rank)
            return
        self._unfile(line)
        line.entries.insert(0, entry)
        self._file_afresh(line)

    def remove(self, entry: Entry) -> None:
        line, entry.line = entry.line, None
        assert line is not None
        if line.entries[0] is not entry:
            del line.entries[bisect_left(line.entries, entry.rank, key=_rank)]
            return
        self._unfile(line)
        del line.entries[0]
        if not line.entries:
            del self._lines[line.likeness]
        elif line.likeness is STRICT:
            self._file_afresh(line)
        else:
            self._file(line)

    def block(self, line: Line, refusal: Refusal) -> None:
        self._unfile(line)
        line.refusal, line.is_blocked = refusal, True
        self._file(line)

    def reopen(self, line: Line) -> None:
        self._unfile(line)
        line.is_blocked = False
        self._file(line)

    def _file_afresh(self, line: Line) -> None:
        line.is_blocked = False
        if line.likeness is STRICT:
            line.refusal = None
        self._file(line)

    def _file(self, line: Line) -> None:
        if line.is_blocked:
            self.blocked[line] = None
        else:
            insort(self._open, line, key=_rank)

    def _unfile(self, line: Line) -> None:
        if line.is_blocked:
            del self.blocked[line]
        elif line.entries:
            del self._open[bisect_left(self._open, line.rank, key=_rank)]
