"""Chooses the members that a gang with subgroups starts next, and the domains that they ask for."""

from collections import Counter
from collections.abc import Iterable, Sequence

from moorage.cluster.sub_groups import (
    SubGroup,
    SubGroupRule,
    count_whole,
    sub_group_of,
    sub_group_sizes,
)
from moorage.cluster.trees import Part
from moorage.cycle.quorum import Quorum
from moorage.kube.pod import Pod
from moorage.kube.pod_group import role_of
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.units import PodSet


class SubGroupQuorum:
    """What a gang's subgroups lack, beside the members that have a node and stay."""

    def __init__(self, rules: Sequence[SubGroupRule], placed: Iterable[Pod]) -> None:
        self._rules = rules
        self._placed = sub_group_sizes(rules, placed)
        self.lacking = +Counter({e: e.minimum - count_whole(e, self._placed) for e in rules})
        """How many more whole subgroups of each rule the gang needs to start."""

    def holds_back(self, pod: Pod) -> bool:
        """Whether the pod must start together with others."""
        return bool(self.lacking) or self._needed(sub_group_of(self._rules, pod)) > 1

    def choose(self, quorum: Quorum, waiting: Sequence[Applicant]) -> list[Applicant] | str:
        """Return the pods that reach the minimums in whole subgroups, or after that the next
        subgroup. If there are too few, say what the gang needs."""
        batches, chosen = self._batches(waiting), list[Applicant]()
        groups, roles = self.lacking.copy(), Counter(quorum.by_role)
        is_started = not (groups or quorum.needed)
        for aim in ("subgroups", "roles", "pods"):
            for group, pods in batches:
                own_roles = [role_of(each.pod) for each in pods]
                is_wanted = {
                    "subgroups": group is not None and groups[group.rule] > 0,
                    "roles": any(roles[each] > 0 for each in own_roles),
                    "pods": len(pods) > 1 and not chosen
                    if is_started
                    else len(chosen) < quorum.in_all,
                }
                if pods and is_wanted[aim]:
                    chosen += pods
                    roles.subtract(own_roles)
                    groups.subtract([group.rule] if group else [])
                    pods.clear()
        if rule := next(iter(+groups), None):
            return f"{rule.minimum} subgroup(s) {rule.name} of {rule.size} pod(s) each"
        if role := next(iter(+roles), None):
            return f"{quorum.by_role[role]} pod(s) of task {role} in whole subgroups"
        if len(chosen) < quorum.in_all:
            return f"{quorum.in_all} pod(s) in whole subgroups"
        return chosen or "all the pods of a subgroup"

    def _needed(self, group: SubGroup | None) -> int:
        return 0 if group is None else group.rule.size - self._placed[group]

    def _batches(
        self, waiting: Sequence[Applicant]
    ) -> list[tuple[SubGroup | None, list[Applicant]]]:
        """List the pods that would make each subgroup whole, and then each pod that needs none."""
        short: dict[SubGroup, list[Applicant]] = {}
        singles: list[tuple[SubGroup | None, list[Applicant]]] = []
        for who in waiting:
            group = sub_group_of(self._rules, who.pod)
            if group is not None and self._needed(group) > 0:
                short.setdefault(group, []).append(who)
            else:
                singles.append((None, [who]))
        ready = [each for each, pods in short.items() if len(pods) >= self._needed(each)]
        ready.sort(key=lambda e: (not self._placed[e], [(len(v), v) for v in e.values]))
        spare = [who for each in ready for who in short[each][self._needed(each) :]]
        # The spare ones come last, so that they are chosen only after their subgroups.
        return [
            *((each, short[each][: self._needed(each)]) for each in ready),
            *singles,
            *((None, [who]) for who in spare),
        ]


def sub_group_parts(
    rules: Sequence[SubGroupRule], pod_sets: Iterable[PodSet], placed: Iterable[Occupant]
) -> tuple[Part, ...]:
    """Make a part of each subgroup that asks for a domain, pinned by its members with room."""
    keys: dict[SubGroup, list[str]] = {}
    pins: dict[SubGroup | None, list[int]] = {}
    for pod_set in pod_sets:
        if group := sub_group_of(rules, pod_set.who.pod):
            keys.setdefault(group, []).append(pod_set.key)
    for each in placed if keys else ():
        pins.setdefault(sub_group_of(rules, each.pod), []).append(each.row.index)
    parts = [
        Part(tuple(own), group.rule.gathering, pins=tuple(pins.get(group, ())))
        for group, own in keys.items()
        if group.rule.gathering
    ]
    # Those with the least choice go first.
    return tuple(sorted(parts, key=lambda e: (not e.pins, -e.gathering.required, -len(e.keys))))
