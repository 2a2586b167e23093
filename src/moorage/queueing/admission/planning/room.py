"""Turns a batch's pod sets into units, and asks the nodes whether those fit."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from moorage.cluster.gang_rules import Topology
from moorage.cluster.trees import Part
from moorage.feature import Core
from moorage.holds.policy import PLACE, RESERVATION, SLOT
from moorage.kube.kueue import ELASTIC_FLAVOR
from moorage.kube.limits import HOLDS, MOST_PODS, TOO_MANY_PODS
from moorage.kube.pod import Volume
from moorage.kube.pod_group import GangKey
from moorage.kube.policy import HIGHEST_USER_PRIORITY
from moorage.kube.provisioning import ATOMIC_SCALE_UP, is_our_class
from moorage.ledger.arrays import Floats
from moorage.ledger.columns import View
from moorage.ledger.nodes import Presence
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.fitting.bounds import least_in_all, most_pods
from moorage.placement.fitting.excess import excess_of_singles
from moorage.placement.placer import Spot
from moorage.placement.placing import place_unit
from moorage.placement.refusal import Refusal
from moorage.placement.units import NodeSupply, PodSet, Seat, Shortfall, Unit, pods_in
from moorage.placement.verdict import refusal
from moorage.queueing.admission.planning.batch import AdmissionBatch
from moorage.queueing.admission.planning.gangs import QueuedGangs
from moorage.queueing.admission.planning.trees import parts_of
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.jobs.pod_groups import GroupOwner
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import Demand, FlavorChoice, is_managed, parameters_for
from moorage.queueing.workloads.manifests import claimed_volumes
from moorage.queueing.workloads.state import WorkloadState

FOR_PLACES = Scope(takes=frozenset({RESERVATION, SLOT}))
"""A place may lie in a Reservation that its pods own, or in a booking that they consume."""

_FEW_PODS = 4
_HIGHEST_PRIORITY = 2**31


class BatchPods(NamedTuple):
    """The pods of a batch that need places, under one choice of flavors."""

    owners: Mapping[str, WorkloadState]
    """Each pod set's Workload, by the UID of the set's stand-in."""
    units: Sequence[Unit] = ()
    """One, unless only some of the pods are in a gang that has a topology."""
    may_order: bool = False
    """Whether a provisioning check will buy the nodes that are missing."""
    min_resources: Mapping[GangKey, Mapping[str, int]] = {}
    """What the whole cluster must have free for each gang that has no room yet."""

    @property
    def pod_sets(self) -> Sequence[PodSet]:
        if len(self.units) == 1:
            return self.units[0].pod_sets
        return [pod_set for unit in self.units for pod_set in unit.pod_sets]

    def owner_of(self, pod_set: PodSet) -> WorkloadState:
        return self.owners[pod_set.key]

    def unit_of(self, state: WorkloadState, pod_sets: Sequence[PodSet]) -> Unit:
        """Return a unit of some of these pods, for a hold set in one Workload's name."""
        if len(self.owners) == len(self.units) == 1:
            return self.units[0]
        priority = min((each.priority for each in self.units), default=0)
        unit = Unit(state.workload.ref, pod_sets, priority=priority, scope=FOR_PLACES)
        parts = [part for each in self.units if each.topology for part in each.topology.parts]
        return _with_parts(unit, parts) if parts else unit


class Crowded(NamedTuple):
    """Why the nodes have no room for a batch's pods."""

    why: str
    refusal: Refusal
    is_hopeless: bool = False
    """It would not fit on empty nodes either."""


