"""Writes each share on its pod or Reservation before its node is ordered, and reads it back.

Units that came one by one would pack differently if they were packed again all at once, and could
then need more nodes than were ordered for them.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec
import numpy as np

from moorage.cluster.clock import Timer
from moorage.cycle.schedule import Refused
from moorage.feature import Core
from moorage.kube.decode import from_annotation
from moorage.kube.meta import Fields, Json, Ref
from moorage.kube.pod import SHARE, Pod
from moorage.kube.quantity import CPU
from moorage.kube.reservation import STAND_IN, Reservation
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, Unit
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState, NodePhase
from moorage.provisioning.scale_up.domains import is_together
from moorage.provisioning.scale_up.shares import NodeShare, Shares

_PATIENCE_SECONDS = 30
"""After that, a pod that cannot be written to no longer holds up the others' nodes."""
_AHEAD = ANYWHERE._replace(with_ordered=True)


class _Record(Fields, frozen=True, omit_defaults=True):
    """A node to come has no name yet. Pods that are to share one have equal records."""

    node: str = ""
    group: str = ""
    serial: int = 0


@dataclass(slots=True, eq=False)
class _Order:
    """The shares of one pass, whose nodes are ordered in one write to each group."""

    shares: list[NodeShare]
    unwritten: set[str] = field(default_factory=set)
    timer: Timer | None = None


