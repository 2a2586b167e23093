"""Each node's answer to a pod's claims, kept until the node or one of its pools changes."""

from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from moorage.kube.device_claims import MOST_ALTERNATIVES
from moorage.ledger.allocation import ClaimChoice, PoolName
from moorage.ledger.arrays import Floats, Mask, Rows, Values
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.devices.ahead import DevicesAhead
from moorage.placement.devices.claims import AllocatedClaims
from moorage.placement.devices.demand import ClaimDemand, ClaimDemands
from moorage.placement.devices.inventory import DeviceInventory
from moorage.placement.devices.needs import offer_of, selector_error
from moorage.placement.devices.packing import cost_of, tightest_first
from moorage.placement.devices.search import MOST_WORK, DeviceSearch, Failure, Lack, Pick
from moorage.placement.devices.usage import DeviceUsage, unserved
from moorage.placement.refusal import Reason, Subject, Veto
from moorage.placement.rules.contracts import TOP_SCORE, Rating

CANNOT_ALLOCATE = "cannot allocate all claims"
IN_USE = Reason(CANNOT_ALLOCATE, Subject.DEVICES, is_curable=True)
LACKING = Reason(CANNOT_ALLOCATE, Subject.DEVICES)
NOT_AVAILABLE = Reason("resourceclaim not available on the node", Subject.DEVICES)

_MOST_TABLES = 128
_MOST_WORK_IN_VAIN = 10 * MOST_WORK
"""Once the searches that failed have done this much in one pass, the rest get `_LITTLE_WORK`."""
_LITTLE_WORK = 512


class _Answers:
    """Every node's answer to one demand in one view."""

    def __init__(self, size: int) -> None:
        self.cursor = -1
        self.in_use: Mask = np.zeros(size, np.bool_)
        self.lacking: Mask = np.zeros(size, np.bool_)
        self.errors: dict[int, Failure] = {}
        self.plenty: Floats = np.zeros(size)
        """As `DeviceSearch.plenty`."""
        self.missing: Floats = np.zeros(size)
        """As `Failure.missing`; 0 where the pod fits."""
        self.merit: Floats = np.zeros(size)
        """The sum that the chosen alternatives score."""
        self.cost: Floats = np.zeros(size)
        """What the chosen devices spoil, where that is asked for."""
        self.versions: dict[int, tuple[Row, int]] = {}
        self.wide: dict[PoolName, int] = {}
        """The versions of the wide pools that have devices for it."""


