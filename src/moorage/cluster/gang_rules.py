"""Reads what a gang asks for, in any of the five dialects, into one form."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from moorage.cluster.store import Store, Table
from moorage.cluster.sub_groups import SubGroupRule, read_sub_groups
from moorage.cluster.tree_requests import NETWORK_TOPOLOGY, TreeRequests
from moorage.cluster.trees import Gathering, Part
from moorage.kube import pod_group as api
from moorage.kube.errors import BadValue, shown
from moorage.kube.gpu import WHOLE_GPU, as_placed
from moorage.kube.pod import Pod, WorkloadRef
from moorage.kube.pod_group import KOORDINATOR, SIGS_GROUP, Dialect, GangKey, PodGroup
from moorage.kube.policy import HIGHEST_USER_PRIORITY, SYSTEM_PRIORITIES, PriorityClass
from moorage.kube.quantity import CPU, MEMORY
from moorage.kube.selectors import NodeSelector

_GODEL_TIMEOUT_SECONDS = 300
_MOST_TOPOLOGY_KEYS = 16
_MOST_TIES = 256
_COUNT = re.compile(r"\+?\d{1,10}", re.ASCII)
_SORTED_BY = {"CPU": CPU, "Memory": MEMORY, "GPU": WHOLE_GPU}
_AFFINITY = "spec.affinity.podGroupAffinity"
# Volcano's job controller writes each amount again under the names that a ResourceQuota uses.
_QUOTA_NAMES = ("count/", "limits.", "requests.")


class Sorting(NamedTuple):
    """One of Gödel's `sortRules`, which order the domains that a gang tries."""

    resource: str = CPU
    by_available: bool = False
    is_descending: bool = False


class Topology(NamedTuple):
    """The domains that a unit's pods must, or would rather, share."""

    required: tuple[str, ...] = ()
    preferred: tuple[str, ...] = ()
    """From coarse to fine."""
    selector: NodeSelector | None = None
    sortings: tuple[Sorting, ...] = (Sorting(),)
    gathering: Gathering | None = None
    """What all the pods ask of a tree, in place of `required` and `preferred`."""
    parts: tuple[Part, ...] = ()
    """What some of them ask, inside the domain that all have."""
    avoided: tuple[int, ...] = ()
    """Ledger rows that a search in a tree passes over, so that another domain is weighed."""

    @property
    def has_outer_domain(self) -> bool:
        """Whether a domain must be chosen for all the pods before any search in a tree."""
        by_labels = self.required or self.preferred or self.selector
        return bool(self.parts and (self.gathering or by_labels))

    @property
    def gatherings(self) -> list[Gathering]:
        return [*filter(None, [self.gathering]), *(each.gathering for each in self.parts)]


class GangRules(NamedTuple):
    """What a gang asks for, whichever dialect it is written in."""

    minimum: int = 0
    minimum_by_role: Mapping[str, int] = {}
    min_resources: Mapping[str, int] = {}
    topology: Topology | None = None
    priority: int | None = None
    """In place of its pods' own."""
    may_preempt: bool = True
    timeout_seconds: int | None = None
    """From the group's creation. It is final."""
    is_once_satisfied: bool = False
    """Members go singly as long as any member is counted."""
    counts_bound: bool = True
    goes_whole: bool = False
    """As a victim it gives up all of its members or none."""
    ties: tuple[GangKey, ...] = ()
    """The other gangs that must reach their minimums with it."""
    sub_groups: tuple[SubGroupRule, ...] = ()
    fault: str = ""
    """Why none of its pods can be placed."""


def read_rules(
    key: GangKey, group: PodGroup | None, first: Pod | None, store: Store, trees: TreeRequests
) -> GangRules:
    """Read a gang's rules, with any fault in them. `first` is the member that arrived first."""
    try:
        if (ref := api.workload_ref_in(key)) is not None:
            return _of_workload(ref, store[api.KubernetesWorkload].get(ref.name, key.namespace))
        rules = _read(key, group, first)
        rules = _with_tree(rules, key, group, first, trees)
    except BadValue as error:
        return GangRules(fault=str(error))
    if group is not None:
        rules = _with_class(rules, group, store[PriorityClass])
    # A ResourceQuota can keep a namespace's pods from the system classes, but not its groups.
    if (rules.priority or 0) > HIGHEST_USER_PRIORITY and key.namespace != "kube-system":
        return rules._replace(priority=None)
    return rules


