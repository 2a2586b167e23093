"""The one gate between a plugin's wish and a move."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from moorage.descheduling.framework.protocols import (
    EVICTION_PLUGIN_NAME,
    EvictOptions,
    EvictPlugin,
    FilterPlugin,
)
from moorage.descheduling.framework.strategy import Protector, Strategy
from moorage.descheduling.moves import Move
from moorage.kube.migration import DeleteOptions
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.columns import View
from moorage.ledger.devices import has_devices_free
from moorage.ledger.occupants import Hold, PlacedPod

if TYPE_CHECKING:
    from moorage.descheduling.framework.profile import DeschedulerProfile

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
    devices: tuple[int, ...] = ()
    """The GPUs to hold at the destination, if they are free."""


class ProfileEvictor:
    def __init__(self, profile: "DeschedulerProfile") -> None:
        self._profile = profile
        self._world = profile.world
        self.filters: list[FilterPlugin] = []
        self.pre_eviction_filters: list[FilterPlugin] = []
        self.plugin: EvictPlugin

    def filter(self, pod: Pod) -> bool:
        return not self._refusal(pod, for_now=True)

    def pre_eviction_filter(self, pod: Pod) -> bool:
        return not self._objection(pod)

    def is_evictable(self, pod: Pod) -> bool:
        """Like `filter`, but blind to the limits on evictions that are under way."""
        return not self._refusal(pod, for_now=False)

    def evict(
        self, pod: Pod, options: EvictOptions | None = None, *, to: Collection[str] | None = None
    ) -> bool:
        allowed = None if to is None else self._world.ledger.nodes.named(tuple(to))
        return self.evict_together([Wish(pod, to=allowed)], options)

    def remove(self, pod: Pod, options: EvictOptions | None = None) -> bool:
        return self.evict_together([Wish(pod, is_removal=True)], options)

    def attempt(self, wish: Wish, *, is_dry: bool = False) -> bool:
        """Run both filters, and then evict."""
        pod = wish.pod
        refusal = self._refusal(pod, for_now=True) or self._world.tally.limit_reached(pod)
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
        """Begin all of these or none, in one ledger transaction. It runs neither filter.

        `use_room` is called once every pod stands as leaving and every destination is held. It
        may add holds of its own, which are undone with the rest if it or the evict plugin says
        no. No pod is evicted before all the destinations are on record.
        """
        world = self._world
        options = (options or EvictOptions()).filled_from_context()
        is_dry = is_dry or self._profile.is_dry_run
        moves: list[Move] = []
        is_accepted = False
        with world.ledger.transaction() as transaction:
            try:
                is_accepted = (
                    all(self._begin(wish, options, moves, is_dry=is_dry) for wish in wishes)
                    and (use_room is None or use_room(moves))
                    and (is_dry or all(self._hand_over(move) for move in moves))
                )
            finally:
                for move in () if is_accepted else reversed(moves):
                    world.moves.end(move)
            if is_accepted:
                transaction.keep()
        for move in moves if is_accepted and not is_dry else ():
            move.together = moves if len(moves) > 1 else []
            (move.carry or world.mover.watch)(move)
        return is_accepted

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
        self._world.tally.pass_over(pod, EVICTION_PLUGIN_NAME.get(), reason)
        return False

    def _begin(self, wish: Wish, options: EvictOptions, moves: list[Move], *, is_dry: bool) -> bool:
        world = self._world
        pod = world.store[Pod].find(wish.pod.ref)
        if pod is None or not world.is_staying(pod):
            return False
        if refusal := world.tally.limit_reached(pod) or world.disruptions.refusal(pod):
            return self.pass_over(pod, refusal)
        # Nothing replaces a pod that has ended or has no controller.
        needs_place = not (wish.is_removal or pod.is_finished) and pod.metadata.controller
        hold = self.destination(wish, world.ledger.pods[pod.metadata.uid]) if needs_place else None
        if isinstance(hold, str):
            return self.pass_over(pod, hold)
        options = replace(options, reason=wish.reason or options.reason)
        if options.delete_options is None and world.policy.grace_seconds is not None:
            options = replace(options, delete_options=DeleteOptions(world.policy.grace_seconds))
        source = world.ledger.row(pod.spec.node_name)
        destination = hold.row if hold else None
        move = Move(pod, source, destination, options, hold, self._profile.name, is_dry)
        moves.append(move)
        world.moves.begin(move)
        world.tally.count(move)
        if world.places.spoils_another(move):
            return self.pass_over(pod, "its going would spoil the place held for a sibling")
        return True

    def destination(self, wish: Wish, occupant: PlacedPod) -> Hold | str:
        """A hold that is not yet on the ledger, or why there is none."""
        world = self._world
        allowed = self._profile.destinations()
        if wish.to is not None:
            allowed &= wish.to
        vetoes: dict[str, Mask] = {}
        if wish.is_soft and allowed.any():
            for rival in world.strategies:
                if rival is not self._profile.running:
                    self._add_veto(vetoes, rival, occupant)
            if left := world.history.nodes_left(occupant.pod):
                vetoes["it was moved off there within the hour"] = world.ledger.nodes.named(left)
        hold = world.places.find(occupant, allowed, wish.rank, vetoes, explains=world.is_planning)
        if isinstance(hold, Hold) and has_devices_free(
            hold.row, hold.shape.gpu, wish.devices, View.BOTH
        ):
            hold.move_to(hold.row, wish.devices)
        return hold

    @staticmethod
    def _add_veto(vetoes: dict[str, Mask], rival: Strategy, occupant: PlacedPod) -> None:
        if (forbidden := rival.forbids(occupant)) is not None:
            vetoes[f"{rival.name} of profile {rival.profile.name} would undo it"] = forbidden

    def _hand_over(self, move: Move) -> bool:
        if self.plugin.evict(move.pod, move.options):
            return True
        if (move.uid, move.options.plugin_name) not in self._world.tally.passed_over:
            self.pass_over(move.pod, f"{self.plugin.name} refuses it")
        return False

    def _refusal(self, pod: Pod, *, for_now: bool) -> str:
        self._world.effort += _FILTER_EFFORT
        for plugin in self.filters:
            if isinstance(plugin, Protector):
                refusal = plugin.protection(pod) or (plugin.delay(pod) if for_now else "")
            else:
                refusal = self._ask(plugin.name, plugin.filter, pod)
            if refusal:
                return refusal
        return ""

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
            self._world.tally.report(f"{name}: {error!r}")
            return f"{name} failed on it"
