"""Queues the reservations that have no node: one at a time, or a gang at a time."""

from collections.abc import Callable, Iterable, Iterator

from moorage.cluster.gangs import Gang
from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.cycle.queue import SchedulingQueue
from moorage.feature import Core
from moorage.kube.planning import PLANNED_START
from moorage.kube.pod import Pod
from moorage.kube.pod_group import GangKey
from moorage.placement.contracts import PluginFailed
from moorage.plans.waiter import Waiter
from moorage.reservations.ahead.bookings import Bookings
from moorage.reservations.gangs import ReservationGangs
from moorage.reservations.holds import ReservationHolds
from moorage.reservations.nominations import ReservationNominations
from moorage.reservations.pre_allocation import could_adopt
from moorage.reservations.seating import Seating
from moorage.reservations.state import ReservationState
from moorage.reservations.status import ReservationStatusWriter
from moorage.reservations.turn import Party, ReservationContext, ReservationTurn

_NOT_RESTRICTED = "node(s) reservation pre allocation is unsupported with current attributes"


class Pending:
    """The Reservations that have no node, each in the turn that it shares with its gang."""

    def __init__(
        self,
        core: Core,
        holds: ReservationHolds,
        status_writer: ReservationStatusWriter,
        review: Callable[[ReservationState], None],
        unreviewed: WorkQueue[ReservationState],
    ) -> None:
        self._core = core
        self._status_writer = status_writer
        self._review = review
        self.gangs = ReservationGangs(core)
        self.bookings = Bookings(
            core, holds, self.gangs, status_writer, unreviewed, self._on_seated
        )
        self.nominations = ReservationNominations(core, self.parties, review)
        self._seating = Seating(core, holds, self._on_seated)
        self._queue = SchedulingQueue(core.cluster, core.placer)
        self._turns: dict[str, ReservationTurn] = {}
        """By the UID of each reservation in them."""
        self._of_gangs: dict[GangKey, ReservationTurn] = {}
        self._adopting: dict[ReservationState, ReservationTurn] = {}
        self._preempting: dict[ReservationTurn, None] = {}
        self._context = ReservationContext(
            core,
            holds,
            self.nominations,
            status_writer,
            self.gangs,
            self._seating,
            self.bookings,
            self._of_gangs,
        )
        core.holds.register(self.nominations)
        core.plans.sources.append(self._planned)
        core.access.listeners.append(self._on_better_terms)
        core.cluster.gangs.listeners.append(self._on_gang)
        core.preemption.candidates.listeners.append(lambda: _wake(self._preempting))

    @property
    def is_busy(self) -> bool:
        return self._queue.is_busy

    def step(self) -> None:
        self._queue.run(WORK_PER_STEP)

    def parties(self) -> Iterator[Party]:
        for turn in sorted(dict.fromkeys(self._turns.values()), key=lambda turn: turn.rank):
            yield from turn.parties()

    def add(self, state: ReservationState) -> None:
        if state.ref.uid in self._turns:
            return
        if why := _why_not_tried(state):
            self._status_writer.refused(state, why)
            return
        spec = state.spec
        turn = self._of_gangs.get(spec.gang) if spec.gang else None
        if turn is None:
            among_pods = spec.has_priority and not spec.is_move
            turn = ReservationTurn(
                self._context, self._core.queue if among_pods else self._queue, spec.gang
            )
        self._turns[state.ref.uid] = turn
        turn.join(state)
        if spec.gang is not None:
            self._of_gangs[spec.gang] = turn
            self._wake_tied(spec.gang)
        if state.reservation.spec.pre_allocation:
            self._adopting[state] = turn
        if state.args.enable_preemption:
            self._preempting[turn] = None

    def remove(self, state: ReservationState) -> None:
        if (turn := self._turns.pop(state.ref.uid, None)) is None:
            return
        self._adopting.pop(state, None)
        turn.leave(state)
        if not turn.states:
            self._preempting.pop(turn, None)
            if turn.gang is not None:
                del self._of_gangs[turn.gang]

    def note_bound(self, pod: Pod) -> None:
        if self._adopting:
            _wake(turn for state, turn in self._adopting.items() if could_adopt(state, pod))

    def resume(self, state: ReservationState) -> None:
        """At the start, seat a Reservation where its members are, if its status never said so."""
        if _why_not_tried(state):
            return
        try:
            self._seating.around_members(state)
        except PluginFailed as error:
            self._status_writer.refused(state, str(error))

    def _planned(self) -> Iterator[Waiter]:
        """At the start, yield the Reservations that record a plan."""
        for party in list(self.parties()) if self._core.unqueued.is_on else ():
            if party.states and party.nomination is None and not party.obstacle():
                request = party.request()
                if PLANNED_START in request.subject.metadata.annotations:
                    yield self._core.unqueued.waiter(party, request)

    def _on_seated(self, state: ReservationState) -> None:
        self.remove(state)
        if state.spec.gang is not None:
            self._wake_tied(state.spec.gang)
        self._status_writer.placed(state)
        self._review(state)

    def _on_better_terms(self, uids: Iterable[str]) -> None:
        if self._turns:
            _wake(self._turns[uid] for uid in uids if uid in self._turns)

    def _on_gang(self, gang: Gang) -> None:
        if self._of_gangs:
            self._wake_tied(gang.key)

    def _wake_tied(self, key: GangKey) -> None:
        _wake(turn for turn in self._of_gangs.values() if key == turn.gang or key in turn.ties)


def _wake(turns: Iterable[ReservationTurn]) -> None:
    for turn in turns:
        turn.queue.wake(turn)


def _why_not_tried(state: ReservationState) -> str:
    """Say why no node need be asked for this Reservation; empty if it is to be tried."""
    spec, pod = state.spec, state.spec.stand_in
    if spec.invalid:
        return spec.invalid
    if state.reservation.metadata.deletion_timestamp is not None:
        return "it is being deleted"
    if state.reservation.spec.pre_allocation and not spec.is_restricted:
        return f"{_NOT_RESTRICTED}; set allocatePolicy to Restricted"
    if state.reservation.spec.pre_allocation and spec.gang is not None:
        return "unsupported: spec.preAllocation in a gang"
    if spec.is_move and not pod.spec.node_name:
        return "the move has no destination yet"
    if gates := ", ".join(gate.name for gate in pod.spec.scheduling_gates):
        return f"waiting for scheduling gates: {gates}"
    return ""
