"""Keeps each reservation's hold on the ledger, with its members inside it."""

from collections.abc import Callable, Iterable, Mapping

from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded
from moorage.holds.policy import NEW_NODE, RESERVATION
from moorage.holds.restore import reopen
from moorage.kube.gpu import as_placed, recorded_devices
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.kube.requests import pod_requests
from moorage.kube.reservation import ALLOCATED, IGNORED, allocated_annotation, allocated_uid
from moorage.ledger.allocation import ClaimChoice
from moorage.ledger.columns import View
from moorage.ledger.gpus import pick_devices
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.ledger.shape import Shape
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, Unit
from moorage.reservations.matching.access import ReservationAccess
from moorage.reservations.matching.directory import Directory
from moorage.reservations.state import ReservationState, ReservationUse, reservation_around

OWN_HOLDS = Scope(takes=frozenset({NEW_NODE}))
"""A Reservation is a stranger to every hold but its share of an ordered node."""


class ReservationHolds(Holder[ReservationState]):
    """The holder of Available Reservations' room, which keeps their members inside it.

    A Reservation's record is its status. Nothing is evicted or ordered on the strength of that,
    so no task waits for it.
    """

    policy = RESERVATION

    def __init__(
        self,
        core: Core,
        directory: Directory,
        recorded: Callable[[], Iterable[Recorded[ReservationState]]],
        review: Callable[[ReservationState], object],
    ) -> None:
        self._core = core
        self._ledger = core.ledger
        self._directory = directory
        self._recorded = recorded
        self._review = review
        self._access = ReservationAccess(core.placer, directory)
        core.access.remarkers.append(self._access.remarks)
        self._claimants: dict[str, dict[str, Pod]] = {}
        """The bound pods, finished or not, that name each reservation. Both keys are UIDs."""
        self.opened: WorkQueue[ReservationState] = WorkQueue(core.cluster.clock)
        """Those that owners could not use before, and may now."""

    def access(self, who: Applicant) -> Access | None:
        return self._access.access(who)

    def recorded(self) -> Iterable[Recorded[ReservationState]]:
        return self._recorded()

    def changed(self, held: HoldSet[ReservationState], change: Change, by: Occupant | None) -> None:
        state = held.subject
        is_bound = type(by) is PlacedPod and bool(by.pod.spec.node_name)
        if change is Change.TAKEN or change is Change.RETURNED:
            self._directory.note_use(state)
            if is_bound:
                self._review(state)
        elif change is Change.DOUBTED:
            if by is None or (is_bound and by.pod.metadata.labels.get(IGNORED) != "true"):
                self._review(state)
        elif change is Change.RESTORED:
            self._adopt(state, held)

    def note_pod(self, old: Pod | None, new: Pod | None) -> str:
        """Return the UID of the reservation that the pod names, if it is bound."""
        if old is not None and (uid := _named_by(old)):
            del self._claimants[uid][old.metadata.uid]
            if not self._claimants[uid]:
                del self._claimants[uid]
        if new is not None and (uid := _named_by(new)):
            self._claimants.setdefault(uid, {})[new.metadata.uid] = new
            return uid
        return ""

    def claimants(self, state: ReservationState) -> list[Pod]:
        """Return the bound pods that name it and own it, or that owned it when they joined.

        Anybody can write the annotation, but only the scheduler writes `currentOwners`.
        """
        if not (named := self._claimants.get(state.ref.uid)):
            return []
        joined = {each.uid for each in state.reservation.status.current_owners}
        joined.update(each.pod.metadata.uid for each in state.placed_pods())
        return [
            pod
            for uid, pod in named.items()
            if uid in joined or any(owner.fits(pod) for owner in state.spec.owners)
        ]

    def use_on_record(self, state: ReservationState) -> ReservationUse | None:
        """Sum up the use by the pods on the Reservation's node that name it, finished or not.

        `None` if there are none.
        """
        members = []
        for pod in self.claimants(state):
            if pod.spec.node_name == state.node_name:
                placed = self._ledger.pods.get(pod.metadata.uid)
                members.append(
                    (pod, (placed.shape if placed else self._core.shapes.of(pod)).requests)
                )
        return state.use_by(members) if members else None

    def applicant(self, state: ReservationState) -> Applicant:
        pod, size = state.spec.stand_in, size_of(state)
        # A `pods` request caps the members. The stand-in itself takes one slot.
        asked = {name: amount for name, amount in size.items() if name != PODS}
        override = None if asked == pod_requests(pod.spec) else asked
        return Applicant(pod, self._core.shapes.of(pod, override), is_stand_in=True)

    def seat(self, state: ReservationState, pod_set: PodSet, spot: Spot) -> Hold:
        """Put a Reservation's room on the ledger. A transaction can undo that until `open`."""
        hold = self._core.holds.seat(RESERVATION, _unit(state, pod_set))(pod_set, spot)
        _apply_spec(state, hold)
        return hold

    def open(self, state: ReservationState, pod_set: PodSet, hold: Hold) -> None:
        unit = _unit(state, pod_set)
        self._adopt(state, self._core.holds.open(self, state, unit, [(pod_set, hold)]))

    def follow_status(self, state: ReservationState) -> bool:
        """Take in what an Available status says is booked. Return whether the hold must follow."""
        status = state.reservation.status
        if status.phase != "Available" or not status.node_name:
            return False
        booked = (status.node_name, status.allocatable or size_of(state))
        is_news = state.hold is None or booked != (state.node_name, state.size)
        state.node_name, state.size = booked
        return is_news

    def as_recorded(self, state: ReservationState) -> Recorded[ReservationState]:
        """Return a Reservation's room on its node, which is a fact and needs no check."""
        who, row = self.applicant(state), self._ledger.row(state.node_name)
        allocation = self._core.placer.allocate(who, row, View.BOTH, kept=None)
        if who.shape.wants_devices:
            allocation = allocation._replace(claims=self._claims(state, who, row))
        pod_set = PodSet(who)
        spot = Spot(row, allocation).with_minors(self._devices(state, who, row))
        return Recorded(state, _unit(state, pod_set), [(pod_set, spot)])

    def renew(self, state: ReservationState) -> None:
        """Make the hold agree with the spec, as it would after a restart."""
        who, row, old = self.applicant(state), self._ledger.row(state.node_name), state.hold
        if (
            state.held
            and old
            and old.row is row
            and old.shape is who.shape
            and not lacks_devices(old)
        ):
            old.pod = who.pod
            self._adopt(state, state.held)
            return
        with self._ledger.transaction() as transaction:
            reopen(self._core.holds, self, self.as_recorded(state))
            transaction.keep()

    def gather(self, state: ReservationState) -> None:
        """Put in a Reservation the pods on its node that name it, with the holds around them."""
        for placed in self.strays(state, state.node_name):
            self._ledger.put_inside([placed, *placed.around()][-1], state.hold)

    def strays(self, state: ReservationState, node_name: str) -> list[Occupant]:
        return [
            occupant
            for pod in self.claimants(state)
            if pod.spec.node_name == node_name
            and (occupant := self._ledger.pods.get(pod.metadata.uid)) is not None
            and reservation_around(occupant) is None
        ]

    def release(self, state: ReservationState) -> None:
        """End a Reservation's hold. The idle part returns to the node, and the members run on."""
        if (held := state.held) is None:
            return
        for placed in state.placed_pods():
            if not placed.pod.spec.node_name:
                self._core.binder.withdraw(placed.pod.metadata.uid, "reservation is not active")
        self._directory.remove(state)
        self.opened.discard(state)
        state.held = state.hold = None
        self._core.holds.release(held)

    def _adopt(self, state: ReservationState, held: HoldSet[ReservationState]) -> None:
        [hold], old = held, state.held
        state.size = size_of(state)
        state.held, state.hold, state.node_name = held, hold, hold.row.name
        _apply_spec(state, hold)
        hold.caps = caps_of(state, hold.shape)
        if old is not None and old is not held:
            self._core.holds.transfer(old, held)
        self.gather(state)
        self._directory.add(state)
        self.opened.add(state)

    def _devices(self, state: ReservationState, who: Applicant, row: Row) -> tuple[int, ...]:
        if (need := who.shape.gpu) is None or not row.minor_count:
            return ()
        old = state.hold
        named = recorded_devices(state.reservation.metadata.annotations)
        for known in (old.minors if old and old.row is row else (), named):
            if len(known) == need.devices and all(minor in row.gpus for minor in known):
                return tuple(sorted(known))
        with self._ledger.transaction():
            self._core.holds.take_off(state.held or ())
            members = self.strays(state, row.name)
            for member in members:
                self._ledger.remove(member)
            return pick_devices(row, need, View.BOTH, devices_of(members))

    def _claims(self, state: ReservationState, who: Applicant, row: Row) -> tuple[ClaimChoice, ...]:
        """Choose the devices of its members first, and those that it has held or booked."""
        members = [*self.strays(state, row.name), *(state.hold.within() if state.hold else ())]
        own = [*members, *(state.held or ()), *(state.booking or ())]
        with self._core.ahead.without(*filter(None, (state.booking,))):
            return self._core.devices.choose_around(who, row, own)


