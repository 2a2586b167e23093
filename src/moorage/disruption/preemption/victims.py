"""The victims on one node, and what a proposal has spent of budgets and gangs so far.

The rule is kube-scheduler's, with gangs added:

1. Take away every pod that may be evicted. If the preemptor still does not fit, give up.
2. Put the pods back one by one: first those whose eviction would break a budget, then the rest,
   each by importance. A pod that would crowd the preemptor out is a victim.
3. If the victims take more of a gang than it can spare, the gang goes whole if it may, and else its
   other members are off limits. Then start again.
4. If a gang would go whole, also try with none going whole, and keep that unless it costs more.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import Eligibility, Preemptor, started_at
from moorage.disruption.preemption.estimate import PRIORITY_OFFSET
from moorage.holds.departures import set_staying
from moorage.kube.pod_group import role_of
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.units import bulk

_Reprieve = Callable[[list[PlacedPod], list[PlacedPod]], list[PlacedPod] | None]
"""Of some pods, those that cannot stay once certain others are lost; `None` if that is no help."""


class Cost(NamedTuple):
    """What evicting some victims costs. The fields are compared in order, and lowest is best."""

    violations: float
    top_priority: float
    priority_sum: float
    victims: float
    seniority: float
    """The negated start of the earliest of the victims that have the top priority."""


class NodeVictims(NamedTuple):
    """The pods to evict for room on one node, and what that costs."""

    cost: Cost
    victims: list[PlacedPod]
    broken: list[Gang]
    """Those that go whole."""


class _GangAtStake(NamedTuple):
    """What a gang has running, and how many of those pods it can give up."""

    live: list[PlacedPod]
    spare: int
    spare_by_role: dict[str, int]
    shielded: list[PlacedPod]
    """Those that a stranger to all holds may not evict."""


class NodeSearch:
    """Chooses the victims on a node, counting what one attempt has spent of budgets and gangs."""

    def __init__(
        self, cluster: Cluster, ledger: Ledger, eligibility: Eligibility, preemptor: Preemptor
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._eligibility = eligibility
        self._preemptor = preemptor
        self._spent: Counter[str] = Counter()
        self._gangs: dict[Gang, _GangAtStake] = {}

    def allows(self, placed: PlacedPod, joins: Sequence[Hold] = ()) -> bool:
        """Whether the pod may be a victim. `joins` are the holds that the preemptor may take."""
        return (
            placed.charged.seen_soon
            and all(not hold.policy.is_shared or hold in joins for hold in placed.around())
            and self._eligibility.allows(self._preemptor, placed)
        )

    def choose(
        self,
        row: Row,
        fits: Callable[[], bool],
        joins: Sequence[Hold],
        asked: Mapping[str, int] | None = None,
    ) -> NodeVictims | None:
        """Choose the victims that make `fits` true on this node; `None` if none would.

        The ledger is left as it was. Give `asked` if `fits` depends on nothing but room for these
        amounts.
        """
        pods = [
            each
            for each in row.occupants
            if isinstance(each, PlacedPod) and self.allows(each, joins)
        ]
        pods.sort(key=self._eligibility.importance)
        if asked is None or any(occupant.inside for occupant in pods):
            reprieve: _Reprieve = partial(self._reprieve, fits)
        else:
            reprieve = partial(self._reprieve_by_sums, row, asked)
        choice = self._choose(pods, reprieve, lambda gang: self._may_go_whole(gang, joins))
        if choice is not None and choice.broken:
            gentle = self._choose(pods, reprieve, lambda gang: False)
            if gentle is not None and gentle.cost <= choice.cost:
                return gentle
        return choice

    def charge(self, victims: Iterable[PlacedPod]) -> None:
        """Charge budgets and gangs for victims that the proposal has taken."""
        for placed in victims:
            self._spent.update(b.metadata.uid for b in self._cluster.budgets.charged_by(placed.pod))
            if gang := self._cluster.gangs.of(placed.pod):
                self._gangs.pop(gang, None)

    def _choose(
        self, pods: list[PlacedPod], reprieve: _Reprieve, may_break: Callable[[Gang], bool]
    ) -> NodeVictims | None:
        broken: list[Gang] = []
        lost: list[PlacedPod] = []
        while (victims := reprieve(pods, lost)) is not None:
            if (overdrawn := self._overdrawn(victims)) is None:
                return self._priced(pods, victims, broken)
            gang, spared = overdrawn
            members = [each for each in pods if self._cluster.gangs.of(each.pod) is gang]
            if may_break(gang):
                broken.append(gang)
                lost += members
                spared = []
            pods = [each for each in pods if each not in members or each in spared]
        return None

    def _reprieve(
        self, fits: Callable[[], bool], pods: list[PlacedPod], lost: list[PlacedPod]
    ) -> list[PlacedPod] | None:
        ledger, victims = self._ledger, []
        with ledger.transaction():
            for placed in pods + lost:
                set_staying(ledger, placed, stays=False)
            if not fits():
                return None
            for placed in self._dearest_first(pods):
                set_staying(ledger, placed, stays=True)
                if not fits():
                    set_staying(ledger, placed, stays=False)
                    victims.append(placed)
        return victims

    def _reprieve_by_sums(
        self, row: Row, asked: Mapping[str, int], pods: list[PlacedPod], lost: list[PlacedPod]
    ) -> list[PlacedPod] | None:
        """Like `_reprieve`, by arithmetic alone, which is far cheaper than using the ledger."""
        slack, victims = {}, []
        for name, amount in asked.items():
            if (free := row.capacity.get(name, 0) - row.soon.get(name, 0)) < amount:
                slack[name] = free - amount + sum(each.amounts.get(name, 0) for each in pods + lost)
        if any(left < 0 for left in slack.values()):
            return None
        for placed in self._dearest_first(pods):
            after = {name: left - placed.amounts.get(name, 0) for name, left in slack.items()}
            if min(after.values(), default=0) < 0:
                victims.append(placed)
            else:
                slack = after
        return victims

    def _dearest_first(self, pods: list[PlacedPod]) -> list[PlacedPod]:
        breaking = self._breaking(pods)
        return breaking + [each for each in pods if each not in breaking]

    def _breaking(self, pods: list[PlacedPod]) -> list[PlacedPod]:
        """Return the pods that would overspend a budget if all went, in this order."""
        budgets, found = self._cluster.budgets, []
        spent: Counter[str] = Counter()
        for placed in pods if budgets else ():
            charged = {b.metadata.uid: budgets.allowance(b) for b in budgets.charged_by(placed.pod)}
            spent.update(charged.keys())
            if any(spent[uid] + self._spent[uid] > allowed for uid, allowed in charged.items()):
                found.append(placed)
        return found

    def _overdrawn(self, victims: list[PlacedPod]) -> tuple[Gang, list[PlacedPod]] | None:
        """Find a gang that cannot give up all its victims, and the largest that it can."""
        by_gang: dict[Gang, list[PlacedPod]] = {}
        for placed in victims:
            if gang := self._cluster.gangs.of(placed.pod):
                by_gang.setdefault(gang, []).append(placed)
        for gang, members in by_gang.items():
            at_stake, given = self._at_stake(gang), list[PlacedPod]()
            by_role = dict(at_stake.spare_by_role)
            for placed in sorted(members, key=lambda each: bulk(each.shape), reverse=True):
                role = role_of(placed.pod)
                if len(given) < at_stake.spare and by_role.setdefault(role, at_stake.spare) > 0:
                    by_role[role] -= 1
                    given.append(placed)
            if len(given) < len(members):
                return gang, given
        return None

    def _may_go_whole(self, gang: Gang, joins: Sequence[Hold]) -> bool:
        return all(self.allows(placed, joins) for placed in self._at_stake(gang).shielded)

    def _at_stake(self, gang: Gang) -> _GangAtStake:
        if (known := self._gangs.get(gang)) is None:
            rules, occupants = gang.rules, self._ledger.pods
            live = [
                each for uid in gang.pods if (each := occupants.get(uid)) and each.charged.seen_soon
            ]
            counted = [placed.pod for placed in live]
            counted += [pod for pod in gang.counted.values() if pod.is_finished]
            roles = Counter(map(role_of, counted if rules.minimum_by_role else ()))
            known = self._gangs[gang] = _GangAtStake(
                live,
                0 if rules.goes_whole else len(counted) - rules.minimum,
                {role: roles[role] - least for role, least in rules.minimum_by_role.items()},
                [placed for placed in live if not self.allows(placed)],
            )
        return known

    def _priced(
        self, pods: list[PlacedPod], victims: list[PlacedPod], broken: list[Gang]
    ) -> NodeVictims:
        victims = victims + [placed for gang in broken for placed in self._at_stake(gang).live]
        # kube-scheduler counts as violations the victims that it had marked before any reprieve.
        breaking = set(self._breaking(victims if broken else pods))
        priorities = [self._eligibility.priority(placed.pod) for placed in victims]
        top = max(priorities, default=-PRIORITY_OFFSET)
        starts = [
            started_at(each.pod) for each, p in zip(victims, priorities, strict=True) if p == top
        ]
        cost = Cost(
            sum(placed in breaking for placed in victims),
            top,
            sum(priorities) + PRIORITY_OFFSET * len(victims),
            len(victims),
            -min(starts, default=float("inf")),
        )
        return NodeVictims(cost, victims, broken)
