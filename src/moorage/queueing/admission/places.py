"""Keeps a Workload's places on the ledger from admission until it gives its quota back."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from moorage.feature import Core
from moorage.holds.policy import PLACE
from moorage.kube.kueue import POD_SET
from moorage.kube.node import HOSTNAME
from moorage.kube.pod import Pod
from moorage.ledger.columns import View
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, Shortfall
from moorage.placement.waiting import Need, WaitingRoom
from moorage.queueing.admission.batch import batch_of
from moorage.queueing.admission.room import FOR_PLACES, BatchPods, RoomFinder
from moorage.queueing.jobs.job import JobOwner
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import FlavorChoice, flavored
from moorage.queueing.workloads.state import AssignedPodSet, Eviction, QuotaPhase, WorkloadState
from moorage.queueing.workloads.topology import recorded_hosts

_ANY_ROW = FOR_PLACES._replace(with_ordered=True)
_NO_TERMS = Access()


class WorkloadPlaces:
    """The keeper of `PLACE`."""

    def __init__(
        self,
        core: Core,
        queues: Queues,
        ownership: Ownership,
        room: RoomFinder,
        review: Callable[[WorkloadState], None],
    ) -> None:
        self._core = core
        self._ledger = core.ledger
        self._queues = queues
        self._ownership = ownership
        self._room = room
        self._review = review
        self._holders: dict[Hold, tuple[WorkloadState, AssignedPodSet]] = {}
        self._strays: dict[PlacedPod, None] = {}
        """Pods that were bound elsewhere than in a place."""
        self._doubtful: dict[Row, None] = {}
        self._vacated: dict[Hold, None] = {}
        """Their nodes may have been cordoned or tainted while their pods ran."""
        self._short: dict[WorkloadState, bool] = {}
        """Those that lack places, and whether they have just lost one."""
        self._waiting: WaitingRoom[WorkloadState] = WaitingRoom(core.placer, core.cluster.store)
        self._freed: dict[WorkloadState, None] = {}
        self._unrestored: dict[WorkloadState, None] = {}
        core.access.register(PLACE, self)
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
        state = owner.state
        if state is None or state.quota is None or not state.may_start:
            return Access(waits_for=owner.why_waiting()) if owner.holds_pods_back else None
        assigned = state.quota.pod_sets.get(owner.pod_set_of(who.pod) or "")
        if assigned is None:
            why = f"it matches no pod set of Workload {state.workload.ref}"
            return Access(waits_for=why) if owner.holds_pods_back else None
        if not assigned.needs_places:
            return _NO_TERMS
        if len(assigned.places) >= state.wanted(assigned) and next(_idle(assigned), None) is None:
            return Access(waits_for=f"all places of Workload {state.workload.ref} are taken")
        return Access(_idle(assigned))

    def as_placed(self, pod: Pod) -> Pod:
        """A pod that was created with no gate cannot have its flavor written into it."""
        if (found := self._assignment_of(pod)) is None:
            return pod
        if isinstance(self._ownership.owner_of(pod), JobOwner) and POD_SET in pod.metadata.labels:
            return pod  # It has its flavors as they were at admission, like its place.
        names = dict.fromkeys(found[1].flavors.values())
        return flavored(pod, filter(None, map(self._queues.flavor, names)))

    def keep(self, pods: BatchPods, placed: Iterable[tuple[PodSet, Hold]]) -> None:
        """Take charge of places that were made for Workloads with quota."""
        for pod_set in pods.pod_sets:
            _assigned(pods, pod_set).needs_places = True
        for pod_set, hold in placed:
            self._register(pods.owner_of(pod_set), _assigned(pods, pod_set), hold)

    def restore(self, state: WorkloadState) -> None:
        """For a grant that was found in its status: under its pods, then where the status says."""
        assert state.quota is not None
        pods = self._pods_of(state)
        self.keep(pods, ())
        for uid in state.pods:
            if occupant := self._ledger.pods.get(uid):
                self._settle(occupant)
        # Its record still has the places that it gave up as pods finished, and others may have
        # been given those since. So it comes after them.
        if state.workload.status.reclaimable_pods:
            self._unrestored[state] = None
        else:
            self._hold_recorded(state, pods)
        state.quota.has_moved = False
        self._short.setdefault(state, False)

    def _hold_recorded(self, state: WorkloadState, pods: BatchPods) -> None:
        admission = state.workload.status.admission
        assert state.quota is not None
        assert admission is not None
        recorded = {each.name: each.topology_assignment for each in admission.pod_set_assignments}
        for pod_set in pods.pod_sets:
            assigned = state.quota.pod_sets[pod_set.name]
            taken = [hold.row for hold in assigned.places]
            for hostname, count in recorded_hosts(recorded[assigned.name]):
                if row := self._row_named(hostname):
                    missing = min(
                        count - taken.count(row), state.wanted(assigned) - len(assigned.places)
                    )
                    self._hold_on(state, assigned, pod_set.who, row, missing)

    def trim(self, state: WorkloadState) -> None:
        """Give up the idle places of pods that will not come."""
        assert state.quota is not None
        for assigned in state.quota.pod_sets.values():
            surplus = len(assigned.places) - state.wanted(assigned)
            for hold in list(_idle(assigned))[:surplus] if surplus > 0 else ():
                self._drop(hold)

    def release(self, state: WorkloadState) -> None:
        assert state.quota is not None
        for assigned in state.quota.pod_sets.values():
            for hold in list(assigned.places):
                self._drop(hold)
        self._short.pop(state, None)
        self._unrestored.pop(state, None)
        self._waiting.remove(state)

    def make_firm(self, state: WorkloadState) -> bool:
        """Have a preemptor's places count now, if those who were in them have left."""
        assert state.quota is not None
        with self._ledger.transaction() as transaction:
            places = (
                hold for assigned in state.quota.pod_sets.values() for hold in assigned.places
            )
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
            self._hold_recorded(each, self._pods_of(each))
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
        while self._waiting.is_stirred and (state := self._waiting.take_next()) is not None:
            self._short.setdefault(state, False)
        short, self._short = self._short, {}
        for state in sorted(short, key=lambda each: each.quota.since if each.quota else (0, 0)):
            self._refill(state, has_lost=short[state])
        freed, self._freed = self._freed, {}
        for state in freed:
            self._core.access.changed(state.pods)
            if state.quota is not None:
                self.trim(state)

    def _assignment_of(self, pod: Pod) -> tuple[WorkloadState, AssignedPodSet] | None:
        owner = self._ownership.owner_of(pod)
        if owner is None or owner.state is None or owner.state.quota is None:
            return None
        assigned = owner.state.quota.pod_sets.get(owner.pod_set_of(pod) or "")
        return (owner.state, assigned) if assigned else None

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
            state, assigned = self._holders[left]
            assigned.places.move_to_end(left, last=False)
            self._freed[state] = None
            self._vacated[left] = None
        if entered in self._holders and entered is not None:
            state, assigned = self._holders[entered]
            state.has_started = True
            if not _is_idle(entered):
                assigned.places.move_to_end(entered)
        elif _has_come(occupant, before) and self._assignment_of(occupant.pod):
            self._strays[occupant] = None
        if self._holders and _has_come(occupant, before):
            row = occupant.row
            if any(row.now[name] > row.capacity.get(name, 0) for name in occupant.amounts):
                self._doubtful[row] = None

    def _doubt_if_ordered(self, hold: Hold) -> None:
        """Provisioning moves a place to its real node when that arrives."""
        state, _ = self._holders[hold]
        if state.quota is not None and state.quota.may_order:
            state.quota.has_moved = True
            self._review(state)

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
        found = self._assignment_of(occupant.pod)
        if found is None or occupant.standing is None or occupant.inside in self._holders:
            return
        state, assigned = found
        assert state.quota is not None
        state.has_started = True
        if (
            state.quota.phase is QuotaPhase.PENDING
            or occupant.pod.is_leaving
            or not assigned.needs_places
        ):
            return
        if len(assigned.places) >= state.wanted(assigned):
            here = (hold for hold in _idle(assigned) if hold.row is occupant.row)
            if (spare := next(here, None) or next(_idle(assigned), None)) is None:
                return
            self._drop(spare)
        hold = Hold(
            *(occupant.pod, occupant.shape, occupant.row, occupant.devices),
            policy=PLACE,
            owner=state.workload.ref,
            priority=occupant.pod.spec.priority or 0,
        )
        self._register(state, assigned, hold)
        with self._ledger.transaction() as transaction:
            self._ledger.add(hold, Standing(inside=occupant.inside))
            self._ledger.put_inside(occupant, hold)
            transaction.keep()
        self._note_move(state)

    def _refill(self, state: WorkloadState, *, has_lost: bool) -> None:
        quota = state.quota
        if quota is None or state.is_leaving:
            return
        if quota.phase is QuotaPhase.PENDING:
            quota.is_void = True
            return
        pods = self._pods_of(state)
        lacking = {
            each.name: missing
            for each in pods.pod_sets
            if (missing := each.size - len(quota.pod_sets[each.name].places)) > 0
        }
        if (shortfall := self._place(state, _only(pods, lacking))) is None:
            return
        if has_lost and not state.has_started:
            message = (
                f"its place on a node was lost, and there is no other: {shortfall.refusal.message}"
            )
            state.eviction = Eviction("NodeFailures", message)
            self._review(state)
            return
        # Each pod that can have a place gets one: a running Job's pods come one by one.
        for name, missing in lacking.items():
            one = _only(pods, {name: 1})
            # Alone, the first pod of a gang might choose a domain that is too small for the rest.
            if one.units[0].topology is None or one.units[0].pins:
                for _ in range(missing):
                    if self._place(state, one) is not None:
                        break
        unplaced = [each.who for each in pods.pod_sets if each.name in lacking]
        self._waiting.add(state, state.rank, Need(unplaced, shortfall.refusal))

    def _place(self, state: WorkloadState, pods: BatchPods) -> Shortfall | None:
        placed = self._room.place(pods, View.BOTH)
        if isinstance(placed, Shortfall):
            return placed
        if placed:
            self.keep(pods, placed)
            self._freed[state] = None
            self._note_move(state)
        return None

    def _pods_of(self, state: WorkloadState) -> BatchPods:
        assert state.quota is not None
        batch, choices = batch_of({state: self._queues.charged(state)}), []
        for demand in state.demands:
            assigned = state.quota.pod_sets.get(demand.name)
            names, count = (assigned.flavors, state.needed(demand)) if assigned else ({}, 0)
            applied = tuple(filter(None, map(self._queues.flavor, dict.fromkeys(names.values()))))
            choices.append(FlavorChoice(demand, count, {}, names, applied))
        pods = self._room.pods_of(batch, choices)
        # Once it is admitted, its request buys nothing more.
        return pods._replace(may_order=False) if state.workload.has("Admitted") else pods

    def _hold_on(
        self, state: WorkloadState, assigned: AssignedPodSet, who: Applicant, row: Row, count: int
    ) -> None:
        among = self._ledger.nodes.named((row.name,))
        placer, owner = self._core.placer, state.workload.ref
        for _ in range(count):
            if (spot := placer.find(who, FOR_PLACES._replace(among=among))) is None:
                return
            hold = placer.hold(who, spot, PLACE, owner, priority=who.priority)
            self._register(state, assigned, hold)

    def _row_named(self, hostname: str) -> Row | None:
        nodes = self._ledger.nodes
        found = np.flatnonzero(nodes.label(HOSTNAME).among((hostname,)))
        return nodes[int(found[0])] if len(found) else nodes.get(hostname)

    def _register(self, state: WorkloadState, assigned: AssignedPodSet, hold: Hold) -> None:
        self._holders[hold] = (state, assigned)
        assigned.places[hold] = None

    def _drop(self, hold: Hold) -> None:
        _, assigned = self._holders.pop(hold)
        del assigned.places[hold]
        self._ledger.remove(hold)

    def _lose(self, hold: Hold) -> None:
        state, assigned = self._holders.pop(hold)
        del assigned.places[hold]
        self._short[state] = True
        self._note_move(state)

    def _note_move(self, state: WorkloadState) -> None:
        """A restart holds what the status says, so that must follow."""
        assert state.quota is not None
        state.quota.has_moved = state.quota.records_places
        self._review(state)


def _assigned(pods: BatchPods, pod_set: PodSet) -> AssignedPodSet:
    quota = pods.owner_of(pod_set).quota
    assert quota is not None
    return quota.pod_sets[pod_set.name]


def _only(pods: BatchPods, sizes: Mapping[str, int]) -> BatchPods:
    """Cut one Workload's units down to so many pods of the sets with these names."""
    units = [
        unit._replace(pod_sets=pod_sets)
        for unit in pods.units
        if (pod_sets := [e._replace(size=sizes[e.name]) for e in unit.pod_sets if e.name in sizes])
    ]
    return pods._replace(units=units)


def _has_come(occupant: Occupant, before: Standing | None) -> bool:
    """It was bound, or it was to be evicted and stays after all."""
    return occupant.standing is not None and occupant.standing.soon and not (before and before.soon)


def _is_idle(hold: Hold) -> bool:
    return not any(each.standing and each.standing.soon for each in hold.members)


def _idle(assigned: AssignedPodSet) -> Iterator[Hold]:
    return filter(_is_idle, assigned.places)
