"""What the engine knows of one Reservation."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorage.cluster.clock import Timer
from moorage.holds.hold_set import HoldSet
from moorage.holds.policy import RESERVATION
from moorage.kube.gpu import as_placed
from moorage.kube.pod import Pod
from moorage.kube.quantity import NOTHING
from moorage.kube.reservation import NOMINATED, Reservation
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.reservations.config import ReservationArgs
from moorage.reservations.spec import Spec


class ReservationUse(NamedTuple):
    """Who is bound inside a reservation, and what they ask of the resources that it holds."""

    members: tuple[Pod, ...] = ()
    allocated: Mapping[str, int] = NOTHING


class Ending(NamedTuple):
    """How a Reservation ended, for its status."""

    phase: str
    reason: str
    message: str
    use: ReservationUse | None
    """Frozen. `None` leaves it as the status has it."""


class ReservationState:
    """One Reservation's object, spec, room and end, as the engine has them."""

    __slots__ = (
        "args",
        "booking",
        "booking_due",
        "ending",
        "has_nomination_record",
        "held",
        "hold",
        "is_ours",
        "is_overrun",
        "listed_on",
        "node_name",
        "nominated_to",
        "ref",
        "refusal",
        "reservation",
        "size",
        "spec",
        "timer",
        "was_used",
    )

    def __init__(
        self, reservation: Reservation, spec: Spec, args: ReservationArgs, is_ours: bool
    ) -> None:
        self.reservation = reservation
        self.ref = reservation.ref
        self.spec = spec
        self.args = args
        self.is_ours = is_ours
        """Every scheduler counts a reservation, but only its own places it and writes to it."""
        self.held: HoldSet[ReservationState] | None = None
        self.hold: Hold | None = None
        """The one hold of `held`."""
        self.booking: HoldSet[ReservationState] | None = None
        """Its room while it waits for its start."""
        self.booking_due = 0.0
        """When its booking next needs a look."""
        self.nominated_to = ""
        """The node on which it waits for pods to leave."""
        self.has_nomination_record = NOMINATED in reservation.metadata.annotations
        """Whether a nomination is, or may be, written on it."""
        self.node_name = ""
        self.listed_on = ""
        """The node under which it is indexed."""
        self.size: Mapping[str, int] = NOTHING
        """As `status.allocatable` has it. It is fixed once the reservation is placed."""
        self.refusal = ""
        """Why it is Pending."""
        self.ending: Ending | None = None
        self.was_used: ReservationUse | None = None
        """Of a single-use one: its member, which may be gone again by the next step."""
        self.is_overrun = False
        self.timer: Timer | None = None
        """For its expiry, and then for its deletion."""

    def __str__(self) -> str:
        return f"Reservation {self.ref}"

    @property
    def is_over(self) -> bool:
        return self.ending is not None or self.reservation.is_final

    @property
    def booked_on(self) -> str:
        """The node on which it waits for its start."""
        return self.booking.rows[0].name if self.booking else ""

    @property
    def is_single_use(self) -> bool:
        return self.reservation.spec.allocate_once

    @property
    def is_taken(self) -> bool:
        """Whether a single-use Reservation's first member has been chosen.

        A place or a nomination inside it bars others too, but a trial may lift that.
        """
        members = self.hold.members if self.hold is not None and self.is_single_use else ()
        return any(type(each) is PlacedPod for each in members)

    @property
    def is_cordoned(self) -> bool:
        reservation = self.reservation
        return reservation.spec.unschedulable or bool(reservation.metadata.deletion_timestamp)

    def set_timer(self, timer: Timer | None) -> None:
        if self.timer is not None:
            self.timer.cancel()
        self.timer = timer

    def placed_pods(self) -> Iterator[PlacedPod]:
        """Yield the members, whether or not they are bound yet."""
        within = self.hold.within() if self.hold is not None else ()
        return (placed for placed in within if isinstance(placed, PlacedPod))

    def use(self) -> ReservationUse:
        bound = [placed for placed in self.placed_pods() if placed.pod.spec.node_name]
        return self.use_by([(placed.pod, placed.shape.requests) for placed in bound])

    def use_by(self, members: list[tuple[Pod, Mapping[str, int]]]) -> ReservationUse:
        if not members:
            return ReservationUse()
        allocated: dict[str, int] = {}
        for name in self.size:
            placed = as_placed(name)
            for _, asked in members:
                if placed in asked:
                    allocated[name] = allocated.get(name, 0) + asked[placed]
        pods = sorted([pod for pod, _ in members], key=lambda pod: pod.metadata.uid)
        return ReservationUse(tuple(pods), allocated)


def reservation_around(occupant: Occupant | None) -> Hold | None:
    """The occupant itself, or the hold that it lies in, if that is a Reservation's."""
    while occupant is not None:
        if isinstance(occupant, Hold) and occupant.policy is RESERVATION:
            return occupant
        occupant = occupant.inside
    return None
