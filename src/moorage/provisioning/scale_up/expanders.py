"""Which group to grow, when several could help."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import yaml

from moorage.cluster import Cluster
from moorage.cluster.node_groups import GroupId
from moorage.kube.errors import BadValue, shown
from moorage.kube.provisioning import ExpanderPriorities
from moorage.kube.quantity import CPU, MEMORY
from moorage.provisioning.settings import ProvisioningSettings

_LONGEST_TEXT = 65536

_Priorities = list[tuple[int, re.Pattern[str]]]


class Option(NamedTuple):
    """What growing one group would achieve."""

    group: GroupId
    nodes: int
    pods: int
    capacity: Mapping[str, int]
    """Of one node."""
    requested: Mapping[str, int]
    """By all the pods."""
    weight: int = 0

    @property
    def waste(self) -> float:
        """The unused share of CPU plus that of memory."""
        totals = ((name, self.capacity.get(name, 0) * self.nodes) for name in (CPU, MEMORY))
        return sum(1 - self.requested.get(name, 0) / total for name, total in totals if total)


class Expanders:
    """Ranks groups by Cluster Autoscaler's expanders."""

    def __init__(self, cluster: Cluster, settings: ProvisioningSettings) -> None:
        self._outbox = cluster.outbox
        self._namespace = settings.priority_expander_namespace
        self._priorities: _Priorities = []
        costs: dict[str, Callable[[Option], float]] = {
            "least-waste": lambda option: round(option.waste, 9),
            "most-pods": lambda option: -option.pods,
            "least-nodes": lambda option: option.nodes,
            "priority": lambda option: -self._priority(option.group),
        }
        self._costs = [lambda option: -option.weight, *map(costs.__getitem__, settings.expanders)]
        if "priority" in settings.expanders:
            cluster.store[ExpanderPriorities].listen(self._on_priorities)

    def ranked(self, options: Sequence[Option]) -> list[Option]:
        """Sort the best first: by weight, then by each expander in turn, and then by name."""
        return sorted(
            options, key=lambda option: ([cost(option) for cost in self._costs], str(option.group))
        )

    def _priority(self, group: GroupId) -> float:
        name = f"{group.source.kind.name}/{group}"
        matching = (priority for priority, pattern in self._priorities if pattern.search(name))
        return max(matching, default=float("-inf"))

    def _on_priorities(
        self, old: ExpanderPriorities | None, new: ExpanderPriorities | None
    ) -> None:
        known = new or old
        ours = (self._namespace, ExpanderPriorities.KIND.only_named)
        if known is None or (known.metadata.namespace, known.metadata.name) != ours:
            return
        self._priorities = []
        if new is not None:
            try:
                self._priorities = _parse_priorities(new.data.get("priorities", ""))
            except BadValue as fault:
                message = f"ignored: {fault.under('data.priorities')}"
                self._outbox.warn(new.ref, "PriorityConfigMapInvalid", message, action="Scale")


def _parse_priorities(text: str) -> _Priorities:
    remedy = "write a list of regular expressions under each number, like 10: ['.*gpu.*']"
    try:
        read = yaml.safe_load(text) if len(text) <= _LONGEST_TEXT else None
    except (yaml.YAMLError, RecursionError, ValueError):
        read = None
    if not isinstance(read, dict):
        raise BadValue(f"this is not a mapping of at most {_LONGEST_TEXT} characters; {remedy}")
    priorities = []
    for priority, patterns in read.items():
        if type(priority) is not int or not isinstance(patterns, list):
            raise BadValue(f"{shown(priority)} is not a number with a list; {remedy}")
        priorities += [(priority, _compiled(pattern)) for pattern in patterns]
    return priorities


def _compiled(pattern: object) -> re.Pattern[str]:
    if not isinstance(pattern, str):
        raise BadValue("a pattern is not text; put it in quotes")
    try:
        return re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadValue(f"{shown(pattern)} is not a regular expression ({error}); mend it") from None
