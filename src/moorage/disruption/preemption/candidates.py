"""The pods of every node as arrays, so that one pass prices preemption on all nodes."""

import math
from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np

from moorage.cluster import Cluster
from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import Eligibility, Preemptor
from moorage.holds.departures import Departures
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.policy import LOWEST_SYSTEM_PRIORITY, PodDisruptionBudget, PriorityClass
from moorage.ledger.arrays import Floats, Ints, Mask, grown
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.rules.memo import NodeMemo


class Fact(IntEnum):
    """The figures that are kept for each pod, by position. The pod's requests follow these."""

    PRIORITY = 0
    STARTED_AT = 1
    PROTECTED_UNTIL = 2
    GANG = 3
    """A number; 0 for none."""
    BUDGET = 4
    """Likewise, of the first that covers it."""
    DEVICES = 5
    """How many its ResourceClaims have."""


class Candidates:
    """The pods that could be victims, listed for each row with their facts and requests.

    Rows are brought up to date only when somebody asks, so binding pays next to nothing.
    """

    def __init__(
        self, cluster: Cluster, ledger: Ledger, eligibility: Eligibility, departures: Departures
    ) -> None:
        self._departures = departures
        self._cluster = cluster
        self._ledger = ledger
        self._eligibility = eligibility
        self.lowest_priority = math.inf
        """Of any occupant so far. A unit at or below it has nobody to evict or displace."""
        self.listeners: list[Callable[[], None]] = []
        """Hear that some pod may be a victim now, though no room was freed."""
        self.cells: Floats = np.zeros((len(Fact), 0, 0))
        """By fact, then by the pod's place on its node (most important first), then by row."""
        self.gang_weights: Floats = np.ones(16)
        """How many pods go if one member of the gang does."""
        self._is_whole: Mask = np.zeros(16, np.bool_)
        self._was_barred: Mask = np.zeros(16, np.bool_)
        """Gangs with members that would have been victims, had the others allowed it."""
        self._name_ranks = NodeMemo[None, Ints](ledger.nodes, lambda _: self._rank_names())
        self._counts: Ints = np.zeros(0, np.int64)
        self._listed: dict[int, list[PlacedPod]] = {}
        self._resources: dict[str, int] = {}
        self._gangs: dict[Gang, tuple[int, int | None]] = {}
        """Each one's number, and the priority that its members are listed with."""
        self._spare_numbers: list[int] = []
        self._budgets: dict[Ref, int] = {}
        self._stale: dict[Row, None] = {}
        self._stale_namespaces: set[str] = set()
        self._is_all_stale = True
        ledger.occupant_listeners.append(self._on_occupant)
        departures.listeners.append(self._on_sure_departure)
        cluster.gangs.listeners.append(self._on_gang)
        cluster.store[Pod].listen(self._on_pod)
        cluster.store[PodDisruptionBudget].listen(self._on_budget)
        cluster.store[PriorityClass].listen(self._on_class)

    @property
    def name_ranks(self) -> Ints:
        """Each node's place in the alphabet."""
        return self._name_ranks[None]

    def prepare(self) -> None:
        """If anybody could ever preempt here, spare the first who does the wait for all rows."""
        store = self._cluster.store
        values = [each.value for each in store[PriorityClass]]
        values += {pod.spec.priority or 0 for pod in store[Pod]}
        if any(self.lowest_priority < value < LOWEST_SYSTEM_PRIORITY for value in values):
            self.refresh()

    def refresh(self) -> None:
        """Bring the changed rows up to date. Call it before reading, and before any trial."""
        if self._is_all_stale:
            self._budgets.clear()
            self._stale.update(dict.fromkeys(self._ledger.nodes))
        elif namespaces := self._stale_namespaces:
            occupants = self._ledger.pods.values()
            self._stale.update(
                {c.row: None for c in occupants if c.pod.metadata.namespace in namespaces}
            )
        self._is_all_stale, self._stale_namespaces = False, set()
        self._make_room(0)
        stale, self._stale = self._stale, {}
        # A row that was given back must not overwrite the one that has its index now.
        for row in sorted(stale, key=lambda each: bool(each.occupants)):
            self._list(row)

    def note_priority(self, priority: int) -> None:
        if priority < self.lowest_priority:
            self.lowest_priority = priority
            self.announce()

    def requests(self, resource: str) -> Floats:
        fact = self._resources.get(resource)
        return np.zeros(self.cells.shape[1:]) if fact is None else self.cells[fact]

    def evictable(self, preemptor: Preemptor) -> Mask:
        """Mark the pods that the preemptor may evict, by place in their row's list and by row.

        The mask may allow a pod that a closer look would not.
        """
        cells, now = self.cells, self._cluster.clock.now
        listed = np.arange(cells.shape[1])[:, None] < self._counts
        mask: Mask = listed & (cells[Fact.PRIORITY] < preemptor.priority)
        mask &= cells[Fact.PROTECTED_UNTIL] <= now
        if self._gangs:
            numbers = cells[Fact.GANG].astype(np.intp)
            barred = np.zeros(len(self._is_whole), np.bool_)
            barred[numbers[listed > mask]] = True
            barred &= self._is_whole
            self._was_barred[numbers[mask & barred[numbers]]] = True
            barred[[self._gangs[own][0] for own in preemptor.gangs if own in self._gangs]] = True
            mask &= ~barred[numbers]
        return mask

    def without(self, evictable: Mask, victims: list[PlacedPod]) -> Mask:
        left = evictable.copy()
        for placed in victims:
            if placed in (listed := self._listed.get(placed.row.index, [])):
                left[listed.index(placed), placed.row.index] = False
        return left

    def exhausted_budgets(self) -> Mask:
        """Mark the budgets that allow no more evictions, by their numbers."""
        budgets, table = self._cluster.budgets, self._cluster.store[PodDisruptionBudget]
        found = map(table.find, self._budgets)
        return np.array([False, *(bool(each and budgets.allowance(each) < 1) for each in found)])

    def next_exposure(self, priority: int) -> float | None:
        """When the next protection of a pod of lower priority ends."""
        until = self.cells[Fact.PROTECTED_UNTIL]
        waiting = (until > self._cluster.clock.now) & (self.cells[Fact.PRIORITY] < priority)
        first = float(until[waiting].min(initial=math.inf))
        return first if first < math.inf else None

    def could_free(self, asked: Mapping[str, int], priority: int, row: Row) -> bool:
        """Whether the node would have the resources with every lesser pod and nomination gone."""
        lesser = [
            occupant.shape.requests
            for occupant in row.occupants
            if occupant.charged.seen_soon and self._priority_of(occupant) < priority
        ]
        return all(
            row.soon.get(name, 0) - sum(each.get(name, 0) for each in lesser) + amount
            <= row.capacity.get(name, 0)
            for name, amount in asked.items()
        )

    def _priority_of(self, occupant: Occupant) -> float:
        if isinstance(occupant, Hold):
            return occupant.priority if occupant.policy.yields_to_priority else math.inf
        return self._eligibility.priority(occupant.pod)

    def _rank_names(self) -> Ints:
        ranks = np.zeros(self._ledger.nodes.size, np.int64)
        rows = sorted(self._ledger.nodes, key=lambda row: row.name)
        ranks[[row.index for row in rows]] = np.arange(len(rows))
        return ranks

    def _list(self, row: Row) -> None:
        staying = [
            each for each in row.occupants if isinstance(each, PlacedPod) and self._may_stay(each)
        ]
        ranked = sorted(
            (self._eligibility.importance(each), n, each) for n, each in enumerate(staying)
        )
        for occupant in staying:
            for name in occupant.shape.requests:
                if name not in self._resources:
                    self._resources[name] = len(Fact) + len(self._resources)
        self._make_room(len(ranked))
        self._counts[row.index] = len(ranked)
        self._listed[row.index] = [occupant for _, _, occupant in ranked]
        self.cells[:, :, row.index] = 0
        if ranked:
            facts = [self._facts(occupant, -rank[0], rank[1]) for rank, _, occupant in ranked]
            self.cells[:, : len(ranked), row.index] = np.array(facts, np.float64).T

    def _may_stay(self, placed: PlacedPod) -> bool:
        return placed.charged.seen_soon or self._departures.is_unsure(placed.pod.metadata.uid)

    def _on_sure_departure(self, placed: PlacedPod) -> None:
        self._stale[placed.row] = None
        self.announce()

    def _facts(self, placed: PlacedPod, priority: int, started: float) -> list[float]:
        pod, budgets, asked = placed.pod, self._cluster.budgets, placed.shape.requests
        until = self._eligibility.protected_until(pod)
        if placed.inside and any(hold.policy.is_shared for hold in placed.around()):
            until = math.inf
        gang, budget = self._cluster.gangs.of(pod), 0
        if budgets and (covering := budgets.covering(pod)):
            budget = self._budgets.setdefault(covering[0].ref, len(self._budgets) + 1)
        facts = [priority, started, until, self._gangs[gang][0] if gang else 0, budget]
        claims = placed.allocation.claims
        facts.append(sum(len(each.grants) for each in claims) if claims else 0)
        return facts + [asked.get(name, 0) for name in self._resources]

    def _make_room(self, places: int) -> None:
        size, old = self._ledger.nodes.size, self.cells
        shape = (len(Fact) + len(self._resources), max(places, old.shape[1]), size)
        if shape != old.shape:
            self.cells = np.zeros(shape)
            self.cells[: old.shape[0], : old.shape[1], : old.shape[2]] = old
            self._counts = grown(self._counts, size)

    def announce(self) -> None:
        """Tell the listeners that some pod may be a victim now."""
        for listener in self.listeners:
            listener()

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if type(occupant) is not PlacedPod:
            if type(occupant) is Hold and occupant.policy.yields_to_priority:
                self.note_priority(occupant.priority)
            return
        if not self._is_all_stale:
            self._stale[occupant.row] = None
        if (priority := occupant.pod.spec.priority or 0) < self.lowest_priority:
            self.note_priority(priority)
        if len(self._stale) > 2 * self._ledger.nodes.size:
            # Or the rows of nodes long gone would pile up while nobody preempts.
            self._stale.clear()
            self._is_all_stale = True
            self._counts[:] = 0

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if self._is_all_stale or old is None or new is None:
            return
        if (placed := self._ledger.pods.get(new.metadata.uid)) is not None:
            self._stale[placed.row] = None
            until = self._eligibility.protected_until
            if old.spec.node_name and until(new) < until(old):
                self.announce()

    def _on_gang(self, gang: Gang) -> None:
        if not gang.pods:
            if (known := self._gangs.pop(gang, None)) is not None:
                self._spare_numbers.append(known[0])
            return
        priority = gang.rules.priority
        if (known := self._gangs.get(gang)) is None:
            known = (
                self._spare_numbers.pop() if self._spare_numbers else len(self._gangs) + 1,
                None,
            )
        number, listed_priority = known
        self._gangs[gang] = (number, priority)
        if number >= len(self._is_whole):
            self.gang_weights = grown(self.gang_weights, 2 * number, 1)
            self._is_whole = grown(self._is_whole, 2 * number)
            self._was_barred = grown(self._was_barred, 2 * number)
        if self._was_barred[number]:
            self._was_barred[number] = False
            self.announce()
        is_whole = not gang.spare() and bool(gang.rules.minimum or gang.rules.goes_whole)
        self._is_whole[number] = is_whole
        live = len(gang.counted) - gang.phases["Succeeded"]
        self.gang_weights[number] = live if is_whole else 1
        if priority != listed_priority:
            occupants = [placed for uid in gang.pods if (placed := self._ledger.pods.get(uid))]
            self._stale.update({placed.row: None for placed in occupants})
            if occupants:
                self.announce()
        if priority is not None:
            self.note_priority(priority)

    def _on_budget(self, old: PodDisruptionBudget | None, new: PodDisruptionBudget | None) -> None:
        if old is None or new is None or old.spec.selector != new.spec.selector:
            self._stale_namespaces.update(each.metadata.namespace for each in (old, new) if each)
        if len(self._budgets) > 2 * len(self._cluster.store[PodDisruptionBudget]) + 64:
            self._is_all_stale = True

    def _on_class(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        before, after = (each.metadata.annotations if each else {} for each in (old, new))
        if before != after:
            self._is_all_stale = True
            self.announce()
