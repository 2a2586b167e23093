"""The order in which the heads of one cohort tree take their turns under fair sharing."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from moorage.placement.waiting import Rank
from moorage.queueing.admission.planning.flavors import amounts_of
from moorage.queueing.admission.planning.plan import AdmissionPlan, Denial
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.shares import share_of, sides
from moorage.queueing.quota.tree import QuotaNode, Share
from moorage.queueing.workloads.refusal import PREEMPTING
from moorage.queueing.workloads.state import WorkloadState
from moorage.queueing.workloads.usage import FlavorResource, Usage


class HeadStanding(NamedTuple):
    """How a head does among the children of one cohort. The lowest wins."""

    is_fresh: bool
    """False for a preemptor that a restart interrupted."""
    borrows: bool
    share: Share
    rank: Rank


@dataclass(slots=True, eq=False)
class Contender:
    """A ClusterQueue's head, with the quota that it would take."""

    state: WorkloadState
    queue: ClusterQueueState
    usage: Usage
    fitted: bool = False
    """Whether that quota was free when the round began."""

    def standing(self, node: QuotaNode) -> HeadStanding:
        """Judge the head by its queue, or by a cohort above that, with its usage added."""
        queue, usage, tree = self.queue, self.usage, self.queue.tree
        past: Mapping[str, float] | None = None
        queue.charge(usage)
        borrows = any(node.borrows(key) for key, amount in usage.items() if amount)
        if borrows and tree.past_borrowing and tree.fairness:
            weight = tree.fairness.past_usage_weight
            past = {name: weight * each for name, each in tree.past_borrowing(node).items()}
        share = share_of(node, past)
        queue.charge(usage, -1)
        return HeadStanding(not self.state.waits_with(PREEMPTING), borrows, share, self.state.rank)

    def goes_before(self, other: "Contender") -> bool:
        own, theirs = sides(self.queue, other.queue)
        return self.standing(own) < other.standing(theirs)


Decide = Callable[[WorkloadState, ClusterQueueState], AdmissionPlan | Denial]


class Tournament:
    """Yields the heads of one tree in turn. Each cohort picks one winner among its children's.

    A ClusterQueue's standing does not depend on the others, so it is worked out once. A cohort's
    is worked out afresh for each turn.
    """

    def __init__(self, decide: Decide) -> None:
        self._decide = decide
        self.entering: list[tuple[WorkloadState, ClusterQueueState]] = []
        self._heads: dict[QuotaNode, list[tuple[HeadStanding, int, Contender]]] = {}
        """By cohort, as heaps."""
        self._inner: dict[QuotaNode | None, dict[QuotaNode, None]] = {}
        """The cohorts that lead to a head, by their parent."""
        self._count = 0
        self.has_admitted = False
        self.is_adjourned = False
        """Whether the step's work is spent, so that the remaining heads wait for the next round."""

    @property
    def has_rivals(self) -> bool:
        """Whether any head has yet to take its turn."""
        return any(self._heads.values())

    def pop(self) -> Contender:
        if len(self.entering) == 1 and not self._heads:
            state, queue = self.entering.pop()
            return Contender(state, queue, {})
        for state, queue in self.entering:
            self._enter(contender(state, queue, self._decide))
        self.entering.clear()
        winner = self._winner(next(iter(self._inner[None])))
        assert winner is not None
        assert winner.queue.parent is not None
        heapq.heappop(self._heads[winner.queue.parent])
        return winner

    def _enter(self, head: Contender) -> None:
        queue = head.queue
        assert queue.parent is not None
        if queue.parent not in self._heads:
            self._heads[queue.parent] = []
            for cohort in queue.ancestors():
                self._inner.setdefault(cohort.parent, {})[cohort] = None
        self._count += 1
        heapq.heappush(self._heads[queue.parent], (head.standing(queue), self._count, head))

    def _winner(self, cohort: QuotaNode) -> Contender | None:
        best = own[0][::2] if (own := self._heads.get(cohort)) else None
        for child in self._inner.get(cohort, ()):
            if (head := self._winner(child)) is not None:
                standing = head.standing(child)
                best = (standing, head) if best is None or standing < best[0] else best
        return best[1] if best else None


def contender(state: WorkloadState, queue: ClusterQueueState, decide: Decide) -> Contender:
    """Find the quota that a head would take, by a full plan only where it has a choice."""
    answer, usage = None, _only_usage(state, queue)
    if usage is None:
        answer = decide(state, queue)
        usage = (answer.claim or {}) if isinstance(answer, Denial) else answer.usage
    fitted = not isinstance(answer, Denial) and queue.fits(usage)
    return Contender(state, queue, usage, fitted)


def _only_usage(state: WorkloadState, queue: ClusterQueueState) -> Usage | None:
    if state.gang is not None:
        return None
    usage: dict[FlavorResource, int] = {}
    for demand in state.demands:
        count = state.needed(demand)
        for resource, amount in amounts_of(queue, demand.requests).items():
            keys = queue.flavor_resources_of.get(resource, ())
            if len(keys) != 1 or demand.min_count:
                return None
            usage[keys[0]] = usage.get(keys[0], 0) + amount * count
    return usage