def _with_tree(
    rules: GangRules, key: GangKey, group: PodGroup | None, first: Pod | None, trees: TreeRequests
) -> GangRules:
    notes = (first.metadata.annotations if first else {}) | (
        group.metadata.annotations if group else {}
    )
    try:
        asked = [trees.kai(notes)]
        if isinstance(group, api.VolcanoGroup):
            sub_groups = read_sub_groups(group.spec.sub_group_policy, trees)
            # Victims are chosen pod by pod, which would leave parts of subgroups running.
            goes_whole = any(each.size > 1 or each.minimum for each in sub_groups)
            rules = rules._replace(sub_groups=sub_groups, goes_whole=goes_whole)
        if isinstance(group, api.VolcanoGroup) and group.spec.network_topology is not None:
            asked.append(trees.volcano(group.spec.network_topology))
        elif key.dialect is Dialect.KOORDINATOR and (text := notes.get(NETWORK_TOPOLOGY)):
            asked.append(trees.koordinator(text, rules.minimum))
    except BadValue as error:
        # The minimum stays, for the sake of the members that run already.
        return rules._replace(fault=str(error))
    if not (found := [each for each in asked if each]):
        return rules
    if found[1:] or rules.topology:
        return rules._replace(fault="it asks for a topology in two dialects; keep one")
    return rules._replace(topology=Topology(gathering=found[0]))


def _read(key: GangKey, group: PodGroup | None, first: Pod | None) -> GangRules:
    match group:
        case api.GodelGroup():
            return _godel(group.spec)
        case api.PluginsGroup():
            return GangRules(
                _minimum(group.spec.min_member), {}, _resources(group.spec.min_resources)
            )
        case api.VolcanoGroup():
            return _volcano(group.spec)
        case api.KubernetesGroup():
            return _kubernetes(group.spec)
    is_annotated = first is not None and not first.metadata.labels.get(SIGS_GROUP)
    if key.dialect is Dialect.KOORDINATOR and (group is not None or is_annotated):
        return _koordinator(key, group, first)
    kind = api.GROUP_TYPES[key.dialect].KIND
    api_version = kind.api_version() if len(kind.versions) == 1 else kind.group
    raise BadValue(f"its PodGroup ({api_version}) does not exist; create it")


def _minimum(count: api.Minimum, field: str = "spec.minMember") -> int:
    remedy = "write the number of pods that must start"
    if isinstance(count, str):
        raise BadValue(f"{shown(count)} is not a number; {remedy}, without quotes", field)
    if count < 0:
        raise BadValue(f"{count} is below zero; {remedy}", field)
    return count


def _resources(given: Mapping[str, int] | None) -> dict[str, int]:
    amounts = (given or {}).items()
    return {as_placed(name): n for name, n in amounts if not name.startswith(_QUOTA_NAMES)}


def _godel(spec: api.GodelSpec) -> GangRules:
    timeout, affinity = spec.schedule_timeout_seconds, spec.affinity.pod_group_affinity
    return GangRules(
        _minimum(spec.min_member),
        topology=_topology(affinity) if affinity else None,
        timeout_seconds=_GODEL_TIMEOUT_SECONDS if timeout is None else min(timeout, 2**31),
        is_once_satisfied=True,
    )


def _topology(affinity: api.GroupAffinity) -> Topology | None:
    selector = affinity.node_selector
    if selector is not None and not selector.node_selector_terms:
        selector = None
    if selector is not None:
        if any(term.match_fields for term in selector.node_selector_terms):
            raise BadValue(f"unsupported: {_AFFINITY}.nodeSelector.nodeSelectorTerms.matchFields")
        selector.check(f"{_AFFINITY}.nodeSelector")
    required = _keys([each.topology_key for each in affinity.required], f"{_AFFINITY}.required")
    preferred = _keys([each.topology_key for each in affinity.preferred], f"{_AFFINITY}.preferred")
    sortings = tuple(map(_sorting, dict.fromkeys(affinity.sort_rules))) or (Sorting(),)
    is_set = required or preferred or selector
    return Topology(required, preferred, selector, sortings) if is_set else None


def _keys(keys: list[str], field: str) -> tuple[str, ...]:
    if not all(keys):
        raise BadValue("a term has no key; name a node label", field)
    if len(keys) > _MOST_TOPOLOGY_KEYS:
        raise BadValue(f"there are {len(keys)} terms; give at most {_MOST_TOPOLOGY_KEYS}", field)
    return tuple(keys)


def _sorting(rule: api.SortRule) -> Sorting:
    field = f"{_AFFINITY}.sortRules"
    resource = _one_of(rule.resource, f"{field}.resource", *_SORTED_BY)
    dimension = _one_of(rule.dimension or "Capacity", f"{field}.dimension", "Capacity", "Available")
    order = _one_of(rule.order, f"{field}.order", "Ascending", "Descending")
    return Sorting(_SORTED_BY[resource], dimension == "Available", order == "Descending")


def _one_of(value: str, field: str, *allowed: str) -> str:
    if value not in allowed:
        raise BadValue(f"{shown(value)} is not known; write {' or '.join(allowed)}", field)
    return value


def _volcano(spec: api.VolcanoSpec) -> GangRules:
    roles = {role: count for role, count in spec.min_task_member.items() if count > 0}
    if sum(roles.values()) > (minimum := _minimum(spec.min_member)):
        roles = {}
    return GangRules(minimum, roles, _resources(spec.min_resources))


