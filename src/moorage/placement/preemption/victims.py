"""The victims on one node, and what a proposal has spent of budgets and gangs so far."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.gangs import Gang
from moorage.kube.pod_group import role_of
from moorage.ledger.claims import Hold, HoldKind, PodClaim
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.placement.preemption.eligibility import Eligibility, Preemptor, started_at
from moorage.placement.preemption.estimate import PRIORITY_OFFSET
from moorage.placement.units import bulk

_Reprieve = Callable[[list[PodClaim], list[PodClaim]], list[PodClaim] | None]
"""Of some pods, those that cannot stay once certain others are lost; `None` if that is no help."""


class Cost(NamedTuple):
    """Lowest is best."""

    violations: float
    top_priority: float
    priority_sum: float
    victims: float
    seniority: float
    """The negated start of the earliest of the victims that have the top priority."""


class Choice(NamedTuple):
    cost: Cost
    victims: list[PodClaim]
    broken: list[Gang]
    """Those that go whole."""


def set_staying(ledger: Ledger, claim: PodClaim, *, stays: bool) -> None:
    """Have a pod count as leaving, or no longer. A place that it has goes with it."""
    for each in (claim, *own_holds(claim)):
        if each.standing is not None:
            ledger.add(each, each.standing._replace(soon=stays))


def own_holds(claim: PodClaim) -> list[Hold]:
    """Those that go to its preemptor. Nobody displaces a Reservation, a slot or a move."""
    kinds = (HoldKind.PLACE, HoldKind.NOMINATION)
    return [hold for hold in claim.around() if hold.kind in kinds]


class _Standing(NamedTuple):
    """A gang, as a victim."""

    live: list[PodClaim]
    spare: int
    spare_by_role: dict[str, int]
    shielded: list[PodClaim]
    """Those that a stranger to all holds may not evict."""


class NodeSearch:
    """Serves one attempt of one unit."""

    def __init__(
        self, cluster: Cluster, ledger: Ledger, eligibility: Eligibility, preemptor: Preemptor
    ) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._eligibility = eligibility
        self._preemptor = preemptor
        self._spent: Counter[str] = Counter()
        self._gangs: dict[Gang, _Standing] = {}

    def allows(self, claim: PodClaim, joins: Sequence[Hold] = ()) -> bool:
        """`joins` are the holds that the preemptor may take."""
        return (
            claim.charged.seen_soon
            and all(
                hold.kind is not HoldKind.RESERVATION or hold in joins for hold in claim.around()
            )
            and self._eligibility.allows(self._preemptor, claim)
        )

    def choose(
        self,
        row: Row,
        fits: Callable[[], bool],
        joins: Sequence[Hold],
        asked: Mapping[str, int] | None = None,
    ) -> Choice | None:
        """`None` if the node is useless. The ledger is left as it was.

        Give `asked` if `fits` depends on nothing but room for these amounts.
        """
        pods = [c for c in row.claims if isinstance(c, PodClaim) and self.allows(c, joins)]
        pods.sort(key=self._eligibility.importance)
        if asked is None or any(claim.inside for claim in pods):
            reprieve: _Reprieve = partial(self._reprieve, fits)
        else:
            reprieve = partial(self._reprieve_by_sums, row, asked)
        choice = self._choose(pods, reprieve, lambda gang: self._may_go_whole(gang, joins))
        if choice is not None and choice.broken:
            gentle = self._choose(pods, reprieve, lambda gang: False)
            if gentle is not None and gentle.cost <= choice.cost:
                return gentle
        return choice

    def charge(self, victims: Iterable[PodClaim]) -> None:
        """They are part of the proposal now, and count as leaving."""
        for claim in victims:
            self._spent.update(b.metadata.uid for b in self._cluster.budgets.charged_by(claim.pod))
            if gang := self._cluster.gangs.of(claim.pod):
                self._gangs.pop(gang, None)

    def _choose(
        self, pods: list[PodClaim], reprieve: _Reprieve, may_break: Callable[[Gang], bool]
    ) -> Choice | None:
        broken: list[Gang] = []
        lost: list[PodClaim] = []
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
        self, fits: Callable[[], bool], pods: list[PodClaim], lost: list[PodClaim]
    ) -> list[PodClaim] | None:
        ledger, victims = self._ledger, []
        with ledger.transaction():
            for claim in pods + lost:
                set_staying(ledger, claim, stays=False)
            if not fits():
                return None
            for claim in self._dearest_first(pods):
                set_staying(ledger, claim, stays=True)
                if not fits():
                    set_staying(ledger, claim, stays=False)
                    victims.append(claim)
        return victims

    def _reprieve_by_sums(
        self, row: Row, asked: Mapping[str, int], pods: list[PodClaim], lost: list[PodClaim]
    ) -> list[PodClaim] | None:
        """The same answer, for a fraction of what trying each pod on the ledger costs."""
        slack, victims = {}, []
        for name, amount in asked.items():
            if (free := row.capacity.get(name, 0) - row.soon.get(name, 0)) < amount:
                slack[name] = free - amount + sum(c.amounts.get(name, 0) for c in pods + lost)
        if any(left < 0 for left in slack.values()):
            return None
        for claim in self._dearest_first(pods):
            after = {name: left - claim.amounts.get(name, 0) for name, left in slack.items()}
            if min(after.values(), default=0) < 0:
                victims.append(claim)
            else:
                slack = after
        return victims

    def _dearest_first(self, pods: list[PodClaim]) -> list[PodClaim]:
        breaking = self._breaking(pods)
        return breaking + [each for each in pods if each not in breaking]

    def _breaking(self, pods: list[PodClaim]) -> list[PodClaim]:
        """Those that would overspend a budget if all went, in this order."""
        budgets, found = self._cluster.budgets, []
        spent: Counter[str] = Counter()
        for claim in pods if budgets else ():
            charged = {b.metadata.uid: budgets.allowance(b) for b in budgets.charged_by(claim.pod)}
            spent.update(charged.keys())
            if any(spent[uid] + self._spent[uid] > allowed for uid, allowed in charged.items()):
                found.append(claim)
        return found

    def _overdrawn(self, victims: list[PodClaim]) -> tuple[Gang, list[PodClaim]] | None:
        """A gang that cannot give up all of these, and the largest of them that it can."""
        by_gang: dict[Gang, list[PodClaim]] = {}
        for claim in victims:
            if gang := self._cluster.gangs.of(claim.pod):
                by_gang.setdefault(gang, []).append(claim)
        for gang, members in by_gang.items():
            standing, given = self._standing(gang), list[PodClaim]()
            by_role = dict(standing.spare_by_role)
            for claim in sorted(members, key=lambda each: bulk(each.shape), reverse=True):
                role = role_of(claim.pod)
                if len(given) < standing.spare and by_role.setdefault(role, standing.spare) > 0:
                    by_role[role] -= 1
                    given.append(claim)
            if len(given) < len(members):
                return gang, given
        return None

    def _may_go_whole(self, gang: Gang, joins: Sequence[Hold]) -> bool:
        return all(self.allows(claim, joins) for claim in self._standing(gang).shielded)

    def _standing(self, gang: Gang) -> _Standing:
        if (known := self._gangs.get(gang)) is None:
            rules, claims = gang.rules, self._ledger.pods
            live = [c for uid in gang.pods if (c := claims.get(uid)) and c.charged.seen_soon]
            counted = [claim.pod for claim in live]
            counted += [pod for pod in gang.counted.values() if pod.is_finished]
            roles = Counter(map(role_of, counted if rules.minimum_by_role else ()))
            known = self._gangs[gang] = _Standing(
                live,
                0 if rules.goes_whole else len(counted) - rules.minimum,
                {role: roles[role] - least for role, least in rules.minimum_by_role.items()},
                [claim for claim in live if not self.allows(claim)],
            )
        return known

    def _priced(self, pods: list[PodClaim], victims: list[PodClaim], broken: list[Gang]) -> Choice:
        victims = victims + [claim for gang in broken for claim in self._standing(gang).live]
        # kube-scheduler counts as violations the victims that it had marked before any reprieve.
        breaking = set(self._breaking(victims if broken else pods))
        priorities = [self._eligibility.priority(claim.pod) for claim in victims]
        top = max(priorities, default=-PRIORITY_OFFSET)
        starts = [started_at(c.pod) for c, p in zip(victims, priorities, strict=True) if p == top]
        cost = Cost(
            sum(claim in breaking for claim in victims),
            top,
            sum(priorities) + PRIORITY_OFFSET * len(victims),
            len(victims),
            -min(starts, default=float("inf")),
        )
        return Choice(cost, victims, broken)
