"""Takes each Reservation from Pending to its end.

The ledger follows the objects at once, as a shadow that never steps needs. Decisions wait for
`step`, when all that arrived together has been seen.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from moorage.feature import WORK_PER_STEP, Blocked, Core
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.policy import PriorityClass
from moorage.kube.reservation import IGNORED, STAND_IN, Reservation
from moorage.ledger.claims import Claim, Hold, HoldKind, PodClaim, Standing
from moorage.ledger.nodes import Presence, Row
from moorage.placement.applicant import Applicant
from moorage.reservations.booking import Booking, Ending, reservation_around
from moorage.reservations.config import Args, Config
from moorage.reservations.directory import Directory
from moorage.reservations.garbage import GarbageCollector
from moorage.reservations.holds import Holds, lacks_devices, size_of
from moorage.reservations.keeper import Keeper
from moorage.reservations.owners import UnboundPods
from moorage.reservations.pending import Pending
from moorage.reservations.spec import Spec, given_annotations, read_spec
from moorage.reservations.status import StatusWriter


class Reservations:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._store = store = core.cluster.store
        self._config = Config(core)
        self._bookings: dict[str, Booking] = {}
        """By UID."""
        self._on_nodes: dict[str, dict[Booking, None]] = {}
        self._unreviewed: dict[Booking, None] = {}
        self._unbound = UnboundPods()
        self._directory = Directory()
        self._holds = Holds(core, self._directory)
        self._status_writer = StatusWriter(core.cluster)
        self._pending = Pending(core, self._holds, self._status_writer, self._on_placed)
        self._garbage = GarbageCollector(core.cluster)
        keeper = Keeper(core.placer, self._directory)
        core.offers.register(HoldKind.RESERVATION, keeper)
        core.offers.remarkers.append(keeper.remarks)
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
        self._core.ledger.claim_listeners.append(self._on_claim)
        self._core.ledger.node_listeners.append(self._on_row)
        for reservation in store[Reservation]:
            self._on_reservation(None, reservation)

    def start(self) -> None:
        for booking in self._bookings.values():
            if booking.is_ours and booking.hold is None and not booking.is_over:
                self._pending.resume(booking)
                if booking.hold is None and booking.is_single_use:
                    self._recall_use(booking)
            elif booking.hold is not None and self._holds.claimants(booking):
                # A gang that was cut short is placed before the first review.
                ending = self._ending(booking)
                if ending is not None and ending.phase == "Succeeded":
                    self._end(booking, ending)

    def _recall_use(self, booking: Booking) -> None:
        """Its member was bound just before a crash, and its room is not to be had again."""
        if member := next(iter(self._holds.claimants(booking)), None):
            booking.size, booking.node_name = size_of(booking), member.spec.node_name
            self._on_placed(booking)

    def step(self) -> None:
        # A review costs far less than a placement, and each placement may lead to two.
        for booking in list(islice(self._unreviewed, 4 * WORK_PER_STEP)):
            self._review(booking)
            self._unreviewed.pop(booking, None)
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
            self._core.offers.changed(self._unbound.fitting(owner))

        def is_owner(who: Applicant) -> bool:
            if STAND_IN in who.pod.metadata.annotations:
                return False
            groups = self._directory.owned_by(who.pod)
            return any(owner in entries for each in groups for owner in each.owners)

        self._core.offers.changed_for_stand_ins(is_owner)

    def _review(self, booking: Booking) -> None:
        if booking.reservation.is_final:
            if booking.is_ours:
                self._garbage.watch(booking)
            return
        if booking.ending is None and (ending := self._ending(booking)) is not None:
            self._end(booking, ending)
        if booking.hold is not None and lacks_devices(booking.hold):
            self._holds.renew(booking)
        elif booking.hold is not None:
            self._holds.gather(booking)
        if not booking.is_ours:
            return
        if booking.hold is not None:
            self._status_writer.mark_members(booking)
            self._look_for_overrun(booking, booking.hold)
        elif booking.ending is None:
            self._pending.add(booking)
        self._status_writer.report(booking)

    def _ending(self, booking: Booking) -> Ending | None:
        node, expiry = booking.node_name, booking.spec.expiry
        if node and booking.is_single_use:
            use = booking.was_used or self._holds.use_on_record(booking)
            if use is not None or booking.reservation.status.current_owners:
                return Ending("Succeeded", "Succeeded", "", use)
        if expiry is not None and expiry.at <= self._core.cluster.clock.now:
            return Ending("Failed", "Expired", expiry.message, booking.use())
        if node and booking.is_ours and self._store[Node].get(node) is None:
            return Ending("Failed", "Expired", f"its node {node} was deleted", booking.use())
        return None

    def _end(self, booking: Booking, ending: Ending | None) -> None:
        booking.ending = ending
        booking.set_timer(None)
        self._pending.remove(booking)
        self._holds.release(booking)

    def _look_for_overrun(self, booking: Booking, hold: Hold) -> None:
        row, idle = hold.row, hold.charged.soon
        lost = [
            name
            for name in hold.shape.requests
            if idle.get(name) and row.soon[name] > row.capacity.get(name, 0)
        ]
        was_overrun = booking.is_overrun
        booking.is_overrun = bool(lost) and row.presence is Presence.PRESENT
        if booking.is_overrun and not was_overrun:
            message = f"node {row.name} no longer has all the {' and '.join(lost)} that is reserved"
            self._status_writer.warn(booking, "ReservedRoomTaken", message)

    def _on_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        if new is None:
            assert old is not None
            booking = self._bookings.pop(old.metadata.uid)
            self._end(booking, None)
            self._pending.gangs.remove(booking)
            self._unlist(booking)
            self._unreviewed.pop(booking, None)
            return
        if old is None:
            booking = self._bookings[new.metadata.uid] = Booking(new, *self._read(new))
            self._pending.gangs.add(booking)
            self._set_expiry(booking)
        else:
            booking = self._bookings[new.metadata.uid]
            booking.reservation = new
        if new.is_final:
            if old is None or not old.is_final:
                self._end(booking, booking.ending)
        elif booking.ending is None:
            if old is not None and _differ(old, new):
                self._reread(booking)
            self._holds.follow_status(booking)
            if booking.hold is not None:
                self._pending.remove(booking)
        self._list(booking)
        self._unreviewed[booking] = None

    def _read(self, reservation: Reservation) -> tuple[Spec, Args, bool]:
        core = self._core
        spec = read_spec(reservation, core.cluster)
        is_our_move = spec.is_move and "descheduling" in core.settings.features
        is_ours = is_our_move or core.serves(spec.scheduler_name)
        return spec, self._config.of(spec.scheduler_name), is_ours

    def _reread(self, booking: Booking) -> None:
        self._pending.remove(booking)
        self._pending.gangs.remove(booking)
        booking.spec, booking.args, booking.is_ours = self._read(booking.reservation)
        self._pending.gangs.add(booking)
        self._set_expiry(booking)
        if booking.hold is not None:
            self._holds.renew(booking)
        self._unreviewed[booking] = None

    def _set_expiry(self, booking: Booking) -> None:
        expiry, review = booking.spec.expiry, partial(self._unreviewed.setdefault, booking)
        booking.set_timer(self._core.cluster.clock.at(expiry.at, review) if expiry else None)

    def _on_placed(self, booking: Booking) -> None:
        self._list(booking)
        self._unreviewed[booking] = None

    def _list(self, booking: Booking) -> None:
        node = booking.node_name or booking.reservation.status.node_name
        if node != booking.listed_on:
            self._unlist(booking)
            if node:
                booking.listed_on = node
                self._on_nodes.setdefault(node, {})[booking] = None

    def _unlist(self, booking: Booking) -> None:
        if node := booking.listed_on:
            booking.listed_on = ""
            del self._on_nodes[node][booking]
            if not self._on_nodes[node]:
                del self._on_nodes[node]

    def _on_defaults(self, old: object, new: object) -> None:
        for booking in self._bookings.values():
            is_pending = booking.hold is None and not booking.is_over
            if is_pending and read_spec(booking.reservation, self._core.cluster) != booking.spec:
                self._reread(booking)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old is not None and new is None:
            self._unreviewed.update(self._on_nodes.get(old.metadata.name, {}))

    def _on_row(self, row: Row) -> None:
        for booking in self._on_nodes.get(row.name, ()):
            if booking.hold is not None:
                self._unreviewed[booking] = None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        named = self._holds.note_pod(old, new)
        if new is not None and not new.spec.node_name:
            self._unbound.put(new)
            return
        if old is not None and not old.spec.node_name:
            self._unbound.drop(old.metadata.uid)
        if new is None or not self._bookings:
            return
        if (booking := self._bookings.get(named)) is not None and booking.hold is not None:
            if (
                old is None
                or not old.spec.node_name
                or old.metadata.annotations != new.metadata.annotations
            ):
                self._on_member(booking, new)
        elif old is None or not old.spec.node_name or old.metadata.labels != new.metadata.labels:
            self._pending.note_bound(new)
            self._review_around(self._core.ledger.pods.get(new.metadata.uid))

    def _on_member(self, booking: Booking, pod: Pod) -> None:
        if reservation_around(self._core.ledger.pods.get(pod.metadata.uid)) is None:
            self._holds.gather(booking)
        self._unreviewed[booking] = None
        if booking.is_single_use:
            booking.was_used = self._holds.use_on_record(booking)

    def _review_around(self, claim: Claim | None) -> None:
        if (hold := reservation_around(claim)) and (booking := self._bookings.get(hold.owner.uid)):
            self._unreviewed[booking] = None

    def _on_claim(self, claim: Claim, before: Standing | None) -> None:
        left, entered = before.inside if before else None, claim.inside
        is_bound = type(claim) is PodClaim and bool(claim.pod.spec.node_name)
        if left is None and entered is None:
            if is_bound and before is None and claim.pod.metadata.labels.get(IGNORED) != "true":
                self._on_row(claim.row)
            return
        for hold in (reservation_around(entered), reservation_around(left)):
            booking = self._bookings.get(hold.owner.uid) if hold else None
            if booking is not None and booking.hold is not None:
                self._directory.note_use(booking)
                if is_bound:
                    self._unreviewed[booking] = None


def _differ(old: Reservation, new: Reservation) -> bool:
    before, after = old.metadata, new.metadata
    return (
        old.spec != new.spec
        or before.labels != after.labels
        or given_annotations(before) != given_annotations(after)
        or before.deletion_timestamp != after.deletion_timestamp
    )
