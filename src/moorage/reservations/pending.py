"""Finds nodes for the reservations that have none."""

from collections.abc import Callable, Iterable, Iterator

from moorage.feature import WORK_PER_STEP, Blocked, Core
from moorage.kube.pod import Pod
from moorage.kube.reservation import PRE_ALLOCATION_REQUIRED
from moorage.ledger.claims import Claim, Hold, HoldKind
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Spot
from moorage.placement.queue import Queue
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Unit
from moorage.placement.verdict import refusal
from moorage.placement.waiting import Need
from moorage.reservations.adoption import could_adopt, find_adoption, spot_around
from moorage.reservations.booking import Booking
from moorage.reservations.holds import Holds
from moorage.reservations.status import Reporter

_OWN_HOLDS = Scope(takes=frozenset({HoldKind.NOMINATION}))
_NOT_RESTRICTED = "node(s) reservation pre allocation is unsupported with current attributes"
_NOBODY_TO_ADOPT = "node(s) no pod(s) to meet the pre-allocation requirements"


class _Turn:
    __slots__ = ("booking", "need", "pending", "queue", "rank")

    def __init__(self, booking: Booking, pending: "Pending", queue: Queue) -> None:
        pod = booking.spec.stand_in
        self.booking = booking
        self.pending = pending
        self.queue = queue
        self.rank = queue.rank(pod.spec.priority or 0, pod.metadata.created_at)
        self.need: Need | None = None
        """Set while it lacks only room."""

    def __str__(self) -> str:
        return str(self.booking)

    def attempt(self) -> int:
        return self.pending.attempt(self)


class Pending:
    def __init__(
        self, core: Core, holds: Holds, reporter: Reporter, on_placed: Callable[[Booking], None]
    ) -> None:
        self._core = core
        self._holds = holds
        self._reporter = reporter
        self._on_placed = on_placed
        self._queue = Queue(core.cluster, core.placer)
        self._turns: dict[str, _Turn] = {}
        self._adopting: dict[_Turn, None] = {}
        core.offers.listeners.append(self._wake)

    @property
    def is_busy(self) -> bool:
        return self._queue.is_busy

    def step(self) -> None:
        self._queue.run(WORK_PER_STEP)

    def blocked(self) -> Iterator[Blocked]:
        for turn in sorted(self._turns.values(), key=lambda turn: turn.rank):
            if turn.need is not None and not turn.booking.spec.is_move:
                who = turn.need.members[0]
                unit = Unit(turn.booking.ref, (PodSet(who),), priority=who.priority)
                yield Blocked(unit, turn.need.refusal)

    def add(self, booking: Booking) -> None:
        if booking.ref.uid in self._turns:
            return
        if bar := self._bar(booking):
            self._reporter.refused(booking, bar)
            return
        among_pods = booking.spec.has_priority and not booking.spec.is_move
        turn = _Turn(booking, self, self._core.queue if among_pods else self._queue)
        self._turns[booking.ref.uid] = turn
        if booking.reservation.spec.pre_allocation:
            self._adopting[turn] = None
        turn.queue.add(turn)

    def remove(self, booking: Booking) -> None:
        if (turn := self._turns.pop(booking.ref.uid, None)) is not None:
            turn.queue.remove(turn)
            self._adopting.pop(turn, None)

    def note_bound(self, pod: Pod) -> None:
        for turn in self._adopting:
            if could_adopt(turn.booking, pod):
                turn.queue.wake(turn)

    def resume(self, booking: Booking) -> bool:
        """Place one whose members were bound, or adopted, before its status could be written."""
        pods = [pod for pod in self._holds.claimants(booking) if not pod.is_finished]
        if not pods or self._bar(booking):
            return False
        who, members = (
            self._holds.applicant(booking),
            self._holds.strays(booking, pods[0].spec.node_name),
        )
        try:
            spot = spot_around(self._core.placer, who, members) if members else None
        except PluginFailed:
            return False
        if spot is not None:
            self._place(booking, who, spot)
        return spot is not None

    def attempt(self, turn: _Turn) -> int:
        booking, turn.need = turn.booking, None
        who = self._holds.applicant(booking)
        try:
            if not (self._take_move(booking, who) or self._adopt(booking, who)):
                self._find_room(turn, who)
        except PluginFailed as error:
            turn.queue.pause(turn, self._core.config.pod_max_backoff_seconds)
            self._reporter.refused(booking, str(error))
        return 1

    def _bar(self, booking: Booking) -> str:
        spec, pod = booking.spec, booking.spec.stand_in
        if spec.invalid:
            return spec.invalid
        if booking.reservation.metadata.deletion_timestamp is not None:
            return "it is being deleted"
        if booking.reservation.spec.pre_allocation and not spec.is_restricted:
            return f"{_NOT_RESTRICTED}; set allocatePolicy to Restricted"
        if spec.is_move and not pod.spec.node_name:
            return "the move has no destination yet"
        if gates := ", ".join(gate.name for gate in pod.spec.scheduling_gates):
            return f"waiting for scheduling gates: {gates}"
        return ""

    def _take_move(self, booking: Booking, who: Applicant) -> bool:
        """The descheduler has checked the node, with the pod off its source."""
        ledger = self._core.ledger
        row = ledger.nodes.get(who.pod.spec.node_name) if booking.spec.is_move else None
        for claim in row.claims if row else ():
            if isinstance(claim, Hold) and (claim.kind, claim.owner.name) == (
                HoldKind.MOVE,
                booking.ref.name,
            ):
                spot = Spot(claim.row, claim.devices, claim.inside)
                self._place(booking, who, spot, claim.members, instead_of=claim)
                return True
        return False

    def _adopt(self, booking: Booking, who: Applicant) -> bool:
        if not booking.reservation.spec.pre_allocation:
            return False
        if (found := find_adoption(self._core.placer, booking, who)) is not None:
            self._place(booking, who, *found)
        return found is not None

    def _find_room(self, turn: _Turn, who: Applicant) -> None:
        booking, placer = turn.booking, self._core.placer
        adopts = booking.reservation.spec.pre_allocation
        if adopts and who.pod.metadata.labels.get(PRE_ALLOCATION_REQUIRED) == "true":
            why = Refusal.because(_NOBODY_TO_ADOPT)
        elif (spot := placer.find(who, _OWN_HOLDS)) is not None:
            self._place(booking, who, spot)
            return
        else:
            why = refusal(placer, who, _OWN_HOLDS)
        need = Need((who,), why, not (adopts or placer.offers.to(who, _OWN_HOLDS)))
        if not any(reason.is_about_pod for reason in why.nodes_by_reason):
            turn.need = need
        turn.queue.block(turn, need)
        self._reporter.refused(booking, why.message)

    def _place(
        self,
        booking: Booking,
        who: Applicant,
        spot: Spot,
        members: Iterable[Claim] = (),
        instead_of: Hold | None = None,
    ) -> None:
        ledger = self._core.ledger
        with ledger.transaction() as transaction:
            hold = self._holds.new_hold(booking, who, spot)
            for member in list(members):
                ledger.put_inside(member, hold)
            if instead_of is not None:
                ledger.remove(instead_of)
            transaction.keep()
        self._open(booking, hold)

    def _open(self, booking: Booking, hold: Hold) -> None:
        self.remove(booking)
        self._holds.open(booking, hold)
        self._reporter.placed(booking)
        self._on_placed(booking)

    def _wake(self, uids: Iterable[str]) -> None:
        for uid in uids if self._turns else ():
            if (turn := self._turns.get(uid)) is not None:
                turn.queue.wake(turn)
