"""The Workloads that one decision admits, and the pod sets that they ask flavors for."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.demand import Demand, FlavorChoice
from moorage.queueing.workloads.state import WorkloadState


class Ask(NamedTuple):
    """Pods that get the same flavors: one pod set, or the alike pod sets of a gang's Workloads."""

    queue: ClusterQueueState
    pod_sets: list[tuple[WorkloadState, Demand]]
    full: int
    least: int
    """The fewest pods that partial admission may leave."""

    @property
    def demand(self) -> Demand:
        return self.pod_sets[0][1]


class AdmissionBatch(NamedTuple):
    """One Workload, or several whose pods make up a gang's minimum. All get quota, or none."""

    head: WorkloadState
    """The member whose turn it is."""
    members: Mapping[WorkloadState, ClusterQueueState]
    asks: Sequence[Ask]
    """Those in the head's ClusterQueue come last."""

    @property
    def queue(self) -> ClusterQueueState:
        return self.members[self.head]

    @property
    def preemptor(self) -> WorkloadState:
        """The member of the lowest rank, so that none preempts by another's priority."""
        if len(self.members) == 1:
            return self.head
        return max(self.members, key=lambda each: each.rank)

    def split(
        self, choices: Sequence[FlavorChoice]
    ) -> Iterator[tuple[WorkloadState, FlavorChoice]]:
        """Turn the choices for the first asks into one for each pod set, with its Workload."""
        for ask, choice in zip(self.asks, choices, strict=False):
            if len(ask.pod_sets) == 1:
                yield ask.pod_sets[0][0], choice
                continue
            for state, demand in ask.pod_sets:
                count = state.needed(demand)
                amounts = {name: n * count // ask.full for name, n in choice.amounts.items()}
                yield state, FlavorChoice(demand, count, amounts, choice.flavors, choice.applied)


def least_of(state: WorkloadState, demand: Demand) -> int:
    """Return the fewest pods of the set that the Workload itself would accept."""
    needed = state.needed(demand)
    return min(needed, demand.min_count or needed)


def batch_of(
    members: Mapping[WorkloadState, ClusterQueueState], floors: Mapping[Demand, int] | None = None
) -> AdmissionBatch:
    """Make a batch whose head is the first member. `floors` replace the pod sets' `minCount`."""
    head = next(iter(members))
    if len(members) == 1 and not floors:
        queue = members[head]
        own = [Ask(queue, [(head, e)], head.needed(e), least_of(head, e)) for e in head.demands]
        return AdmissionBatch(head, members, own)
    alike: dict[Hashable, list[tuple[WorkloadState, Demand]]] = {}
    least: dict[Hashable, int] = {}
    for state, queue in members.items():
        for demand in state.demands:
            floor = floors[demand] if floors else least_of(state, demand)
            key: Hashable = demand
            if len(members) > 1 and 0 < floor == state.needed(demand):
                key = (
                    queue,
                    demand.request,
                    demand.gathering,
                    demand.shape.row_key,
                    *demand.requests.items(),
                )
            alike.setdefault(key, []).append((state, demand))
            least[key] = least.get(key, 0) + floor
    asks = [
        Ask(
            members[sets[0][0]], sets, sum([state.needed(each) for state, each in sets]), least[key]
        )
        for key, sets in alike.items()
    ]
    if len(members) > 1:
        asks.sort(key=lambda each: (each.queue is members[head], each.queue.name))
    return AdmissionBatch(head, members, asks)
