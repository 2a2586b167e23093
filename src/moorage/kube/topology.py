"""The kinds that arrange nodes in a tree, and the request of a Workload's pod set."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, field

from moorage.kube.decode import from_dict
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.kueue import GROUP, kueue_kind
from moorage.kube.meta import ApiObject, Crd, Fields, Json, Kind
from moorage.kube.selectors import LabelSelector

REQUIRED = f"{GROUP}/podset-required-topology"
PREFERRED = f"{GROUP}/podset-preferred-topology"
UNCONSTRAINED = f"{GROUP}/podset-unconstrained-topology"
SLICE_LEVEL = f"{GROUP}/podset-slice-required-topology"
SLICE_SIZE = f"{GROUP}/podset-slice-size"
SLICE_LAYERS = f"{GROUP}/podset-slice-required-topology-constraints"
GROUP_NAME = f"{GROUP}/podset-group-name"
INDEX_OFFSET = f"{GROUP}/pod-index-offset"
POD_GROUP_INDEX = f"{GROUP}/pod-group-pod-index"
POD_GROUP_INDEX_LABEL = f"{GROUP}/pod-group-pod-index-label"
KAI_TOPOLOGY = "kai.scheduler/topology"
KAI_REQUIRED = f"{KAI_TOPOLOGY}-required-placement"
KAI_PREFERRED = f"{KAI_TOPOLOGY}-preferred-placement"
KAI_ANNOTATIONS = (KAI_TOPOLOGY, KAI_REQUIRED, KAI_PREFERRED)
JOB_SET_EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
LEADER_WORKER_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/exclusive-topology"
EXCLUSIVE = (JOB_SET_EXCLUSIVE, LEADER_WORKER_EXCLUSIVE)
SUB_GROUP_EXCLUSIVE = "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology"
SUB_GROUP_SIZE = "leaderworkerset.sigs.k8s.io/subgroup-size"
VOLCANO_TASK = "moorage.dev/volcano-task-topology"
"""On a Workload's template, a `TaskTopology` as JSON."""
OF_WHOLE_JOB = (*KAI_ANNOTATIONS, *EXCLUSIVE)
"""The annotations of a job that its Workload inherits."""
ASKING = frozenset((REQUIRED, PREFERRED, UNCONSTRAINED, SLICE_LEVEL, SLICE_LAYERS, *EXCLUSIVE))

_MOST_LAYERS = 3
_FOREIGN = Crd(has_status=False, is_foreign=True)
_Size = Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)]


class TopologyLevel(Fields, frozen=True):
    node_label: str = ""


class TopologySpec(Fields, frozen=True):
    levels: tuple[TopologyLevel, ...] = ()


class KueueTopology(ApiObject, frozen=True):
    """The node labels that make a tree, the coarsest first."""

    KIND = kueue_kind("Topology", "topologies", Crd(has_status=False))

    spec: TopologySpec = TopologySpec()


class KaiTopology(ApiObject, frozen=True):
    """KAI's kind of the same name and shape as Kueue's."""

    KIND = Kind(
        "kai.scheduler",
        "Topology",
        "topologies",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=_FOREIGN,
    )

    spec: TopologySpec = TopologySpec()


class ExactMatch(Fields, frozen=True):
    name: str = ""


class RegexMatch(Fields, frozen=True):
    pattern: str = ""


class MemberSelector(Fields, frozen=True):
    exact_match: ExactMatch | None = None
    regex_match: RegexMatch | None = None
    label_match: LabelSelector | None = None


class HyperNodeMember(Fields, frozen=True):
    type: str = ""
    selector: MemberSelector = MemberSelector()


class HyperNodeSpec(Fields, frozen=True):
    tier: int = 0
    tier_name: str = ""
    members: tuple[HyperNodeMember, ...] = ()


class HyperNode(ApiObject, frozen=True):
    """One domain of Volcano's tree. Lower tiers are closer."""

    KIND = Kind(
        "topology.volcano.sh",
        "HyperNode",
        "hypernodes",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=Crd(is_foreign=True),
    )

    spec: HyperNodeSpec = HyperNodeSpec()


class NetworkLayer(Fields, frozen=True):
    topology_layer: str = ""
    parent_topology_layer: str = ""
    label_key: tuple[str, ...] = ()


class NetworkSpec(Fields, frozen=True):
    network_topology_spec: tuple[NetworkLayer, ...] = ()


