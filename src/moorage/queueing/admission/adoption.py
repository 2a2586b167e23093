"""Takes over the admissions that Workloads' statuses record, whoever wrote them."""

import itertools
from collections.abc import Callable

from moorage.kube.workload import Admission as Admitted
from moorage.placement.waiting import Rank
from moorage.queueing.admission.places import WorkloadPlaces
from moorage.queueing.admission.planning.flavors import amounts_of
from moorage.queueing.admission.rounds import Admission
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import pod_set_key
from moorage.queueing.workloads.state import (
    AssignedPodSet,
    QuotaPhase,
    QuotaReservation,
    TopologyDelay,
    WorkloadState,
)


class Adoption:
    """Keeps each Workload's quota equal to what its status says."""

    def __init__(
        self,
        queues: Queues,
        admission: Admission,
        places: WorkloadPlaces,
        rank_of: Callable[[WorkloadState], Rank],
    ) -> None:
        self._queues = queues
        self._admission = admission
        self._places = places
        self._rank_of = rank_of
        self._adoptions = itertools.count()

    def follow(self, state: WorkloadState) -> None:
        """Make a Workload's quota agree with its status, which has the last word."""
        workload, quota = state.workload, state.quota
        is_finished = "Finished" in state.true_conditions
        written = None if is_finished else workload.status.admission
        if quota is not None:
            if (
                written is not None
                and quota.phase is not QuotaPhase.PENDING
                and _is_same(quota, written)
            ):
                quota.phase = QuotaPhase.RECORDED
                return
            if written is not None or quota.phase is QuotaPhase.RECORDED or is_finished:
                self._admission.revoke(state)
        if written is not None:
            self._adopt(state, written)

    def _adopt(self, state: WorkloadState, written: Admitted) -> None:
        """Charge a Workload as written, if it was imported or admitted before a restart."""
        self._admission.filing.dequeue(state)
        queue = self._queues.named(written.cluster_queue)
        demands = {d.name: d for d in state.demands}
        pod_sets = {}
        for each in written.pod_set_assignments:
            demand = demands.get(each.name)
            count = each.count if each.count is not None else demand.count if demand else 0
            asked = (
                {name: n * count for name, n in amounts_of(queue, demand.requests).items()}
                if demand
                else {}
            )
            amounts = asked if each.resource_usage is None else each.resource_usage
            pod_sets[each.name] = AssignedPodSet(
                each.name, count, each.flavors, amounts, pod_set_key(state.workload, each.name)
            )
        reserved = state.condition("QuotaReserved")
        since = (reserved.changed_at if reserved else 0.0, next(self._adoptions))
        state.quota = QuotaReservation(queue.name, pod_sets, QuotaPhase.RECORDED, since)
        state.obstacle = None
        delays = {each.delayed_topology_request for each in written.pod_set_assignments}
        if "Ready" in delays:
            state.quota.delay = TopologyDelay.OVER
        elif "Pending" in delays and not state.workload.has("Admitted"):
            state.quota.delay = TopologyDelay.AWAITS_NODES
        state.quota.records_places = state.quota.delay.is_pending or any(
            each.topology_assignment for each in written.pod_set_assignments
        )
        state.rank = self._rank_of(state)
        self._queues.post(state)
        self._places.adopt(state)


def _is_same(quota: QuotaReservation, written: Admitted) -> bool:
    theirs = {each.name: each.flavors for each in written.pod_set_assignments}
    ours = {name: assigned.flavors for name, assigned in quota.pod_sets.items()}
    return written.cluster_queue == quota.cluster_queue and theirs == ours
