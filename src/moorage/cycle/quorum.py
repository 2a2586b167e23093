"""What a gang still needs before its members may go singly, be they pods or Reservations."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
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

UNANSWERED = "has not started, and being in another namespace must name the tie too"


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


TiesOf = Callable[[GangKey], Collection[GangKey]]


def is_binding(key: GangKey, other: GangKey, ties_of: TiesOf) -> bool:
    """Return whether a tie between two gangs binds both. Across namespaces it must be mutual."""
    return key.namespace == other.namespace or (other in ties_of(key) and key in ties_of(other))


class Tied(NamedTuple):
    """The gangs that one gang cannot start without."""

    together: list[GangKey]
    """Itself, and then those that start with it, through others too."""
    awaited: list[GangKey]
    """Those of other namespaces that do not name it back, and so start by themselves."""


def tied_keys(key: GangKey, ties_of: TiesOf, tied_by: TiesOf = lambda _: ()) -> Tied:
    """Follow the ties that gangs name, and with `tied_by` those in which they are named."""
    keys, seen, awaited = [key], {key}, dict[GangKey, None]()
    for each in keys:
        named = ties_of(each)
        for other in (*named, *tied_by(each)):
            if other in seen:
                continue
            if is_binding(each, other, ties_of):
                seen.add(other)
                keys.append(other)
            elif other in named:
                awaited[other] = None
    return Tied(keys, [each for each in awaited if each not in seen])


class TieIndex:
    """Which gangs each gang names as tied to it, and which gangs name it."""

    def __init__(self) -> None:
        self._named: dict[GangKey, tuple[GangKey, ...]] = {}
        self._naming: dict[GangKey, dict[GangKey, None]] = {}

    def __contains__(self, key: GangKey) -> bool:
        return key in self._named or key in self._naming

    def named_by(self, key: GangKey) -> Collection[GangKey]:
        return self._named.get(key, ())

    def naming(self, key: GangKey) -> Collection[GangKey]:
        return self._naming.get(key, ())

    def put(self, key: GangKey, ties: tuple[GangKey, ...]) -> tuple[GangKey, ...]:
        """Set the gangs that one gang names. If that is a change, return those it named before."""
        if (before := self._named.get(key, ())) == ties:
            return ()
        self._named.pop(key, None)
        for other in before:
            del self._naming[other][key]
            if not self._naming[other]:
                del self._naming[other]
        if ties:
            self._named[key] = ties
        for other in ties:
            self._naming.setdefault(other, {})[key] = None
        return before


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