class ClusterNetworkTopology(ApiObject, frozen=True):
    """Koordinator's tree. Only the one named `default` counts."""

    KIND = Kind(
        "scheduling.koordinator.sh",
        "ClusterNetworkTopology",
        "clusternetworktopologies",
        ("v1alpha1",),
        namespaced=False,
        custom=True,
        crd=Crd(is_foreign=True),
    )

    spec: NetworkSpec = NetworkSpec()


TYPES = (KueueTopology, KaiTopology, HyperNode, ClusterNetworkTopology)


class SliceLayer(Fields, frozen=True):
    topology: str
    size: _Size


class TopologyRequest(Fields, frozen=True):
    """A pod set's `topologyRequest`. Levels are node labels."""

    required: str | None = None
    preferred: str | None = None
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str | None = None
    pod_set_slice_size: _Size | None = None
    layers: tuple[SliceLayer, ...] = field(
        default=(), name="podsetSliceRequiredTopologyConstraints"
    )
    pod_set_group_name: str | None = None
    pod_index_label: str = ""
    sub_group_index_label: str = ""
    sub_group_count: _Size = 1

    @property
    def level(self) -> str | None:
        return self.preferred if self.required is None else self.required

    @property
    def slices(self) -> tuple[SliceLayer, ...]:
        """The layers of slices in either form, the outermost first."""
        level, size = self.pod_set_slice_required_topology, self.pod_set_slice_size
        return self.layers if level is None or size is None else (SliceLayer(level, size),)

    @property
    def is_set(self) -> bool:
        """Whether it asks for anything. The fields that number the pods do not."""
        return self.level is not None or self.unconstrained is not None or bool(self.slices)

    def check(self, count: int) -> None:
        if sum(e is not None for e in (self.required, self.preferred, self.unconstrained)) > 1:
            raise BadValue(
                "more than one of required, preferred and unconstrained is set; keep one"
            )
        if (self.pod_set_slice_required_topology is None) != (self.pod_set_slice_size is None):
            raise BadValue("a slice needs a level and a size; give both")
        if self.layers and self.pod_set_slice_size is not None:
            raise BadValue("slices are given in both forms; keep one")
        if len(self.layers) > _MOST_LAYERS:
            raise BadValue(f"there are {len(self.layers)} layers; give at most {_MOST_LAYERS}")
        whole = count
        for each in self.slices:
            if each.size < 1 or whole % each.size:
                raise BadValue(f"slices of {each.size} do not divide {whole} pod(s); change either")
            whole = each.size
        if self.pod_set_group_name is not None and (self.level is None or self.slices):
            raise BadValue("a group of pod sets needs a required or preferred level, and no slices")


_ANNOTATIONS = frozenset(
    (REQUIRED, PREFERRED, SLICE_LEVEL, GROUP_NAME, UNCONSTRAINED, SLICE_SIZE, SLICE_LAYERS)
)


def read_request(given: Json, annotations: Mapping[str, str], count: int) -> TopologyRequest:
    """Read a pod set's request from its field, or else from its template. Raises `BadValue`."""
    if not given and _ANNOTATIONS.isdisjoint(annotations):
        return TopologyRequest()
    with in_field("topologyRequest"):
        own = from_dict(TopologyRequest, given)
        own.check(count)
        if own.is_set:
            return own
        request = from_dict(TopologyRequest, given | _annotated(annotations))
        request.check(count)
        return request


def with_request(pod_set: Json) -> Json:
    """Return a pod set with the `topologyRequest` of its template's annotations, if it is valid."""
    annotations = (pod_set["template"].get("metadata") or {}).get("annotations") or {}
    with suppress(BadValue):
        request = read_request(pod_set.get("topologyRequest", {}), annotations, pod_set["count"])
        if request.is_set:
            return pod_set | {"topologyRequest": to_json(request)}
    return pod_set


def _annotated(annotations: Mapping[str, str]) -> Json:
    fields: Json = {
        "required": annotations.get(REQUIRED),
        "preferred": annotations.get(PREFERRED),
        "podSetSliceRequiredTopology": annotations.get(SLICE_LEVEL),
        "podSetGroupName": annotations.get(GROUP_NAME),
    }
    for name, key, type_, remedy in (
        ("unconstrained", UNCONSTRAINED, bool, "true"),
        ("podSetSliceSize", SLICE_SIZE, int, "a number"),
        ("podsetSliceRequiredTopologyConstraints", SLICE_LAYERS, list, "a JSON list of layers"),
    ):
        if (text := annotations.get(key)) is not None:
            try:
                fields[name] = msgspec.json.decode(text, type=type_)
            except (msgspec.DecodeError, RecursionError):
                raise BadValue(f"the annotation {key} is {shown(text)}; write {remedy}") from None
    return {name: value for name, value in fields.items() if value is not None}