def _unit(state: ReservationState, pod_set: PodSet) -> Unit:
    return Unit(state.ref, (pod_set,), priority=pod_set.who.priority, scope=OWN_HOLDS)


def _apply_spec(state: ReservationState, hold: Hold) -> None:
    hold.annotations = allocated_annotation(state.ref)
    # A replacement that counted twice would spoil the spread of its siblings' places.
    hold.is_seen_when_taken = not state.spec.is_move


def size_of(state: ReservationState) -> Mapping[str, int]:
    if state.node_name:
        return state.size
    return state.reservation.status.allocatable or pod_requests(state.spec.stand_in.spec)


def devices_of(occupants: list[Occupant]) -> tuple[int, ...]:
    return tuple(minor for occupant in occupants for minor in occupant.minors)


def lacks_devices(hold: Hold) -> bool:
    """Whether the hold's node told of its GPUs only after the hold was made."""
    return bool(hold.shape.gpu and hold.row.minor_count and not hold.minors)


def _named_by(pod: Pod) -> str:
    annotations = pod.metadata.annotations
    return allocated_uid(annotations) if pod.spec.node_name and ALLOCATED in annotations else ""


def caps_of(state: ReservationState, shape: Shape) -> dict[str, int]:
    if not state.spec.is_restricted:
        return {}
    held = {name: amount for name, amount in shape.requests.items() if name != PODS}
    listed = map(as_placed, state.spec.restricted_to)
    caps = {name: held[name] for name in listed if name in held} or held
    if PODS in (size := size_of(state)):
        caps[PODS] = size[PODS]
    return {name: cap for name, cap in caps.items() if not state.args.ignores(name)}