class RoomFinder:
    """Places the pods of a batch, or says why they do not fit."""

    def __init__(
        self, core: Core, queues: Queues, ownership: Ownership, gangs: QueuedGangs
    ) -> None:
        self._core = core
        self._placer = core.placer
        self._ledger = core.ledger
        self._queues = queues
        self._ownership = ownership
        self._gangs = gangs
        self._last_found: tuple[BatchPods, int, list[tuple[PodSet, Spot]]] | None = None
        """The spots of the last trial, which are good while the ledger's cursor stands still."""

    def pods_of(self, batch: AdmissionBatch, choices: Sequence[FlavorChoice]) -> BatchPods:
        """Make the units that scheduling will place, with their gangs' topologies.

        Pods whose nodes somebody else brings are left out, and so admitted on quota alone.
        """
        by_workload: dict[WorkloadState, list[FlavorChoice]] = {}
        for state, choice in batch.split(choices):
            by_workload.setdefault(state, []).append(choice)
        owners, may_order, priority = {}, False, _HIGHEST_PRIORITY
        by_gang: dict[GangKey | None, list[PodSet]] = {}
        min_resources: dict[GangKey, Mapping[str, int]] = {}
        parts: list[Part] = []
        for state, chosen in by_workload.items():
            if (orders := self._orders_nodes(state, batch.members[state], chosen)) is None:
                continue
            may_order |= orders
            placed = list(filter(_needs_places, chosen))
            parts += parts_of(self._queues, self._ledger, state, placed)
            for choice in placed:
                gang, who = choice.demand.gang, self.applicant(choice)
                owners[who.pod.metadata.uid] = state
                rules = self._gangs.rules(gang) if gang else None
                own = rules.priority if rules else None
                priority = min(priority, _proven_priority(state, who) if own is None else own)
                if gang and rules and rules.min_resources and not self._gangs.pins(gang):
                    min_resources[gang] = rules.min_resources
                key = gang if rules and rules.topology else None
                by_gang.setdefault(key, []).append(self._pod_set(state, choice, who))
        units = [
            Unit(batch.head.workload.ref, pod_sets, priority=priority, scope=FOR_PLACES)
            for pod_sets in by_gang.values()
        ]
        if any(by_gang):
            units = list(map(self._in_domain, units, by_gang))
            # Pods that may go anywhere come last, or they would take room in the only domain.
            units.sort(key=lambda each: each.topology is None)
        if parts:
            units = [_with_parts(each, parts) for each in units]
        return BatchPods(owners, units, may_order, {} if may_order else min_resources)

    def is_on_quota_alone(self, batch: AdmissionBatch, turn: int, choice: FlavorChoice) -> bool:
        """Tell whether the pods of one of a batch's asks would get no places in these flavors."""
        ask = batch.asks[turn]
        is_left_to_another = self._orders_nodes(ask.pod_sets[0][0], ask.queue, [choice]) is None
        return choice.count > 0 and (is_left_to_another or not _needs_places(choice))

    def own_volumes(self, state: WorkloadState, demand: Demand) -> list[tuple[Volume, ...]] | None:
        """List the claims of each unfinished pod of a group's set; `None` if the template will do.

        A group's pods exist before its Workload, whose template is only the first pod of a set.
        """
        first = next(iter(state.pods.values())) if state.pods else None
        if first is None or not isinstance(owner := self._ownership.owner_of(first), GroupOwner):
            return None
        own = [
            claimed_volumes(pod)
            for pod in state.pods.values()
            if not (pod.is_finished or pod.is_leaving) and owner.pod_set_of(pod) == demand.name
        ]
        template = demand.pod.spec.volumes
        # It takes two pods to show that a claim is shared, and so one that a replacement will have.
        is_unproven = template and state.quota and len(own) < 2 <= demand.count
        return own if is_unproven or any(each != template for each in own) else None

    def _pod_set(self, state: WorkloadState, choice: FlavorChoice, who: Applicant) -> PodSet:
        if (own := self.own_volumes(state, choice.demand)) is None:
            return PodSet(who, choice.count, choice.demand.name)

        def mounting(volumes: tuple[Volume, ...]) -> Applicant:
            pod = replace(who.pod, spec=replace(who.pod.spec, volumes=volumes))
            return Applicant(pod, self._core.shapes.of(pod), is_stand_in=True)

        common = tuple(v for v in own[0] if all(v in each for each in own)) if own[1:] else ()
        variants = [mounting(each) for each in own]
        return PodSet(mounting(common), choice.count, choice.demand.name, variants=variants)

    def _in_domain(self, unit: Unit, gang: GangKey | None) -> Unit:
        if gang is None:
            return unit
        return unit._replace(topology=self._gangs.rules(gang).topology, pins=self._gangs.pins(gang))

    def _orders_nodes(
        self, state: WorkloadState, queue: ClusterQueueState, choices: Sequence[FlavorChoice]
    ) -> bool | None:
        """Tell whether a check of ours buys the Workload nodes; `None` if another's check does."""
        if not queue.spec.check_rules:
            return False
        may_order = False
        for check in queue.checks_for({name for each in choices for name in each.flavors.values()}):
            config = self._queues.request_config(check)
            if config is None or not any(is_managed(each.demand, config) for each in choices):
                continue
            class_name = config.provisioning_class_name
            is_ours = is_our_class(class_name, parameters_for(state.workload, config))
            brings_nodes = class_name == ATOMIC_SCALE_UP
            if not is_ours or (brings_nodes and self._core.supply is None):
                return None
            may_order |= brings_nodes
        return may_order

    def applicant(self, choice: FlavorChoice) -> Applicant:
        pod, demand = choice.pod, choice.demand
        return Applicant(
            pod, demand.shape if pod is demand.pod else self._core.shapes.of(pod), True
        )

    def equivalence_key(self, demand: Demand) -> Hashable:
        """Return a key that is equal for pod sets which the nodes answer alike."""
        shape, who = demand.shape, Applicant(demand.pod, demand.shape, True)
        is_special = (
            demand.depends_on_others or self._placer.profile(shape).plugin_filters is not None
        )
        privileges = tuple(
            (
                tuple(terms.holds),
                tuple(terms.ignores),
                terms.only_holds,
                terms.waits_for,
                terms.outside,
            )
            for terms in self._placer.access.to(who, FOR_PLACES)
        )
        seen_as = shape if is_special else (shape.row_key, shape.scheduler_name)
        return seen_as, privileges, demand.pod.spec.node_name, demand.request, demand.gathering

    def is_stranger(self, who: Applicant) -> bool:
        return not self._placer.access.to(who, FOR_PLACES)

    def lack(self, pods: BatchPods) -> Crowded | None:
        """Say why the pods do not fit now; `None` if they do."""
        if not pods.pod_sets or (why := self._refusal(pods)) is None:
            return None
        return Crowded(why.message.removesuffix("."), why, self.is_hopeless(pods))

    def least_in_all(self, pods: BatchPods) -> Mapping[str, int]:
        """Return what the nodes must have free in sum before several pods are worth a try."""
        if pods.may_order or len(pods.units) != 1 or pods.units[0].needed < 2:
            return {}
        return least_in_all(self._placer, pods.units[0])

    def is_hopeless(self, pods: BatchPods) -> bool:
        def when_empty(name: str) -> Floats:
            return self._ledger.columns[name].capacity

        if any(unit.needed > MOST_PODS for unit in pods.units) or self._excess_of_singles(pods):
            return True
        return not pods.may_order and any(
            most_pods(self._placer, each, FOR_PLACES, when_empty) < each.size
            for each in pods.pod_sets
        )

    def seat(self, pods: BatchPods, view: View) -> Seat[Hold]:
        """Return the seat that makes places, each in the name of its pod set's Workload."""
        waits, unit = view is View.SOON, pods.units[0]
        if len(pods.owners) == 1:
            return self._core.holds.seat(PLACE, unit, waits=waits)
        seats = {
            key: self._core.holds.seat(PLACE, unit._replace(owner=state.workload.ref), waits=waits)
            for key, state in pods.owners.items()
        }
        return lambda pod_set, spot: seats[pod_set.key](pod_set, spot)

    def _refusal(self, pods: BatchPods) -> Refusal | None:
        pod_sets = pods.pod_sets
        first, everyone = pod_sets[0].who, sum([each.size for each in pod_sets])
        is_alone = everyone == 1 and not pod_sets[0].variants
        if is_alone and not (pods.may_order or pods.min_resources or pods.units[0].topology):
            if (spot := self._placer.find(first, FOR_PLACES)) is None:
                return refusal(self._placer, first, FOR_PLACES)
            self._last_found = (pods, self._ledger.cursor, [(pod_sets[0], spot)])
            return None
        if excess := self.excess(pods, View.BOTH):
            return excess
        with self._ledger.transaction():
            placed = self.place(pods, View.BOTH)
            spots = [] if isinstance(placed, Shortfall) else [(s, Spot.of(h)) for s, h in placed]
        if not isinstance(placed, Shortfall):
            if not pods.may_order:
                self._last_found = (pods, self._ledger.cursor, spots)
            return None
        if placed.refusal.is_of_tree:
            return placed.refusal
        tally = f"{placed.placed} of {everyone} pods fit, and for the next"
        return placed.refusal._replace(message=f"{tally} {placed.refusal.message}")

    def excess(self, pods: BatchPods, view: View) -> Refusal | None:
        """Refuse pods by arithmetic alone, so that many are not placed one by one in vain."""
        why = self._lack_of_room(pods, view)
        if (everyone := sum(each.size for each in pods.pod_sets)) <= MOST_PODS:
            singles = self._excess_of_singles(pods)
            return Refusal.because(singles) if singles else why
        return Refusal.because(
            f"{TOO_MANY_PODS}, and {why.message if why else f'it has {everyone}'}"
        )

    def _excess_of_singles(self, pods: BatchPods) -> str:
        if not pods.units:
            return ""
        if sum(each.size for each in pods.pod_sets) > HOLDS.most:
            # Its places could be blocks, but its gang's members would never get their turn.
            demands = (each for state in pods.owners.values() for each in state.demands)
            minimums = [self._gangs.rules(each.gang).minimum for each in demands if each.gang]
            if excess := HOLDS.excess(max(minimums, default=0)):
                return excess
        return excess_of_singles(self._placer, pods.units[0]._replace(pod_sets=pods.pod_sets))

    def _lack_of_room(self, pods: BatchPods, view: View) -> Refusal | None:
        columns = self._ledger.columns
        if pods.min_resources and (deficit := self.deficit(pods, view)):
            return deficit
        has_tree = any(each.topology and each.topology.parts for each in pods.units)
        for pod_set in () if pods.may_order or has_tree else pods.pod_sets:
            if pod_set.size <= _FEW_PODS or not self.is_stranger(pod_set.who):
                continue
            slots = most_pods(self._placer, pod_set, FOR_PLACES, lambda n: columns[n].room(view))
            if not slots:
                return refusal(self._placer, pod_set.who, FOR_PLACES._replace(view=view))
            if slots < pod_set.size:
                return Refusal(f"the nodes have room for at most {slots} of {pod_set.size} pods")
        return None

    def deficit(self, pods: BatchPods, view: View) -> Refusal | None:
        """Refuse a gang whose `minResources` the cluster lacks, as scheduling would."""
        nodes, columns = self._ledger.nodes, self._ledger.columns
        if not all(self.is_stranger(each.who) for each in pods.pod_sets):
            return None  # The holds that it may take count too, and only scheduling sums those.
        for gang, wanted in pods.min_resources.items():
            for name, amount in wanted.items():
                if columns[name].room(view)[nodes.present].clip(min=0).sum() < amount:
                    return Refusal(f"the cluster lacks {name} for the minResources of gang {gang}")
        return None

    def place(self, pods: BatchPods, view: View) -> list[tuple[PodSet, Hold]] | Shortfall:
        """Hold a place for every pod, or for none."""
        if not pods.units:
            return []
        seat, found = self.seat(pods, view), self._last_found
        if found and found[0] is pods and found[1] == self._ledger.cursor and view is View.BOTH:
            return [(pod_set, seat(pod_set, spot)) for pod_set, spot in found[2]]
        supply = self._core.supply if pods.may_order else None
        place = supply.place if supply else partial(place_unit, self._placer, in_blocks=True)
        places: list[tuple[PodSet, Hold]] = []
        with self._ledger.transaction() as transaction:
            for unit in pods.units:
                placed = place(unit.viewed(view), seat)
                if isinstance(placed, Shortfall) and supply and _may_be_delayed(pods, unit):
                    placed = self._place_delayed(supply, unit.viewed(view), seat) or placed
                if isinstance(placed, Shortfall):
                    return placed._replace(placed=pods_in(places) + placed.placed)
                places += placed
            transaction.keep()
        return places

    def _place_delayed(
        self, supply: NodeSupply, unit: Unit, seat: Seat[Hold]
    ) -> list[tuple[PodSet, Hold]] | None:
        """Seat a unit as if it had no topology, if that takes new nodes, which may meet it."""
        with self._ledger.transaction() as transaction:
            placed = supply.place(unit._replace(topology=None), seat)
            if isinstance(placed, Shortfall) or not is_delayed(unit, placed):
                return None
            transaction.keep()
        return placed

    def spots_soon(self, pods: BatchPods) -> list[tuple[PodSet, Spot]]:
        """Find spots for a single unit once all leaving pods are gone; none if it does not fit."""
        with suppress(PluginFailed), self._ledger.transaction():
            seats = self.place(pods._replace(may_order=False), View.SOON)
            if not isinstance(seats, Shortfall):
                return [(each, Spot.of(hold)) for each, hold in seats]
        return []


