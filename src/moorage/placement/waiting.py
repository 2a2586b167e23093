"""Where blocked units wait until something changes that could unblock them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from moorage.cluster.selector_index import SelectorIndex
from moorage.cluster.store import Store
from moorage.kube.controllers import Service
from moorage.kube.node import Namespace
from moorage.ledger.affinity import PodSelector
from moorage.ledger.arrays import Floats, Ints, grown
from moorage.ledger.columns import View
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Occupant, Standing
from moorage.ledger.shape import Shape
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.placer import Placer
from moorage.placement.refusal import Refusal, Subject
from moorage.placement.rules.affinity import SHUNNED
from moorage.placement.thresholds import Threshold, Thresholds
from moorage.placement.volumes.catalog import on_storage_change

T = TypeVar("T")

Rank = tuple[int, float, int]
"""Lowest first: the negated priority, the time of creation, and the order of arrival."""

_NEVER = np.iinfo(np.int64).max
_MOST_LOOKED_AT = 128
_ROUNDING = 1 - 1e-9
_SOON = ANYWHERE._replace(view=View.SOON)


class Need(NamedTuple):
    """What a blocked unit waits for."""

    members: Sequence[Applicant]
    """One for each of its shapes. Room for any of them is worth another try."""
    refusal: Refusal
    free_room_only: bool = True
    """False if it may evict, or take holds: then any room freed on a node it could use counts."""
    is_typical: bool = False
    """Any other typical unit of this one shape and priority would get the same answer."""
    in_all: Mapping[str, int] = {}
    """What must be free in the whole cluster before another try is worth it."""
    could_use: Callable[[Applicant, Row], bool] | None = None
    """Where not only free room counts: a quick look at whether a node is worth another try."""
    counts_every_node: bool = False
    """Room is worth another try even on a node that no member could use."""
    threshold: Threshold | None = None
    """Until it is met, no room is worth another try."""
    has_no_victims: bool = False
    """Where not only free room counts: it may wait for pods that leave, but can evict nobody."""
    limits: Hashable = None
    """Typical units are alike only if they have the same time limits."""


@dataclass(slots=True, eq=False)
class _Class:
    """Units that wait for the same thing."""

    key: Hashable
    number: int
    need: Need
    size: int = 0
    selectors: list[PodSelector] = field(default_factory=list)


class WaitingRoom(Generic[T]):
    """Keeps blocked units, and hands back only those that a change may have unblocked.

    - A unit waits in a slot. Its rank, its requests and the tick of its last refusal are columns,
      so one freed node is held against all units at once.
    - Units that would get the same answer form a class. When one is refused again, so are all.
    - Listeners only take note. A node that gains room is *opened*. A change that columns cannot
      judge, to selected pods, volumes or access, *wakes* the classes that depend on it.
    - `take_next` finds the woken units, and those that were refused before a node opened and whose
      amounts might fit. It takes them by rank, and checks each of the latter against the opened
      nodes.

    A unit that is handed back may still not fit, and is then added again.
    """

    def __init__(self, placer: Placer, store: Store) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._slots: dict[T, int] = {}
        self._seated: dict[int, tuple[T, _Class]] = {}
        self._spare: list[int] = []
        self._classes: dict[Hashable, _Class] = {}
        self._tick = 0
        # By slot: when it was last known not to fit, its class, its rank, and what it asks for.
        self._refused_at, self._class = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._rank = [np.zeros(0), np.zeros(0), np.zeros(0)]
        self._asks: dict[str, Ints] = {}
        self._asks_in_all: dict[str, Floats] = {}
        self._thresholds = Thresholds()
        self._opened: dict[int, int] = {}
        """The rows that gained room, and when."""
        self._woken: dict[_Class, None] = {}
        self._by_selector: SelectorIndex[_Class] = SelectorIndex()
        self._on_other_pods: dict[_Class, None] = {}
        self._shunned: dict[_Class, None] = {}
        self._on_volumes: dict[_Class, None] = {}
        self._of_stand_ins: dict[_Class, None] = {}
        placer.access.stand_in_listeners.append(self._on_better_access)
        self._ledger.listen_while(self._slots, self._on_occupant)
        self._ledger.node_listeners.append(self._on_node)
        store[Namespace].listen(lambda old, new: self._woken.update(self._on_other_pods))
        store[Service].listen(self._on_service)
        on_storage_change(store, lambda: self._woken.update(self._on_volumes))

    def __len__(self) -> int:
        return len(self._slots)

    def __contains__(self, unit: T) -> bool:
        return unit in self._slots

    @property
    def is_stirred(self) -> bool:
        return bool(self._opened or self._woken)

    def add(self, unit: T, rank: Rank, need: Need) -> None:
        """Put a unit that was refused just now in the waiting room."""
        for listener in self._placer.on_blocked:
            listener()
        self.remove(unit)
        self._tick += 1
        if not self._spare:
            self._grow()
        slot = self._slots[unit] = self._spare.pop()
        kind = self._class_for(unit, need)
        kind.size += 1
        self._seated[slot] = (unit, kind)
        self._refused_at[slot], self._class[slot] = self._tick, kind.number
        for column, value in zip(self._rank, rank, strict=True):
            column[slot] = value
        asks = self._least_asked(need)
        for name in asks.keys() - self._asks.keys():
            self._asks[name] = np.zeros(len(self._class), np.int64)
        for name, asked in self._asks.items():
            asked[slot] = asks.get(name, 0)
        for name in need.in_all.keys() - self._asks_in_all.keys():
            self._asks_in_all[name] = np.zeros(len(self._class))
        for name, total in self._asks_in_all.items():
            total[slot] = need.in_all.get(name, 0) * _ROUNDING
        if need.threshold is not None:
            self._thresholds.add(slot, need.threshold)
        if kind.size > 1 and self.is_stirred:
            self._dismiss(kind)

    def remove(self, unit: T) -> None:
        if (slot := self._slots.pop(unit, None)) is None:
            return
        _, kind = self._seated.pop(slot)
        self._refused_at[slot], self._class[slot] = _NEVER, 0
        self._thresholds.remove(slot)
        self._spare.append(slot)
        kind.size -= 1
        if not kind.size:
            del self._classes[kind.key]
            self._of_stand_ins.pop(kind, None)
            for pods in kind.selectors:
                self._by_selector.remove(pods.selector, kind)
            for group in (self._woken, self._on_other_pods, self._shunned, self._on_volumes):
                group.pop(kind, None)

    def take_next(self) -> T | None:
        """Remove and return the first unit that may fit now. Try it before asking again."""
        while self.is_stirred and len(slots := self._candidates()):
            for column in self._rank if len(slots) > 1 else ():
                values = column[slots]
                slots = slots[values == values.min()]
            unit, kind = self._seated[int(slots[0])]
            if kind in self._woken or self._could_use_opened(kind, int(slots[0])):
                self.remove(unit)
                return unit
            self._tick += 1
            self._dismiss(kind)
        self._opened.clear()
        return None

    def has_enough_in_all(self, need: Need) -> bool:
        """Tell whether the nodes together have free what the unit asks for in sum."""
        return all(
            total * _ROUNDING <= self._free_in_all(name) for name, total in need.in_all.items()
        )

    def _free_in_all(self, name: str) -> float:
        return float(np.maximum(self._ledger.columns[name].left, 0).sum())

    def _candidates(self) -> Ints:
        maybe = np.zeros(len(self._class), np.bool_)
        if self._opened and self._slots:
            rows = np.fromiter(self._opened, np.int64)
            maybe = self._refused_at < max(self._opened.values())
            for name, asked in self._asks.items():
                maybe &= asked <= max(0, self._ledger.columns[name].free_soon[rows].max())
            if self._thresholds and maybe.any():
                unmet = self._thresholds.unmet(maybe)
                # So that the measure is taken once, however many others are woken.
                self._refused_at[unmet] = self._tick
                maybe &= ~unmet
            for name, total in self._asks_in_all.items():
                if not maybe.any():
                    break
                maybe &= total <= self._free_in_all(name)
        if self._woken:
            maybe |= np.isin(self._class, [each.number for each in self._woken])
        return np.flatnonzero(maybe)

    def _could_use_opened(self, kind: _Class, slot: int) -> bool:
        if kind.need.counts_every_node:
            return True
        since = self._refused_at[slot]
        opened = [row for row, tick in self._opened.items() if tick > since]
        rows = opened[0] if len(opened) == 1 else np.array(opened)
        for who in kind.need.members:
            cache = self._placer.profile(who.shape).cache
            if kind.need.free_room_only:
                usable = cache.has_room(who, ANYWHERE, rows)
            else:
                usable = cache.eligible(who, _SOON)[rows]
                if kind.need.could_use and len(opened) <= _MOST_LOOKED_AT and np.any(usable):
                    nodes = self._ledger.nodes
                    present = (nodes[row] for row in opened if nodes.present[row])
                    usable = any(kind.need.could_use(who, row) for row in present)
            if np.any(usable):
                return True
        return False

    def _dismiss(self, kind: _Class) -> None:
        self._refused_at[self._class == kind.number] = self._tick
        self._woken.pop(kind, None)

    def _least_asked(self, need: Need) -> dict[str, int]:
        if not ((need.free_room_only or need.has_no_victims) and need.members):
            return {}
        shapes = [who.shape for who in need.members]
        return {
            name: min(shape.requests.get(name, 0) for shape in shapes)
            for name in self._placer.profile(shapes[0]).checked(shapes[0])
            if name in self._ledger.columns
        }

    def _class_for(self, unit: T, need: Need) -> _Class:
        key: Hashable = unit
        if need.is_typical:
            who = need.members[0]
            key = (who.shape, who.priority, need.free_room_only, need.limits)
        kind = self._classes.get(key)
        if kind is None:
            kind = self._classes[key] = _Class(key, self._tick, need)
            if any(who.is_stand_in for who in need.members):
                self._of_stand_ins[kind] = None
        elif kind.need.refusal is need.refusal:
            return kind
        kind.need, subjects = need, need.refusal.subjects
        if Subject.VOLUMES in subjects or any(who.shape.volumes for who in need.members):
            self._on_volumes[kind] = None
        if SHUNNED in need.refusal.nodes_by_reason:
            self._shunned[kind] = None
        # Room is judged first, so a refusal for room may hide one for a unit's later members.
        if kind not in self._on_other_pods and (Subject.PEERS in subjects or not need.is_typical):
            self._watch_selectors(kind)
        return kind

    def _watch_selectors(self, kind: _Class) -> None:
        for who in kind.need.members:
            spreads = self._placer.profile(who.shape).spreading.of(who.shape)
            kind.selectors += [each.peers for each in spreads if each.is_hard]
            kind.selectors += [
                each.peers for each in who.shape.affinity_terms if each.kind != "prefer"
            ]
        for pods in kind.selectors:
            self._by_selector.add(pods.selector, kind)
        if kind.selectors or kind in self._shunned:
            self._on_other_pods[kind] = None

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        after, shape = occupant.standing, occupant.shape
        frees = before is not None and (after is None or after != before._replace(now=True))
        if frees:
            self._open(occupant.row)
        # Another scheduler may attach a volume past the node's limit, and sharing it is free.
        if shape.volumes and (frees or (before is None and occupant.pod.spec.node_name)):
            self._woken.update(self._on_volumes)
        if self._on_other_pods or self._shunned:
            self._wake_by_selectors(shape, is_leaving=frees)

    def _wake_by_selectors(self, shape: Shape, *, is_leaving: bool) -> None:
        includes = self._ledger.pod_counts.includes
        for kind in self._by_selector.candidates(shape.identity.labels):
            if any(includes(pods, shape.identity) for pods in kind.selectors):
                self._woken[kind] = None
        for term in shape.affinity_terms if is_leaving else ():
            for kind in self._shunned:
                if any(includes(term.peers, who.shape.identity) for who in kind.need.members):
                    self._woken[kind] = None

    def _on_better_access(self, is_affected: Callable[[Applicant], bool]) -> None:
        for kind in self._of_stand_ins:
            if any(map(is_affected, kind.need.members)):
                self._woken[kind] = None

    def _on_service(self, old: Service | None, new: Service | None) -> None:
        """Wake those that spread: Services say which pods a default constraint counts."""
        if old is None or new is None or old.spec != new.spec:
            self._woken.update(self._on_other_pods)

    def _on_node(self, row: Row) -> None:
        if self._slots:
            self._woken.update(self._on_other_pods)
            self._open(row)

    def _open(self, row: Row) -> None:
        if row.presence is Presence.PRESENT:
            self._tick += 1
            self._opened[row.index] = self._tick

    def _grow(self) -> None:
        size = len(self._class)
        larger = size * 2 + 16
        self._spare = list(range(larger - 1, size - 1, -1))
        self._refused_at = grown(self._refused_at, larger, _NEVER)
        self._class = grown(self._class, larger)
        self._thresholds.grow(larger)
        self._rank = [grown(column, larger) for column in self._rank]
        self._asks = {name: grown(asked, larger) for name, asked in self._asks.items()}
        self._asks_in_all = {name: grown(each, larger) for name, each in self._asks_in_all.items()}
