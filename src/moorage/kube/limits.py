"""How much one object may ask of the engine. `docs/limits.md` states these figures."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moorage.kube.affinity import PodAffinityTerm
from moorage.kube.decode import LONGEST_ANNOTATION
from moorage.kube.pod import PodSpec
from moorage.kube.selectors import LabelSelector, NodeSelectorTerm, Selector


class Limit(NamedTuple):
    """The most that one object may have of something."""

    most: int
    what: str

    def excess(self, count: int) -> str:
        """Return the words that refuse this many; empty if they are within the limit."""
        return f"{count} {self.what}; the limit is {self.most}" if count > self.most else ""


MOST_PODS = 150_000
"""That are placed together. It is as many as Kubernetes supports in a whole cluster."""
TOO_MANY_PODS = f"the limit is {MOST_PODS} pods"
HOLDS = Limit(32_768, "pods that must be placed one by one")
"""A block of alike pods counts once. Each member of a gang counts."""
ALLOCATIONS = Limit(8192, "pods with a GPU share, an ephemeral volume or a ResourceClaim")
HOST_PORTS = Limit(131_072, "host ports in all of its pods together")
PREEMPTORS = Limit(8192, "pods that need victims")
"""Those of a unit for which no room is free."""

CONTAINERS = Limit(1000, "containers")
PORTS = Limit(20_000, "ports")
VOLUMES = Limit(1000, "volumes that are claims or disks")
RESOURCE_NAMES = Limit(256, "resource names")
TOLERATIONS = Limit(1000, "tolerations")
PEER_TERMS = Limit(100, "pod affinity terms and spread constraints")
PEER_REQUIREMENTS = Limit(1000, "requirements in pod selectors")
PEER_VALUES = Limit(10_000, "values and namespaces in pod selectors")
NODE_REQUIREMENTS = Limit(10_000, "terms and requirements in node selectors")
NODE_COMPARISONS = Limit(100, "Gt and Lt requirements in node selectors")
NODE_VALUES = Limit(50_000, "values in node selectors")
OWNERS = Limit(1000, "owners")
TAINTS = Limit(100, "taints")
AFFINITY_ITEMS = Limit(100, "terms, requirements and tolerations in a reservation affinity")
ANNOTATION = Limit(LONGEST_ANNOTATION, "characters in an annotation that holds JSON")


def excess_of(spec: PodSpec, *, volumes: int) -> str:
    """Name the first limit that a pod is past, if any. `volumes` counts its claims and disks."""
    for limit, count in ((VOLUMES, volumes), *_counts(spec)):
        if count > limit.most:
            return limit.excess(count)
    return ""


def has_too_many_peer_rules(spec: PodSpec) -> bool:
    """Whether a pod's rules about other pods are past a limit."""
    return any(count > limit.most for limit, count in _peer_counts(spec))


def excess_of_selectors(selectors: Iterable[Selector]) -> str:
    """Name the limit that one object's pod selectors are past in sum, if any."""
    listed = [one for each in selectors for one in each.requirements]
    values = sum(len(each.values) for each in listed)
    return PEER_REQUIREMENTS.excess(len(listed)) or PEER_VALUES.excess(values)


def _counts(spec: PodSpec) -> Iterator[tuple[Limit, int]]:
    containers = spec.containers + spec.init_containers
    ports, names = 0, set(spec.overhead or ())
    for each in containers:
        ports += len(each.ports)
        names.update(each.resources.wanted)
    if spec.resources:
        names.update(spec.resources.wanted)
    yield CONTAINERS, len(containers)
    yield PORTS, ports
    yield RESOURCE_NAMES, len(names)
    yield TOLERATIONS, len(spec.tolerations)
    if spec.affinity or spec.topology_spread_constraints:
        yield from _peer_counts(spec)
    if spec.affinity or spec.node_selector:
        yield from _node_counts(spec)


def _peer_counts(spec: PodSpec) -> Iterator[tuple[Limit, int]]:
    terms: list[PodAffinityTerm] = []
    if spec.affinity:
        for side in (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity):
            terms += [*side.required, *(wish.pod_affinity_term for wish in side.preferred)]
    spreads = spec.topology_spread_constraints
    yield PEER_TERMS, len(terms) + len(spreads)
    given = [each.label_selector for each in spreads]
    given += [s for each in terms for s in (each.label_selector, each.namespace_selector)]
    selectors: list[LabelSelector] = [each for each in given if each is not None]
    keys = sum(len(each.match_label_keys) + len(each.mismatch_label_keys) for each in terms)
    keys += sum(len(each.match_label_keys) for each in spreads)
    requirements = [one for each in selectors for one in each.match_expressions]
    yield PEER_REQUIREMENTS, keys + len(requirements) + sum(len(s.match_labels) for s in selectors)
    namespaces = sum(len(each.namespaces) for each in terms)
    yield PEER_VALUES, namespaces + sum(len(each.values) for each in requirements)


def _node_counts(spec: PodSpec) -> Iterator[tuple[Limit, int]]:
    terms: list[NodeSelectorTerm] = []
    if spec.affinity:
        affinity = spec.affinity.node_affinity
        terms += affinity.required.node_selector_terms if affinity.required else ()
        terms += [wish.preference for wish in affinity.preferred]
    listed = [one for each in terms for one in each.match_expressions + each.match_fields]
    yield NODE_REQUIREMENTS, len(terms) + len(listed) + len(spec.node_selector or ())
    yield NODE_COMPARISONS, sum(each.operator in ("Gt", "Lt") for each in listed)
    yield NODE_VALUES, sum(len(each.values) for each in listed)
