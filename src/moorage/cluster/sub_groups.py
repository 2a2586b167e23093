"""Volcano's subgroups: gangs inside a gang, each of which may ask for a domain of its own."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from moorage.cluster.tree_requests import TreeRequests
from moorage.cluster.trees import Gathering
from moorage.kube.errors import BadValue
from moorage.kube.pod import Pod
from moorage.kube.pod_group import SubGroupPolicy
from moorage.kube.selectors import Selector

_MOST_POLICIES = 64
_MOST_KEYS = 16


class SubGroupRule(NamedTuple):
    """One entry of a PodGroup's `subGroupPolicy`."""

    name: str
    selector: Selector
    keys: tuple[str, ...]
    """The labels whose equal values make one subgroup."""
    size: int
    """How many pods of a subgroup start together."""
    minimum: int
    """How many subgroups the gang needs to start."""
    gathering: Gathering | None


class SubGroup(NamedTuple):
    """Names the pods that one rule selects and that agree in its keys."""

    rule: SubGroupRule
    values: tuple[str, ...]


def sub_group_of(rules: Iterable[SubGroupRule], pod: Pod) -> SubGroup | None:
    """Return a pod's subgroup by the first rule that selects the pod and whose keys it has."""
    labels = pod.metadata.labels
    for rule in rules:
        if rule.selector.matches(labels) and all(key in labels for key in rule.keys):
            return SubGroup(rule, tuple(labels[key] for key in rule.keys))
    return None


def sub_group_sizes(rules: Sequence[SubGroupRule], pods: Iterable[Pod]) -> Counter[SubGroup]:
    return Counter(filter(None, (sub_group_of(rules, each) for each in pods)))


def count_whole(rule: SubGroupRule, sizes: Counter[SubGroup]) -> int:
    """Count a rule's subgroups that have all the pods they need."""
    return sum(each.rule == rule and size >= rule.size for each, size in sizes.items())


def read_sub_groups(
    policies: Sequence[SubGroupPolicy], trees: TreeRequests
) -> tuple[SubGroupRule, ...]:
    """Read a PodGroup's `subGroupPolicy`. Raises `BadValue`."""
    if len(policies) > _MOST_POLICIES:
        problem = f"there are {len(policies)} policies; give at most {_MOST_POLICIES}"
        raise BadValue(problem, "spec.subGroupPolicy")
    return tuple(_rule(e, f"spec.subGroupPolicy[{n}]", trees) for n, e in enumerate(policies))


def _rule(policy: SubGroupPolicy, field: str, trees: TreeRequests) -> SubGroupRule:
    size, minimum, keys = policy.sub_group_size, policy.min_sub_groups, policy.match_label_keys
    if size < 1:
        raise BadValue(f"{size} is below 1; write a number of pods", f"{field}.subGroupSize")
    if minimum < 0:
        raise BadValue(f"{minimum} is below zero; write 0 or more", f"{field}.minSubGroups")
    if len(keys) > _MOST_KEYS:
        problem = f"there are {len(keys)} keys; give at most {_MOST_KEYS}"
        raise BadValue(problem, f"{field}.matchLabelKeys")
    policy.label_selector.check(f"{field}.labelSelector")
    asked = policy.network_topology
    gathering = None if asked is None else trees.volcano(asked, f"{field}.networkTopology")
    selector = policy.label_selector.compiled()
    return SubGroupRule(policy.name, selector, keys, size, minimum, gathering)
