"""Finds the work that would wait for nodes which an outside autoscaler could add."""

from collections.abc import Iterator

from moorage.checking.findings import Effect, Finding, finding
from moorage.explaining.autoscalers import Autoscalers, check_remedy, shape_faults, shapes_remedy
from moorage.kube.karpenter import SHAPES, NodePool
from moorage.kube.kueue import ClusterQueue, ProvisioningRequestConfig
from moorage.kube.provisioning import ATOMIC_SCALE_UP
from moorage.simulation.driver import Simulation


def of_autoscalers(simulation: Simulation) -> Iterator[Finding]:
    yield from _of_pools(simulation)
    engine, autoscalers = simulation.engine, Autoscalers(simulation)
    for waiting in engine.status().quota.waiting():
        for advice in autoscalers.for_workload(waiting):
            yield finding(Effect.OBSTACLE, waiting.workload, str(advice))
    requests = engine.requests
    assert requests is not None
    # Karpenter goes on buying for pods as it did, so only units without any are in the way.
    unseated = [(each.unit.owner, each.unit.pod_sets[0]) for each in engine.core.refused()]
    for ref in requests.refs(waiting_only=True) if len(simulation.server[NodePool]) else ():
        unmet = requests.judge(ref).unmet
        if unmet is not None and unmet.groups is not None and unmet.shortfall.pod_set is not None:
            unseated.append((ref, unmet.shortfall.pod_set))
    for owner, pod_set in unseated:
        if pod_set.who.is_stand_in and owner.kind.name != "Workload":
            for advice in autoscalers.for_others(pod_set.who, is_gang=False):
                yield finding(Effect.OBSTACLE, owner, str(advice))


def _of_pools(simulation: Simulation) -> Iterator[Finding]:
    server = simulation.server
    for pool in server[NodePool]:
        for fault in shape_faults(pool.view):
            yield finding(Effect.IGNORED, pool.ref, str(fault))
    configs = (each.view.spec for each in server[ProvisioningRequestConfig])
    can_order = any(each.provisioning_class_name == ATOMIC_SCALE_UP for each in configs)
    for pool in server[NodePool] if len(server[ClusterQueue]) else ():
        remedies = [] if can_order else [check_remedy("their ClusterQueues")]
        if SHAPES not in pool.view.metadata.annotations:
            remedies.insert(0, shapes_remedy([pool.ref.name]))
        if remedies and pool.view.spec.replicas is None:
            problem = "it adds no nodes for a queued job, which has no pods until it fits"
            yield finding(Effect.IGNORED, pool.ref, f"{problem}; {', and '.join(remedies)}")