class DeviceFilter:
    """Refuses the nodes on which a pod's claims cannot all have devices, and scores the rest."""

    subject = Subject.DEVICES
    tells_all = False
    if_indifferent: int | None = None

    def __init__(
        self,
        ledger: Ledger,
        inventory: DeviceInventory,
        claims: AllocatedClaims,
        usage: DeviceUsage,
        demands: ClaimDemands,
        *,
        packs: bool,
    ) -> None:
        self._ledger = ledger
        self._inventory = inventory
        self._claims = claims
        self._usage = usage
        self._demands = demands
        self.arrange = tightest_first if packs else None
        self.ahead: DevicesAhead
        """Set by whoever keeps them, before any pod is placed."""
        self._tables: OrderedDict[Hashable, _Answers] = OrderedDict()

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if not who.shape.wants_devices:
            return
        demand, nodes = self._demands.of(who), self._ledger.nodes
        if demand.fault:
            yield Reason(demand.fault, Subject.DEVICES, is_about_pod=True), nodes.everywhere()[rows]
            return
        if isinstance(rows, int):
            found = self.search(demand, nodes[rows], scope.view)
            if isinstance(found, Failure):
                yield self._reason(demand, nodes[rows], found), True
            is_refused: Values = isinstance(found, Failure)
        else:
            answers = self._answers(demand, scope.view)
            yield from ((reason, mask[rows]) for reason, mask in self._errors(demand, answers))
            yield LACKING, answers.lacking[rows]
            yield IN_USE, answers.in_use[rows]
            is_refused = answers.lacking | answers.in_use
        for choice in demand.fixed:
            if choice.reach is not None and isinstance(rows, int):
                row = nodes[rows]
                yield NOT_AVAILABLE, not choice.reach.matches(row.name, row.node.metadata.labels)
            elif choice.reach is not None:
                yield NOT_AVAILABLE, ~nodes.matching_any(choice.reach)[rows]
        if any(self.is_contested(each, scope.view) for each in demand.fixed):
            yield IN_USE, nodes.everywhere()[rows]
        if scope.minds_ahead and not scope.is_granted and (kept := self.ahead.devices_against(who)):
            yield from self._vetoes_ahead(demand, scope.view, kept, rows, is_refused)

    def rating(self, who: Applicant, scope: Scope) -> Rating | None:
        """Prefer the nodes with earlier alternatives, and in packing those that lose least."""
        if not who.shape.wants_devices:
            return None
        demand = self._demands.of(who)
        if demand.fault or not (self.arrange or any(w.need.has_alternatives for w in demand.fresh)):
            return None
        answers = self._answers(demand, scope.view)
        return partial(_by_cost if self.arrange else _by_merit, answers)

    def plenty(self, who: Applicant, view: View) -> Floats | None:
        """Return an upper bound on how many such pods each node has free devices for.

        It may be a fraction of one pod. It is `None` if like pods may share their claims.
        """
        demand = self._demands.of(who)
        is_counted = demand.is_typical and not demand.fault
        return self._answers(demand, view).plenty if is_counted else None

    def missing(self, who: Applicant) -> Floats:
        """Return how many devices victims must give back on each node, at the least."""
        return self._answers(self._demands.of(who), View.SOON).missing

    def forget(self) -> None:
        """Drop all answers, after a change to a class."""
        self._tables.clear()

    def search(
        self, demand: ClaimDemand, row: Row, view: View, ahead: Sequence[Hold] = ()
    ) -> list[Pick] | Failure:
        """Search one node, keeping off the devices of the holds that are `ahead`."""
        if not (wanted := self._demands.wanted_on(demand, row)):
            return []
        uses_of = partial(self._usage.of, view=view)
        if ahead:
            uses_of = partial(self._usage.without, (), view=view, plus=ahead)
        search = DeviceSearch(self._inventory.supply(row), uses_of)
        return search.run([each.need for each in wanted])

    def is_contested(self, choice: ClaimChoice, view: View) -> bool:
        """Whether joining a claim would take devices that are somebody else's.

        That is so for a claim whose pods are leaving, if its devices are promised to another. It
        is also so for one that is only chosen, if its devices are not free yet.
        """
        key, claims = choice.claim, self._claims
        assert key is not None
        users = self._ledger.allocated.get(key, ())
        if claims.choice_of(key) is not None:
            loose = (c for pool in choice.pools for c in self._usage.loose_on(pool, staying=True))
            if any(each.charged.seen_soon for each in users) or any(c.claim == key for c in loose):
                return False
            view = View.SOON
        pools = filter(None, map(self._inventory.pool, choice.pools))
        devices = {(p.name, name): each for p in pools for name, each in p.devices.items()}
        grants = [each for each in choice.grants if (each.pool, each.device) in devices]
        uses_of = partial(self._usage.without, users, view=view)
        return unserved(grants, devices.values(), uses_of) > 0

    def _reason(self, demand: ClaimDemand, row: Row, failure: Failure) -> Reason:
        if failure.error is None:
            return LACKING if failure.lack is Lack.DEVICES else IN_USE
        selector, problem = failure.error
        label = self._demands.wanted_on(demand, row)[failure.claim].label
        return Reason(selector_error(selector, problem, label), Subject.DEVICES)

    def _errors(self, demand: ClaimDemand, answers: _Answers) -> Iterator[tuple[Reason, Mask]]:
        nodes, masks = self._ledger.nodes, dict[Reason, Mask]()
        for index, failure in sorted(answers.errors.items()):
            if nodes.present[index] or nodes.ordered[index]:
                reason = self._reason(demand, nodes[index], failure)
                if reason not in masks:
                    masks[reason] = nodes.nowhere()
                masks[reason][index] = True
        return iter(masks.items())

    def _vetoes_ahead(
        self,
        demand: ClaimDemand,
        view: View,
        kept: Sequence[tuple[Reason, Sequence[Hold]]],
        rows: Rows,
        is_refused: Values,
    ) -> Iterator[Veto]:
        near: dict[Row, tuple[Reason, list[Hold]]] = {}
        for reason, holds in kept:
            for hold in holds:
                pools = (pool for each in hold.allocation.claims for pool in each.pools)
                for row in dict.fromkeys(r for p in pools for r in self._inventory.rows_of(p)):
                    near.setdefault(row, (reason, []))[1].append(hold)
        masks: dict[Reason, Mask] = {}
        for row, (reason, holds) in near.items():
            is_one = isinstance(rows, int)
            if (row.index != rows or is_refused) if is_one else is_refused[row.index]:
                continue
            if isinstance(self.search(demand, row, view, holds), Failure):
                masks.setdefault(reason, self._ledger.nodes.nowhere())[row.index] = True
        return ((reason, mask[rows]) for reason, mask in masks.items())

    def _answers(self, demand: ClaimDemand, view: View) -> _Answers:
        ledger, nodes = self._ledger, self._ledger.nodes
        key = (*[each.need for each in demand.fresh], demand.extended, view)
        answers = self._tables.get(key)
        if answers is None or len(answers.merit) != nodes.size:
            if len(self._tables) >= _MOST_TABLES:
                self._tables.popitem(last=False)
            answers = self._tables[key] = _Answers(nodes.size)
        self._tables.move_to_end(key)
        changed = ledger.changed_since(answers.cursor)
        stale = [name for name, seen in answers.wide.items() if ledger.pool_version(name) != seen]
        for name in stale:
            del answers.wide[name]
            for row in self._inventory.rows_of(name):
                answers.versions.pop(row.index, None)
                if changed is not None:
                    changed.append(row.index)
        answers.cursor = ledger.cursor
        if changed is None:
            self._repair(answers, demand, view, list(nodes))
        elif changed:
            open_rows = (i for i in dict.fromkeys(changed) if nodes.present[i] or nodes.ordered[i])
            self._repair(answers, demand, view, [nodes[index] for index in open_rows])
        return answers

    def _repair(self, answers: _Answers, demand: ClaimDemand, view: View, rows: list[Row]) -> None:
        uses_of, in_vain = partial(self._usage.of, view=view), 0
        known: dict[Hashable, tuple[list[Pick] | Failure, float, float]] = {}
        for row in rows:
            index = row.index
            if row.presence is Presence.ABSENT or answers.versions.get(index) == (row, row.version):
                continue
            answers.versions[index] = (row, row.version)
            supply = self._inventory.supply(row)
            needs = [each.need for each in self._demands.wanted_on(demand, row)]
            if (key := (supply, *needs)) not in known:
                work = MOST_WORK if in_vain < _MOST_WORK_IN_VAIN else _LITTLE_WORK
                search = DeviceSearch(supply, uses_of, self.arrange, work)
                if isinstance(found := search.run(needs), Failure):
                    known[key] = (found, 0.0, search.plenty)
                    in_vain += work - search.work_left
                else:
                    cost = cost_of(found, supply, uses_of) if self.arrange else 0.0
                    known[key] = (found, cost, search.plenty)
                options = (o for need in needs for each in need.requests for o in each)
                for option in options if supply.has_wide else ():
                    for device, _ in offer_of(supply, option).usable:
                        if device.pool.is_wide:
                            name = device.pool.name
                            answers.wide[name] = self._ledger.pool_version(name)
            found, answers.cost[index], answers.plenty[index] = known[key]
            _note(answers, index, found)


