"""Writes each share on its pod or Reservation before its node is ordered, and reads it back.

Units that came one by one would pack differently if they were packed again all at once, and could
then need more nodes than were ordered for them.
"""

from collections import Counter
from collections.abc import Callable, Iterator

import msgspec
import numpy as np

from moorage.cluster.tasks import Future
from moorage.feature import Core
from moorage.holds.policy import NEW_NODE, PLACE, TRIAL
from moorage.holds.soundness import spot_again
from moorage.kube.decode import from_annotation
from moorage.kube.meta import Fields, Json, Ref
from moorage.kube.pod import SHARE, Pod
from moorage.kube.quantity import CPU
from moorage.kube.reservation import NOMINATED, STAND_IN, Reservation
from moorage.ledger.nodes import Row
from moorage.placement.applicant import ANYWHERE, Applicant
from moorage.placement.units import PodSet, Unit
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodeGroupState, NodePhase

RecordedSeats = tuple[Unit, list[tuple[PodSet, Row]]]
"""A unit, with the node of each of its pods that has a share."""


class _Record(Fields, frozen=True, omit_defaults=True):
    """A node's name or, for one to come, its group and serial. Pods that share a node agree."""

    node: str = ""
    group: str = ""
    serial: int = 0


_Members = list[tuple[PodSet, _Record]]


