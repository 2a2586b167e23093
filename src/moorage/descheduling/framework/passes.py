"""One pass over the cluster, taken a slice at a time."""

from collections.abc import Iterator, Sequence

from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.pass_state import PassState
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Status
from moorage.disruption.moves.move import Move, MovePhase
from moorage.disruption.moves.mover import Mover
from moorage.ledger.ledger import Ledger

_EFFORT_PER_SLICE = 6000
"""One unit is about the cost of looking at one pod."""
_EFFORT_PER_PAUSE = 6


class Pass:
    """Runs every plugin of every profile once, in slices between which the scheduler runs."""

    def __init__(
        self, state: PassState, profiles: Sequence[DeschedulerProfile], ledger: Ledger, mover: Mover
    ) -> None:
        self._state = state
        self._ledger = ledger
        self._moves = mover.moves
        self._effort = mover.effort
        self._profiles = profiles
        self._work = self._run()
        self.dry_moves: dict[Move, None] = {}
        self.tally = state.renew_tally()
        self.is_over = False

    @property
    def status(self) -> Status:
        return Status.joined(self.tally.errors)

    def advance(self) -> None:
        """Do a bounded amount of work. Between calls a dry run has nothing on the ledger."""
        with self._ledger.transaction() as transaction:
            self.dry_moves = dict.fromkeys(filter(self._show_again, self.dry_moves))
            self._moves.listeners.append(self._note_dry)
            self._work_for(_EFFORT_PER_SLICE + 10 * len(self.dry_moves))
            self._moves.listeners.remove(self._note_dry)
            for move in self.dry_moves:
                self._moves.hide(move)
            transaction.keep()
        if self.is_over:
            self._close()

    def finish(self) -> None:
        """Do all the rest, and leave a dry run's moves on the ledger to be looked at."""
        for _ in self._work:
            pass

    def _work_for(self, effort: int) -> None:
        self._effort.spent = 0
        for _ in self._work:
            self._effort.spent += _EFFORT_PER_PAUSE
            if self._effort.spent >= effort:
                return
        self.is_over = True

    def _show_again(self, move: Move) -> bool:
        if self._moves.of(move.pod) is None and self._is_undisturbed(move):
            self._moves.show(move)
            return True
        self._moves.retract(move)
        return False

    def _is_undisturbed(self, move: Move) -> bool:
        """Whether nobody else has chosen a dry move's pod to go meanwhile."""
        placed = self._ledger.pods.get(move.uid)
        return placed is None or placed.charged.seen_soon

    def _note_dry(self, move: Move, sign: int) -> None:
        if move.phase is MovePhase.SUPPOSED:
            self.dry_moves[move] = None
        elif sign < 0:
            self.dry_moves.pop(move, None)

    def _close(self) -> None:
        for defender in self._state.defenders:
            defender.forget()
        for move in self.dry_moves:
            self._moves.retract(move)

    def _run(self) -> Iterator[None]:
        nodes = self._ledger.nodes
        whole = Area.ready(nodes, self._state.policy.node_selector)
        for profile in self._profiles:
            selector = profile.node_selector
            profile.area = whole.part(nodes.matching(selector)) if selector.requirements else whole
            yield
        for defender in self._state.defenders:
            yield from defender.survey()
        for run in (
            DeschedulerProfile.run_deschedule_plugins,
            DeschedulerProfile.run_balance_plugins,
        ):
            for profile in self._profiles:
                status = yield from run(profile, [row.node for row in profile.area.rows])
                self.tally.report(status.error)
