"""Keeps hold sets true as the cluster changes, in each step before anything new is placed."""

from typing import Any

from moorage.cluster import Cluster
from moorage.cluster.work import WorkQueue
from moorage.holds.hold_set import Change, HoldSet, is_idle
from moorage.holds.holds import Holds
from moorage.holds.soundness import awaits_allocation, is_sound, renew_allocation
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.contracts import PluginFailed
from moorage.placement.fitting.blocks import block_size
from moorage.placement.refusal import Reason, Refusal, Subject
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.placement.waiting import Need, WaitingRoom

_PLUGIN_RETRY_SECONDS = 60


class HoldUpkeep:
    """The one listener that learns from the ledger what became of holds.

    It notes which nodes and sets a change concerns. Its step then uses up the holds whose pods
    were bound, rechecks those on changed nodes, ends or moves the ones that fail, tells waiting
    sets that their room is free, and finds room for the holds that sets lack.
    """

    def __init__(self, cluster: Cluster, holds: Holds) -> None:
        self._holds = holds
        self._clock = cluster.clock
        self._placer = holds.placer
        self._ledger = holds.placer.ledger
        self._set_of = holds.set_of
        self._watchers = holds.watchers
        self._bound: WorkQueue[PlacedPod] = WorkQueue(cluster.clock)
        self._removed: WorkQueue[Hold] = WorkQueue(cluster.clock)
        self._vacated: WorkQueue[Hold] = WorkQueue(cluster.clock)
        """Their nodes may have been cordoned or tainted while their pods ran."""
        self._doubted_rows: WorkQueue[Row] = WorkQueue(cluster.clock)
        self._stirred: dict[HoldSet[Any], dict[Row, None]] = {}
        """Waiting sets, with those of their nodes on which anything changed."""
        self._without_room: WaitingRoom[HoldSet[Any]] = WaitingRoom(holds.placer, cluster.store)
        self._ledger.listen_while(holds.followed, self._on_occupant)
        self._ledger.node_listeners.append(self._on_node)
        self._ledger.doubt_listeners.append(self._on_doubt)
        cluster.store[Pod].listen_while(holds.followed, self._on_pod)
        holds.listeners.append(self._on_set)

    @property
    def is_busy(self) -> bool:
        has_news = self._bound or self._removed or self._vacated or self._doubted_rows
        return bool(has_news or self._stirred or self._holds.short) or self._without_room.is_stirred

    def step(self) -> None:
        if not self.is_busy:
            return
        for placed in self._bound.take():
            self._use_up(placed)
        for hold in self._removed.take():
            if hold.standing is None:
                self._holds.lose(hold)
        for hold in self._vacated.take():
            self._recheck(hold)
        for row in self._doubted_rows.take():
            # The newest first, so that an older promise is kept.
            for occupant in reversed(list(row.occupants)):
                self._recheck(occupant)
        # The end of one may undo another. None of their units may plan again until all is settled.
        while self._stirred:
            self._review_waiting()
        while self._without_room.is_stirred and (held := self._without_room.take_next()):
            self._holds.short.add(held)
        for held in sorted(self._holds.short.take(), key=lambda each: each.rank):
            self._refill(held)

    def _use_up(self, placed: PlacedPod) -> None:
        for hold in list(placed.around()):
            held = self._set_of.get(hold)
            if held is not None and held.policy.after_use == "ends":
                self._holds.settle(held, held.key_of(hold), placed)

    def _recheck(self, hold: Occupant) -> None:
        held = self._set_of.get(hold)
        if held is None or not isinstance(hold, Hold):
            return
        is_served = hold.row.presence is not Presence.ABSENT and renew_allocation(
            self._placer, hold
        )
        if held.policy.when_lost == "stays":
            return
        is_served = is_served or awaits_allocation(self._placer, hold)
        if not (is_served and is_sound(self._placer, hold, held.unit.scope)):
            self._holds.lose(hold)

    def _review_waiting(self) -> None:
        # The least important first: once it is gone, a better one on its node may fit again.
        for held in sorted(self._stirred, key=lambda each: each.rank, reverse=True):
            rows = self._stirred.pop(held, {})
            if held.is_over or not held.is_waiting:
                continue
            holds = [hold for row in rows for hold in self._watchers.get(row, {}).get(held, ())]
            if not all(is_sound(self._placer, hold, held.unit.scope) for hold in holds):
                self._holds.end(held)
            elif not self._holds.has_pods_to_await(held):
                self._holds.tell(held, Change.READY)

    def _refill(self, held: HoldSet[Any]) -> None:
        if held.is_over or not held.refills:
            return
        self._without_room.remove(held)
        had = held.pods()
        held.shortfall = self._place(held, held.lack())
        if held.shortfall is not None and held.unit.needed > 1:
            # Each pod that can have a hold gets one: a running Job's pods come one by one.
            for pod_set in (lack := held.lack()).pod_sets:
                if block_size([pod_set]) > 1:
                    self._place_most(held, lack, pod_set)
                one = lack._replace(pod_sets=[pod_set._replace(size=1)])
                while held.missing(pod_set.key) > 0 and self._place(held, one) is None:
                    one = one._replace(pins=held.lack().pins) if one.topology else one
        if not (members := [each.who for each in held.lack().pod_sets]):
            held.shortfall = None
        if held.pods() > had:
            self._holds.tell(held, Change.MOVED)
        if held.shortfall is not None and not held.is_over:
            self._without_room.add(held, held.rank, Need(members, held.shortfall.refusal))
            if Subject.PLUGIN in held.shortfall.refusal.subjects:
                self._holds.short.add_at(self._clock.now + _PLUGIN_RETRY_SECONDS, held)
            self._holds.tell(held, Change.SHORT)
        held.has_lost = False

    def _place_most(self, held: HoldSet[Any], lack: Unit, pod_set: PodSet) -> None:
        """Place at once as many of a wide pod set as were found to fit."""
        short = self._place(held, lack._replace(pod_sets=[pod_set]))
        if short is not None and short.placed:
            self._place(held, lack._replace(pod_sets=[pod_set._replace(size=short.placed)]))

    def _place(self, held: HoldSet[Any], lack: Unit) -> Shortfall | None:
        if not lack.pod_sets:
            return None
        seat = self._holds.seat(held.policy, held.unit)
        try:
            placed = held.holder.place(self._placer, held, lack, seat)
        except PluginFailed as error:
            refusal = Refusal(str(error), {Reason(str(error), Subject.PLUGIN): 0})
            return Shortfall(0, lack.needed, None, refusal)
        if isinstance(placed, Shortfall):
            return placed
        self._holds.add(held, placed)
        return None

    def _on_set(self, held: HoldSet[Any], _: Change) -> None:
        if held.is_over:
            self._without_room.remove(held)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (new and new.spec.node_name) or (old and old.spec.node_name):
            return
        placed = self._ledger.pods.get(new.metadata.uid)
        if placed is not None and any(h.policy.after_use == "ends" for h in placed.around()):
            self._bound.add(placed)

    def _on_node(self, row: Row) -> None:
        if self._set_of:
            self._stir(row, None)
            if row.occupants:
                self._doubted_rows.add(row)

    def _on_doubt(self, row: Row) -> None:
        if self._set_of:
            self._doubted_rows.add(row)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        row, standing = occupant.row, occupant.standing
        if row in self._watchers:
            self._stir(row, occupant, is_new=before is None)
        left, entered = before.inside if before else None, occupant.inside
        stays = standing is not None and standing.soon
        if left is not None and (left is not entered or not stays):
            self._tell_around(left, Change.RETURNED, occupant)
        if entered is not None and stays:
            self._tell_around(entered, Change.TAKEN, occupant)
        if type(occupant) is Hold:
            if standing is None and occupant in self._set_of:
                self._removed.add(occupant)
        elif stays and not (before and before.soon) and _crowds(occupant):
            self._doubted_rows.add(row)

    def _tell_around(self, innermost: Hold, change: Change, by: Occupant) -> None:
        hold: Hold | None = innermost
        while hold is not None:
            if (held := self._set_of.get(hold)) is not None:
                if held.policy.when_lost != "stays":
                    held._sort(hold)
                    if change is Change.RETURNED and is_idle(hold):
                        self._vacated.add(hold)
                self._holds.tell(held, change, by)
            hold = hold.inside

    def _stir(self, row: Row, by: Occupant | None, *, is_new: bool = False) -> None:
        is_stranger = is_new and type(by) is PlacedPod and by.inside is None
        for held in self._watchers.get(row, ()):
            if held.is_waiting:
                self._stirred.setdefault(held, {})[row] = None
            elif by is None or is_stranger:
                self._holds.tell(held, Change.DOUBTED, by)


def _crowds(placed: Occupant) -> bool:
    """Whether a pod that has come may have taken what a hold on its node was keeping."""
    row = placed.row
    used, capacity = row.now, row.capacity
    for name in placed.amounts:
        if used[name] > capacity.get(name, 0):
            return True
    return bool(placed.shape.ports or placed.shape.disks or placed.shape.volumes)