def _proven_priority(state: WorkloadState, who: Applicant) -> int:
    """Return the pods' priority, or 0 for a system one that only their template shows.

    A ResourceQuota can keep a namespace's pods from the system classes, but not its templates.
    """
    if who.priority <= HIGHEST_USER_PRIORITY or who.pod.metadata.namespace == "kube-system":
        return who.priority
    is_shown = any(each.spec.priority == who.priority for each in state.pods.values())
    return who.priority if is_shown else 0


def is_delayed(unit: Unit, seats: Sequence[tuple[PodSet, Hold]]) -> bool:
    """Whether a unit that requires a level or slices has seats on nodes that are yet to come."""
    is_binding = unit.topology and any(each.gathering.is_binding for each in unit.topology.parts)
    return bool(is_binding) and any(hold.row.presence is not Presence.PRESENT for _, hold in seats)


def _may_be_delayed(pods: BatchPods, unit: Unit) -> bool:
    """Whether a unit has only Kueue's own requests, of one Workload, which can be delayed."""
    if unit.topology is None or not unit.topology.parts or unit.topology.has_outer_domain:
        return False
    first, *others = dict.fromkeys(pods.owners.values())
    return not (others or pods.units[1:] or any(each.gathering for each in first.demands))


def _with_parts(unit: Unit, parts: Sequence[Part]) -> Unit:
    """Give a unit those of the parts that it has pods of. A gang's own topology comes before a
    wish to fill gaps."""
    keys = {each.key for each in unit.pod_sets}
    own = tuple(
        each
        for each in parts
        if not keys.isdisjoint(each.keys)
        and (unit.topology is None or each.gathering.slices or not each.gathering.fills_gaps)
    )
    return (
        unit._replace(topology=(unit.topology or Topology())._replace(parts=own)) if own else unit
    )


def _needs_places(choice: FlavorChoice) -> bool:
    for flavor in choice.applied:
        if flavor.metadata.annotations.get(ELASTIC_FLAVOR) == "true":
            return False
    return choice.count > 0
