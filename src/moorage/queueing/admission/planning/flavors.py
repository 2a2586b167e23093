"""Gives each pod set its flavors, with quota, room and victims decided together."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from moorage.kube.gpu import GPU_SHARED
from moorage.kube.kueue import ResourceFlavor, ResourceGroup
from moorage.kube.quantity import PODS
from moorage.placement.applicant import Applicant
from moorage.placement.refusal import Reason, Refusal
from moorage.placement.waiting import Need
from moorage.queueing.admission.planning.batch import AdmissionBatch
from moorage.queueing.admission.planning.bounds import could_reach, may_have_victims
from moorage.queueing.admission.planning.obstacles import HOPEFUL_FIRST, Obstacles
from moorage.queueing.admission.planning.plan import (
    AdmissionPlan,
    Denial,
    FlavorMode,
    charges_without,
    supposing,
    usage_of,
)
from moorage.queueing.admission.planning.preemption import (
    PlanningParts,
    PreemptionSearch,
    may_take_unqueued,
)
from moorage.queueing.admission.planning.room import BatchPods, Crowded
from moorage.queueing.admission.planning.trees import (
    leaves_its_group,
    needs_its_nodes,
    tree_objection,
)
from moorage.queueing.admission.planning.victims import (
    WorkloadVictim,
    has_policy,
    is_entitled,
)
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.demand import Demand, FlavorChoice, objection
from moorage.queueing.workloads.refusal import AdmissionRefusal, AdmissionStage, Shortage
from moorage.queueing.workloads.usage import FlavorResource, Usage

_MOST_TRIALS = 256
"""Combinations of flavors that are tried on the nodes, for one pod set."""
_MOST_REWORK = 4096
"""What may be spent on other flavors for earlier pod sets, in pods tried on the nodes."""
_WORK_PER_TRIAL = 16


_Groups = Sequence[tuple[ResourceGroup, list[str]]]
"""Resource groups, each with those of its resources that a pod set asks for."""


class _Turn(NamedTuple):
    """What holds for all the flavors that one ask tries."""

    before: tuple[FlavorChoice, ...]
    taken: Usage
    """By the asks before it in the same ClusterQueue."""
    dead_ends: list[Mapping[str, str]]
    seats: bool
    """Whether the pods so far are tried on the nodes."""


def amounts_of(queue: ClusterQueueState, requests: Mapping[str, int]) -> Mapping[str, int]:
    """Return what one pod costs in a queue, less zero requests for uncovered resources."""
    covered, counts_all = queue.group_of, not queue.ignores_uncovered
    amounts = {name: n for name, n in requests.items() if name in covered or (n and counts_all)}
    if GPU_SHARED not in covered:
        amounts.pop(GPU_SHARED, None)
    if PODS in covered:
        amounts[PODS] = 1
    return amounts


class FlavorSearch:
    """One try to give flavors to a batch's asks in turn, and the reasons that it meets.

    Each ask takes its best flavors. If that leaves a later one no way, the search goes back to the
    latest ask that has others, until `_MOST_REWORK` is spent.
    """

    def __init__(
        self, parts: PlanningParts, batch: AdmissionBatch, gone_by: float = math.inf
    ) -> None:
        self._parts = parts
        self._gone_by = gone_by
        self._batch = batch
        self._queue = batch.queue
        """That of the ask whose turn it is."""
        self._first = 0
        """The number of asks before it that are charged to other ClusterQueues."""
        self._kept: Mapping[str, str] = {}
        """The flavors that the ask must keep, as its job runs in them already."""
        self._queues = parts.queues
        self._room = parts.room
        self._claim: Usage | None = None
        self._sums_all_nodes = False
        self._evicts_below: int | None = None
        """The pod priority with which it could take room from unqueued pods."""
        self._unseated: dict[object, Applicant] = {}
        self._least_in_all: Mapping[str, int] | None = None
        """The least that any of the choices which lacked room asks of all nodes together."""
        self._reasons_of_nodes: dict[Reason, int] = {}
        self._sought_victims = False
        self._next_exposure = math.inf
        self._work = 0
        self._minds_ahead = False

    def _start_pod_set(self) -> None:
        self._trials = 0
        self._obstacles = Obstacles()

    def run(self, counts: Sequence[int]) -> AdmissionPlan | Denial:
        asks = self._batch.asks
        plans: list[AdmissionPlan] = []
        dead_ends: list[list[Mapping[str, str]]] = [[] for _ in asks]
        refusals: list[tuple[int, AdmissionRefusal]] = []
        claim = None
        last = len(asks) - 1
        while True:
            turn = len(plans)
            if plan := self._take_turn(plans, counts[turn], dead_ends[turn]):
                if turn == last:
                    return plan
                plans.append(plan)
                continue
            refusal = self._obstacles.refusal(asks[turn].demand.name)
            if not refusals:
                self._work = 0
                claim = self._claim if self._queue is self._batch.queue else None
            if not dead_ends[turn]:
                refusals.append((turn, refusal))
            suits_none = refusal.stage is AdmissionStage.FLAVOR and not self._trials
            if (suits_none and not dead_ends[turn]) or not self._go_back(plans, dead_ends):
                # The furthest that it got says best what it waits for.
                _, refusal = min(refusals, key=lambda r: (-r[0], HOPEFUL_FIRST.index(r[1].reason)))
                return Denial(
                    refusal,
                    claim,
                    self._need(),
                    is_simple=len(self._batch.members) == len(counts) == 1
                    and not self._minds_ahead,
                    minds_ahead=self._minds_ahead,
                    crowded=tuple(self._obstacles.crowded.values()),
                    sought_victims=self._sought_victims,
                    until=self._until(),
                )

    def _go_back(
        self, plans: list[AdmissionPlan], dead_ends: list[list[Mapping[str, str]]]
    ) -> bool:
        """Undo turns up to the latest that had a choice, and return whether there is one."""
        while plans and self._work < _MOST_REWORK:
            dead_ends[len(plans)].clear()
            choice, turn = plans.pop().choices[-1], len(plans)
            group_of = self._batch.asks[turn].queue.group_of
            if any(len(group_of[resource].flavors) > 1 for resource in choice.flavors):
                dead_ends[turn].append(choice.flavors)
                return True
        return False

    def _take_turn(
        self, plans: list[AdmissionPlan], count: int, dead_ends: list[Mapping[str, str]]
    ) -> AdmissionPlan | None:
        """Extend the last of the plans by the next ask, in flavors that were no dead end."""
        asks = self._batch.asks
        ask = asks[len(plans)]
        self._start_pod_set()
        self._queue, self._first = ask.queue, 0
        inherited = ask.pod_sets[0][0].inherited.get(ask.demand.name)
        self._kept = inherited.flavors if inherited else {}
        if not plans:
            return self._add_pod_set((), ask.demand, count, dead_ends)
        elsewhere: list[tuple[ClusterQueueState, Usage, int]] = []
        for turn, plan in enumerate(plans):
            if asks[turn].queue is not asks[turn + 1].queue:
                elsewhere.append((asks[turn].queue, plan.usage, 1))
                self._first = turn + 1
        with supposing(elsewhere):
            return self._add_pod_set(plans[-1].choices, ask.demand, count, dead_ends)

    def _add_pod_set(
        self,
        before: tuple[FlavorChoice, ...],
        demand: Demand,
        count: int,
        dead_ends: list[Mapping[str, str]],
    ) -> AdmissionPlan | None:
        per_pod = amounts_of(self._queue, demand.requests)
        amounts = {name: each * count for name, each in per_pod.items()}
        groups: dict[str, tuple[ResourceGroup, list[str]]] = {}
        for resource in amounts:
            group = self._queue.group_of.get(resource)
            if group is None or not group.flavors:
                self._obstacles.note(
                    "NoMatchingFlavor", f"resource {resource} unavailable in ClusterQueue"
                )
                return None
            groups.setdefault(group.covered_resources[0], (group, []))[1].append(resource)
        is_last = len(before) + 1 == len(self._batch.asks)
        # With nothing to choose, room can wait for the later pod sets, which these pods may need.
        seats = is_last or any(len(group.flavors) > 1 for group, _ in groups.values())
        turn = _Turn(before, usage_of(before[self._first :]), dead_ends, seats)
        return self._choose(
            turn, list(groups.values()), FlavorChoice(demand, count, amounts, {}, ())
        )

    def _choose(self, turn: _Turn, rest: _Groups, so_far: FlavorChoice) -> AdmissionPlan | None:
        """Choose a flavor for each resource group that is left, and then try the whole."""
        if rest:
            group, resources = rest[0]
            return self._best_flavor(
                group, resources, partial(self._with_flavor, turn, rest, so_far)
            )
        demand, before = so_far.demand, turn.before
        if demand.request.is_set and not so_far.applied:
            self._obstacles.note(
                "NoMatchingFlavor", "it asks for a topology, and for no resource of a flavor"
            )
            return None
        why = needs_its_nodes(demand)
        if why and self._room.is_on_quota_alone(self._batch, len(before), so_far):
            self._obstacles.note("NoMatchingFlavor", why)
            return None
        self._work += _WORK_PER_TRIAL + len(before)
        if so_far.flavors in turn.dead_ends:
            return None
        return self._attempt((*before, so_far), seats=turn.seats)

    def _with_flavor(
        self, turn: _Turn, rest: _Groups, so_far: FlavorChoice, flavor: ResourceFlavor
    ) -> AdmissionPlan | None:
        demand, amounts, name = so_far.demand, so_far.amounts, flavor.metadata.name
        if leaves_its_group(turn.before, demand, flavor):
            return None
        resources = rest[0][1]
        keys = [FlavorResource(name, resource) for resource in resources]
        wanted = {each: turn.taken.get(each, 0) + amounts[each.resource] for each in keys}
        if not self._is_eligible(so_far, flavor) or not self._is_within_reach(wanted):
            return None
        flavors = {**so_far.flavors, **dict.fromkeys(resources, name)}
        applied = (*so_far.applied, flavor)
        return self._choose(
            turn, rest[1:], FlavorChoice(demand, so_far.count, amounts, flavors, applied)
        )

    def _best_flavor(
        self,
        group: ResourceGroup,
        resources: list[str],
        plan_with: Callable[[ResourceFlavor], AdmissionPlan | None],
    ) -> AdmissionPlan | None:
        rules = self._queue.spec.flavor_fungibility
        found: list[tuple[tuple[int, int], AdmissionPlan]] = []
        for listed in group.flavors:
            if self._kept.get(resources[0], listed.name) != listed.name:
                continue
            flavor = self._queues.flavor(listed.name)
            plan = plan_with(flavor) if flavor and self._trials < _MOST_TRIALS else None
            if plan is None:
                continue
            mode, level = plan.judged_by([FlavorResource(listed.name, each) for each in resources])
            goes_on = (
                mode is not FlavorMode.FITS and rules.when_can_preempt == "TryNextFlavor"
            ) or (level > 0 and rules.when_can_borrow == "TryNextFlavor")
            if not goes_on:
                return plan
            borrowing_first = rules.preference == "PreemptionOverBorrowing"
            found.append(((level, mode) if borrowing_first else (mode, level), plan))
        return min(found, key=lambda each: each[0])[1] if found else None

    def _is_eligible(self, so_far: FlavorChoice, flavor: ResourceFlavor) -> bool:
        why = tree_objection(self._queues, self._queue, so_far, flavor)
        if why := why or objection(so_far.pod.spec, flavor):
            self._obstacles.note("NoMatchingFlavor", why)
        return not why

    def _is_within_reach(self, wanted: Usage) -> bool:
        queue, reachable = self._queue, True
        for key, amount in wanted.items():
            if amount and amount > queue.available(key):
                self._obstacles.note_shortage(self._shortage(key, amount))
                reachable &= is_entitled(queue, key, amount)
        return reachable

    def _shortage(self, key: FlavorResource, amount: int) -> Shortage:
        return Shortage(
            key,
            amount,
            self._queue.available(key),
            self._queue.most(key),
        )

    def _attempt(self, choices: tuple[FlavorChoice, ...], *, seats: bool) -> AdmissionPlan | None:
        self._trials += 1
        queue, usage = self._queue, usage_of(choices[self._first :])
        short = [key for key, each in usage.items() if each and each > queue.available(key)]
        if not short and self._is_kept_for_others(usage, ()):
            return None
        if short and not self._could_preempt_for(usage, short):
            self._claim = usage if self._claim is None else self._claim
            return None
        pods = self._room.pods_of(self._batch, choices if seats else ())
        if not short:
            self._work += sum([each.count for each in choices])
            if (crowded := self._room.lack(pods)) is None:
                return AdmissionPlan(self._batch, choices, usage, pods, self._levels(usage, ()))
            self._note_crowded(choices[-1], pods, crowded)
            if crowded.is_hopeless:
                return None
        may_evict = not short and may_take_unqueued(self._parts, self._batch, pods)
        if may_evict:
            self._evicts_below = pods.units[0].priority
        may_preempt = (may_evict or has_policy(queue)) and queue is self._batch.queue
        plan = self._preempt(choices, pods, usage, short) if may_preempt else None
        if plan is not None and short and self._is_kept_for_others(usage, plan.victims):
            return None
        if plan is None and short and self._claim is None:
            self._claim = usage
        return plan

    def _could_preempt_for(self, usage: Usage, short: list[FlavorResource]) -> bool:
        queue, priority = self._queue, self._batch.preemptor.priority
        if not has_policy(queue) or queue is not self._batch.queue:
            return False
        for key in short:
            if usage[key] > queue.most(key) or not could_reach(
                priority, queue, key, usage[key], self._queues.leaving
            ):
                return False
        return True

    def _is_kept_for_others(self, usage: Usage, victims: Sequence[WorkloadVictim]) -> bool:
        if not (ahead := self._queues.ahead):
            return False
        gone = {each.state for each in victims}
        if kept := ahead.keeping_out(self._batch.head, self._queue, usage, gone):
            self._minds_ahead = True
            self._obstacles.note_kept(kept.describe)
        return kept is not None

    def _preempt(
        self,
        choices: tuple[FlavorChoice, ...],
        pods: BatchPods,
        usage: Usage,
        short: list[FlavorResource],
    ) -> AdmissionPlan | None:
        """Plan for a choice of flavors that lacks the quota in `short`, or else only room."""
        self._sought_victims = True
        self._work += sum([each.count for each in choices])
        search = PreemptionSearch(self._parts, self._batch, pods, usage, short, self._gone_by)
        if (found := search.run()) is not None:
            levels = self._levels(usage, found.victims)
            return AdmissionPlan(self._batch, choices, usage, pods, levels, found, search.keys)
        self._next_exposure = min(self._next_exposure, search.next_exposure)
        if search.met_quota and short:
            self._note_crowded(choices[-1], pods, _despite_preemption(self._room.lack(pods)))
        return None

    def _levels(self, usage: Usage, victims: Sequence[WorkloadVictim]) -> dict[FlavorResource, int]:
        if victims:
            with supposing(charges_without(victims)):
                return self._levels(usage, ())
        lowest = self._queue.lowest_to_hold
        return {key: amount and lowest(key, amount).height for key, amount in usage.items()}

    def _need(self) -> Need | None:
        if not self._unseated:
            return None
        members = list(self._unseated.values())
        may_preempt = self._evicts_below is not None or has_policy(self._batch.queue)
        are_strangers = all(map(self._room.is_stranger, members))
        is_plain = are_strangers and not self._sums_all_nodes
        may_evict = self._evicts_below is not None or may_have_victims(
            self._batch.preemptor.priority, self._batch.queue
        )
        return Need(
            members,
            Refusal("", self._reasons_of_nodes),
            free_room_only=is_plain and not may_preempt,
            in_all=self._least_in_all or {} if is_plain and not may_preempt else {},
            has_no_victims=is_plain and not may_evict,
            counts_every_node=self._sums_all_nodes,
        )

    def _until(self) -> float | None:
        candidates, priority = self._parts.core.preemption.candidates, self._evicts_below
        of_pods = None if priority is None else candidates.next_exposure(priority)
        first = self._next_exposure if of_pods is None else min(of_pods, self._next_exposure)
        return first if first < math.inf else None

    def _note_crowded(self, choice: FlavorChoice, pods: BatchPods, crowded: Crowded) -> None:
        self._unseated |= {each.who.shape: each.who for each in pods.pod_sets}
        self._sums_all_nodes |= bool(pods.min_resources)
        asked, least = self._room.least_in_all(pods), self._least_in_all
        self._least_in_all = (
            asked if least is None else {n: min(asked.get(n, 0), least[n]) for n in least}
        )
        self._reasons_of_nodes |= crowded.refusal.nodes_by_reason
        self._obstacles.note_crowded(choice, pods, crowded)


def _despite_preemption(crowded: Crowded | None) -> Crowded:
    why = "no preemption that it may make gives it room"
    if crowded is None:
        return Crowded(why, Refusal.because(why))
    return crowded._replace(why=f"{why}, and now {crowded.why}")
