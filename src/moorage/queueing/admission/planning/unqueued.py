"""What a Workload that has quota may take from pods that have none, by pod priority."""

import math

from moorage.cycle.schedule import Rights
from moorage.disruption.preemption.planner import PreemptionPlan
from moorage.feature import Core
from moorage.kube.pod_group import GangKey
from moorage.ledger.occupants import Occupant, PlacedPod, Standing
from moorage.placement.units import Shortfall
from moorage.queueing.admission.planning.gangs import QueuedGangs
from moorage.queueing.admission.planning.room import BatchPods
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.workloads.manifests import WORKLOAD


class UnqueuedPods:
    """Plans for a batch what its own pods would do: displace a lesser nomination, or preempt.

    The pods of other Workloads are never victims here. Their queues' policies decide that.
    """

    def __init__(self, core: Core, ownership: Ownership, gangs: QueuedGangs) -> None:
        self._core = core
        self._ownership = ownership
        self._gangs = gangs
        self.priority_of = core.preemption.planner.eligibility.priority
        self._lowest_priority = math.inf
        """Of any unqueued pod so far. It spares the search where only queued pods are lower."""
        core.ledger.pod_listeners.append(self._on_pod_placed)

    def are_outranked_by(self, pods: BatchPods) -> bool:
        """Tell quickly whether the batch could have any victim or nomination to take room from."""
        if len(pods.units) != 1:
            return False
        [unit] = pods.units
        if unit.priority > self._lowest_priority and self.may_preempt(pods):
            return True
        return bool(self._core.displacement.lesser(unit.owner, unit.priority))

    def plan(self, pods: BatchPods) -> PreemptionPlan | None:
        """Find the cheapest victims, if any give the batch room. Raises `PluginFailed`."""
        core, [unit] = self._core, pods.units
        own = filter(None, map(core.cluster.gangs.get, _gangs_of(pods)))
        rights = Rights(
            may_preempt=self.may_preempt(pods), may_evict=self._is_unqueued, gangs=list(own)
        )
        plan = core.preemption.plan(unit, rights.preemptor(unit))
        return None if isinstance(plan, Shortfall) else plan

    def may_preempt(self, pods: BatchPods) -> bool:
        """Tell whether the batch's pods could preempt at all, if they were not queued."""
        return (
            all(each.who.pod.spec.preemption_policy != "Never" for each in pods.pod_sets)
            and all(self._gangs.rules(key).may_preempt for key in _gangs_of(pods))
            and self._core.cycle.is_preemption_on(pods.units[0])
            and all(self._core.serves(each.who.shape.scheduler_name) for each in pods.pod_sets)
        )

    def _is_unqueued(self, placed: PlacedPod) -> bool:
        owner = self._ownership.owner_of(placed.pod)
        return owner is None or owner.state is None

    def _on_pod_placed(self, placed: Occupant, before: Standing | None) -> None:
        if before is None and type(placed) is PlacedPod:
            priority, meta = self.priority_of(placed.pod), placed.pod.metadata
            # Its owner may not be known yet, but a pod that admission started says so itself.
            is_marked = WORKLOAD in meta.annotations
            if priority < self._lowest_priority and not is_marked and self._is_unqueued(placed):
                self._lowest_priority = priority


def _gangs_of(pods: BatchPods) -> dict[GangKey, None]:
    return {
        each.gang: None for state in pods.owners.values() for each in state.demands if each.gang
    }
