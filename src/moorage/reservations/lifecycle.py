"""Takes each Reservation from Pending to its end.

The ledger follows the objects at once, as a shadow that never steps needs. Decisions wait for
`step`, when all that arrived together has been seen.
"""

import logging
import math
from collections.abc import Iterator
from functools import partial

from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.feature import Core
from moorage.holds.hold_set import Recorded
from moorage.holds.soundness import overdrawn
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.policy import PriorityClass
from moorage.kube.reservation import STAND_IN, Reservation
from moorage.ledger.columns import View
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.placement.applicant import Applicant
from moorage.reservations.ahead.maintenance import Maintenance
from moorage.reservations.config import ReservationArgs, ReservationConfig
from moorage.reservations.garbage import GarbageCollector
from moorage.reservations.holds import ReservationHolds, lacks_devices, size_of
from moorage.reservations.matching.directory import Directory
from moorage.reservations.matching.owners import UnboundPods
from moorage.reservations.pending import Pending
from moorage.reservations.spec import Spec, given_annotations, read_spec
from moorage.reservations.state import Ending, ReservationState, ReservationUse, reservation_around
from moorage.reservations.status import ReservationStatusWriter
from moorage.reservations.turn import Party

_log = logging.getLogger("moorage")


class Reservations:
    """The feature that books room on a node for the pods that own a Reservation."""

    kinds = ()

    def __init__(self, core: Core) -> None:
        self._core = core
        self._store = store = core.cluster.store
        self._config = ReservationConfig(core)
        self._states: dict[str, ReservationState] = {}
        """By UID."""
        self._on_nodes: dict[str, dict[ReservationState, None]] = {}
        self._unreviewed: WorkQueue[ReservationState] = WorkQueue(core.cluster.clock)
        self._unbound = UnboundPods()
        self._unechoed: dict[str, tuple[ReservationState, ReservationUse]] = {}
        """By UID, the members of single-use ones that are bound, but not yet seen to be."""
        self._directory = Directory()
        self._holds = ReservationHolds(core, self._directory, self._recorded, self._unreviewed.add)
        self._status_writer = ReservationStatusWriter(core.cluster)
        self._pending = Pending(
            core, self._holds, self._status_writer, self._on_placed, self._unreviewed
        )
        self._bookings = self._pending.bookings
        self._garbage = GarbageCollector(core.cluster)
        core.holds.register(self._holds)
        Maintenance(core)
        core.ends.of_stand_ins.append(self._latest_end)
        store[Pod].listen(self._on_pod)
        core.binder.on_bound.append(self._on_bound)

    @property
    def is_busy(self) -> bool:
        return bool(self._unreviewed or self._holds.opened) or self._pending.is_busy

    def load(self) -> None:
        store = self._store
        store[Reservation].listen(self._on_reservation)
        store[Node].listen(self._on_node)
        for type_ in (PriorityClass, LimitRange, RuntimeClass):
            store[type_].listen(self._on_defaults)
        self._core.cluster.templates.listeners.append(self._on_defaults)
        for reservation in store[Reservation]:
            self._unreviewed.add(self._add(reservation))

    def _recorded(self) -> Iterator[Recorded[ReservationState]]:
        """Yield the Available ones. Then take up what was decided but never reached a status."""
        live = [each for each in self._states.values() if not each.is_over]
        for state in live:
            if self._holds.follow_status(state):
                yield self._holds.as_recorded(state)
        for state in live:
            if state.is_ours and state.hold is None:
                self._pending.resume(state)
                if state.hold is None and state.is_single_use:
                    self._recall_use(state)
            if (ending := self._ending(state)) is not None:
                # An earlier process may have given its room to a hold that is restored next. And
                # a gang that was cut short is placed before the first review.
                is_used_up = ending.phase == "Succeeded" and self._holds.claimants(state)
                if state.hold is not None or is_used_up:
                    self._end(state, ending)
            elif state.is_ours and state.hold is None:
                self._pending.add(state)
        for state in live:
            if not state.is_over:
                self._follow_booking(state)
        for state in self._states.values():
            self._list(state)

    def _follow_booking(self, state: ReservationState) -> None:
        self._bookings.follow_status(state)
        if state.booking is not None:
            self._pending.remove(state)

    def _latest_end(self, stand_in: Pod) -> float | None:
        """A move's Reservation expires, but the pod that it is for stays."""
        if (state := self._states.get(stand_in.metadata.uid)) is None:
            return None
        return math.inf if state.spec.is_move else state.spec.span.until

    def _recall_use(self, state: ReservationState) -> None:
        """Count a Reservation as placed on its member's node, which its status never said.

        Its member was bound just before a crash, and its room is not to be had again.
        """
        if member := next(iter(self._holds.claimants(state)), None):
            state.size, state.node_name = size_of(state), member.spec.node_name
            self._on_placed(state)

    def step(self) -> None:
        # A review costs far less than a placement, and each placement may lead to two.
        for state in self._unreviewed.take(4 * WORK_PER_STEP):
            self._review(state)
            self._unreviewed.discard(state)
            if state.booking is not None and state.is_ours:
                self._unreviewed.add_at(state.booking_due, state, awaited=True)
        if not self._unreviewed:
            self._pending.step()
        if self._holds.opened:
            self._wake_owners()

    def waiting(self) -> Iterator[Party]:
        return self._pending.parties()

    def _wake_owners(self) -> None:
        opened = self._holds.opened.take()
        entries = dict.fromkeys(owner for each in opened for owner in each.spec.owners)
        for owner in entries:
            self._core.access.changed(self._unbound.fitting(owner))

        def is_owner(who: Applicant) -> bool:
            if STAND_IN in who.pod.metadata.annotations:
                return False
            groups = self._directory.owned_by(who.pod)
            return any(owner in entries for each in groups for owner in each.owners)

        self._core.access.changed_for_stand_ins(is_owner)

    def _review(self, state: ReservationState) -> None:
        if state.reservation.is_final:
            if state.is_ours:
                self._garbage.watch(state)
                self._pending.nominations.erase_if_stale(state)
            return
        if state.ending is None and (ending := self._ending(state)) is not None:
            self._end(state, ending)
        if state.booking is not None and state.is_ours:
            state.booking_due = self._bookings.review(state)
        if state.hold is not None and lacks_devices(state.hold):
            self._holds.renew(state)
        elif state.hold is not None:
            self._holds.gather(state)
        if not state.is_ours:
            return
        if state.hold is not None:
            self._status_writer.mark_members(state)
            self._look_for_overrun(state, state.hold)
        elif state.ending is None and state.booking is None:
            self._pending.add(state)
        self._status_writer.report(state)
        self._pending.nominations.erase_if_stale(state)

    def _ending(self, state: ReservationState) -> Ending | None:
        node, expiry = state.node_name, state.spec.expiry
        if node and state.is_single_use:
            use = state.was_used or self._holds.use_on_record(state)
            if use is not None or state.reservation.status.current_owners:
                return Ending("Succeeded", "Succeeded", "", use)
        if expiry is not None and expiry.at <= self._core.cluster.clock.now:
            return Ending("Failed", "Expired", expiry.message, state.use())
        if node and state.is_ours and self._store[Node].get(node) is None:
            return Ending("Failed", "Expired", f"its node {node} was deleted", state.use())
        return None

    def _end(self, state: ReservationState, ending: Ending | None) -> None:
        state.ending = ending
        state.set_timer(None)
        self._pending.remove(state)
        self._bookings.release(state)
        self._holds.release(state)

    def _look_for_overrun(self, state: ReservationState, hold: Hold) -> None:
        row, lost = hold.row, overdrawn(hold, View.SOON)
        lost = [name for name in hold.shape.requests if name in lost]
        if self._core.devices.is_in_doubt(hold):
            lost.append("devices")
        was_overrun = state.is_overrun
        state.is_overrun = bool(lost) and row.presence is Presence.PRESENT
        if state.is_overrun and not was_overrun:
            message = f"node {row.name} no longer has all the {' and '.join(lost)} that is reserved"
            self._status_writer.warn(state, "ReservedRoomTaken", message)

    def _on_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        if new is None:
            assert old is not None
            state = self._states.pop(old.metadata.uid)
            self._end(state, None)
            self._pending.gangs.remove(state)
            self._unlist(state)
            self._unreviewed.discard(state)
            return
        state = self._add(new) if old is None else self._states[new.metadata.uid]
        state.reservation = new
        if new.is_final:
            if old is None or not old.is_final:
                self._end(state, state.ending)
        elif state.ending is None:
            if old is not None and _differ(old, new):
                self._reread(state)
            if self._holds.follow_status(state):
                self._holds.renew(state)
            if state.hold is not None:
                self._pending.remove(state)
                self._bookings.release(state)
            elif old is None or not state.is_ours:
                self._follow_booking(state)
        self._list(state)
        self._unreviewed.add(state)

    def _add(self, reservation: Reservation) -> ReservationState:
        state = ReservationState(reservation, *self._read(reservation))
        self._states[reservation.metadata.uid] = state
        self._pending.gangs.add(state)
        if not reservation.is_final:
            self._set_expiry(state)
        return state

    def _read(self, reservation: Reservation) -> tuple[Spec, ReservationArgs, bool]:
        core = self._core
        spec = read_spec(reservation, core.cluster)
        is_our_move = spec.is_move and (
            core.mover is not None or "descheduling" in core.settings.features
        )
        is_ours = is_our_move or core.serves(spec.scheduler_name)
        return spec, self._config.of(spec.scheduler_name), is_ours

    def _reread(self, state: ReservationState) -> None:
        self._pending.remove(state)
        self._pending.gangs.remove(state)
        before = state.spec
        state.spec, state.args, state.is_ours = self._read(state.reservation)
        if state.booking is not None and state.spec.invalid:
            self._status_writer.warn(state, "FailedScheduling", state.spec.invalid)
            state.spec = before
        self._bookings.follow_spec(state)
        self._pending.gangs.add(state)
        self._set_expiry(state)
        if state.hold is not None:
            self._holds.renew(state)
            is_timed = state.spec.starts_at is not None or self._core.ahead.on(state.hold.row)
            if is_timed and before.span != state.spec.span:
                self._core.ledger.announce(state.hold.row)
        self._unreviewed.add(state)

    def _set_expiry(self, state: ReservationState) -> None:
        expiry, review = state.spec.expiry, partial(self._unreviewed.add, state)
        state.set_timer(self._core.cluster.clock.at(expiry.at, review) if expiry else None)
        if expiry and expiry.warning and state.is_ours:
            _log.warning("Reservation %s: %s", state.ref, expiry.warning)

    def _on_placed(self, state: ReservationState) -> None:
        self._list(state)
        self._unreviewed.add(state)

    def _list(self, state: ReservationState) -> None:
        node = state.node_name or state.reservation.status.node_name
        if node != state.listed_on:
            self._unlist(state)
            if node:
                state.listed_on = node
                self._on_nodes.setdefault(node, {})[state] = None

    def _unlist(self, state: ReservationState) -> None:
        if node := state.listed_on:
            state.listed_on = ""
            del self._on_nodes[node][state]
            if not self._on_nodes[node]:
                del self._on_nodes[node]

    def _on_defaults(self, *_: object) -> None:
        for state in self._states.values():
            is_pending = state.hold is None and state.booking is None and not state.is_over
            if is_pending and read_spec(state.reservation, self._core.cluster) != state.spec:
                self._reread(state)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is None:
            self._unreviewed.add_all(self._on_nodes.get(old.metadata.name, {}))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        named = self._holds.note_pod(old, new)
        if new is not None and not new.spec.node_name:
            self._unbound.put(new)
            return
        if old is not None and not old.spec.node_name:
            self._unbound.drop(old.metadata.uid)
            if (unechoed := self._unechoed.pop(old.metadata.uid, None)) and new is None:
                # A watch that lists again never tells that the pod was bound.
                self._note_use(*unechoed)
        if new is None or not self._states:
            return
        if (state := self._states.get(named)) is not None and state.hold is not None:
            if (
                old is None
                or not old.spec.node_name
                or old.metadata.annotations != new.metadata.annotations
                or old.metadata.labels != new.metadata.labels
            ):
                self._on_member(state, new)
        elif old is None or not old.spec.node_name or old.metadata.labels != new.metadata.labels:
            self._pending.note_bound(new)
            self._review_around(self._core.ledger.pods.get(new.metadata.uid))

    def _on_bound(self, placed: PlacedPod) -> None:
        hold = reservation_around(placed) if self._states else None
        state = self._states.get(hold.owner.uid) if hold else None
        if state is not None and state.is_single_use and not placed.pod.spec.node_name:
            use = state.use_by([(placed.pod, placed.shape.requests)])
            self._unechoed[placed.pod.metadata.uid] = state, use

    def _note_use(self, state: ReservationState, use: ReservationUse) -> None:
        if state.ref.uid in self._states:
            state.was_used = use
            self._unreviewed.add(state)

    def _on_member(self, state: ReservationState, pod: Pod) -> None:
        if reservation_around(self._core.ledger.pods.get(pod.metadata.uid)) is None:
            self._holds.gather(state)
        self._unreviewed.add(state)
        if state.is_single_use:
            state.was_used = self._holds.use_on_record(state) or state.was_used

    def _review_around(self, occupant: Occupant | None) -> None:
        if (hold := reservation_around(occupant)) and (state := self._states.get(hold.owner.uid)):
            self._unreviewed.add(state)


def _differ(old: Reservation, new: Reservation) -> bool:
    before, after = old.metadata, new.metadata
    return (
        old.spec != new.spec
        or before.labels != after.labels
        or given_annotations(before) != given_annotations(after)
        or before.deletion_timestamp != after.deletion_timestamp
    )
