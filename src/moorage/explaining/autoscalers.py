"""What to set, for a unit that lacks only nodes which an outside autoscaler could add."""

from collections.abc import Iterator
from typing import NamedTuple

from moorage.explaining.nearest import untolerated
from moorage.kube.karpenter import NODE_POOL, SHAPES, NodePool
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ATOMIC_SCALE_UP
from moorage.kube.selectors import Requirement
from moorage.placement.applicant import Applicant
from moorage.provisioning.providers.karpenter.shapes import PoolShapes
from moorage.queueing.workloads.refusal import AdmissionStage, WaitingWorkload
from moorage.report.text import some_of
from moorage.simulation.driver import Simulation

_OF_MANAGED_GROUPS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
)
"""The labels of nodes in the clouds' own groups, which Cluster Autoscaler may grow."""
_WELL_KNOWN_DOMAINS = ("kubernetes.io", "karpenter.sh", "k8s.aws", "azure.com")
"""A cloud may give a node any label under these. Other labels come from the pool alone."""
_CHECK = f"an admission check whose ProvisioningRequestConfig has the class {ATOMIC_SCALE_UP}"
_UNSEEN = "a queued job has no pods until it fits"


class Advice(NamedTuple):
    """Why no node is added for a unit, and the setting that would change that."""

    problem: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


def shapes_remedy(pools: list[str]) -> str:
    return f"set {SHAPES} on NodePool {some_of(pools)}, which moorage shapes prints from its nodes"


def check_remedy(queue: str) -> str:
    return f"give {queue} {_CHECK}"


def shape_faults(pool: NodePool) -> Iterator[Advice]:
    """Say why the pool, or the first of its shapes that is wrong, is left out."""
    for fault in PoolShapes(pool).faults[:1]:
        problem, _, remedy = fault.rpartition("; ")
        yield Advice(problem, remedy)


class Autoscalers:
    """The autoscalers that a cluster shows signs of, and what each could do for a unit."""

    def __init__(self, simulation: Simulation) -> None:
        requests = simulation.engine.requests
        assert requests is not None
        self._supply = requests.supply
        self._server = simulation.server
        pools = [each.view for each in simulation.server[NodePool]]
        self._faults = [(pool, fault) for pool in pools for fault in shape_faults(pool)]
        self._shapeless = [
            pool
            for pool in pools
            if SHAPES not in pool.metadata.annotations and pool.spec.replicas is None
        ]
        self._has_cluster_autoscaler: bool | None = None

    def for_workload(self, waiting: WaitingWorkload) -> Iterator[Advice]:
        refusal = waiting.refusal
        if refusal.stage is not AdmissionStage.ROOM or not refusal.unseated:
            return
        who = refusal.unseated[0].who
        add_check = check_remedy(f"ClusterQueue {waiting.cluster_queue}")
        if shaped := self._shaped_for(who):
            if not refusal.may_order:
                problem = f"NodePool {some_of(shaped)} could add its nodes, but nothing orders them"
                yield Advice(problem, add_check)
        elif faults := self._faults_for(who):
            yield from faults
        elif pools := self._shapeless_for(who):
            remedy = shapes_remedy(pools) + ("" if refusal.may_order else f", and {add_check}")
            yield Advice(f"Karpenter buys only for pods, and {_UNSEEN}", remedy)
        elif not self._supply.groups.by_id and self._shows_cluster_autoscaler():
            leave = "run moorage with --enable guards in place of provisioning"
            if refusal.may_order:
                problem = "moorage answers its ProvisioningRequest here, and has no node group"
                yield Advice(problem, f"for Cluster Autoscaler to answer, {leave}")
            else:
                problem = f"Cluster Autoscaler buys only for pods and requests, and {_UNSEEN}"
                yield Advice(problem, f"{add_check}, and {leave}")

    def for_others(self, who: Applicant, *, is_gang: bool) -> Iterator[Advice]:
        """Advise on a pending pod, a gang's member, or a Reservation's or request's stand-in."""
        if self._shaped_for(who):
            return
        yield from self._faults_for(who)
        if not (pools := self._shapeless_for(who)):
            return
        if who.is_stand_in:
            yield Advice("Karpenter buys only for pods, and it has none", shapes_remedy(pools))
        elif is_gang:
            problem = "Karpenter may buy for each pod singly, and so for only a part of the gang"
            yield Advice(problem, f"for all its nodes or none, {shapes_remedy(pools)}")
        else:
            problem = "Karpenter may buy a node for it, which is not simulated"
            yield Advice(problem, f"for moorage to buy it, {shapes_remedy(pools)}")

    def _shaped_for(self, who: Applicant) -> list[str]:
        groups, estimator = self._supply.groups, self._supply.estimator
        usable = (each for each in groups.by_id.values() if each.spec.shape and groups.model(each))
        return sorted({each.ref.name for each in usable if estimator.fits_empty(who, each)})

    def _faults_for(self, who: Applicant) -> list[Advice]:
        return [
            fault._replace(problem=f"NodePool {pool.metadata.name}: {fault.problem}")
            for pool, fault in self._faults
            if _may_suit(pool, who)
        ]

    def _shapeless_for(self, who: Applicant) -> list[str]:
        return [pool.metadata.name for pool in self._shapeless if _may_suit(pool, who)]

    def _shows_cluster_autoscaler(self) -> bool:
        if self._has_cluster_autoscaler is None:
            labels = (each.view.metadata.labels for each in self._server[Node])
            self._has_cluster_autoscaler = any(
                NODE_POOL not in each and any(key in each for key in _OF_MANAGED_GROUPS)
                for each in labels
            ) or any("cluster-autoscaler" in each.ref.name for each in self._server[Pod])
        return self._has_cluster_autoscaler


def _may_suit(pool: NodePool, who: Applicant) -> bool:
    """Whether the pool's labels and taints leave room for the pod. Its sizes are not known."""
    rules, spec, labels = who.shape.rules, pool.spec.template.spec, pool.node_labels

    def may_meet(wanted: Requirement) -> bool:
        if wanted.key in labels:
            return wanted.allows(labels[wanted.key])
        bounds = [each for each in spec.requirements if each.key == wanted.key]
        if not (bounds or wanted.key.partition("/")[0].endswith(_WELL_KNOWN_DOMAINS)):
            return wanted.allows(None)
        return wanted.operator != "In" or (
            wanted.key != HOSTNAME
            and any(all(each.allows(value) for each in bounds) for value in wanted.values)
        )

    required = rules.affinity.required
    terms = required.node_selector_terms if required else ()
    return (
        not (who.shape.unsupported or untolerated(spec.taints, who))
        and all(map(may_meet, rules.selector.requirements))
        and (
            required is None
            or any(not t.match_fields and all(map(may_meet, t.match_expressions)) for t in terms)
        )
    )
