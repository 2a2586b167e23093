"""Keeps the quota that a refused head is entitled to from the heads after it."""

from typing import NamedTuple

from moorage.placement.waiting import Rank
from moorage.queueing.admission.planning.plan import AdmissionPlan
from moorage.queueing.admission.tournament import Contender
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.backlog import STRICT, EquivalenceClass
from moorage.queueing.workloads.state import (
    WorkloadState,
)
from moorage.queueing.workloads.usage import Usage

TurnKey = tuple[bool, int, Rank]
"""Lowest first: a preemptor that a restart interrupted, then by borrowing level and rank."""


class _Guard(NamedTuple):
    """Unused quota that a refused head keeps from the heads after it."""

    turn: TurnKey
    queue: ClusterQueueState
    usage: Usage
    head: Contender


class QuotaGuards:
    """The unused quota that refused heads keep: for one round, or under StrictFIFO until the head
    is admitted."""

    def __init__(self) -> None:
        self._lasting: dict[EquivalenceClass, _Guard] = {}
        self._of_round: list[_Guard] = []

    def __bool__(self) -> bool:
        return bool(self._lasting or self._of_round)

    def begin_round(self) -> None:
        self._of_round.clear()

    def add(
        self, class_: EquivalenceClass, queue: ClusterQueueState, state: WorkloadState, claim: Usage
    ) -> None:
        """Keep a refused head's claim, unless its queue can take that back from any borrower."""
        if not queue.parent or queue.spec.preemption.reclaim_within_cohort == "Any":
            return
        turn = (True, queue.level(claim), state.rank)
        guard = _Guard(turn, queue, queue.unused_part(claim), Contender(state, queue, claim))
        if class_.equivalence_key is STRICT:
            self._lasting[class_] = guard
        else:
            self._of_round.append(guard)

    def discard(self, class_: EquivalenceClass) -> None:
        self._lasting.pop(class_, None)

    def strict_heads_against(
        self, plan: AdmissionPlan, turn: TurnKey, *, but: EquivalenceClass | None = None
    ) -> list[ClusterQueueState]:
        """List the StrictFIFO queues whose heads go first, if the plan needs what they keep."""
        ahead = _ahead_of(plan, turn, self._blocked(but))
        return [] if _fits_beside(plan, ahead) else [each.queue for each in ahead]

    def keep_off(self, plan: AdmissionPlan, turn: TurnKey) -> bool:
        """Tell whether the plan needs quota that any head before it keeps."""
        return not _fits_beside(
            plan, _ahead_of(plan, turn, [*self._blocked(None), *self._of_round])
        )

    def _blocked(self, but: EquivalenceClass | None) -> list[_Guard]:
        return [
            guard for each, guard in self._lasting.items() if each.is_blocked and each is not but
        ]


def _ahead_of(plan: AdmissionPlan, turn: TurnKey, guards: list[_Guard]) -> list[_Guard]:
    if not guards:
        return []
    head = Contender(plan.batch.head, plan.batch.queue, plan.usage)
    return [each for each in guards if _is_ahead(each, turn, head)]


def _fits_beside(plan: AdmissionPlan, guards: list[_Guard]) -> bool:
    return not guards or plan.fits_beside(plan.batch.queue, [(e.queue, e.usage) for e in guards])


def _is_ahead(guard: _Guard, turn: TurnKey, head: Contender) -> bool:
    tree = head.queue.tree
    if guard.queue.tree is not tree:
        return False
    return guard.head.goes_before(head) if tree.fairness else guard.turn < turn
