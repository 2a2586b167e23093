"""The one gate between a plugin's wish and a move."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import NamedTuple

from moorage.cluster.store import Store
from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.pass_state import Defender, PassState
from moorage.descheduling.framework.protector import Protector
from moorage.descheduling.framework.protocols import (
    EVICTION_PLUGIN_NAME,
    EvictOptions,
    EvictPlugin,
    FilterPlugin,
    Plugin,
)
from moorage.disruption.moves.move import Move, MoveCause, MovePhase, MoveSet
from moorage.disruption.moves.mover import Mover
from moorage.disruption.moves.sponsor import Sponsor
from moorage.kube.migration import DeleteOptions
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.columns import View
from moorage.ledger.gpus import has_devices_free
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import Hold, PlacedPod

_FILTER_EFFORT = 3


class Wish(NamedTuple):
    """A pod that a plugin wants moved or removed."""

    pod: Pod
    reason: str = ""
    to: Mask | None = None
    """The plugin's rule for the destination, over the ledger's rows."""
    rank: Ints | None = None
    """Of the places, only those of the highest rank are scored."""
    is_soft: bool = True
    """Nothing is broken where the pod is, so the move must not start a loop."""
    is_removal: bool = False
    minors: tuple[int, ...] = ()
    """The GPUs to hold at the destination, if they are free."""


class ProfileEvictor:
    """Decides whether a pod that one profile's plugin has chosen may go, and begins its move."""

    def __init__(
        self,
        profile: str,
        store: Store,
        ledger: Ledger,
        mover: Mover,
        state: PassState,
        sponsor: Sponsor,
    ) -> None:
        self._profile = profile
        self._pods = store[Pod]
        self._ledger = ledger
        self._mover = mover
        self._moves = mover.moves
        self._state = state
        self._sponsor = sponsor
        self._carriers: dict[Move, Callable[[Move], object]] = {}
        """What the evict plugin wants done with each move, once the whole set is accepted."""
        self.is_dry_run = state.policy.is_dry_run
        self.running: Plugin | None = None
        self.balanced: Area | None = None
        """While balance plugins run, the nodes that they choose among."""
        self.filters: list[FilterPlugin] = []
        self.pre_eviction_filters: list[FilterPlugin] = []
        self.plugin: EvictPlugin

    def filter(self, pod: Pod) -> bool:
        return not self._refusal(pod, for_now=True)

    def pre_eviction_filter(self, pod: Pod) -> bool:
        return not self._objection(pod)

    def is_evictable(self, pod: Pod) -> bool:
        """Whether the filters let the pod go, leaving aside the evictions under way."""
        return not self._refusal(pod, for_now=False)

    def evict(
        self, pod: Pod, options: EvictOptions | None = None, *, to: Collection[str] | None = None
    ) -> bool:
        allowed = None if to is None else self._ledger.nodes.named(tuple(to))
        return self.evict_together([Wish(pod, to=allowed)], options)

    def remove(self, pod: Pod, options: EvictOptions | None = None) -> bool:
        return self.evict_together([Wish(pod, is_removal=True)], options)

    def attempt(self, wish: Wish, *, is_dry: bool = False) -> bool:
        """Run both filters, and then evict."""
        pod = wish.pod
        refusal = self._refusal(pod, for_now=True) or self._state.tally.limit_reached(pod)
        if refusal := refusal or self._objection(pod):
            return self.pass_over(pod, refusal)
        return self.evict_together([wish], is_dry=is_dry)

    def evict_together(
        self,
        wishes: Sequence[Wish],
        options: EvictOptions | None = None,
        *,
        is_dry: bool = False,
        use_room: Callable[[list[Move]], bool] | None = None,
    ) -> bool:
        """Begin all of these moves or none, in one ledger transaction. Neither filter is run.

        `use_room` is called once every pod stands as leaving and every destination is held. It
        may add holds of its own, which are undone with the rest if it or the evict plugin says
        no. No pod is evicted before all the destinations are on record.
        """
        options = (options or EvictOptions()).filled_from_context()
        is_dry = is_dry or self.is_dry_run
        moves: list[Move] = []
        is_accepted = False
        with self._ledger.transaction() as transaction:
            try:
                is_accepted = (
                    all(self._begin(wish, options, moves, is_dry=is_dry) for wish in wishes)
                    and (use_room is None or use_room(moves))
                    and (is_dry or all(self._hand_over(move) for move in moves))
                )
            finally:
                carriers = [self._carriers.pop(move, self._mover.watch) for move in moves]
                for move in () if is_accepted else reversed(moves):
                    self._moves.end(move)
            if is_accepted:
                transaction.keep()
        if is_accepted and not is_dry:
            if len(moves) > 1:
                MoveSet(moves)
            for move in moves:
                self._mover.commit(move)
            for move, carry in zip(moves, carriers, strict=True):
                carry(move)
        return is_accepted

    def accept(
        self, pod: Pod, options: EvictOptions, carry: Callable[[Move], object] | None = None
    ) -> Move | None:
        """Take an evict plugin's yes, and return the pod's move if it has one.

        `carry` gets the move once its whole set is accepted. By default the mover does.
        """
        if (move := self._moves.of(pod)) is not None:
            move.cause = self._cause(options.filled_from_context())
            self._carriers[move] = carry or partial(self._mover.carry, sponsor=self._sponsor)
        return move

    def suppose(self, wish: Wish, moves: list[Move]) -> bool:
        """Run both filters, and begin a dry move. The caller ends whatever this adds to `moves`,
        even if the answer is no."""
        pod = wish.pod
        refusal = self._refusal(pod, for_now=True) or self._objection(pod)
        if not refusal and isinstance(self.plugin, Protector):
            refusal = self.plugin.reluctance(pod)
        if refusal:
            return self.pass_over(pod, refusal)
        return self._begin(wish, EvictOptions().filled_from_context(), moves, is_dry=True)

    def pass_over(self, pod: Pod, reason: str) -> bool:
        """Note, for the plan, why a pod stays. The answer is always no."""
        self._state.tally.pass_over(pod, EVICTION_PLUGIN_NAME.get(), reason)
        return False

    def _begin(self, wish: Wish, options: EvictOptions, moves: list[Move], *, is_dry: bool) -> bool:
        pod = self._pods.find(wish.pod.ref)
        if pod is None or not self._moves.is_staying(pod):
            return False
        if refusal := self._state.tally.limit_reached(pod) or self._mover.limits.refusal(pod):
            return self.pass_over(pod, refusal)
        if refusal := self._mover.safeguards.refusal(pod, with_planned=True):
            return self.pass_over(pod, refusal)
        # Nothing replaces a pod that has ended or has no controller.
        needs_place = not (wish.is_removal or pod.is_finished) and pod.metadata.controller
        hold = self.destination(wish, self._ledger.pods[pod.metadata.uid]) if needs_place else None
        if isinstance(hold, str):
            return self.pass_over(pod, hold)
        cause = self._cause(options)._replace(reason=wish.reason or options.reason)
        if cause.delete_options is None and (grace := self._state.policy.grace_seconds) is not None:
            cause = cause._replace(delete_options=DeleteOptions(grace))
        source = self._ledger.row(pod.spec.node_name)
        destination = hold.row if hold else None
        phase = MovePhase.SUPPOSED if is_dry else MovePhase.PLANNED
        move = Move(pod, source, destination, cause, hold, phase)
        moves.append(move)
        self._moves.begin(move)
        self._state.tally.count(move)
        if self._mover.destinations.spoils_another(move):
            return self.pass_over(pod, "its going would spoil the place held for a sibling")
        return True

    def destination(self, wish: Wish, occupant: PlacedPod) -> Hold | str:
        """Return a hold that is not yet on the ledger, or why there is none."""
        allowed = self._allowed()
        if wish.to is not None:
            allowed &= wish.to
        vetoes: dict[str, Mask] = {}
        if wish.is_soft and allowed.any():
            for rival in self._state.defenders:
                if rival is not self.running:
                    self._add_veto(vetoes, rival, occupant)
            if left := self._mover.history.nodes_left(occupant.pod):
                vetoes["it was moved off there within the hour"] = self._ledger.nodes.named(left)
        hold = self._mover.destinations.find(
            occupant, allowed, wish.rank, vetoes, explains=self._state.is_planning
        )
        if isinstance(hold, Hold) and has_devices_free(
            hold.row, hold.shape.gpu, wish.minors, View.BOTH
        ):
            hold.move_to(hold.row, hold.allocation._replace(minors=wish.minors))
        return hold

    def _cause(self, options: EvictOptions) -> MoveCause:
        return MoveCause(options.plugin_name, options.reason, options.delete_options, self._profile)

    def _allowed(self) -> Mask:
        """Return the nodes that the running plugin chooses among."""
        if self.balanced is not None:
            return self.balanced.mask()
        allowed = self._ledger.nodes.everywhere()
        for plugin in self.pre_eviction_filters:
            if isinstance(plugin, Protector):
                allowed &= plugin.destinations()
        return allowed

    @staticmethod
    def _add_veto(vetoes: dict[str, Mask], rival: Defender, occupant: PlacedPod) -> None:
        if (forbidden := rival.forbids(occupant)) is not None:
            vetoes[f"{rival.name} of profile {rival.profile_name} would undo it"] = forbidden

    def _hand_over(self, move: Move) -> bool:
        cause = move.cause
        if self.plugin.evict(
            move.pod, EvictOptions(cause.asker, cause.reason, cause.delete_options)
        ):
            return True
        if (move.uid, cause.asker) not in self._state.tally.passed_over:
            self.pass_over(move.pod, f"{self.plugin.name} refuses it")
        return False

    def _refusal(self, pod: Pod, *, for_now: bool) -> str:
        self._mover.effort.spent += _FILTER_EFFORT
        for plugin in self.filters:
            if isinstance(plugin, Protector):
                refusal = plugin.protection(pod) or (plugin.delay(pod) if for_now else "")
            else:
                refusal = self._ask(plugin.name, plugin.filter, pod)
            if refusal:
                return refusal
        return self._mover.safeguards.protection(pod)

    def _objection(self, pod: Pod) -> str:
        for plugin in self.pre_eviction_filters:
            if isinstance(plugin, Protector):
                refusal = plugin.objection(pod)
            else:
                refusal = self._ask(plugin.name, plugin.pre_eviction_filter, pod)
            if refusal:
                return refusal
        return ""

    def _ask(self, name: str, check: Callable[[Pod], bool], pod: Pod) -> str:
        try:
            return "" if check(pod) else f"{name} refuses it"
        except Exception as error:
            self._state.tally.report(f"{name}: {error!r}")
            return f"{name} failed on it"
