"""What a Workload's pod sets ask for, and what a flavor makes of their pods."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from moorage.cluster.templates import steered
from moorage.cluster.trees import Gathering
from moorage.feature import Core
from moorage.kube.device_slices import DeviceClass
from moorage.kube.errors import BadValue
from moorage.kube.job import parse_template
from moorage.kube.kueue import (
    POD_SET,
    PROVISIONING_PARAMETER,
    RequestConfigSpec,
    ResourceFlavor,
)
from moorage.kube.meta import ObjectMeta, OwnerReference
from moorage.kube.pod import Pod, PodSpec
from moorage.kube.pod_group import GangKey
from moorage.kube.policy import SYSTEM_PRIORITIES, PriorityClass
from moorage.kube.requests import pod_requests
from moorage.kube.selectors import Selector
from moorage.kube.taints import is_tolerated
from moorage.kube.topology import (
    EXCLUSIVE,
    JOB_SET_EXCLUSIVE,
    SUB_GROUP_EXCLUSIVE,
    SUB_GROUP_SIZE,
    VOLCANO_TASK,
    TopologyRequest,
    read_request,
)
from moorage.kube.workload import PodSet, Workload
from moorage.ledger.shape import Shape
from moorage.queueing.workloads.costs import Costs
from moorage.queueing.workloads.pricing import Pricing
from moorage.queueing.workloads.requests import (
    check_groups,
    exclusive_gathering,
    sub_group_gathering,
)

_NO_REQUEST = TopologyRequest()


@dataclass(slots=True, eq=False)
class Demand:
    """What one pod set of a Workload asks for, in quota and on nodes."""

    name: str
    count: int
    min_count: int | None
    pod: Pod
    """A stand-in, as the API server would admit it and with no flavor applied."""
    shape: Shape
    requests: Mapping[str, int]
    """What one pod costs in quota."""
    unsupported: str
    gang: GangKey | None = None
    """The gang that its pods will join, if they are ours to schedule."""
    request: TopologyRequest = _NO_REQUEST
    gathering: Gathering | None = None
    """What its job asks of a tree in another dialect than Kueue's, whatever the flavor."""
    fault: str = ""
    """What is wrong with its topology request, so that the Workload must wait."""
    uncountable: str = ""
    """Why quota cannot count its ResourceClaims, so that the Workload must wait."""

    @property
    def key(self) -> str:
        """Names the pod set in a hold set."""
        return self.pod.metadata.uid

    @property
    def depends_on_others(self) -> bool:
        """Whether the pods depend on other pods or on volumes, and not only on free room."""
        return bool(self.shape.affinity_terms or self.shape.spreads or self.shape.volumes)


@dataclass(slots=True, eq=False)
class FlavorChoice:
    """A pod set with its flavors."""

    demand: Demand
    count: int
    amounts: Mapping[str, int]
    """By resource, for all `count` pods."""
    flavors: Mapping[str, str]
    """By resource."""
    applied: tuple[ResourceFlavor, ...]

    @property
    def pod(self) -> Pod:
        return flavored(self.demand.pod, self.applied)


