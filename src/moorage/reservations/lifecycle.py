"""Takes each Reservation from Pending to its end.

The ledger follows the objects at once, as a shadow that never steps needs. Decisions wait for
`step`, when all that arrived together has been seen.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from moorage.cluster.work import WORK_PER_STEP
from moorage.feature import Blocked, Core
from moorage.holds.policy import RESERVATION
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.policy import PriorityClass
from moorage.kube.reservation import IGNORED, STAND_IN, Reservation
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.applicant import Applicant
from moorage.reservations.config import ReservationArgs, ReservationConfig
from moorage.reservations.garbage import GarbageCollector
from moorage.reservations.holds import ReservationHolds, lacks_devices, size_of
from moorage.reservations.matching.access import ReservationAccess
from moorage.reservations.matching.directory import Directory
from moorage.reservations.matching.owners import UnboundPods
from moorage.reservations.pending import Pending
from moorage.reservations.spec import Spec, given_annotations, read_spec
from moorage.reservations.state import Ending, ReservationState, reservation_around
from moorage.reservations.status import ReservationStatusWriter


class Reservations:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._store = store = core.cluster.store
        self._config = ReservationConfig(core)
        self._states: dict[str, ReservationState] = {}
        """By UID."""
        self._on_nodes: dict[str, dict[ReservationState, None]] = {}
        self._unreviewed: dict[ReservationState, None] = {}
        self._unbound = UnboundPods()
        self._directory = Directory()
        self._holds = ReservationHolds(core, self._directory)
        self._status_writer = ReservationStatusWriter(core.cluster)
        self._pending = Pending(core, self._holds, self._status_writer, self._on_placed)
        self._garbage = GarbageCollector(core.cluster)
        keeper = ReservationAccess(core.placer, self._directory)
        core.access.register(RESERVATION, keeper)
        core.access.remarkers.append(keeper.remarks)
        store[Pod].listen(self._on_pod)
        core.restorers.append(self._restore)

    @property
    def is_busy(self) -> bool:
        return bool(self._unreviewed or self._holds.opened) or self._pending.is_busy

    def _restore(self) -> None:
        store = self._store
        store[Reservation].listen(self._on_reservation)
        store[Node].listen(self._on_node)
        for type_ in (PriorityClass, LimitRange, RuntimeClass):
            store[type_].listen(self._on_defaults)
        self._core.ledger.occupant_listeners.append(self._on_occupant)
        self._core.ledger.node_listeners.append(self._on_row)
        for reservation in store[Reservation]:
            self._on_reservation(None, reservation)

    def start(self) -> None:
        for state in self._states.values():
            if state.is_ours and state.hold is None and not state.is_over:
                self._pending.resume(state)
                if state.hold is None and state.is_single_use:
                    self._recall_use(state)
            elif state.hold is not None and self._holds.claimants(state):
                # A gang that was cut short is placed before the first review.
                ending = self._ending(state)
                if ending is not None and ending.phase == "Succeeded":
                    self._end(state, ending)

    def _recall_use(self, state: ReservationState) -> None:
        """Its member was bound just before a crash, and its room is not to be had again."""
        if member := next(iter(self._holds.claimants(state)), None):
            state.size, state.node_name = size_of(state), member.spec.node_name
            self._on_placed(state)

    def step(self) -> None:
        # A review costs far less than a placement, and each placement may lead to two.
        for state in list(islice(self._unreviewed, 4 * WORK_PER_STEP)):
            self._review(state)
            self._unreviewed.pop(state, None)
        if not self._unreviewed:
            self._pending.step()
        if self._holds.opened:
            self._wake_owners()

    def blocked(self) -> Iterator[Blocked]:
        return self._pending.blocked()

    def _wake_owners(self) -> None:
        opened, self._holds.opened = self._holds.opened, {}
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
            return
        if state.ending is None and (ending := self._ending(state)) is not None:
            self._end(state, ending)
        if state.hold is not None and lacks_devices(state.hold):
            self._holds.renew(state)
        elif state.hold is not None:
            self._holds.gather(state)
        if not state.is_ours:
            return
        if state.hold is not None:
            self._status_writer.mark_members(state)
            self._look_for_overrun(state, state.hold)
        elif state.ending is None:
            self._pending.add(state)
        self._status_writer.report(state)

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
        self._holds.release(state)

    def _look_for_overrun(self, state: ReservationState, hold: Hold) -> None:
        row, idle = hold.row, hold.charged.soon
        lost = [
            name
            for name in hold.shape.requests
            if idle.get(name) and row.soon[name] > row.capacity.get(name, 0)
        ]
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
            self._unreviewed.pop(state, None)
            return
        if old is None:
            state = self._states[new.metadata.uid] = ReservationState(new, *self._read(new))
            self._pending.gangs.add(state)
            self._set_expiry(state)
        else:
            state = self._states[new.metadata.uid]
            state.reservation = new
        if new.is_final:
            if old is None or not old.is_final:
                self._end(state, state.ending)
        elif state.ending is None:
            if old is not None and _differ(old, new):
                self._reread(state)
            self._holds.follow_status(state)
            if state.hold is not None:
                self._pending.remove(state)
        self._list(state)
        self._unreviewed[state] = None

    def _read(self, reservation: Reservation) -> tuple[Spec, ReservationArgs, bool]:
        core = self._core
        spec = read_spec(reservation, core.cluster)
        is_our_move = spec.is_move and "descheduling" in core.settings.features
        is_ours = is_our_move or core.serves(spec.scheduler_name)
        return spec, self._config.of(spec.scheduler_name), is_ours

    def _reread(self, state: ReservationState) -> None:
        self._pending.remove(state)
        self._pending.gangs.remove(state)
        state.spec, state.args, state.is_ours = self._read(state.reservation)
        self._pending.gangs.add(state)
        self._set_expiry(state)
        if state.hold is not None:
            self._holds.renew(state)
        self._unreviewed[state] = None

    def _set_expiry(self, state: ReservationState) -> None:
        expiry, review = state.spec.expiry, partial(self._unreviewed.setdefault, state)
        state.set_timer(self._core.cluster.clock.at(expiry.at, review) if expiry else None)

    def _on_placed(self, state: ReservationState) -> None:
        self._list(state)
        self._unreviewed[state] = None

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

    def _on_defaults(self, old: object, new: object) -> None:
        for state in self._states.values():
            is_pending = state.hold is None and not state.is_over
            if is_pending and read_spec(state.reservation, self._core.cluster) != state.spec:
                self._reread(state)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is None:
            self._unreviewed.update(self._on_nodes.get(old.metadata.name, {}))

    def _on_row(self, row: Row) -> None:
        for state in self._on_nodes.get(row.name, ()):
            if state.hold is not None:
                self._unreviewed[state] = None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        named = self._holds.note_pod(old, new)
        if new is not None and not new.spec.node_name:
            self._unbound.put(new)
            return
        if old is not None and not old.spec.node_name:
            self._unbound.drop(old.metadata.uid)
        if new is None or not self._states:
            return
        if (state := self._states.get(named)) is not None and state.hold is not None:
            if (
                old is None
                or not old.spec.node_name
                or old.metadata.annotations != new.metadata.annotations
            ):
                self._on_member(state, new)
        elif old is None or not old.spec.node_name or old.metadata.labels != new.metadata.labels:
            self._pending.note_bound(new)
            self._review_around(self._core.ledger.pods.get(new.metadata.uid))

    def _on_member(self, state: ReservationState, pod: Pod) -> None:
        if reservation_around(self._core.ledger.pods.get(pod.metadata.uid)) is None:
            self._holds.gather(state)
        self._unreviewed[state] = None
        if state.is_single_use:
            state.was_used = self._holds.use_on_record(state)

    def _review_around(self, occupant: Occupant | None) -> None:
        if (hold := reservation_around(occupant)) and (state := self._states.get(hold.owner.uid)):
            self._unreviewed[state] = None

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        left, entered = before.inside if before else None, occupant.inside
        is_bound = type(occupant) is PlacedPod and bool(occupant.pod.spec.node_name)
        if left is None and entered is None:
            if is_bound and before is None and occupant.pod.metadata.labels.get(IGNORED) != "true":
                self._on_row(occupant.row)
            return
        for hold in (reservation_around(entered), reservation_around(left)):
            state = self._states.get(hold.owner.uid) if hold else None
            if state is not None and state.hold is not None:
                self._directory.note_use(state)
                if is_bound:
                    self._unreviewed[state] = None


def _differ(old: Reservation, new: Reservation) -> bool:
    before, after = old.metadata, new.metadata
    return (
        old.spec != new.spec
        or before.labels != after.labels
        or given_annotations(before) != given_annotations(after)
        or before.deletion_timestamp != after.deletion_timestamp
    )
