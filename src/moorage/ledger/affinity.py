"""Pod affinity and spread rules, compiled for the pod that carries them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from moorage.kube.affinity import Affinity, PodAffinityTerm, SpreadConstraint
from moorage.kube.selectors import Requirement, Selector


@dataclass(slots=True, eq=False, weakref_slot=True)
class PodLabels:
    """What other pods' selectors can see of a pod. Equal ones are one object."""

    namespace: str
    labels: Mapping[str, str]


class PodSelector(NamedTuple):
    """The pods that a rule is about."""

    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None

    def include(self, pod_labels: PodLabels, namespace_labels: Mapping[str, str]) -> bool:
        return self.span(pod_labels.namespace, namespace_labels) and self.selector.matches(
            pod_labels.labels
        )

    def span(self, namespace: str, labels: Mapping[str, str]) -> bool:
        """Whether pods of this namespace may be among them."""
        return namespace in self.namespaces or (
            self.namespace_selector is not None and self.namespace_selector.matches(labels)
        )


NOBODY = PodSelector(Selector(), frozenset())


class AffinityTerm(NamedTuple):
    """One pod affinity or anti-affinity term."""

    peers: PodSelector
    topology_key: str
    kind: Literal["require", "forbid", "prefer"]
    weight: int = 0
    """Of a preference; negative for anti-affinity."""


class Spread(NamedTuple):
    """One topology spread constraint."""

    peers: PodSelector
    """Whom to count."""
    counts_itself: bool
    topology_key: str
    max_skew: int
    is_hard: bool
    min_domains: int
    honours_affinity: bool
    honours_taints: bool


def affinity_terms_of(affinity: Affinity, pod_labels: PodLabels) -> tuple[AffinityTerm, ...]:
    near, far = affinity.pod_affinity, affinity.pod_anti_affinity
    terms: list[tuple[PodAffinityTerm, Literal["require", "forbid", "prefer"], int]] = []
    terms += [(term, "require", 0) for term in near.required]
    terms += [(term, "forbid", 0) for term in far.required]
    terms += [(wish.pod_affinity_term, "prefer", wish.weight) for wish in near.preferred]
    terms += [(wish.pod_affinity_term, "prefer", -wish.weight) for wish in far.preferred]
    return tuple(
        AffinityTerm(_selector_of(term, pod_labels), term.topology_key, kind, weight)
        for term, kind, weight in terms
    )


def _selector_of(term: PodAffinityTerm, pod_labels: PodLabels) -> PodSelector:
    if term.label_selector is None:
        return NOBODY
    selector = term.label_selector.compiled()
    selector = _with_own(selector, term.match_label_keys, "In", pod_labels)
    selector = _with_own(selector, term.mismatch_label_keys, "NotIn", pod_labels)
    if term.namespace_selector is not None:
        return PodSelector(selector, frozenset(term.namespaces), term.namespace_selector.compiled())
    return PodSelector(selector, frozenset(term.namespaces or (pod_labels.namespace,)))


def spread_of(
    constraint: SpreadConstraint, pod_labels: PodLabels, selector: Selector | None = None
) -> Spread:
    """Compile a spread constraint for a pod with these labels.

    `selector` stands in for the constraint's own, as default constraints have none.
    """
    if selector is None and constraint.label_selector is not None:
        own = constraint.label_selector.compiled()
        selector = _with_own(own, constraint.match_label_keys, "In", pod_labels)
    # Unlike everywhere else, an empty selector counts no other pod; yet it matches this one.
    counted = selector is not None and bool(selector.requirements)
    return Spread(
        PodSelector(selector, frozenset((pod_labels.namespace,)))
        if selector and counted
        else NOBODY,
        selector is not None and selector.matches(pod_labels.labels),
        constraint.topology_key,
        constraint.max_skew,
        constraint.when_unsatisfiable == "DoNotSchedule",
        constraint.min_domains,
        constraint.node_affinity_policy == "Honor",
        constraint.node_taints_policy == "Honor",
    )


def _with_own(
    selector: Selector,
    keys: tuple[str, ...],
    operator: Literal["In", "NotIn"],
    pod_labels: PodLabels,
) -> Selector:
    """Fold in the pod's own label values. The API server may have done so; twice is harmless."""
    labels = pod_labels.labels
    return selector.narrowed(
        *(Requirement(key, operator, (labels[key],)) for key in keys if key in labels)
    )