def _kubernetes(spec: api.KubernetesSpec) -> GangRules:
    if spec.resource_claims:
        raise BadValue("unsupported: spec.resourceClaims")
    if spec.parent_composite_pod_group_name:
        raise BadValue("unsupported: spec.parentCompositePodGroupName")
    minimum = _policy_minimum(spec.scheduling_policy, "spec.schedulingPolicy")
    listed = [each.key for each in spec.scheduling_constraints.topology]
    keys = _keys(listed, "spec.schedulingConstraints.topology")
    return GangRules(
        minimum,
        topology=Topology(keys) if keys else None,
        priority=spec.priority,
        may_preempt=spec.preemption_policy != "Never",
        goes_whole=_goes_whole(spec.disruption_mode),
    )


def _goes_whole(mode: str | api.DisruptionMode) -> bool:
    if isinstance(mode, str):
        return _one_of(mode or "Pod", "spec.disruptionMode", "Pod", "PodGroup") == "PodGroup"
    if mode.single is not None and mode.all is not None:
        raise BadValue("set either single or all", "spec.disruptionMode")
    return mode.all is not None


def _policy_minimum(policy: api.SchedulingPolicy, field: str) -> int:
    if (policy.gang is None) == (policy.basic is None):
        raise BadValue("set either gang or basic", field)
    return _minimum(policy.gang.min_count if policy.gang else 0, f"{field}.gang")


def _of_workload(ref: WorkloadRef, workload: api.KubernetesWorkload | None) -> GangRules:
    if workload is None:
        api_version = api.KubernetesWorkload.KIND.api_version()
        raise BadValue(
            f"its Workload ({api_version}) does not exist; create it, and let moorage read it"
        )
    for index, each in enumerate(workload.spec.pod_groups):
        if each.name == ref.pod_group:
            return GangRules(_policy_minimum(each.policy, f"spec.podGroups[{index}].policy"))
    raise BadValue(f"its Workload has no pod group {shown(ref.pod_group)}; correct the name")


def _koordinator(key: GangKey, group: api.KoordinatorGroup | None, first: Pod | None) -> GangRules:
    labels = first.metadata.labels if first else {}
    notes = first.metadata.annotations if first else {}
    if group is not None:
        notes = notes | group.metadata.annotations
    label, annotation = f"{SIGS_GROUP}/min-available", f"{KOORDINATOR}/min-available"
    field, text = (label, labels[label]) if label in labels else (annotation, notes.get(annotation))
    if group is not None and (text is None or labels.get(SIGS_GROUP)):
        minimum = _minimum(group.spec.min_member)
    elif text is not None and _COUNT.fullmatch(text):
        minimum = int(text)
    else:
        problem = "it is missing" if text is None else f"{shown(text)} is not a number"
        raise BadValue(f"{problem}; write the number of pods that must start", field)
    field = f"{KOORDINATOR}/match-policy"
    policy = notes.get(field) or notes.get(f"{SIGS_GROUP}/match-policy") or "once-satisfied"
    _one_of(policy, field, "once-satisfied", "waiting-and-running", "only-waiting")
    return GangRules(
        minimum,
        min_resources=_resources(group.spec.min_resources if group else None),
        is_once_satisfied=policy == "once-satisfied",
        counts_bound=policy != "only-waiting",
        ties=_ties(key, notes.get(f"{KOORDINATOR}/groups", "")),
    )


def _ties(key: GangKey, text: str) -> tuple[GangKey, ...]:
    try:
        names = msgspec.json.decode(text or "[]", type=list[str])
    except msgspec.DecodeError:
        names = [""]
    if len(names) > _MOST_TIES or any(name.count("/") != 1 for name in names):
        remedy = f'write a JSON list of at most {_MOST_TIES} names like ["namespace/name"]'
        raise BadValue(f"{shown(text)} is no list of gangs; {remedy}", f"{KOORDINATOR}/groups")
    keys = (GangKey(key.dialect, *name.split("/")) for name in dict.fromkeys(names))
    return tuple(each for each in keys if each != key)


def _with_class(rules: GangRules, group: PodGroup, classes: Table[PriorityClass]) -> GangRules:
    if not (name := getattr(group.spec, "priority_class_name", "")):
        return rules
    if (found := classes.get(name)) is not None:
        priority = found.value if rules.priority is None else rules.priority
        may_preempt = rules.may_preempt and found.preemption_policy != "Never"
        return rules._replace(priority=priority, may_preempt=may_preempt)
    if rules.priority is not None:
        return rules
    if name in SYSTEM_PRIORITIES:
        return rules._replace(priority=SYSTEM_PRIORITIES[name])
    # The minimum stays, for the sake of the members that run already.
    return rules._replace(fault=f"its PriorityClass {shown(name)} does not exist; create it")
