"""Keeps each reservation's hold on the ledger, with its members inside it."""

from collections.abc import Collection, Mapping

from moorage.feature import Core
from moorage.holds.policy import RESERVATION
from moorage.kube.gpu import as_placed, recorded_devices
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.kube.requests import pod_requests
from moorage.kube.reservation import ALLOCATED, allocated_annotation, allocated_uid
from moorage.ledger.columns import View
from moorage.ledger.devices import pick_devices
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.reservations.matching.directory import Directory
from moorage.reservations.state import ReservationState, Use, reservation_around


class ReservationHolds:
    def __init__(self, core: Core, directory: Directory) -> None:
        self._core = core
        self._ledger = core.ledger
        self._directory = directory
        self._claimants: dict[str, dict[str, Pod]] = {}
        """The bound pods, finished or not, that name each reservation. Both keys are UIDs."""
        self.opened: dict[ReservationState, None] = {}
        """Those that owners could not use before, and may now."""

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

    def claimants(self, state: ReservationState) -> Collection[Pod]:
        return self._claimants.get(state.ref.uid, {}).values()

    def use_on_record(self, state: ReservationState) -> Use | None:
        """By the pods on its node that name it, finished or not; `None` if there are none."""
        members = []
        for pod in self.claimants(state):
            if pod.spec.node_name == state.node_name:
                occupant = self._ledger.pods.get(pod.metadata.uid)
                members.append(
                    (pod, (occupant.shape if occupant else self._core.shapes.of(pod)).requests)
                )
        return state.use_by(members) if members else None

    def applicant(self, state: ReservationState) -> Applicant:
        pod, size = state.spec.stand_in, size_of(state)
        # A `pods` request caps the members. The stand-in itself takes one slot.
        asked = {name: amount for name, amount in size.items() if name != PODS}
        override = None if asked == pod_requests(pod.spec) else asked
        return Applicant(pod, self._core.shapes.of(pod, override), is_stand_in=True)

    def new_hold(self, state: ReservationState, who: Applicant, spot: Spot) -> Hold:
        """It is only on the ledger, where a transaction can undo it, until `open` is called."""
        hold = Hold(
            *(who.pod, who.shape, spot.row, spot.devices),
            policy=RESERVATION,
            owner=state.ref,
            priority=who.priority,
            annotations=allocated_annotation(state.ref),
        )
        # A replacement that counted twice would spoil the spread of its siblings' places.
        hold.is_seen_when_taken = not state.spec.is_move
        self._ledger.add(hold, Standing(inside=spot.inside))
        return hold

    def open(self, state: ReservationState, hold: Hold) -> None:
        state.size = size_of(state)
        state.hold, state.node_name = hold, hold.row.name
        hold.caps = caps_of(state, hold.shape)
        self.gather(state)
        self._directory.add(state)
        self.opened[state] = None

    def follow_status(self, state: ReservationState) -> None:
        """Hold what an Available reservation says is booked, with no check: it is a fact."""
        status = state.reservation.status
        if status.phase != "Available" or not status.node_name:
            return
        size = status.allocatable or size_of(state)
        if state.hold is None or (status.node_name, size) != (state.node_name, state.size):
            state.node_name, state.size = status.node_name, size
            self.renew(state)

    def renew(self, state: ReservationState) -> None:
        """Make the hold agree with the spec, as it would after a restart."""
        who, row, old = self.applicant(state), self._ledger.row(state.node_name), state.hold
        if old and old.row is row and old.shape is who.shape and not lacks_devices(old):
            old.pod = who.pod
            self.open(state, old)
            return
        members = list(old.members) if old and old.row is row else []
        with self._ledger.transaction() as transaction:
            if old is not None:
                self._ledger.remove(old)
            hold = self.new_hold(state, who, Spot(row, self._devices(state, who, row)))
            for member in members:
                self._ledger.put_inside(member, hold)
            state.hold = hold
            transaction.keep()
        self.open(state, hold)

    def gather(self, state: ReservationState) -> None:
        """Put inside it the pods on its node that name it, with any holds that they lie in."""
        for occupant in self.strays(state, state.node_name):
            self._ledger.put_inside([occupant, *occupant.around()][-1], state.hold)

    def strays(self, state: ReservationState, node_name: str) -> list[Occupant]:
        return [
            occupant
            for pod in self.claimants(state)
            if pod.spec.node_name == node_name
            and (occupant := self._ledger.pods.get(pod.metadata.uid)) is not None
            and reservation_around(occupant) is None
        ]

    def release(self, state: ReservationState) -> None:
        """The idle part returns to the node, and the members run on as ordinary pods."""
        if (hold := state.hold) is None:
            return
        for occupant in state.placed_pods():
            if not occupant.pod.spec.node_name:
                self._core.binder.withdraw(occupant.pod.metadata.uid, "reservation is not active")
        self._directory.remove(state)
        self.opened.pop(state, None)
        state.hold = None
        self._ledger.remove(hold)

    def _devices(self, state: ReservationState, who: Applicant, row: Row) -> tuple[int, ...]:
        if (need := who.shape.gpu) is None or not row.devices:
            return ()
        old = state.hold
        named = recorded_devices(state.reservation.metadata.annotations)
        for known in (old.devices if old and old.row is row else (), named):
            if len(known) == need.devices and all(0 <= minor < row.devices for minor in known):
                return tuple(sorted(known))
        members = self.strays(state, row.name)
        with self._ledger.transaction():
            for member in members:
                self._ledger.remove(member)
            return pick_devices(row, need, View.BOTH, devices_of(members))


def size_of(state: ReservationState) -> Mapping[str, int]:
    if state.node_name:
        return state.size
    return state.reservation.status.allocatable or pod_requests(state.spec.stand_in.spec)


def devices_of(occupants: list[Occupant]) -> tuple[int, ...]:
    return tuple(minor for occupant in occupants for minor in occupant.devices)


def lacks_devices(hold: Hold) -> bool:
    """Its node told of its GPUs only after the hold was made."""
    return bool(hold.shape.gpu and hold.row.devices and not hold.devices)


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
