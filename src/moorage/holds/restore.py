"""Makes every hold set again after a restart, in the one order that keeps all promises."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

from moorage.cluster.faults import OnFault
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded
from moorage.holds.holds import Holds
from moorage.holds.soundness import spot_again
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.placement.fitting.blocks import block_size, widened
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, unseated

T = TypeVar("T")


def restore(holds: Holds, on_fault: OnFault) -> None:
    """Hold again what the API objects say was promised.

    1. Pods that were chosen to go count as leaving, as others' room depends on it.
    2. Sets with recorded nodes are made, the shallowest kind first: Available Reservations, which
       are facts, then moves, slots, places, shares of new nodes and nominations.
    3. Sets whose nodes are not recorded for sure are made in the room that is left.

    Holds that are still missing then are placed afresh by `upkeep`, before anything else is placed.
    """
    holders = sorted(holds.holders, key=lambda each: each.policy.depth)

    def attempt(action: Callable[[], object], holder: Holder[Any]) -> None:
        try:
            action()
        except Exception as error:
            on_fault(f"restore a {holder.policy.name}", error)

    def reopen_all(holder: Holder[Any], read: Callable[[], Iterable[Recorded[Any]]]) -> None:
        def each_in_turn() -> None:
            for recorded in read():
                attempt(partial(reopen, holds, holder, recorded), holder)

        attempt(each_in_turn, holder)

    for holder in holders:
        attempt(holder.resume_evictions, holder)
    for holder in holders:
        reopen_all(holder, holder.recorded)
    for holder in holders:
        reopen_all(holder, holder.unrecorded)


def reopen(holds: Holds, holder: Holder[T], recorded: Recorded[T]) -> HoldSet[T]:
    """Make one set from its record, at the start or when somebody else has written one.

    A hold whose node refuses it is lost as at any other time: the set ends, or finds other room.
    """
    unit, waits = recorded.unit, recorded.awaits is not None
    seat = holds.seat(holder.policy, unit, waits=waits)
    seats: list[tuple[PodSet, Hold]] = []

    def seat_each(
        wanted: Iterable[tuple[PodSet, Row | Spot]], held: HoldSet[T] | None
    ) -> list[tuple[PodSet, Row | Spot]]:
        refused = []
        for pod_set, where, count in _in_runs(wanted, is_wide=block_size(unit.pod_sets) > 1):
            left = count if held is None else min(count, held.missing(pod_set.key))
            while left > 0 and (
                found := _first_spot(holds, holder, recorded, pod_set, where, left)
            ):
                which, spot = found
                left -= spot.pods
                if held is not None:
                    holds.add(held, [(which, seat(which, spot))])
                else:
                    seats.append((which, seat(which, spot)))
            refused += [(pod_set, where)] * left
        return refused

    held, moves = recorded.extends, holder.policy.when_lost == "moves" and not waits
    try:
        if (pods := list(recorded.pods)) or moves:
            held = held or holds.open(holder, recorded.subject, unit, (), rank=recorded.rank)
            for pod_set, placed in pods:
                holds.settle(held, pod_set.key, placed)
        # Twice, as a pod may have affinity to one that is recorded after it.
        refused = seat_each(seat_each(recorded.seats, held), held)
    except Exception:
        # The holder has not heard of these holds, so it would never release them.
        holds.take_off(hold for _, hold in seats)
        if held is not None and held is not recorded.extends:
            holds.end(held)
        raise
    held = held or holds.open(
        holder, recorded.subject, unit, seats, awaits=recorded.awaits, rank=recorded.rank
    )
    if refused and not moves:
        holds.end(held)
        return held
    if held.refills and not waits:
        holds.short.add(held)
    holds.tell(held, Change.RESTORED)
    return held


def _in_runs(
    seats: Iterable[tuple[PodSet, Row | Spot]], *, is_wide: bool
) -> Iterator[tuple[PodSet, Row | Spot, int]]:
    """Count a wide unit's consecutive seats on one node. Any other unit's come singly."""
    if not is_wide:
        return ((pod_set, where, 1) for pod_set, where in seats)
    return ((pod_set, where, len(list(run))) for (pod_set, where), run in groupby(seats))


def _first_spot(
    holds: Holds,
    holder: Holder[Any],
    recorded: Recorded[Any],
    pod_set: PodSet,
    where: Row | Spot,
    most: int,
) -> tuple[PodSet, Spot] | None:
    if isinstance(where, Spot):
        return pod_set, where
    scope = pod_set.scope or recorded.unit.scope
    if recorded.awaits is not None:
        scope = scope._replace(view=View.SOON)
    # A record says how many pods are on a node, and not which of them.
    for which in (*unseated(holds.placer.ledger, pod_set), pod_set):
        if spot := spot_again(holds.placer, holder.policy, which.who, where, scope):
            most = 1 if pod_set.variants else most
            return which, widened(holds.placer, which.who, spot, scope, most)
    return None