class ShareRecords:
    def __init__(self, core: Core, groups: NodeGroups, shares: Shares) -> None:
        self._core = core
        self._groups = groups
        self._shares = shares
        self._order_of: dict[str, _Order] = {}
        self._due: dict[_Order, None] = {}
        shares.on_release.append(self._on_release)

    @property
    def is_busy(self) -> bool:
        return bool(self._due)

    def step(self) -> None:
        due, self._due = self._due, {}
        for order in due:
            written = (each for each in order.shares if order.unwritten.isdisjoint(each.holds))
            nodes = (new for share in written if share.holds for new in share.nodes)
            self._groups.buy([new for new in nodes if new.row.occupants])
            if order.timer is not None:
                order.timer.cancel()
            if order.unwritten:
                self._look_later(order)

    def order(self, shares: list[NodeShare]) -> None:
        """Record them, and then buy their nodes."""
        order = _Order(shares)
        for share in shares:
            for uid, hold in share.holds.items():
                order.unwritten.add(uid)
                self._order_of[uid] = order
                self._write(hold.pod, partial(self._on_written, order, uid))
        if any(new.phase is NodePhase.PLANNED for share in shares for new in share.nodes):
            self._look_later(order)

    def restore(self) -> None:
        """On start. Each pod gets a share of its own, until `regroup` learns its unit."""
        together: dict[_Record, list[Applicant]] = {}
        for source, who in self._recorded():
            if record := from_annotation(_Record, source.metadata.annotations[SHARE]):
                together.setdefault(record, []).append(who)
            # If no share comes of it, the record must not mislead the next process.
            self._write(who.pod)
        groups = {group.key: group for group in self._groups.by_ref.values()}
        untaken = {group: self._untaken(group) for group in groups.values()}
        for record, pods in sorted(together.items(), key=lambda each: each[0].serial):
            if (group := groups.get(record.group)) is None:
                if (row := self._core.ledger.nodes.get(record.node)) is not None:
                    for who in pods:
                        self._seat_all([who], row)
                continue
            if (row := group.recalled.get(record.serial)) and self._seat_all(pods, row):
                continue
            if (row := self._seat_on_fullest(pods, untaken[group])) is not None:
                self._groups.recall(group, record.serial, untaken[group].pop(row.index))

    def regroup(self, blocked: Refused) -> None:
        """Make one share of those that were restored for its pods, if they are enough."""
        unit, shares = blocked.unit, self._shares
        spots: list[tuple[PodSet, Spot]] = []
        for pod_set in unit.pod_sets:
            share = shares.of_pod(uid := pod_set.who.pod.metadata.uid)
            if share is None or not share.is_restored:
                continue
            hold = share.holds[uid]
            if hold.standing is not None and hold.shape is pod_set.who.shape:
                spots.append((pod_set, Spot(hold.row, hold.devices, hold.inside)))
            shares.release(share)
        rows = [spot.row for _, spot in spots]
        lacking = Counter(unit.minimum_by_name) - Counter(each.name for each, _ in spots)
        is_whole = len(spots) >= unit.needed and not lacking and is_together(unit, rows)
        if is_whole and any(map(self._groups.coming, rows)):
            shares.grant(unit, [shares.seat(unit, *each) for each in spots])

    def _recorded(self) -> Iterator[tuple[Pod | Reservation, Applicant]]:
        core, store = self._core, self._core.cluster.store
        for pod in store[Pod]:
            if SHARE not in pod.metadata.annotations or pod.spec.node_name:
                continue
            is_waiting = not (pod.is_leaving or pod.is_finished or pod.status.nominated_node_name)
            if is_waiting and core.serves(pod.spec.scheduler_name):
                yield pod, core.applicant(pod)
        for who in core.sharers:
            if (reservation := store[Reservation].get(who.pod.metadata.name)) is not None:
                yield reservation, who

    def _untaken(self, group: NodeGroupState) -> dict[int, Row]:
        """By index. A node may have arrived since, and then it is the first to be used."""
        nodes = self._core.ledger.nodes
        starting = {new.name for new in group.coming.values()}
        arrived = filter(None, (nodes.get(name) for name in group.nodes if name not in starting))
        coming = (new.row for new in group.coming.values() if new.phase is NodePhase.ORDERED)
        taken = set(group.recalled.values())
        return {row.index: row for row in (*arrived, *coming) if row not in taken}

    def _seat_on_fullest(self, pods: list[Applicant], rows: dict[int, Row]) -> Row | None:
        """Of those that take them all, so that emptier ones are left for larger loads."""
        asked: Counter[str] = Counter()
        for who in pods:
            asked.update(self._core.placer.profile(who.shape).checked(who.shape))
        columns, roomy = self._core.ledger.columns, np.fromiter(rows, np.int64)
        for name, amount in asked.items():
            roomy = roomy[columns[name].free_soon[roomy] >= amount]
        in_turn = roomy[np.argsort(columns[CPU].free_soon[roomy], kind="stable")].tolist()
        return next((rows[n] for n in in_turn if self._seat_all(pods, rows[n])), None)

    def _seat_all(self, pods: list[Applicant], row: Row) -> bool:
        seated: list[tuple[Unit, Hold]] = []
        with self._core.ledger.transaction() as transaction:
            for who in pods:
                if (spot := self._spot(who, row)) is None:
                    return False
                unit = Unit(_bearer(who.pod), (PodSet(who),), priority=who.priority)
                seated.append((unit, self._shares.seat(unit, unit.pod_sets[0], spot)))
            transaction.keep()
        for unit, hold in seated:
            self._shares.grant(unit, [hold]).is_restored = True
        return True

    def _spot(self, who: Applicant, row: Row) -> Spot | None:
        placer = self._core.placer
        with suppress(PluginFailed):
            if row.presence is not Presence.ORDERED:
                return placer.find_on(who, row)
            if not placer.misfits(who, row, _AHEAD):
                return placer.spot_on(who, row, _AHEAD)
        return None

    def _write(self, pod: Pod, then: partial[None] | None = None) -> None:
        cluster = self._core.cluster
        if isinstance(source := cluster.store.find(_bearer(pod)), (Pod, Reservation)):
            cluster.publisher.publish(source, self._patch, subresource="", topic=SHARE, then=then)

    def _patch(self, current: Pod | Reservation) -> Json | None:
        share = self._shares.of_pod(uid := current.metadata.uid)
        text = self._record_of(share.holds[uid].row) if share else None
        is_bound = isinstance(current, Pod) and current.spec.node_name
        if is_bound or current.metadata.annotations.get(SHARE) == text:
            return None
        return {"metadata": {"annotations": {SHARE: text}}}

    def _record_of(self, row: Row) -> str:
        new = self._groups.coming(row)
        record = _Record("", new.group.key, self._groups.serial(new)) if new else _Record(row.name)
        return msgspec.json.encode(record).decode()

    def _look_later(self, order: _Order) -> None:
        clock = self._core.cluster.clock
        order.timer = clock.after(_PATIENCE_SECONDS, lambda: self._due.setdefault(order))

    def _on_written(self, order: _Order, uid: str) -> None:
        if self._order_of.get(uid) is order:
            del self._order_of[uid]
            order.unwritten.remove(uid)
            if not order.unwritten:
                self._due[order] = None

    def _on_release(self, hold: Hold, is_spent: bool) -> None:
        uid = hold.pod.metadata.uid
        if (order := self._order_of.get(uid)) is not None:
            self._on_written(order, uid)
        if not is_spent:
            self._write(hold.pod)


def _bearer(pod: Pod) -> Ref:
    """The object that bears its record."""
    meta = pod.metadata
    is_stand_in = STAND_IN in meta.annotations
    return Ref(Reservation.KIND, "", meta.name, meta.uid) if is_stand_in else pod.ref