class ShareRecords:
    """Keeps the annotation `moorage.dev/node-share-v1`, and finds its nodes after a restart."""

    def __init__(self, core: Core, groups: NodeGroups, row_of: Callable[[str], Row | None]) -> None:
        """`row_of` gives the node on which the pod with that UID has a share, if it has one."""
        self._core = core
        self._groups = groups
        self._row_of = row_of
        self._nameless: list[tuple[Unit, _Members]] = []

    def write(self, pod: Pod) -> Future[bool]:
        """Have the pod's record say where its share is, or erase it if there is none."""
        cluster = self._core.cluster
        if isinstance(source := cluster.store.find(_bearer(pod)), (Pod, Reservation)):
            return cluster.publisher.written(source, self._patch, subresource="", topic=SHARE)
        gone: Future[bool] = Future()
        gone.settle(False)
        return gone

    def on_named_nodes(self) -> Iterator[RecordedSeats]:
        """Read all records, and yield the units whose nodes all have names."""
        for unit, members in self._read():
            if any(record.group for _, record in members):
                self._nameless.append((unit, members))
            else:
                yield from self._if_enough(unit, members, {})

    def on_nameless_nodes(self) -> Iterator[RecordedSeats]:
        """Yield the other units, having found a node for each serial that takes all its pods."""
        units, self._nameless = self._nameless, []
        together: dict[_Record, list[Applicant]] = {}
        for _, members in units:
            for pod_set, record in members:
                together.setdefault(record, []).append(pod_set.who)
        with self._core.ledger.transaction():
            rows = self._find_rows(together)
        for unit, members in units:
            yield from self._if_enough(unit, members, rows)

    def _read(self) -> Iterator[tuple[Unit, _Members]]:
        core, store, texts = self._core, self._core.cluster.store, dict[str, str]()
        for pod in store[Pod]:
            if SHARE not in pod.metadata.annotations or pod.spec.node_name:
                continue
            is_waiting = not (pod.is_leaving or pod.is_finished or pod.status.nominated_node_name)
            if is_waiting and core.serves(pod.spec.scheduler_name):
                texts[pod.metadata.uid] = pod.metadata.annotations[SHARE]
                # If no share comes of it, the record must not mislead the next process.
                self.write(pod)
        for meta in (each.metadata for each in store[Reservation] if not each.status.node_name):
            if SHARE in meta.annotations and NOMINATED not in meta.annotations:
                texts[meta.uid] = meta.annotations[SHARE]
        # A Workload has no shares: its request orders its nodes.
        waiting = (
            [each for each in core.waiting() if each.awaits_moves_in is not PLACE] if texts else []
        )
        for unit in (unit for each in waiting for unit in each.units()):
            members: _Members = []
            for pod_set in unit.pod_sets:
                if (text := texts.pop(pod_set.key, None)) is not None:
                    self.write(pod_set.who.pod)
                    if record := from_annotation(_Record, text):
                        members.append((pod_set, record))
            if members:
                yield unit, members

    def _if_enough(
        self, unit: Unit, members: _Members, rows: dict[_Record, Row]
    ) -> list[RecordedSeats]:
        nodes = self._core.ledger.nodes
        found = ((each, rows.get(record) or nodes.get(record.node)) for each, record in members)
        seats = [(pod_set, row) for pod_set, row in found if row is not None]
        lacking = Counter(unit.minimum_by_name) - Counter(each.name for each, _ in seats)
        return [(unit, seats)] if len(seats) >= unit.needed and not lacking else []

    def _find_rows(self, together: dict[_Record, list[Applicant]]) -> dict[_Record, Row]:
        """Match records to rows by seating their pods on trial. Call it in a transaction."""
        groups = self._groups.by_key()
        untaken = {group: self._untaken(group) for group in groups.values() if together}
        rows = {}
        for record, pods in sorted(together.items(), key=lambda each: each[0].serial):
            if (group := groups.get(record.group)) is None:
                if (row := self._core.ledger.nodes.get(record.node)) is not None:
                    self._try_all(pods, row)
            elif (row := group.recalled.get(record.serial)) and self._try_all(pods, row):
                rows[record] = row
            elif (row := self._try_fullest(pods, untaken[group])) is not None:
                rows[record] = untaken[group].pop(row.index)
                self._groups.recall(group, record.serial, row)
        return rows

    def _untaken(self, group: NodeGroupState) -> dict[int, Row]:
        """Return by index the rows that no record has taken, first those that have arrived."""
        nodes = self._core.ledger.nodes
        starting = {new.name for new in group.coming.values()}
        arrived = filter(None, (nodes.get(name) for name in group.nodes if name not in starting))
        coming = (new.row for new in group.coming.values() if new.phase is NodePhase.ORDERED)
        taken = set(group.recalled.values())
        return {row.index: row for row in (*arrived, *coming) if row not in taken}

    def _try_fullest(self, pods: list[Applicant], rows: dict[int, Row]) -> Row | None:
        """Seat the pods on the fullest row that takes all, leaving emptier ones to larger loads."""
        asked: Counter[str] = Counter()
        for who in pods:
            asked.update(self._core.placer.profile(who.shape).checked(who.shape))
        columns, roomy = self._core.ledger.columns, np.fromiter(rows, np.int64)
        for name, amount in asked.items():
            roomy = roomy[columns[name].free_soon[roomy] >= amount]
        in_turn = roomy[np.argsort(columns[CPU].free_soon[roomy], kind="stable")].tolist()
        return next((rows[n] for n in in_turn if self._try_all(pods, rows[n])), None)

    def _try_all(self, pods: list[Applicant], row: Row) -> bool:
        placer = self._core.placer
        with self._core.ledger.transaction() as transaction:
            for who in pods:
                if (spot := spot_again(placer, NEW_NODE, who, row, ANYWHERE)) is None:
                    return False
                placer.hold(who, spot, TRIAL, who.pod.ref)
            transaction.keep()
        return True

    def _patch(self, current: Pod | Reservation) -> Json | None:
        row = self._row_of(current.metadata.uid)
        text = None if row is None else self._record_of(row)
        is_bound = isinstance(current, Pod) and current.spec.node_name
        if is_bound or current.metadata.annotations.get(SHARE) == text:
            return None
        return {"metadata": {"annotations": {SHARE: text}}}

    def _record_of(self, row: Row) -> str:
        new = self._groups.coming(row)
        record = _Record("", new.group.key, self._groups.serial(new)) if new else _Record(row.name)
        return msgspec.json.encode(record).decode()


def _bearer(pod: Pod) -> Ref:
    """The object that bears the pod's record: the pod, or the Reservation that it stands in for."""
    meta = pod.metadata
    is_stand_in = STAND_IN in meta.annotations
    return Ref(Reservation.KIND, "", meta.name, meta.uid) if is_stand_in else pod.ref
