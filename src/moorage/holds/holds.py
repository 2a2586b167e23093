"""Makes, records, resizes, hands over and releases hold sets, for every feature.

The life of a set:

1. A feature places a unit with `Holds.seat` as the seat, and gives the holds to `Holds.open`.
2. The feature writes the set into API objects before it evicts, unsuspends or orders anything:
   with its object's status, or in a task that waits for `Holds.on_record`.
3. Placement asks the `Holder` which pods may take the holds. `upkeep` rechecks them as nodes
   change, and ends or moves them as their policy says. The holder hears of it in `changed`.
4. The feature calls `Holds.release`, or `Holds.transfer` to give the room to another set.

After a restart `restore` makes the sets again from what the holders read back.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from moorage.cluster import Cluster
from moorage.cluster.tasks import Future, Task
from moorage.cluster.work import WorkQueue
from moorage.holds.daemon_access import DaemonAccess
from moorage.holds.departures import Departures
from moorage.holds.hold_set import ALWAYS, Change, Holder, HoldSet, Listener, Seats, Span, is_idle
from moorage.holds.policy import PLACE
from moorage.holds.soundness import overdrawn
from moorage.kube.meta import Ref
from moorage.ledger.columns import View
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.fitting.blocks import widened
from moorage.placement.placer import Placer, Spot
from moorage.placement.units import PodSet, Seat, Unit
from moorage.placement.waiting import Rank

T = TypeVar("T")

_OF_ONE_HOLD = (Change.TAKEN, Change.RETURNED, Change.DOUBTED)
_MOST_REMOVED = 8192
_GRANTED = Scope(spares_daemons=False, minds_ahead=False)


class Holds:
    """Keeps every hold set. Only this and `ClosedNodes` add or remove a hold for good."""

    def __init__(self, cluster: Cluster, placer: Placer, departures: Departures) -> None:
        self.placer = placer
        self.departures = departures
        self.holders: list[Holder[Any]] = []
        self.listeners: list[Listener] = []
        """Hear of every set, as `HoldSet.listeners` do of one, but not of `DOUBTED`."""
        self.set_of: dict[Occupant, HoldSet[Any]] = {}
        self.short: WorkQueue[HoldSet[Any]] = WorkQueue(cluster.clock)
        """The sets that have lost a hold or want more, for `upkeep`."""
        self.followed: set[HoldSet[Any]] = set()
        """The sets that upkeep must follow pod by pod: those on the ledger, and those watched."""
        self.watchers: dict[Row, dict[HoldSet[Any], list[Hold]]] = {}
        """For `upkeep`, the sets that any occupant of a node concerns, with their holds there:
        those that wait for pods to leave, and those that cannot move."""
        self.released: WorkQueue[Hold] = WorkQueue(cluster.clock)
        """Holds of sets that are over, which are too many to leave the ledger in one step."""
        self._cluster = cluster
        self._ledger = placer.ledger
        self._by_owner: dict[Ref, dict[HoldSet[Any], None]] = {}
        self._followers: dict[Ref, list[Listener]] = {}
        self._watched: dict[HoldSet[Any], list[Row]] = {}
        self._serials = itertools.count()
        self._ledger.on_split = self._on_split
        placer.access.register(PLACE, DaemonAccess(placer.ledger.nodes))

    def __iter__(self) -> Iterator[HoldSet[Any]]:
        return (held for sets in self._by_owner.values() for held in sets)

    def register(self, holder: Holder[Any]) -> None:
        """Have a kind of hold restored at the start, and offered to pods."""
        self.holders.append(holder)
        if type(holder).access is not Holder.access:
            self.placer.access.register(holder.policy, holder)

    def of(self, policy: HoldPolicy, owner: Ref) -> HoldSet[Any] | None:
        """Return the owner's set of that kind."""
        return next((each for each in self._by_owner.get(owner, ()) if each.policy is policy), None)

    def owned_by(self, owner: Ref) -> Collection[HoldSet[Any]]:
        return self._by_owner.get(owner, ())

    def is_stranger(self, unit: Unit) -> bool:
        """Whether none of the unit's pods has anything to do with any hold."""
        return not any(self.placer.access.to(each.who, unit.scope) for each in unit.pod_sets)

    def follow(self, owner: Ref, listener: Listener) -> None:
        """Tell the listener of the owner's sets, present and to come, until `unfollow`."""
        self._followers.setdefault(owner, []).append(listener)

    def unfollow(self, owner: Ref, listener: Listener) -> None:
        self._followers[owner].remove(listener)
        if not self._followers[owner]:
            del self._followers[owner]

    def seat(self, policy: HoldPolicy, unit: Unit, *, waits: bool = False) -> Seat[Hold]:
        """Return the seat with which placement makes the unit's holds.

        Such a hold is only on the ledger: give it to `open` or `add`, or undo its transaction.
        With `waits` it counts only once the pods that are leaving have left.
        """
        return partial(self._put, policy, unit, waits)

    def open(
        self,
        holder: Holder[T],
        subject: T,
        unit: Unit,
        seats: Seats,
        *,
        awaits: Collection[PlacedPod] | None = None,
        rank: Rank | None = None,
        span: Span = ALWAYS,
    ) -> HoldSet[T]:
        """Make a set of holds that were seated just now.

        Give `awaits`, even an empty one, if they were seated with `waits`. The set then ends by
        itself if the pods in its room overstay.
        """
        held = HoldSet(holder, subject, unit, rank or (0, 0.0, next(self._serials)))
        held.span = span
        self._by_owner.setdefault(unit.owner, {})[held] = None
        if awaits is not None:
            held.is_waiting, held.awaits = True, list(awaits)
        self.add(held, seats)
        if awaits is not None:
            pods = (*awaits, *self.departures.leaving(self._watched.get(held, ())))
            due = max((self.departures.overdue_at(each.pod) for each in pods), default=0.0)
            # With no pods of its own to await, it does not count on one that is overdue already.
            if awaits or due > self._cluster.clock.now:
                held.deadline = self._cluster.clock.at(due, partial(self.end, held))
        self._tell_others(held, Change.OPENED)
        return held

    def add(self, held: HoldSet[Any], seats: Seats) -> None:
        """Put more holds that were seated just now in a set."""
        for pod_set, hold in seats:
            held._add(pod_set.key, hold)
            self.set_of[hold] = held
        if not held.policy.starts_later or held.policy.when_lost == "stays":
            self.followed.add(held)
        self._watch(held)

    def on_record(self, held: HoldSet[Any]) -> Task[bool]:
        """Have the holder record the set. Return true once it has, or false if that fails or the
        set ends first.

        Nobody is evicted and nothing is ordered before this is true, so that a successor keeps
        the promise that the act was for.
        """
        done: Future[bool] = Future()

        def on_change(_: object, change: Change) -> None:
            if held.is_over:
                done.settle(False)

        if held.is_over:
            return False
        held.listeners.append(on_change)
        self._cluster.tasks.start(
            _record(held, done),
            doing="record the room of",
            about=held.unit.owner,
            on_error=lambda _: done.settle(False),
        )
        is_recorded = yield from done
        held.listeners.remove(on_change)
        return is_recorded and not held.is_over

    def make_firm(self, held: HoldSet[Any]) -> bool:
        """Have a waiting set count now, if its room is free. Return whether it is."""
        scope = held.unit.scope._replace(with_ordered=True)
        with self._ledger.transaction() as transaction:
            for hold in held:
                if hold.standing is not None and not hold.standing.now:
                    who = Applicant(hold.pod, hold.shape, is_stand_in=True)
                    if not isinstance(self.placer.try_hold(who, hold, scope), Spot):
                        return False
                    self._ledger.add(hold, Standing(inside=hold.inside))
                    if hold.pods > 1 and overdrawn(hold, View.BOTH):
                        return False
            held.is_waiting, held.awaits = False, []
            self._stop_deadline(held)
            self._watch(held)
            transaction.keep()
        return True

    def has_pods_to_await(self, held: HoldSet[Any]) -> bool:
        """Whether any pod that the set waits for is still on its node."""
        return any(map(self.departures.is_there, reversed(held.awaits)))

    def resize(self, held: HoldSet[Any], counts: Mapping[str, int]) -> None:
        """Change how many holds these pod sets want, by `PodSet.key`. Idle holds that are too
        many go at once, and missing ones are placed in the next step."""
        # A set that found no room waits for what it lacked then, which may no longer be so.
        if held.shortfall is not None and not counts.items() <= held.wanted.items():
            self.short.add(held)
        held.wanted.update(counts)
        for key in counts:
            if (missing := held.missing(key)) < 0:
                for hold in list(itertools.islice(held.idle(key), -missing)):
                    if (surplus := -held.missing(key)) > 0:
                        self._drop(held, self._part_of(hold, surplus))
            elif missing and held.refills and held.shortfall is None:
                self.short.add(held)

    def settle(self, held: HoldSet[Any], key: str, placed: PlacedPod) -> None:
        """Count a bound pod against one hold of its pod set, wherever it was bound and by whom.

        A hold that ends after use is used up, once for each pod. One that returns is moved under
        the pod, so that the two count once. The pod's own hold is taken first, then one that the
        set lacks, then an idle one on its node, then any.
        """
        own = next((hold for hold in placed.around() if hold in held), None)
        ends, uid = held.policy.after_use == "ends", placed.pod.metadata.uid
        if uid in held.served or (own is not None and not ends):
            return
        spare = own or next(
            (each for each in placed.row.occupants if _is_spare(held, key, each)), None
        )
        if own is None and held.missing(key) > 0 and not (ends and spare):
            spare = None
        elif not isinstance(spare := spare or next(held.idle(key), None), Hold):
            return
        if spare is not None:
            key = held.key_of(spare)
            self._drop(held, self._part_of(spare, 1))
        if ends:
            held.wanted[key] -= 1
            held.served.add(uid)
            self.tell(held, Change.USED, placed)
            return
        who = Applicant(placed.pod, placed.shape)
        with self._ledger.transaction() as transaction:
            spot = Spot(placed.row, placed.allocation, placed.inside)
            hold = self._put(held.policy, held.unit, False, PodSet(who), spot)
            held._add(key, hold)
            self.set_of[hold] = held
            self._ledger.put_inside(placed, hold)
            self.departures.refresh(placed)
            transaction.keep()
        self.tell(held, Change.MOVED, placed)

    def use_up(self, held: HoldSet[Any], hold: Hold) -> None:
        """End one hold for good, as its pod needs it no more. What lies in it stays."""
        held.wanted[held.key_of(hold)] -= hold.pods
        self._drop(held, hold)

    def transfer(self, held: HoldSet[Any], successor: HoldSet[Any]) -> None:
        """End a set whose room another was opened on. What lay in its holds moves to those."""
        heirs = {hold.row: hold for hold in successor}
        with self._ledger.transaction() as transaction:
            for hold in held:
                for member in list(hold.members) if hold.row in heirs else ():
                    self._ledger.put_inside(member, heirs[hold.row])
            held.successor = successor
            self._close(held, Change.TRANSFERRED)
            transaction.keep()

    def hand_over(self, ordered: Row, real: Row) -> int:
        """Move the holds on an ordered node to the node that came for it, and return how many went.

        The real node may be smaller than was thought. A hold that it refuses stays behind, and is
        lost when the ordered row is removed.
        """
        moved = []
        with self._ledger.transaction() as transaction:
            for whole in list(ordered.occupants):
                if not isinstance(whole, Hold) or whole in self.released:
                    continue
                who = Applicant(whole.pod, whole.shape, is_stand_in=True)
                taken = widened(self.placer, who, Spot(real), _GRANTED, whole.pods)
                hold = self._part_of(whole, taken.pods)
                standing = hold.standing
                assert standing is not None
                self._ledger.remove(hold)
                if not self.placer.misfits(who, real):
                    hold.move_to(real, self.placer.allocate(who, real, View.BOTH, hold.allocation))
                    moved.append(hold)
                self._ledger.add(hold, standing)
            transaction.keep()
        for held in dict.fromkeys(filter(None, map(self.set_of.get, moved))):
            self._watch(held)
            self.tell(held, Change.MOVED)
            if held.has_arrived and not held.is_over:
                self.tell(held, Change.READY)
        return sum(hold.pods for hold in moved)

    def put_on(self, holds: Iterable[Hold], *, waits: bool = False) -> None:
        """Put holds that are in no set on the ledger: for a trial, or to `open` a set of them."""
        for hold in holds:
            self._ledger.add(hold, Standing(now=not waits))

    def take_off(self, holds: Iterable[Hold]) -> None:
        """Take holds off the ledger, and leave their sets as they are.

        If they are in a set, do it in a transaction that is undone or that releases the set.
        """
        for hold in holds:
            self._ledger.remove(hold)

    def lose(self, hold: Hold) -> None:
        """Give up one hold. Its set then ends or looks for other room, as its policy says."""
        if (held := self.set_of.get(hold)) is None:
            self._ledger.remove(hold)
        elif held.policy.when_lost == "moves" and not held.is_waiting:
            self._drop(held, hold)
            held.has_lost = True
            self.short.add(held)
            self.tell(held, Change.MOVED)
        else:
            self.end(held)

    def release(self, held: HoldSet[Any]) -> None:
        """Let go of one's own set. What lies in its holds stays on the node."""
        self._close(held, Change.RELEASED)

    def dissolve(self, held: HoldSet[Any]) -> None:
        """Let go of one's own set but not of its holds, which the caller must `open` at once."""
        self._close(held, Change.RELEASED, keeps_holds=True)

    def end(self, held: HoldSet[Any]) -> None:
        """Take a set from its holder, whose unit then waits as it did before."""
        self._close(held, Change.ENDED)

    def sweep(self) -> None:
        """Take one step's share of the released holds off the ledger."""
        for hold in self.released.take(_MOST_REMOVED):
            self._ledger.remove(hold)

    def tell(self, held: HoldSet[Any], change: Change, by: Occupant | None = None) -> None:
        """Pass a change on to the set's holder and listeners."""
        held.holder.changed(held, change, by)
        if change not in _OF_ONE_HOLD:
            self._tell_others(held, change)
        elif change is Change.DOUBTED:
            for listener in held.listeners:
                listener(held, change)

    def _tell_others(self, held: HoldSet[Any], change: Change) -> None:
        followers = self._followers.get(held.unit.owner, ()) if self._followers else ()
        for listener in (*held.listeners, *followers, *self.listeners):
            listener(held, change)

    def _put(
        self, policy: HoldPolicy, unit: Unit, waits: bool, pod_set: PodSet, spot: Spot
    ) -> Hold:
        return self.placer.hold(
            pod_set.who, spot, policy, unit.owner, priority=unit.priority, waits_for_victims=waits
        )

    def _part_of(self, hold: Hold, pods: int) -> Hold:
        return self._ledger.split(hold, pods) if hold.pods > pods else hold

    def _on_split(self, block: Hold, part: Hold) -> Callable[[], None]:
        held = self.set_of[part] = self.set_of[block]
        held._list(held.key_of(block), part)

        def undo() -> None:
            del self.set_of[part]
            held._unlist(part)

        return undo

    def _drop(self, held: HoldSet[Any], hold: Hold) -> None:
        del self.set_of[hold]
        held._drop(hold)
        self._ledger.remove(hold)

    def _close(self, held: HoldSet[Any], change: Change, *, keeps_holds: bool = False) -> None:
        """The set keeps its list of holds, so that its holder can see where they were."""
        if held.is_over:
            return
        held.is_over = True
        self.followed.discard(held)
        sets = self._by_owner[held.unit.owner]
        del sets[held]
        if not sets:
            del self._by_owner[held.unit.owner]
        self._stop_deadline(held)
        self._watch(held)
        self.short.discard(held)
        for hold in held:
            del self.set_of[hold]
        holds = iter(() if keeps_holds else held)
        for hold in itertools.islice(holds, _MOST_REMOVED):
            self._ledger.remove(hold)
        self.released.add_all(holds)
        self.tell(held, change)

    def _stop_deadline(self, held: HoldSet[Any]) -> None:
        if held.deadline is not None:
            held.deadline.cancel()
            held.deadline = None

    def _watch(self, held: HoldSet[Any]) -> None:
        for row in self._watched.pop(held, ()):
            del self.watchers[row][held]
            if not self.watchers[row]:
                del self.watchers[row]
        if held.is_over or not (held.is_waiting or held.policy.when_lost == "stays"):
            return
        rows = self._watched[held] = list(dict.fromkeys(each.row for each in (*held.awaits, *held)))
        for row in rows:
            self.watchers.setdefault(row, {})[held] = []
        for hold in held:
            self.watchers[hold.row][held].append(hold)


def _record(held: HoldSet[Any], done: Future[bool]) -> Task[None]:
    done.settle((yield from held.holder.record(held)))


def _is_spare(held: HoldSet[Any], key: str, occupant: Occupant) -> bool:
    return isinstance(occupant, Hold) and occupant in held.of(key) and is_idle(occupant)
