"""Keeps each reservation's hold on the ledger, with its members inside it."""

from collections.abc import Collection, Mapping

from moorage.feature import Core
from moorage.kube.gpu import as_placed, recorded_devices
from moorage.kube.pod import Pod
from moorage.kube.quantity import PODS
from moorage.kube.requests import pod_requests
from moorage.kube.reservation import ALLOCATED, allocated_annotation, allocated_uid
from moorage.ledger.claims import Claim, Hold, HoldKind, Standing
from moorage.ledger.columns import View
from moorage.ledger.devices import pick_devices
from moorage.ledger.nodes import Row
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.reservations.booking import Booking, Use, reservation_around
from moorage.reservations.directory import Directory


class Holds:
    def __init__(self, core: Core, directory: Directory) -> None:
        self._core = core
        self._ledger = core.ledger
        self._directory = directory
        self._claimants: dict[str, dict[str, Pod]] = {}
        """The bound pods, finished or not, that name each reservation. Both keys are UIDs."""
        self.opened: dict[Booking, None] = {}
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

    def claimants(self, booking: Booking) -> Collection[Pod]:
        return self._claimants.get(booking.ref.uid, {}).values()

    def use_on_record(self, booking: Booking) -> Use | None:
        """By the pods on its node that name it, finished or not; `None` if there are none."""
        members = []
        for pod in self.claimants(booking):
            if pod.spec.node_name == booking.node_name:
                claim = self._ledger.pods.get(pod.metadata.uid)
                members.append(
                    (pod, (claim.shape if claim else self._core.shapes.of(pod)).requests)
                )
        return booking.use_by(members) if members else None

    def applicant(self, booking: Booking) -> Applicant:
        pod, size = booking.spec.stand_in, size_of(booking)
        # A `pods` request caps the members. The stand-in itself takes one slot.
        asked = {name: amount for name, amount in size.items() if name != PODS}
        override = None if asked == pod_requests(pod.spec) else asked
        return Applicant(pod, self._core.shapes.of(pod, override), is_stand_in=True)

    def new_hold(self, booking: Booking, who: Applicant, spot: Spot) -> Hold:
        """It is only on the ledger, where a transaction can undo it, until `open` is called."""
        hold = Hold(
            *(who.pod, who.shape, spot.row, spot.devices),
            kind=HoldKind.RESERVATION,
            owner=booking.ref,
            priority=who.priority,
            annotations=allocated_annotation(booking.ref),
        )
        # A replacement that counted twice would spoil the spread of its siblings' places.
        hold.is_seen_when_taken = not booking.spec.is_move
        self._ledger.add(hold, Standing(inside=spot.inside))
        return hold

    def open(self, booking: Booking, hold: Hold) -> None:
        booking.size = size_of(booking)
        booking.hold, booking.node_name = hold, hold.row.name
        hold.caps = caps_of(booking, hold.shape)
        self.gather(booking)
        self._directory.add(booking)
        self.opened[booking] = None

    def follow_status(self, booking: Booking) -> None:
        """Hold what an Available reservation says is booked, with no check: it is a fact."""
        status = booking.reservation.status
        if status.phase != "Available" or not status.node_name:
            return
        size = status.allocatable or size_of(booking)
        if booking.hold is None or (status.node_name, size) != (booking.node_name, booking.size):
            booking.node_name, booking.size = status.node_name, size
            self.renew(booking)

    def renew(self, booking: Booking) -> None:
        """Make the hold agree with the spec, as it would after a restart."""
        who, row, old = self.applicant(booking), self._ledger.row(booking.node_name), booking.hold
        if old and old.row is row and old.shape is who.shape and not lacks_devices(old):
            old.pod = who.pod
            self.open(booking, old)
            return
        members = list(old.members) if old and old.row is row else []
        with self._ledger.transaction() as transaction:
            if old is not None:
                self._ledger.remove(old)
            hold = self.new_hold(booking, who, Spot(row, self._devices(booking, who, row)))
            for member in members:
                self._ledger.put_inside(member, hold)
            booking.hold = hold
            transaction.keep()
        self.open(booking, hold)

    def gather(self, booking: Booking) -> None:
        """Put inside it the pods on its node that name it, with any holds that they lie in."""
        for claim in self.strays(booking, booking.node_name):
            self._ledger.put_inside([claim, *claim.around()][-1], booking.hold)

    def strays(self, booking: Booking, node_name: str) -> list[Claim]:
        return [
            claim
            for pod in self.claimants(booking)
            if pod.spec.node_name == node_name
            and (claim := self._ledger.pods.get(pod.metadata.uid)) is not None
            and reservation_around(claim) is None
        ]

    def release(self, booking: Booking) -> None:
        """The idle part returns to the node, and the members run on as ordinary pods."""
        if (hold := booking.hold) is None:
            return
        for claim in booking.pod_claims():
            if not claim.pod.spec.node_name:
                self._core.binder.withdraw(claim.pod.metadata.uid, "reservation is not active")
        self._directory.remove(booking)
        self.opened.pop(booking, None)
        booking.hold = None
        self._ledger.remove(hold)

    def _devices(self, booking: Booking, who: Applicant, row: Row) -> tuple[int, ...]:
        if (need := who.shape.gpu) is None or not row.devices:
            return ()
        old = booking.hold
        named = recorded_devices(booking.reservation.metadata.annotations)
        for known in (old.devices if old and old.row is row else (), named):
            if len(known) == need.devices and all(0 <= minor < row.devices for minor in known):
                return tuple(sorted(known))
        members = self.strays(booking, row.name)
        with self._ledger.transaction():
            for member in members:
                self._ledger.remove(member)
            return pick_devices(row, need, View.BOTH, devices_of(members))


def size_of(booking: Booking) -> Mapping[str, int]:
    if booking.node_name:
        return booking.size
    return booking.reservation.status.allocatable or pod_requests(booking.spec.stand_in.spec)


def devices_of(claims: list[Claim]) -> tuple[int, ...]:
    return tuple(minor for claim in claims for minor in claim.devices)


def lacks_devices(hold: Hold) -> bool:
    """Its node told of its GPUs only after the hold was made."""
    return bool(hold.shape.gpu and hold.row.devices and not hold.devices)


def _named_by(pod: Pod) -> str:
    annotations = pod.metadata.annotations
    return allocated_uid(annotations) if pod.spec.node_name and ALLOCATED in annotations else ""


def caps_of(booking: Booking, shape: Shape) -> dict[str, int]:
    if not booking.spec.is_restricted:
        return {}
    held = {name: amount for name, amount in shape.requests.items() if name != PODS}
    listed = map(as_placed, booking.spec.restricted_to)
    caps = {name: held[name] for name in listed if name in held} or held
    if PODS in (size := size_of(booking)):
        caps[PODS] = size[PODS]
    return {name: cap for name, cap in caps.items() if not booking.args.ignores(name)}
