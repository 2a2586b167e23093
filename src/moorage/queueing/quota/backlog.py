"""The Workloads that wait in one ClusterQueue.

Workloads that would get the same answer form an equivalence class, and only a class's head is
tried. So what a wake-up costs follows the kinds of Workload that wait, not their number. Under
StrictFIFO the whole queue is one class.

Under admission fair sharing a class lies within one LocalQueue, and the lowest score goes first. A
StrictFIFO class then keeps a lane for each LocalQueue, and its head is the best of their first.
"""

from bisect import bisect_left, insort
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from moorage.placement.waiting import Rank
from moorage.plans.waiter import backfill_order
from moorage.queueing.quota.ladder import Ladder
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage, Shortage
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import FlavorResource

STRICT = "strict"

_rank = attrgetter("rank")


@dataclass(slots=True, eq=False)
class EquivalenceClass:
    """Workloads of one ClusterQueue that would get the same answer, in order of rank."""

    backlog: "Backlog"
    equivalence_key: Hashable
    states: list[WorkloadState] = field(default_factory=list)
    refusal: AdmissionRefusal | None = None
    """The latest answer to its head."""
    is_blocked: bool = False
    awaited: Sequence[Shortage] | None = None
    """While it is blocked: the only quota that could help it, or `None` if any might."""
    offers_epoch: int = 0
    """When its members were last found to be offered the same Reservations and bookings."""
    limit: float | None = None
    """How long its members may run; `None` if they were not told apart by that."""
    length: float | None = None
    """Under protection, the limit by which equal priorities take turns; below 0 for a leader."""

    @property
    def rank(self) -> Rank:
        rank = self.states[0].rank
        if self.length is None:
            return rank
        return rank[0], backfill_order(rank[1], self.length), rank[2]

    def refusal_of(self, state: WorkloadState) -> AdmissionRefusal | None:
        head = self.states[0]
        if self.equivalence_key is not STRICT or state is head:
            return self.refusal
        ahead = head.workload.ref
        message = f"it is behind {ahead} in a StrictFIFO queue"
        return AdmissionRefusal(
            AdmissionStage.ORDER, "PendingEvaluation", message, waits_for=(ahead,)
        )


class Backlog:
    """One ClusterQueue's equivalence classes, each open or blocked by a refusal."""

    def __init__(self) -> None:
        self._classes: dict[Hashable, EquivalenceClass] = {}
        self._open: list[EquivalenceClass] = []
        self.awaiting_any: dict[EquivalenceClass, None] = {}
        """The blocked classes that any freed quota might help."""
        self.ladders: dict[tuple[int, FlavorResource], Ladder[EquivalenceClass]] = {}
        """The other blocked classes, by their priority and the quota that they lack."""
        self.score: Callable[[WorkloadState], float] | None = None
        """What orders the Workloads ahead of their rank, if anything does."""
        self._lanes: dict[tuple[str, str], list[WorkloadState]] = {}
        self._lane_of: dict[WorkloadState, tuple[str, str]] = {}

    def __iter__(self) -> Iterator[WorkloadState]:
        """Yield the Workloads in the order in which they would be admitted."""
        states = [state for class_ in self._classes.values() for state in class_.states]
        return iter(sorted(states, key=self._turn if self.score else _rank))

    @property
    def classes(self) -> list[EquivalenceClass]:
        return list(self._classes.values())

    @property
    def head(self) -> WorkloadState | None:
        if self.score is not None:
            score = self.score
            first = min(self._open, key=lambda e: (score(e.states[0]), e.rank), default=None)
            return first.states[0] if first else None
        return self._open[0].states[0] if self._open else None

    def _turn(self, state: WorkloadState) -> tuple[float, Rank]:
        return self.score(state) if self.score else 0, state.rank

    def elect(self) -> EquivalenceClass | None:
        """Put the best of the lanes' Workloads first, and return its class if that is a change."""
        if not self._lanes:
            return None
        class_ = self._classes[STRICT]
        best = min((lane[0] for lane in self._lanes.values()), key=self._turn)
        if best is class_.states[0]:
            return None
        self._unfile(class_)
        insort(class_.states, class_.states.pop(0), key=_rank)
        class_.states.insert(0, class_.states.pop(bisect_left(class_.states, best.rank, key=_rank)))
        self._file_afresh(class_)
        return class_

    @property
    def is_short_of_quota(self) -> bool:
        """Whether some waiting Workload might take any quota that is freed."""
        return any(
            class_.refusal is None or class_.refusal.reason == "WaitingForQuota"
            for class_ in self._classes.values()
        )

    def add(
        self, state: WorkloadState, equivalence_key: Hashable, length: float | None = None
    ) -> EquivalenceClass:
        class_ = self._classes.get(equivalence_key)
        if class_ is None:
            class_ = self._classes[equivalence_key] = EquivalenceClass(self, equivalence_key)
            class_.length = length
        if has_lane := equivalence_key is STRICT and self.score is not None:
            workload = state.workload
            lane = self._lane_of[state] = (workload.metadata.namespace, workload.spec.queue_name)
            insort(self._lanes.setdefault(lane, []), state, key=_rank)
        if class_.states and (has_lane or class_.states[0].rank < state.rank):
            insort(class_.states, state, lo=1, key=_rank)
            return class_
        self._unfile(class_)
        class_.states.insert(0, state)
        self._file_afresh(class_)
        return class_

    def remove(self, state: WorkloadState, class_: EquivalenceClass) -> None:
        if self._lane_of and (name := self._lane_of.pop(state, None)):
            lane = self._lanes[name]
            del lane[bisect_left(lane, state.rank, key=_rank)]
            if not lane:
                del self._lanes[name]
        if class_.states[0] is not state:
            del class_.states[bisect_left(class_.states, state.rank, lo=1, key=_rank)]
            return
        self._unfile(class_)
        del class_.states[0]
        if not class_.states:
            del self._classes[class_.equivalence_key]
        elif class_.equivalence_key is STRICT:
            self._file_afresh(class_)
        else:
            self._file(class_)

    def block(
        self,
        class_: EquivalenceClass,
        refusal: AdmissionRefusal,
        awaited: Sequence[Shortage] | None,
    ) -> None:
        self._unfile(class_)
        class_.refusal, class_.is_blocked, class_.awaited = refusal, True, awaited
        self._file(class_)

    def reopen(self, class_: EquivalenceClass) -> None:
        self._unfile(class_)
        class_.is_blocked = False
        self._file(class_)

    def _file_afresh(self, class_: EquivalenceClass) -> None:
        class_.is_blocked = False
        if class_.equivalence_key is STRICT:
            class_.refusal = None
        self._file(class_)

    def _file(self, class_: EquivalenceClass) -> None:
        if not class_.is_blocked:
            insort(self._open, class_, key=_rank)
        elif class_.awaited is None:
            self.awaiting_any[class_] = None
        else:
            rank = class_.rank
            for each in class_.awaited:
                key = (-rank[0], each.flavor_resource)
                ladder = self.ladders.get(key) or self.ladders.setdefault(key, Ladder())
                ladder.add(class_, each.wanted, rank)

    def _unfile(self, class_: EquivalenceClass) -> None:
        if not class_.is_blocked:
            if class_.states:
                del self._open[bisect_left(self._open, class_.rank, key=_rank)]
        elif class_.awaited is None:
            del self.awaiting_any[class_]
        else:
            for each in class_.awaited:
                key = (-class_.rank[0], each.flavor_resource)
                self.ladders[key].remove(class_, each.wanted)
                if not self.ladders[key].items:
                    del self.ladders[key]