def _note(answers: _Answers, index: int, found: list[Pick] | Failure) -> None:
    lack = found.lack if isinstance(found, Failure) else None
    answers.lacking[index] = lack is Lack.DEVICES
    answers.in_use[index] = lack not in (None, Lack.DEVICES, Lack.ERROR)
    answers.missing[index] = found.missing if isinstance(found, Failure) else 0
    answers.errors.pop(index, None)
    if not isinstance(found, Failure):
        ranks = {(each.claim, each.option): each.option.rank for each in found}.values()
        answers.merit[index] = sum(MOST_ALTERNATIVES - r for r in ranks if r is not None)
    elif lack is Lack.ERROR:
        answers.errors[index] = found


def _by_merit(answers: _Answers, fits: Mask) -> Floats:
    best = max(1.0, float(answers.merit[fits].max(initial=0)))
    scores: Floats = np.floor(answers.merit * TOP_SCORE / best)
    return scores


def _by_cost(answers: _Answers, fits: Mask) -> Floats:
    """Give the best nodes a lead that no difference in CPU or memory makes up for."""
    costs = answers.cost - answers.merit * (answers.cost.max(initial=0) + 1)
    place = np.searchsorted(np.unique(costs[fits]), costs)
    scores: Floats = np.floor(TOP_SCORE / (1 + 2 * place))
    return scores