class Demands:
    """Reads a Workload's pod sets into demands."""

    def __init__(self, core: Core, pricing: Pricing) -> None:
        self._store = core.cluster.store
        self._templates = core.cluster.templates
        self._gangs = core.cluster.gangs
        self._trees = core.cluster.gangs.trees
        self._serves = core.serves
        self._shapes = core.shapes
        self._costs = Costs(core.cluster.store, pricing)

    def of(self, workload: Workload) -> tuple[Demand, ...]:
        demands = tuple([self._demand(workload, each) for each in workload.spec.pod_sets])
        for demand, pod_set in zip(demands, workload.spec.pod_sets, strict=True):
            try:
                annotations = demand.pod.metadata.annotations
                if pod_set.topology_request or annotations:
                    demand.request = read_request(
                        pod_set.topology_request, annotations, demand.count
                    )
                if annotations or workload.metadata.annotations:
                    self._read_dialects(demand, workload.metadata.annotations)
                if demand is demands[-1] and not any(each.fault for each in demands):
                    check_groups([(each.request, each.count) for each in demands])
            except BadValue as error:
                demand.fault = f"pod set {demand.name} has an invalid topology request: {error}"
        return demands

    def are_stale(self, demands: Iterable[Demand]) -> bool:
        """Tell whether the pods' controller has since declared or dropped a gang, or the
        templates and classes of their devices have changed."""
        has_classes = bool(self._store[DeviceClass])
        for each in demands:
            pod = each.pod
            if pod.metadata.owner_references and each.gang != self._gang_of(pod, each.shape):
                return True
            if (has_classes or pod.spec.resource_claims) and self._has_other_devices(each):
                return True
        return False

    def _has_other_devices(self, demand: Demand) -> bool:
        pod, costs = demand.pod, self._costs
        return (
            demand.shape is not self._shapes.of(pod)
            or demand.uncountable != costs.objection(pod, demand.name)
            or demand.requests != costs.of(pod, pod_requests(pod.spec))
        )

    def _gang_of(self, pod: Pod, shape: Shape) -> GangKey | None:
        return self._gangs.key_of(pod) if self._serves(shape.scheduler_name) else None

    def _read_dialects(self, demand: Demand, of_job: Mapping[str, str]) -> None:
        own = demand.pod.metadata.annotations
        # A gang's rules cover what its pods' own annotations say.
        asked = [self._trees.kai({**({} if demand.gang else own), **of_job})]
        # Single pods carry their job's annotations too, and are no Job or subgroup by themselves.
        of_set = own if demand.request.pod_index_label else {}
        if label := of_set.get(JOB_SET_EXCLUSIVE):
            of_job = {**of_job, JOB_SET_EXCLUSIVE: label}
        if label := of_set.get(SUB_GROUP_EXCLUSIVE):
            asked.append(sub_group_gathering(label, own.get(SUB_GROUP_SIZE)))
        if text := of_set.get(VOLCANO_TASK):
            asked.append(self._trees.volcano_task(text))
        for key in filter(of_job.get, EXCLUSIVE):
            asked.append(exclusive_gathering(key, of_job[key], demand.request, demand.count))
            marked = replace(demand.pod.metadata, annotations=own | {key: of_job[key]})
            demand.pod = replace(demand.pod, metadata=marked)
        demand.gathering = next(filter(None, asked), None)
        if sum(map(bool, (*asked, demand.request.is_set))) > 1:
            raise BadValue("it asks for a topology in two dialects; keep one")

    def _demand(self, workload: Workload, pod_set: PodSet) -> Demand:
        pod = self._stand_in(workload, pod_set)
        shape = self._shapes.of(pod)
        requests = self._costs.of(pod, pod_requests(pod.spec))
        unsupported = shape.unsupported
        if workload.spec.preemption_gates:
            unsupported = "spec.preemptionGates"
        gang = self._gang_of(pod, shape)
        demand = Demand(
            pod_set.name, pod_set.count, pod_set.min_count, pod, shape, requests, unsupported, gang
        )
        if pod.spec.resource_claims:
            demand.uncountable = self._costs.objection(pod, pod_set.name)
        return demand

    def _with_priority(self, spec: PodSpec) -> PodSpec:
        """Fill in the priority and the preemption policy that the API server will give the pods."""
        if spec.priority is not None:
            return spec
        classes, name = self._store[PriorityClass], spec.priority_class_name
        defaults = (each for each in classes if each.global_default)
        found = classes.get(name) if name else min(defaults, key=attrgetter("value"), default=None)
        if found is not None:
            return replace(spec, priority=found.value, preemption_policy=found.preemption_policy)
        return (
            replace(spec, priority=SYSTEM_PRIORITIES[name]) if name in SYSTEM_PRIORITIES else spec
        )

    def _stand_in(self, workload: Workload, pod_set: PodSet) -> Pod:
        meta, template = workload.metadata, parse_template(pod_set.template)
        spec, uid = template.spec, pod_set_key(workload, pod_set.name)
        owner = meta.controller
        if (
            owner
            and owner.kind == "Pod"
            and (real := self._store[Pod].get(owner.name, meta.namespace))
        ):
            return Pod(spec=replace(spec, node_name=""), metadata=replace(real.metadata, uid=uid))
        return Pod(
            spec=self._with_priority(self._templates.defaulted(spec, meta.namespace)),
            metadata=ObjectMeta(
                name=meta.name,
                namespace=meta.namespace,
                uid=uid,
                creation_timestamp=meta.creation_timestamp,
                labels={**_job_labels(owner), **template.metadata.labels, POD_SET: pod_set.name},
                annotations=template.metadata.annotations,
                owner_references=(owner,) if owner else (),
            ),
        )


def pod_set_key(workload: Workload, name: str) -> str:
    """Return the UID of a pod set's stand-in, by which a hold set knows the pod set."""
    return f"{workload.metadata.uid}/{name}"


def _job_labels(owner: OwnerReference | None) -> dict[str, str]:
    """Return the labels by which a Job's pods select one another, which a Workload may lack."""
    if owner is None or (owner.api_version, owner.kind) != ("batch/v1", "Job"):
        return {}
    own = {"job-name": owner.name, "controller-uid": owner.uid}
    return own | {f"batch.kubernetes.io/{key}": value for key, value in own.items()}


def flavored(pod: Pod, flavors: Iterable[ResourceFlavor]) -> Pod:
    spec = pod.spec
    for flavor in flavors:
        spec = steered(spec, flavor.spec.node_labels, flavor.spec.tolerations)
    return pod if spec is pod.spec else replace(pod, spec=spec)


def objection(spec: PodSpec, flavor: ResourceFlavor) -> str:
    """Say why pods with this spec cannot have the flavor, whatever its quota; empty if they can."""
    name, given = flavor.metadata.name, flavor.spec
    for taint in given.node_taints:
        if taint.is_hard and not is_tolerated(taint, spec.tolerations + given.tolerations):
            shown = f"{taint.key}={taint.value}" if taint.value else taint.key
            return f"untolerated taint {shown}:{taint.effect} in flavor {name}"
    if given.node_labels and not _allows(spec, given.node_labels):
        return f"flavor {name} doesn't match node affinity"
    return ""


def _allows(spec: PodSpec, labels: Mapping[str, str]) -> bool:
    """Tell whether the spec suits a flavor's labels. Other keys are ignored, as nodes have more."""
    if any(labels.get(key, value) != value for key, value in (spec.node_selector or {}).items()):
        return False
    required = spec.affinity.node_affinity.required if spec.affinity else None
    return required is None or any(
        Selector(tuple(each for each in term.match_expressions if each.key in labels)).matches(
            labels
        )
        for term in required.node_selector_terms
    )


def is_managed(demand: Demand, config: RequestConfigSpec) -> bool:
    """Tell whether a provisioning check asks for nodes for this pod set."""
    resources = config.managed_resources
    return not resources or any(demand.shape.requests.get(each) for each in resources)


def parameters_for(workload: Workload, config: RequestConfigSpec) -> dict[str, str]:
    """Return the parameters of a Workload's ProvisioningRequest, with its annotations' own."""
    return config.parameters | {
        key.removeprefix(PROVISIONING_PARAMETER): value
        for key, value in workload.metadata.annotations.items()
        if key.startswith(PROVISIONING_PARAMETER)
    }
