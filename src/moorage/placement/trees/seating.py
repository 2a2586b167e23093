"""Seats a unit's pods where counting puts them, and learns from the domains that refuse."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Generic, NamedTuple

import numpy as np

from moorage.cluster.trees import ROOT, Gathering, Part
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold
from moorage.ledger.tree_index import TreeIndex
from moorage.placement.applicant import Scope
from moorage.placement.fitting.attempts import place_within
from moorage.placement.fitting.blocks import widened
from moorage.placement.fitting.bounds import Room, sorts_of
from moorage.placement.placer import Placer, Spot
from moorage.placement.refusal import Reason, Refusal, Subject
from moorage.placement.trees.counting import Allotment, Domain, Nearest, NodeRoom, Tally
from moorage.placement.trees.room import RoomCounter
from moorage.placement.units import C, Find, PodSet, Seat, Shortfall, Unit, bulk, pods_in
from moorage.placement.verdict import verdict

_MOST_ATTEMPTS = 256
_MOST_SEATS_IN_VAIN = 16_384
_NO_DOMAIN = Reason("node(s) were in no domain with enough room", Subject.ROOM, is_curable=True)


class _Refused(NamedTuple):
    """A domain took fewer pods than was counted, and the count is worth making again."""

    shortfall: Shortfall


class TreeSearch(Generic[C]):
    """Seats the minimum of a unit whose topology has a gathering or parts, or seats nobody.

    The parts go in order, each seeing what the earlier took, and pods in no part go last. When a
    domain takes fewer pods than it seemed to, the whole unit begins again with that known.
    """

    def __init__(
        self,
        placer: Placer,
        unit: Unit,
        seat: Seat[C],
        scope: Scope,
        finder: Callable[[], Find] | None,
        room: Room | None,
        block: int,
    ) -> None:
        assert unit.topology is not None
        self._placer = placer
        self._ledger = placer.ledger
        self._seat = seat
        self._finder = finder
        self._room = room
        self._block = block
        self._unit = unit
        if avoided := unit.topology.avoided:
            among = self._ledger.nodes.everywhere() if scope.among is None else scope.among.copy()
            among[list(avoided)] = False
            scope = scope._replace(among=among)
        self._scope = scope
        self._parts = unit.topology.parts
        self._pod_sets = unit.pod_sets
        if not self._parts and (whole := unit.topology.gathering):
            self._pod_sets = _minimum_of(unit, whole)
            keys = tuple(each.key for each in self._pod_sets)
            pins = tuple(row.index for row in unit.pins)
            self._parts = (Part(keys, whole, _lone_one(placer, unit, self._pod_sets, whole), pins),)
        self._caps: dict[tuple[int, int], dict[Domain, int]] = {}
        """By part, and by the number of its pods that had room before the count."""
        self._find: Find | None = None
        self._placed: list[tuple[PodSet, C]] = []

    def run(self) -> list[tuple[PodSet, C]] | Shortfall:
        needed, access = self._unit.needed, self._placer.access
        if (found := sum(each.size for each in self._pod_sets)) < needed:
            return Shortfall(found, needed, None, Refusal.because("too few pods exist"))
        granted = (a for each in self._pod_sets[:8] for a in access.to(each.who, self._scope))
        has_holds = any(next(iter(each.holds), None) for each in granted)
        if has_holds and self._search(only_held=True) is None:
            return self._placed
        return self._search(only_held=False) or self._placed

    def _search(self, *, only_held: bool) -> Shortfall | None:
        counter = RoomCounter(
            self._placer, self._unit, self._scope, self._room, only_held=only_held
        )
        self._caps, in_vain, failures = {}, 0, list[Shortfall]()
        while len(failures) < _MOST_ATTEMPTS and in_vain < _MOST_SEATS_IN_VAIN:
            self._find, self._placed = self._finder() if self._finder else None, []
            with self._ledger.transaction() as transaction:
                if (failure := self._attempt(counter)) is None:
                    transaction.keep()
                    return None
            in_vain += len(self._placed)
            failures.append(failure.shortfall if isinstance(failure, _Refused) else failure)
            if not isinstance(failure, _Refused):
                break
        best = max(failures, key=lambda each: each.placed)
        # Whatever stopped any attempt is worth waking for.
        reasons = {r: n for each in failures for r, n in each.refusal.nodes_by_reason.items()}
        return best._replace(refusal=best.refusal._replace(nodes_by_reason=reasons))

    def _attempt(self, counter: RoomCounter) -> Shortfall | _Refused | None:
        rest = self._pod_sets
        for number, part in enumerate(self._parts):
            keys = frozenset(part.keys)
            own, rest = [e for e in rest if e.key in keys], [e for e in rest if e.key not in keys]
            if own and (failure := self._place_part(number, part, own, counter)):
                return failure
        if rest:
            others, find = self._unit._replace(pod_sets=rest, minimum=None), self._find
            finder = (lambda: find) if find else None
            placed = place_within(
                self._placer, others, self._seat, self._scope, finder, self._block
            )
            if isinstance(placed, Shortfall):
                so_far = pods_in(self._placed) + placed.placed
                return placed._replace(placed=so_far, needed=self._unit.needed)
            self._placed += placed
        return None

    def _place_part(
        self, number: int, part: Part, pod_sets: list[PodSet], counter: RoomCounter
    ) -> Shortfall | _Refused | None:
        index = self._ledger.trees.of(part.gathering.tree)
        if index.fault:
            refusal = Refusal(index.fault, {Reason(index.fault, Subject.NODE): 0})
            return Shortfall(0, self._unit.needed, None, refusal)
        leaders = [each for each in pod_sets if each.key == part.leader]
        leader = leaders[0] if len(leaders) == 1 < len(pod_sets) else None
        others = [each for each in pod_sets if each is not leader]
        others.sort(key=lambda each: bulk(each.who.shape), reverse=True)
        waiting = _Line(others)
        pinned = [int(at) for at in index.position[list(part.pins)] if at >= 0]
        while waiting.left:
            asked, inside, count = _next_step(index, part.gathering, pinned, waiting.left)
            room = _within(counter.of(index, others, leader), inside)
            caps = self._caps.setdefault((number, len(pinned)), {})
            if asked.exclusive and not (pinned and asked.required):
                caps |= self._exclusive_caps(index, part, count, caps)
            allotment = Tally(index, asked, room, caps).allot(count)
            if isinstance(allotment, Nearest):
                return self._too_small(index, asked, allotment, waiting.first, leader)
            if refused := self._seat_all(index, asked, allotment, inside, waiting, leader, caps):
                return refused
            pinned += [node for node, pods in allotment.nodes for _ in range(pods)]
            leader = None
        return None

    def _exclusive_caps(
        self, index: TreeIndex, part: Part, count: int, known: dict[Domain, int]
    ) -> dict[Domain, int]:
        asked = part.gathering
        size = asked.slices[0][1] if asked.slices else count
        caps = {(1, each): known.get((1, each), size) for each in range(len(index.parents[1]))}
        only_soon = self._scope.view is View.SOON
        for node, row in enumerate(index.rows.tolist()):
            for each in self._ledger.nodes[row].occupants:
                is_there = each.standing and (each.standing.soon or not only_soon)
                is_rival = isinstance(each, Hold) and not part.rivals.isdisjoint((each, each.owner))
                if is_there and (is_rival or asked.exclusive in each.pod.metadata.annotations):
                    caps[1, int(index.of_node[1][node])] = -1
        return caps

    def _seat_all(
        self,
        index: TreeIndex,
        asked: Gathering,
        allotment: Allotment,
        inside: Mask | None,
        waiting: "_Line",
        leader: PodSet | None,
        caps: dict[Domain, int],
    ) -> _Refused | None:
        """Seat each pod on its node, or else on another that keeps its slice and its domain."""
        depth = max([allotment.domain[0], *(at for at, _ in asked.slices)])
        steps = [(node, pods, waiting) for node, pods in allotment.nodes]
        if leader is not None and allotment.leader is not None:
            steps.insert(0, (allotment.leader, 1, _Line([leader])))
        seated: Counter[int] = Counter()
        for node, pods, line in steps:
            domain, left = int(index.of_node[depth][node]), pods
            while left:
                pod_set = line.first
                spot = self._on_node(pod_set, int(index.rows[node]))
                if spot is None:
                    near = index.of_node[depth] == domain
                    scope = self._among(index.rows[near if inside is None else near & inside])
                    name = f"{index.level_name(depth)} {index.name(depth, domain)}"
                    scope = scope._replace(outside=f"node(s) were outside the {name}")
                    if (spot := (self._find or self._placer.find)(pod_set.who, scope)) is None:
                        caps[depth, domain] = seated[domain] if line is waiting else -1
                        return _Refused(self._stopped(index, depth, pod_set, scope))
                most = min(left, line.alike, self._block)
                spot = widened(self._placer, pod_set.who, spot, self._scope, most)
                self._placed.append((pod_set, self._seat(pod_set, spot)))
                line.take(spot.pods)
                left -= spot.pods
                seated[domain] += spot.pods * (line is waiting)
        return None

    def _on_node(self, pod_set: PodSet, row: int) -> Spot | None:
        spot = self._placer.find_on(pod_set.who, self._ledger.nodes[row], self._scope)
        if spot is None and self._find is not None:
            return self._find(pod_set.who, self._among(np.array([row])))
        return spot

    def _among(self, rows: Ints) -> Scope:
        nodes, scope = self._ledger.nodes, self._scope
        among = nodes.nowhere()
        among[rows] = nodes.ready[rows]
        return scope._replace(among=among if scope.among is None else among & scope.among)

    def _stopped(self, index: TreeIndex, depth: int, pod_set: PodSet, scope: Scope) -> Shortfall:
        why, placed = verdict(self._placer, pod_set.who, scope).refusal, pods_in(self._placed)
        needed, where = self._unit.needed, f" in one {index.level_name(depth)}" if depth else ""
        tally = f"allows to fit only {placed} out of {needed} pod(s){where}"
        message = f'topology "{index.tree.name}" {tally}, and for the next {why.message}'
        return Shortfall(placed, needed, pod_set, Refusal(message, why.nodes_by_reason, True))

    def _too_small(
        self,
        index: TreeIndex,
        asked: Gathering,
        nearest: Nearest,
        pod_set: PodSet,
        leader: PodSet | None,
    ) -> Shortfall:
        depth, domain, fitting, needed, size = nearest
        what = f"{needed} {'pod' if size == 1 else 'slice'}(s)"
        text = f"allows to fit only {fitting} out of" if fitting else "doesn't allow to fit any of"
        message = f'topology "{index.tree.name}" {text} {what}'
        message += " beside their leader" if leader else ""
        message += f" in one {index.level_name(depth)}" if depth > ROOT else ""
        if domain is not None and depth > ROOT:
            message += f"; the nearest is {index.name(depth, domain)}"
        if asked.slices and size > 1:
            message += f"; a slice is {size} pods in one {index.level_name(asked.slices[0][0])}"
        reasons = {_NO_DOMAIN: len(index.rows)}
        for each in filter(None, (pod_set, leader)):
            found = verdict(self._placer, each.who, self._scope)
            reasons |= found.refusal.nodes_by_reason
            if not found.fits.any():
                message += f": {found.refusal.message}"
                break
        if not len(index.rows):
            message += "; no node has the labels of all its levels"
        placed = min(pods_in(self._placed) + fitting * size, self._unit.needed - 1)
        return Shortfall(placed, self._unit.needed, pod_set, Refusal(message, reasons, True))


class _Line:
    """The pods of some pod sets that have yet to be seated, in order."""

    def __init__(self, pod_sets: Sequence[PodSet]) -> None:
        self._rest = [each for each in reversed(pod_sets) if each.size]
        self._taken = 0
        self.left = sum(each.size for each in pod_sets)

    @property
    def first(self) -> PodSet:
        return self._rest[-1]

    @property
    def alike(self) -> int:
        """How many pods the first set has left."""
        return self.first.size - self._taken

    def take(self, pods: int) -> None:
        self._taken += pods
        self.left -= pods
        if not self.alike:
            self._rest.pop()
            self._taken = 0


def _next_step(
    index: TreeIndex, asked: Gathering, pinned: list[int], left: int
) -> tuple[Gathering, Mask | None, int]:
    """Return what to place next beside the pods that have room: a request, its nodes, a count.

    Slices that lack pods are made whole first, the innermost first.
    """
    if not pinned:
        return asked, None, left
    for layer, (depth, size) in reversed(list(enumerate(asked.slices))):
        counts = np.bincount(index.of_node[depth][pinned])
        for domain in np.flatnonzero(counts % size).tolist():
            rest = asked._replace(start=depth, required=depth, slices=asked.slices[layer + 1 :])
            return rest, index.of_node[depth] == domain, min(left, int(-counts[domain] % size))
    of_node = index.of_node[asked.required]
    return asked, of_node == np.bincount(of_node[pinned]).argmax(), left


def _within(room: NodeRoom, inside: Mask | None) -> NodeRoom:
    if inside is None:
        return room
    pods, leads, beside = room
    if leads is None or beside is None:
        return NodeRoom(pods * inside)
    return NodeRoom(pods * inside, leads & inside, beside * inside)


def _minimum_of(unit: Unit, asked: Gathering) -> list[PodSet]:
    """Choose the pods of the minimum, the named ones first, and put them in rank order."""

    def rank(pod_set: PodSet) -> tuple[float, list[tuple[int, str]]]:
        meta = pod_set.who.pod.metadata
        index = meta.annotations.get(asked.rank_annotation, "")
        words = [(len(each) if each.isdecimal() else 0, each) for each in meta.name.split("-")]
        return int(index) if index.isdecimal() and len(index) < 10 else np.inf, words

    ranked = sorted(unit.pod_sets, key=rank)
    lacking, sizes = Counter(unit.minimum_by_name), [0] * len(ranked)

    def named() -> Iterator[tuple[int, int]]:
        for at, each in enumerate(ranked):
            yield at, min(each.size, lacking[each.name])
            lacking[each.name] -= sizes[at]

    left = unit.needed
    for at, wanted in chain(named(), ((at, e.size - sizes[at]) for at, e in enumerate(ranked))):
        sizes[at] += (taken := min(wanted, left))
        left -= taken
    chosen = [each._replace(size=n) for each, n in zip(ranked, sizes, strict=True) if n]
    return [] if +lacking else chosen


def _lone_one(placer: Placer, unit: Unit, pod_sets: Sequence[PodSet], asked: Gathering) -> str:
    """Return the key of the one pod that differs from all the others, which are alike."""
    sorts = sorts_of(placer, unit._replace(pod_sets=pod_sets))
    is_lone = len(sorts) == 2 and sorts[1][0] == 1 and not asked.slices
    return sorts[1][1].who.pod.metadata.uid if is_lone else ""
