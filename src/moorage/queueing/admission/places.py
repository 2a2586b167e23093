"""The holder of places: the room that a Workload keeps from admission until its quota goes back."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from moorage.cluster.trees import Gathering
from moorage.cluster.work import WorkQueue
from moorage.disruption.preemption.eviction import is_preempted
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded, Seats, is_idle
from moorage.holds.policy import PLACE
from moorage.holds.restore import reopen
from moorage.kube.node import HOSTNAME, Node
from moorage.kube.pod import Pod
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Placer
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Seat, Shortfall, Unit
from moorage.queueing.admission.planning.batch import batch_of
from moorage.queueing.admission.planning.room import BatchPods, RoomFinder, is_delayed
from moorage.queueing.admission.planning.trees import gathering_for, lost_tree
from moorage.queueing.admission.ranks import labelled_rank, places_for, rows_by_rank
from moorage.queueing.admission.recorded_places import idle_rows
from moorage.queueing.jobs.owner import WorkloadOwner
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.jobs.pod_groups import GroupOwner
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import Demand, FlavorChoice, flavored
from moorage.queueing.workloads.state import (
    AssignedPodSet,
    Eviction,
    QuotaPhase,
    TopologyDelay,
    WorkloadState,
)

_NO_TERMS = Access()

_Places = HoldSet[WorkloadState]


class WorkloadPlaces(Holder[WorkloadState]):
    """Keeps one hold set for each Workload with quota, recorded in its `topologyAssignment`."""

    policy = PLACE

    def __init__(
        self,
        core: Core,
        queues: Queues,
        ownership: Ownership,
        room: RoomFinder,
        review: Callable[[WorkloadState], None],
    ) -> None:
        self._core = core
        self._holds = core.holds
        self._ledger = core.ledger
        self._queues = queues
        self._ownership = ownership
        self._room = room
        self._review = review
        self.offered: WorkQueue[WorkloadState] = WorkQueue(core.cluster.clock)
        """The Workloads that may have a new idle place for a pod that waits."""
        self._adopted: dict[WorkloadState, None] | None = {}
        """Those found with an admission at the start; `None` once they are restored."""
        core.holds.register(self)
        core.ledger.pod_listeners.append(self._on_pod_placed)
        core.cluster.store[Node].listen(self._on_node)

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
        if uncovered := state.quota.uncovered.get(who.pod.metadata.uid):
            return Access(waits_for=uncovered)
        if who.pod.metadata.uid in owner.unprepared:
            return Access(waits_for="waiting to be given what its admission adds")
        held, key = state.quota.places, assigned.key
        if held is None or key not in held.wanted:
            return _NO_TERMS
        if held.missing(key) <= 0 and next(held.idle(key), None) is None:
            return Access(waits_for=f"all places of Workload {state.workload.ref} are taken")
        asked, only = None, ""
        if held.unit.topology and (asked := self._gathering(state, assigned)) and asked.is_binding:
            only = "node(s) had no place of its Workload, outside which its topology would break"
        if isinstance(owner, GroupOwner) and any(each.variants for each in held.unit.pod_sets):
            # Another pod's place may be the only one from which that pod reaches its volumes.
            own = who.shape.volumes.keys()
            idle = sorted(held.idle(key), key=lambda each: each.shape.volumes.keys() != own)
            return Access(idle, only)
        if asked and (row := self._row_of_rank(owner, assigned, asked, who.pod)):
            return Access(places_for(held, key, row, self._ledger.trees.of(asked.tree)), only)
        return Access(held.idle(key), only)

    def _gathering(self, state: WorkloadState, assigned: AssignedPodSet) -> Gathering | None:
        flavors = filter(None, map(self._queues.flavor, assigned.flavors.values()))
        demand = _demand_of(state, assigned)
        return gathering_for(self._queues, demand, flavors) if demand else None

    def _row_of_rank(
        self, owner: WorkloadOwner, assigned: AssignedPodSet, asked: Gathering, pod: Pod
    ) -> Row | None:
        state = owner.state
        assert state is not None
        assert state.quota is not None
        demand, quota, held = _demand_of(state, assigned), state.quota, state.quota.places
        assert demand is not None
        assert held is not None

        def rank_of(of: Pod) -> int | None:
            own = owner.rank_of(of)
            return labelled_rank(of, demand) if own is None else own

        if (rank := rank_of(pod)) is None:
            return None
        if assigned.key not in quota.ranks:
            inside = (each for hold in held.of(assigned.key) for each in hold.members)
            bound = {n: each.row for each in inside if (n := rank_of(each.pod)) is not None}
            index, places = self._ledger.trees.of(asked.tree), held.pods_by_row(assigned.key)
            quota.ranks[assigned.key] = rows_by_rank(index, asked, places, bound)
        return quota.ranks[assigned.key].get(rank)

    def as_placed(self, pod: Pod) -> Pod:
        """Return the pod with its flavors, which cannot be written into one that had no gate."""
        if (found := self._assignment_of(pod)) is None:
            return pod
        if (owner := self._ownership.owner_of(pod)) is not None and owner.has_flavors(pod):
            return pod  # It has its flavors as they were at admission, like its place.
        names = dict.fromkeys(found[1].flavors.values())
        return flavored(pod, filter(None, map(self._queues.flavor, names)))

    def has_lost_place(self, pod: Pod) -> bool:
        if (found := self._assignment_of(pod)) is None:
            return False
        state, assigned = found
        held = state.quota.places if state.quota and state.may_start else None
        return held is not None and assigned.key in held.wanted and held.missing(assigned.key) > 0

    def open(self, pods: BatchPods, seats: Seats) -> None:
        """Give each Workload of a batch a set of the places that were just seated for it."""
        shared_out: dict[WorkloadState, tuple[list[PodSet], list[tuple[PodSet, Hold]]]] = {}
        for pod_set in pods.pod_sets:
            shared_out.setdefault(pods.owner_of(pod_set), ([], []))[0].append(pod_set)
        for seat in seats:
            shared_out[pods.owner_of(seat[0])][1].append(seat)
        for state, (pod_sets, own) in shared_out.items():
            assert state.quota is not None
            unit, rank = pods.unit_of(state, pod_sets), (0, *state.quota.since)
            for _, hold in own:
                hold.owner = unit.owner
            state.quota.delay = (
                TopologyDelay.AWAITS_NODES if is_delayed(unit, own) else TopologyDelay.NONE
            )
            state.quota.places = self._holds.open(self, state, unit, own, rank=rank)
            # A set with no suspend field may have run before it was put in a queue.
            for placed in filter(None, map(self._ledger.pods.get, state.pods)):
                self._on_pod_placed(placed, None)

    def adopt(self, state: WorkloadState) -> None:
        """Hold the places of an admission that was found in a Workload's status."""
        if self._adopted is not None:
            self._adopted[state] = None
        else:
            for recorded in self._read([state]):
                reopen(self._holds, self, recorded)

    def follow(self, state: WorkloadState) -> None:
        """Want a place for each unfinished pod, and seek none for a Workload that is leaving."""
        quota = state.quota
        if quota is None or (held := quota.places) is None or held.holder is not self:
            return
        held.refills = not state.is_leaving
        counts = dict.fromkeys(held.wanted, 0)
        for demand in state.demands:
            if (key := demand.key) in counts:
                counts[key] = state.needed(demand)
        self._holds.resize(held, counts)
        if quota.delay is not TopologyDelay.AWAITS_NODES:
            return
        checks = state.workload.status.admission_checks
        is_provided = quota.phase is QuotaPhase.RECORDED and all(e.state == "Ready" for e in checks)
        if is_provided and held.refills:
            quota.delay = TopologyDelay.SEARCHING
            for hold in list(held.holds):
                self._holds.lose(hold)

    def release(self, state: WorkloadState) -> None:
        assert state.quota is not None
        if self._adopted:
            self._adopted.pop(state, None)
        if (held := state.quota.places) is not None and held.holder is self:
            self._holds.release(held)

    def step(self) -> None:
        for state in self.offered.take():
            self._core.access.changed(state.pods)
            self.follow(state)

    def recorded(self) -> Iterable[Recorded[WorkloadState]]:
        adopted = self._adopted or ()
        return self._read([each for each in adopted if not (each.is_leaving or _is_vague(each))])

    def unrecorded(self) -> Iterable[Recorded[WorkloadState]]:
        """Read the records that still list the places of finished pods or of an evicted Workload,
        which others may have, or that name domains above the nodes."""
        adopted, self._adopted = self._adopted or (), None
        return self._read([each for each in adopted if each.is_leaving or _is_vague(each)])

    def changed(self, held: _Places, change: Change, by: Occupant | None) -> None:
        state, quota = held.subject, held.subject.quota
        if quota is None:
            return
        if change is Change.TAKEN:
            state.has_started |= isinstance(by, PlacedPod)
        elif change is Change.RETURNED:
            self.offered.add(state)
        elif change is Change.RESTORED:
            quota.places, quota.has_moved = held, False
            self.follow(state)
            self._regather(held)
        elif change is Change.MOVED:
            # A restart holds what the status says, so that must follow.
            quota.has_moved, quota.ranks = quota.records_places, {}
            if quota.delay is TopologyDelay.SEARCHING and all(
                held.missing(k) <= 0 for k in held.wanted
            ):
                quota.delay = TopologyDelay.OVER
            self.offered.add(state)
            self._review(state)
            if isinstance(by, PlacedPod) and quota.places is held:
                self._regather(held)
        elif change is Change.SHORT and quota.delay.is_pending and state.answers:
            assert held.shortfall is not None
            quota.misfit = held.shortfall.refusal.message
            self._review(state)
        elif change is Change.SHORT and not state.is_leaving and self._cannot_wait(held):
            assert held.shortfall is not None
            why = held.shortfall.refusal.message
            message = f"its place on a node was lost, and there is no other: {why}"
            state.eviction = Eviction("NodeFailures", message)
            self._review(state)

    def place(
        self, placer: Placer, held: _Places, lack: Unit, seat: Seat[Hold]
    ) -> list[tuple[PodSet, Hold]] | Shortfall:
        """Find missing places in the flavors as they are now, and in the gang's domain."""
        if why := self._lost_tree(held):
            return Shortfall(0, lack.needed, None, Refusal.because(why))
        pods = _only(self._pods_of(held.subject), {each.key: each.size for each in lack.pod_sets})
        is_part = held.shortfall is not None and lack.needed < held.lack().needed
        if is_part and any(u.topology and (u.topology.parts or not u.pins) for u in pods.units):
            # Alone, the first pod might choose a domain that is too small for the rest.
            assert held.shortfall is not None
            return held.shortfall
        if not pods.units:
            # Its flavors have become elastic, so its pods need places no longer.
            held.wanted.update({each.key: held.pods(each.key) for each in lack.pod_sets})
        placed, quota = self._room.place(pods, View.BOTH), held.subject.quota
        if quota and not isinstance(placed, Shortfall) and is_delayed(held.unit, placed):
            quota.delay = TopologyDelay.AWAITS_NODES
        return placed

    def _read(self, states: list[WorkloadState]) -> Iterator[Recorded[WorkloadState]]:
        for state in states:
            assert state.quota is not None
            pods, bound = self._pods_of(state), []
            by_key, deleted = {each.key: each for each in pods.pod_sets}, []
            for placed in filter(None, map(self._ledger.pods.get, state.pods)):
                if (found := self._assignment_of(placed.pod)) is not None:
                    state.has_started = True
                    # A moved pod's place leaves with it, and is not held again on its old node.
                    is_moved = self._core.departures.takes_holds(placed.pod.metadata.uid)
                    pod_set = by_key.get(found[1].key)
                    if pod_set and (is_moved or not placed.pod.is_leaving):
                        bound.append((pod_set, placed))
                    elif pod_set and not is_preempted(placed.pod):
                        deleted.append((pod_set, placed))
            bound.sort(key=lambda each: each[1].pod.is_leaving)
            if deleted and not (state.is_leaving or _is_vague(state)):
                # Such a pod's place is kept for its replacement, and may fit only around the pod.
                idle = idle_rows(self._core.placer, state.workload, pods.pod_sets, bound)
                spare = Counter((pod_set.key, row) for pod_set, row in idle)
                for pod_set, placed in deleted:
                    if spare[pod_set.key, placed.row] > 0:
                        spare[pod_set.key, placed.row] -= 1
                        bound.append((pod_set, placed))
            if by_key:
                yield Recorded(
                    state,
                    pods.unit_of(state, pods.pod_sets),
                    seats=idle_rows(self._core.placer, state.workload, pods.pod_sets, bound),
                    pods=bound,
                    rank=(0, *state.quota.since),
                )

    def _assignment_of(self, pod: Pod) -> tuple[WorkloadState, AssignedPodSet] | None:
        owner = self._ownership.owner_of(pod)
        if owner is None or owner.state is None or owner.state.quota is None:
            return None
        assigned = owner.state.quota.pod_sets.get(owner.pod_set_of(pod) or "")
        return (owner.state, assigned) if assigned else None

    def _on_pod_placed(self, placed: Occupant, before: Standing | None) -> None:
        """Notice a Workload's pod that has come to a node outside its places."""
        if type(placed) is not PlacedPod or (before and before.soon) or not _is_stray(placed):
            return
        if (found := self._assignment_of(placed.pod)) is not None:
            found[0].has_started = True
            # Before holds are rechecked, or the pod would seem to crowd out its own place.
            self._core.cluster.clock.after(0, partial(self._settle, placed))

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        """Give the pods on a node that registers again the places that were lost with it."""
        if old is None and new is not None and (row := self._ledger.nodes.get(new.metadata.name)):
            for occupant in row.occupants:
                self._on_pod_placed(occupant, None)

    def gather_strays(self) -> None:
        """Count against its places each bound pod that came before its Workload's state knew it."""
        for held in [each for each in self._holds if each.holder is self]:
            # Idle holds are in front.
            firsts = (next(iter(held.of(key)), None) for key in held.wanted)
            if any(each is not None and is_idle(each) for each in firsts):
                for placed in filter(None, map(self._ledger.pods.get, list(held.subject.pods))):
                    self._settle(placed)

    def _settle(self, placed: PlacedPod) -> None:
        if _is_stray(placed) and (found := self._assignment_of(placed.pod)) is not None:
            quota, key = found[0].quota, found[1].key
            if quota and quota.phase is not QuotaPhase.PENDING and quota.places is not None:
                self._holds.settle(quota.places, key, placed)

    def _regather(self, held: _Places) -> None:
        """Give up the idle places outside the required domain of the pods that run.

        A Bind that was in doubt can land after its place has moved, if its node registers again.
        """
        for part in held.unit.topology.parts if held.unit.topology and held.refills else ():
            holds = [hold for key in part.keys for hold in held.of(key)]
            idle = list(filter(is_idle, holds))
            if not (part.gathering.required and 0 < len(idle) < len(holds)):
                continue
            of_row = self._ledger.trees.of(part.gathering.tree).of_row(part.gathering.required)
            used = {of_row[each.row.index] for each in holds if not is_idle(each)} - {0}
            for hold in idle:
                if used and of_row[hold.row.index] not in used:
                    self._holds.lose(hold)

    def _cannot_wait(self, held: _Places) -> bool:
        """Whether a Workload that lacks places is evicted. One that has started keeps its quota and
        waits, unless it was placed in a tree."""
        state, topology = held.subject, held.unit.topology
        is_in_tree = (topology and topology.parts) or self._lost_tree(held)
        if is_in_tree and state.quota and state.quota.records_places:
            return True
        return held.has_lost and not state.has_started

    def _lost_tree(self, held: _Places) -> str:
        """Say why missing places cannot be sought: with no tree, any node would seem right."""
        choices = (e for e in self._choices_of(held.subject) if e.demand.key in held.wanted)
        whys = (lost_tree(self._queues, e) for e in choices if held.missing(e.demand.key) > 0)
        return next(filter(None, whys), "")

    def _choices_of(self, state: WorkloadState) -> list[FlavorChoice]:
        assert state.quota is not None
        choices = []
        for demand in state.demands:
            assigned = state.quota.pod_sets.get(demand.name)
            names, count = (assigned.flavors, state.needed(demand)) if assigned else ({}, 0)
            applied = tuple(filter(None, map(self._queues.flavor, dict.fromkeys(names.values()))))
            choices.append(FlavorChoice(demand, count, {}, names, applied))
        return choices

    def _pods_of(self, state: WorkloadState) -> BatchPods:
        assert state.quota is not None
        batch = batch_of({state: self._queues.charged(state)})
        pods = self._room.pods_of(batch, self._choices_of(state))
        # Once it is admitted or its nodes have come, its request buys nothing more.
        is_bought = state.workload.has("Admitted") or state.quota.delay is TopologyDelay.SEARCHING
        return pods._replace(may_order=False) if is_bought else pods


def _demand_of(state: WorkloadState, assigned: AssignedPodSet) -> Demand | None:
    return next((each for each in state.demands if each.name == assigned.name), None)


def _is_vague(state: WorkloadState) -> bool:
    status = state.workload.status
    assignments = status.admission.pod_set_assignments if status.admission else ()
    levels = (each.topology_assignment.get("levels") for each in assignments)
    return bool(status.reclaimable_pods) or any(each not in (None, [HOSTNAME]) for each in levels)


def _is_stray(placed: PlacedPod) -> bool:
    stays = placed.standing is not None and placed.standing.soon
    return stays and (placed.inside is None or placed.inside.policy is not PLACE)


def _only(pods: BatchPods, sizes: Mapping[str, int]) -> BatchPods:
    """Cut the units down to so many pods of the sets with these keys."""
    units = [
        unit._replace(pod_sets=pod_sets)
        for unit in pods.units
        if (pod_sets := [e._replace(size=sizes[e.key]) for e in unit.pod_sets if e.key in sizes])
    ]
    return pods._replace(units=units)
