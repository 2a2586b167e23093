"""Keeps a Workload's places on the ledger from admission until it gives its quota back."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from moorage.feature import Core
from moorage.kube.kueue import POD_SET
from moorage.kube.node import HOSTNAME
from moorage.kube.pod import Pod
from moorage.ledger.columns import View
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, HoldKind, Occupant, PlacedPod, Standing
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, Shortfall
from moorage.placement.waiting import Need, WaitingRoom
from moorage.queueing.demand import Choice, flavored
from moorage.queueing.entry import Entry, Eviction, Phase, Share
from moorage.queueing.jobs import JobOwner
from moorage.queueing.ownership import Ownership
from moorage.queueing.queues import Queues
from moorage.queueing.room import FOR_PLACES, Party, Room
from moorage.queueing.topology import recorded_hosts

_ANY_ROW = FOR_PLACES._replace(with_ordered=True)
_NO_TERMS = Access()


class Places:
    """The keeper of `HoldKind.PLACE`."""

    def __init__(
        self,
        core: Core,
        queues: Queues,
        ownership: Ownership,
        room: Room,
        review: Callable[[Entry], None],
    ) -> None:
        self._core = core
        self._ledger = core.ledger
        self._queues = queues
        self._ownership = ownership
        self._room = room
        self._review = review
        self._holders: dict[Hold, tuple[Entry, Share]] = {}
        self._strays: dict[PlacedPod, None] = {}
        """Pods that were bound elsewhere than in a place."""
        self._doubtful: dict[Row, None] = {}
        self._vacated: dict[Hold, None] = {}
        """Their nodes may have been cordoned or tainted while their pods ran."""
        self._short: dict[Entry, bool] = {}
        """Those that lack places, and whether they have just lost one."""
        self._waiting: WaitingRoom[Entry] = WaitingRoom(core.placer, core.cluster.store)
        self._freed: dict[Entry, None] = {}
        self._unrestored: dict[Entry, None] = {}
        core.access.register(HoldKind.PLACE, self)
        core.ledger.occupant_listeners.append(self._on_occupant)
        core.ledger.node_listeners.append(self._on_node)

    @property
    def is_busy(self) -> bool:
        has_news = self._strays or self._doubtful or self._short or self._freed
        return bool(has_news) or self._waiting.is_stirred

    def access(self, who: Applicant) -> Access | None:
        owner = self._ownership.owner_of(who.pod)
        if owner is None:
            return None
        entry = owner.entry
        if entry is None or entry.grant is None or not entry.may_start:
            return Access(waits_for=owner.why_waiting()) if owner.holds_pods_back else None
        share = entry.grant.shares.get(owner.pod_set_of(who.pod) or "")
        if share is None:
            why = f"it matches no pod set of Workload {entry.workload.ref}"
            return Access(waits_for=why) if owner.holds_pods_back else None
        if not share.needs_places:
            return _NO_TERMS
        if len(share.places) >= entry.wanted(share) and next(_idle(share), None) is None:
            return Access(waits_for=f"all places of Workload {entry.workload.ref} are taken")
        return Access(_idle(share))

    def as_placed(self, pod: Pod) -> Pod:
        """A pod that was created with no gate cannot have its flavor written into it."""
        if (found := self._share_of(pod)) is None:
            return pod
        if isinstance(self._ownership.owner_of(pod), JobOwner) and POD_SET in pod.metadata.labels:
            return pod  # It has its flavors as they were at admission, like its place.
        names = dict.fromkeys(found[1].flavors.values())
        return flavored(pod, filter(None, map(self._queues.flavor, names)))

    def keep(self, entry: Entry, party: Party, placed: Iterable[tuple[PodSet, Hold]]) -> None:
        """Take charge of places that were made for its new grant."""
        assert entry.grant is not None
        shares = entry.grant.shares
        for pod_set in party.pod_sets:
            shares[pod_set.name].needs_places = True
        for pod_set, hold in placed:
            self._register(entry, shares[pod_set.name], hold)

    def restore(self, entry: Entry) -> None:
        """For a grant that was found in its status: under its pods, then where the status says."""
        assert entry.grant is not None
        party = self._party(entry)
        self.keep(entry, party, ())
        for uid in entry.pods:
            if occupant := self._ledger.pods.get(uid):
                self._settle(occupant)
        # Its record still has the places that it gave up as pods finished, and others may have
        # been given those since. So it comes after them.
        if entry.workload.status.reclaimable_pods:
            self._unrestored[entry] = None
        else:
            self._hold_recorded(entry, party)
        entry.grant.has_moved = False
        self._short.setdefault(entry, False)

    def _hold_recorded(self, entry: Entry, party: Party) -> None:
        admission = entry.workload.status.admission
        assert entry.grant is not None
        assert admission is not None
        recorded = {each.name: each.topology_assignment for each in admission.pod_set_assignments}
        for pod_set in party.pod_sets:
            share = entry.grant.shares[pod_set.name]
            taken = [hold.row for hold in share.places]
            for hostname, count in recorded_hosts(recorded[share.name]):
                if row := self._row_named(hostname):
                    missing = min(count - taken.count(row), entry.wanted(share) - len(share.places))
                    self._hold_on(entry, share, pod_set.who, row, missing)

    def trim(self, entry: Entry) -> None:
        """Give up the idle places of pods that will not come."""
        assert entry.grant is not None
        for share in entry.grant.shares.values():
            surplus = len(share.places) - entry.wanted(share)
            for hold in list(_idle(share))[:surplus] if surplus > 0 else ():
                self._drop(hold)

    def release(self, entry: Entry) -> None:
        assert entry.grant is not None
        for share in entry.grant.shares.values():
            for hold in list(share.places):
                self._drop(hold)
        self._short.pop(entry, None)
        self._unrestored.pop(entry, None)
        self._waiting.remove(entry)

    def make_firm(self, entry: Entry) -> bool:
        """Have a preemptor's places count now, if those who were in them have left."""
        assert entry.grant is not None
        with self._ledger.transaction() as transaction:
            places = (hold for share in entry.grant.shares.values() for hold in share.places)
            for hold in [each for each in places if each.standing and not each.standing.now]:
                who = Applicant(hold.pod, hold.shape, is_stand_in=True)
                if not isinstance(self._core.placer.try_hold(who, hold, _ANY_ROW), Spot):
                    return False
                self._ledger.add(hold, Standing(inside=hold.inside))
            transaction.keep()
        return True

    def step(self) -> None:
        unrestored, self._unrestored = self._unrestored, {}
        for each in unrestored:
            self._hold_recorded(each, self._party(each))
        strays, self._strays = self._strays, {}
        for occupant in strays:
            self._settle(occupant)
        vacated, self._vacated = self._vacated, {}
        for hold in vacated:
            if hold in self._holders and not hold.members and not self._is_sound(hold):
                self._ledger.remove(hold)
        doubtful, self._doubtful = self._doubtful, {}
        for row in doubtful:
            self._inspect(row)
        while self._waiting.is_stirred and (entry := self._waiting.take_next()) is not None:
            self._short.setdefault(entry, False)
        short, self._short = self._short, {}
        for entry in sorted(short, key=lambda each: each.grant.since if each.grant else (0, 0)):
            self._refill(entry, has_lost=short[entry])
        freed, self._freed = self._freed, {}
        for entry in freed:
            self._core.access.changed(entry.pods)
            if entry.grant is not None:
                self.trim(entry)

    def _share_of(self, pod: Pod) -> tuple[Entry, Share] | None:
        owner = self._ownership.owner_of(pod)
        if owner is None or owner.entry is None or owner.entry.grant is None:
            return None
        share = owner.entry.grant.shares.get(owner.pod_set_of(pod) or "")
        return (owner.entry, share) if share else None

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if isinstance(occupant, Hold):
            if occupant.standing is None and occupant in self._holders:
                self._lose(occupant)
            elif occupant in self._holders:
                self._doubt_if_ordered(occupant)
            return
        assert isinstance(occupant, PlacedPod)
        left, entered = before.inside if before else None, occupant.inside
        if left in self._holders and left is not None and _is_idle(left):
            entry, share = self._holders[left]
            share.places.move_to_end(left, last=False)
            self._freed[entry] = None
            self._vacated[left] = None
        if entered in self._holders and entered is not None:
            entry, share = self._holders[entered]
            entry.has_started = True
            if not _is_idle(entered):
                share.places.move_to_end(entered)
        elif _has_come(occupant, before) and self._share_of(occupant.pod):
            self._strays[occupant] = None
        if self._holders and _has_come(occupant, before):
            row = occupant.row
            if any(row.now[name] > row.capacity.get(name, 0) for name in occupant.amounts):
                self._doubtful[row] = None

    def _doubt_if_ordered(self, hold: Hold) -> None:
        """Provisioning moves a place to its real node when that arrives."""
        entry, _ = self._holders[hold]
        if entry.grant is not None and entry.grant.may_order:
            entry.grant.has_moved = True
            self._review(entry)

    def _on_node(self, row: Row) -> None:
        if self._holders and row.occupants:
            self._doubtful[row] = None

    def _inspect(self, row: Row) -> None:
        """Give up idle places that their node can no longer honour, the newest first."""
        for hold in reversed([each for each in row.occupants if each in self._holders]):
            assert isinstance(hold, Hold)
            if row.presence is Presence.ABSENT or not (hold.members or self._is_sound(hold)):
                self._ledger.remove(hold)

    def _is_sound(self, hold: Hold) -> bool:
        row, who = hold.row, Applicant(hold.pod, hold.shape, is_stand_in=True)
        if not self._core.placer.profile(hold.shape).cache.eligible(who, _ANY_ROW)[row.index]:
            return False
        charged = (name for name in hold.charged.now if name in hold.shape.requests or hold.devices)
        return all(
            row.now[name] <= row.capacity.get(name, 0) for name in charged if hold.charged.now[name]
        )

    def _settle(self, occupant: PlacedPod) -> None:
        """Move one of its Workload's idle places under the pod, so that it counts once."""
        found = self._share_of(occupant.pod)
        if found is None or occupant.standing is None or occupant.inside in self._holders:
            return
        entry, share = found
        assert entry.grant is not None
        entry.has_started = True
        if entry.grant.phase is Phase.PLEDGED or occupant.pod.is_leaving or not share.needs_places:
            return
        if len(share.places) >= entry.wanted(share):
            here = (hold for hold in _idle(share) if hold.row is occupant.row)
            if (spare := next(here, None) or next(_idle(share), None)) is None:
                return
            self._drop(spare)
        hold = Hold(
            *(occupant.pod, occupant.shape, occupant.row, occupant.devices),
            kind=HoldKind.PLACE,
            owner=entry.workload.ref,
            priority=occupant.pod.spec.priority or 0,
        )
        self._register(entry, share, hold)
        with self._ledger.transaction() as transaction:
            self._ledger.add(hold, Standing(inside=occupant.inside))
            self._ledger.put_inside(occupant, hold)
            transaction.keep()
        self._note_move(entry)

    def _refill(self, entry: Entry, *, has_lost: bool) -> None:
        grant = entry.grant
        if grant is None or entry.is_leaving:
            return
        if grant.phase is Phase.PLEDGED:
            grant.is_void = True
            return
        party = self._party(entry)
        lacking = [
            each._replace(size=missing)
            for each in party.pod_sets
            if (missing := each.size - len(grant.shares[each.name].places)) > 0
        ]
        if (shortfall := self._place(party._replace(pod_sets=lacking))) is None:
            return
        if has_lost and not entry.has_started:
            message = (
                f"its place on a node was lost, and there is no other: {shortfall.refusal.message}"
            )
            entry.eviction = Eviction("NodeFailures", message)
            self._review(entry)
            return
        # Each pod that can have a place gets one: a running Job's pods come one by one.
        for pod_set in lacking:
            one = party._replace(pod_sets=[pod_set._replace(size=1)])
            for _ in range(pod_set.size):
                if self._place(one) is not None:
                    break
        self._waiting.add(
            entry, entry.rank, Need([each.who for each in lacking], shortfall.refusal)
        )

    def _place(self, party: Party) -> Shortfall | None:
        placed = self._room.place(party, View.BOTH)
        if isinstance(placed, Shortfall):
            return placed
        if placed:
            entry = party.entry
            self.keep(entry, party, placed)
            self._freed[entry] = None
            self._note_move(entry)
        return None

    def _party(self, entry: Entry) -> Party:
        assert entry.grant is not None
        choices = []
        for demand in entry.demands:
            if share := entry.grant.shares.get(demand.name):
                flavors = map(self._queues.flavor, dict.fromkeys(share.flavors.values()))
                applied = tuple(filter(None, flavors))
                choices.append(Choice(demand, entry.needed(demand), {}, share.flavors, applied))
        party = self._room.party(entry, entry.grant.queue, choices)
        # Once it is admitted, its request buys nothing more.
        return party._replace(may_order=False) if entry.workload.has("Admitted") else party

    def _hold_on(self, entry: Entry, share: Share, who: Applicant, row: Row, count: int) -> None:
        among = self._ledger.nodes.named((row.name,))
        placer, owner = self._core.placer, entry.workload.ref
        for _ in range(count):
            if (spot := placer.find(who, FOR_PLACES._replace(among=among))) is None:
                return
            hold = placer.hold(who, spot, HoldKind.PLACE, owner, priority=who.priority)
            self._register(entry, share, hold)

    def _row_named(self, hostname: str) -> Row | None:
        nodes = self._ledger.nodes
        found = np.flatnonzero(nodes.label(HOSTNAME).among((hostname,)))
        return nodes[int(found[0])] if len(found) else nodes.get(hostname)

    def _register(self, entry: Entry, share: Share, hold: Hold) -> None:
        self._holders[hold] = (entry, share)
        share.places[hold] = None

    def _drop(self, hold: Hold) -> None:
        _, share = self._holders.pop(hold)
        del share.places[hold]
        self._ledger.remove(hold)

    def _lose(self, hold: Hold) -> None:
        entry, share = self._holders.pop(hold)
        del share.places[hold]
        self._short[entry] = True
        self._note_move(entry)

    def _note_move(self, entry: Entry) -> None:
        """A restart holds what the status says, so that must follow."""
        assert entry.grant is not None
        entry.grant.has_moved = entry.grant.records_places
        self._review(entry)


def _has_come(occupant: Occupant, before: Standing | None) -> bool:
    """It was bound, or it was to be evicted and stays after all."""
    return occupant.standing is not None and occupant.standing.soon and not (before and before.soon)


def _is_idle(hold: Hold) -> bool:
    return not any(each.standing and each.standing.soon for each in hold.members)


def _idle(share: Share) -> Iterator[Hold]:
    return filter(_is_idle, share.places)
