"""A pod's wishes about nodes and about other pods."""

from typing import Annotated, Literal

from msgspec import Meta, field

from moorage.kube.meta import Fields
from moorage.kube.selectors import LabelSelector, NodeSelector, NodeSelectorTerm

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

Weight = Annotated[int, Meta(ge=1, le=100)]
Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]
TopologyKey = Annotated[str, Meta(min_length=1)]


class PreferredNodes(Fields, frozen=True):
    weight: Weight
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Fields, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)

    def check(self, path: str) -> None:
        if self.required:
            self.required.check(f"{path}.{_REQUIRED}")
        for index, wish in enumerate(self.preferred):
            wish.preference.check(f"{path}.{_PREFERRED}[{index}].preference")


class PodAffinityTerm(Fields, frozen=True):
    topology_key: TopologyKey
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    def check(self, path: str) -> None:
        if self.label_selector:
            self.label_selector.check(f"{path}.labelSelector")
        if self.namespace_selector:
            self.namespace_selector.check(f"{path}.namespaceSelector")


class PreferredPods(Fields, frozen=True):
    weight: Weight
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Fields, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)

    def check(self, path: str) -> None:
        for index, term in enumerate(self.required):
            term.check(f"{path}.{_REQUIRED}[{index}]")
        for index, wish in enumerate(self.preferred):
            wish.pod_affinity_term.check(f"{path}.{_PREFERRED}[{index}].podAffinityTerm")


class Affinity(Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()

    def check(self, path: str) -> None:
        self.node_affinity.check(f"{path}.nodeAffinity")
        self.pod_affinity.check(f"{path}.podAffinity")
        self.pod_anti_affinity.check(f"{path}.podAntiAffinity")


class SpreadConstraint(Fields, frozen=True):
    max_skew: Count
    topology_key: TopologyKey
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: Count = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()
