"""One pass over the cluster, taken a slice at a time."""

from collections.abc import Iterator, Sequence

from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Status
from moorage.descheduling.framework.tally import PassTally
from moorage.descheduling.moves import Move
from moorage.descheduling.world import World

_EFFORT_PER_SLICE = 6000
"""One unit is about the cost of looking at one pod."""
_EFFORT_PER_PAUSE = 6


class Pass:
    def __init__(self, world: World, profiles: Sequence[DeschedulerProfile]) -> None:
        self._world = world
        self._profiles = profiles
        self._work = self._run()
        self.dry_moves: list[Move] = []
        self.tally = world.tally = PassTally(world.policy.limits)
        self.is_over = False

    @property
    def status(self) -> Status:
        return Status.joined(self.tally.errors)

    def advance(self) -> None:
        """Do a bounded amount of work. Between calls a dry run has nothing on the ledger."""
        world = self._world
        with world.ledger.transaction() as transaction:
            self.dry_moves = [move for move in self.dry_moves if self._show_again(move)]
            world.moves.listeners.append(self._note_dry)
            self._work_for(_EFFORT_PER_SLICE + 10 * len(self.dry_moves))
            world.moves.listeners.remove(self._note_dry)
            for move in self.dry_moves:
                world.moves.hide(move)
            transaction.keep()
        if self.is_over:
            self._close()

    def finish(self) -> None:
        """Do all the rest, and leave a dry run's moves on the ledger to be looked at."""
        for _ in self._work:
            pass

    def _work_for(self, effort: int) -> None:
        world = self._world
        world.effort = 0
        for _ in self._work:
            world.effort += _EFFORT_PER_PAUSE
            if world.effort >= effort:
                return
        self.is_over = True

    def _show_again(self, move: Move) -> bool:
        if self._world.moves.of(move.pod) is None:
            self._world.moves.show(move)
            return True
        self._world.moves.retract(move)
        return False

    def _note_dry(self, move: Move, sign: int) -> None:
        if move.is_dry and sign > 0:
            self.dry_moves.append(move)
        elif move.is_dry:
            self.dry_moves.remove(move)

    def _close(self) -> None:
        for strategy in self._world.strategies:
            strategy.forget()
        for move in self.dry_moves:
            move.if_given_up.clear()
            self._world.moves.retract(move)

    def _run(self) -> Iterator[None]:
        world, nodes = self._world, self._world.ledger.nodes
        chosen = nodes.ready & nodes.matching(world.policy.node_selector)
        whole = Area(nodes, [row for row in nodes if chosen[row.index]])
        for profile in self._profiles:
            selector = profile.node_selector
            profile.area = whole.part(nodes.matching(selector)) if selector.requirements else whole
            yield
        for strategy in world.strategies:
            yield from strategy.survey()
        for run in (
            DeschedulerProfile.run_deschedule_plugins,
            DeschedulerProfile.run_balance_plugins,
        ):
            for profile in self._profiles:
                status = yield from run(profile, [row.node for row in profile.area.rows])
                self.tally.report(status.error)
