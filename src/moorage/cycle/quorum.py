"""What a gang still needs before its members may go singly, be they pods or Reservations."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from moorage.cluster.gang_rules import GangRules
from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.disruption.preemption.planner import Planner
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GangKey, role_of
from moorage.ledger.ledger import Ledger
from moorage.placement.applicant import Applicant
from moorage.placement.units import PodSet, Unit


class Quorum(NamedTuple):
    """How many more members of one gang must be placed at once."""

    in_all: int = 0
    by_role: Mapping[str, int] = {}

    @property
    def needed(self) -> int:
        return max(self.in_all, sum(self.by_role.values()))


def quorum_of(rules: GangRules, placed: Collection[Pod]) -> Quorum:
    """Work out a gang's quorum from its members that have a node and stay."""
    counted = placed if rules.counts_bound else ()
    if counted and rules.is_once_satisfied:
        return Quorum()
    roles = Counter(rules.minimum_by_role)
    roles.subtract(map(role_of, counted if roles else ()))
    return Quorum(max(0, rules.minimum - len(counted)), dict(+roles))


class ShortGang(NamedTuple):
    """A gang that is below its minimum, with the members that wait."""

    key: GangKey
    quorum: Quorum
    waiting: Sequence[Applicant]


def unit_of(owner: Ref, gangs: Sequence[ShortGang], priority: int) -> Unit:
    """Make one unit that brings a gang, or several that are tied together, to the minimum."""
    if len(gangs) == 1:
        [(_, quorum, waiting)] = gangs
        members = [PodSet(who, 1, role_of(who.pod)) for who in waiting]
        return Unit(owner, members, quorum.needed, quorum.by_role, priority)
    members = [PodSet(who, 1, str(each.key)) for each in gangs for who in each.waiting]
    minimums = {str(each.key): each.quorum.needed for each in gangs}
    return Unit(owner, members, sum(minimums.values()), minimums, priority)


def tied_keys(key: GangKey, ties_of: Callable[[GangKey], Iterable[GangKey]]) -> list[GangKey]:
    """Return the gang's key, and then those of all that are tied to it, through others too."""
    keys, seen = [key], {key}
    for each in keys:
        for other in ties_of(each):
            if other not in seen:
                seen.add(other)
                keys.append(other)
    return keys


def timeout_at(gang: Gang | None, rules: GangRules) -> float | None:
    """Return the time by which the gang must have started, if its group sets one."""
    if gang is None or gang.group is None or rules.timeout_seconds is None:
        return None
    return gang.group.metadata.created_at + rules.timeout_seconds


def in_cluster(ledger: Ledger, planner: Planner, resource: str, preemptor: Preemptor | None) -> int:
    """Sum up, for a gang's `minResources`, what all nodes have free or could free for it."""
    free = ledger.columns[resource].left
    room = free if preemptor is None else planner.reclaimable(preemptor, resource)
    return int(np.maximum(room, 0)[ledger.nodes.present].sum())
