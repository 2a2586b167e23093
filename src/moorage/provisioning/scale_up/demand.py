"""Adds nodes for the pods, gangs and Reservations still blocked after all have had a turn."""

from contextlib import suppress
from functools import partial
from itertools import groupby

from moorage.cluster.clock import Timer
from moorage.cluster.node_groups import annotated
from moorage.cluster.work import WorkQueue
from moorage.cycle.schedule import Refused
from moorage.feature import Core
from moorage.holds.policy import NEW_NODE
from moorage.holds.soundness import overdrawn
from moorage.kube.controllers import daemon_set_of
from moorage.kube.errors import BadValue
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ATOMIC_SCALE_UP, CLASS_NAME
from moorage.kube.times import parse_duration
from moorage.kube.workload import Workload
from moorage.ledger.columns import View
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Spot
from moorage.placement.refusal import Refusal
from moorage.placement.units import PodSet, Shortfall, Unit
from moorage.provisioning.consumers import Consumers, request_of
from moorage.provisioning.groups.state import NodePhase
from moorage.provisioning.scale_up.admitted import gathered_at, joined_by_workload
from moorage.provisioning.scale_up.estimates import why_no_group_helps
from moorage.provisioning.scale_up.notices import Notices
from moorage.provisioning.scale_up.shares import NodeShare, Shares
from moorage.provisioning.scale_up.sole_buyer import SoleBuyer
from moorage.provisioning.scale_up.supply import Supply
from moorage.provisioning.settings import ProvisioningSettings

_OWN_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_CONSUMES = "it consumes ProvisioningRequest {}/{}, so it adds no nodes itself"
_BETWEEN_PASSES_SECONDS = 1
_SECOND_LOOK_SECONDS = 10
_TAKING_SECONDS = 30
"""A unit that has not started this long after its nodes arrived is not going to."""


class ScaleUp:
    """Orders nodes for the units that wait for room, in passes.

    A pass releases the shares of units that wait no longer, and places the units that have none
    with the supply's help, by priority. What lands on a new node becomes a share. A unit that no
    group can help is not tried again until its refusal, the groups or the free room changes.
    """

    def __init__(
        self,
        core: Core,
        settings: ProvisioningSettings,
        supply: Supply,
        shares: Shares,
        consumers: Consumers,
        buyer: SoleBuyer,
    ) -> None:
        self._core = core
        self._clock = core.cluster.clock
        self._settings = settings
        self._supply = supply
        self._groups = supply.groups
        self._limits = supply.limits
        self._shares = shares
        self._consumers = consumers
        self._buyer = buyer
        self._notices = Notices(core.cluster)
        self._passes: WorkQueue[bool] = WorkQueue(self._clock)
        """The item says whether a simulation with no end must wait for that pass."""
        self._passed_at = float("-inf")
        self._hopeless: dict[Ref, Refusal] = {}
        """The units that no group could help, each with the refusal that it had then."""
        self._hopeless_gangs: set[Ref] = set()
        self._second_look: Timer | None = None
        self._resting: dict[Ref, float] = {}
        """Until when each unit that did not start on its new nodes gets no others."""
        self._outlook = (0, 0)
        """The groups' `version` and the shares' `released`, as of the last pass."""
        core.placer.on_blocked.append(self._ask_for_pass)
        supply.listeners.append(self._ask_for_pass)
        core.ledger.listen_while(self._hopeless_gangs, self._on_occupant)
        core.ledger.node_listeners.append(lambda _: self._note_room())

    @property
    def is_busy(self) -> bool:
        return bool(self._passes) or self._notices.is_busy

    def step(self) -> None:
        if self._shares.released != self._outlook[1]:
            self._ask_for_pass()
        if list(self._passes.take()):
            self._passed_at = self._clock.now
            self._pass()
        self._notices.step()

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        if occupant.standing is None:
            self._note_room()

    def _note_room(self) -> None:
        """Look at hopeless gangs again soon, as freed room may have made few new nodes enough."""
        if self._hopeless_gangs and self._second_look is None:
            self._second_look = self._clock.after(
                _SECOND_LOOK_SECONDS, self._reconsider_gangs, awaited=True
            )

    def _reconsider_gangs(self) -> None:
        gangs, self._second_look = self._hopeless_gangs, None
        self._hopeless = {ref: why for ref, why in self._hopeless.items() if ref not in gangs}
        gangs.clear()
        self._ask_for_pass()

    def _ask_for_pass(self) -> None:
        """Ask for a pass. Each reads every blocked unit, so there is at most one a second."""
        if self._groups.by_id or self._consumers:
            self._pass_at(self._passed_at + _BETWEEN_PASSES_SECONDS, awaited=True)

    def _pass_at(self, when: float, *, awaited: bool) -> None:
        if when <= self._clock.now:
            self._passes.add(awaited)
        else:
            self._passes.add_at(when, awaited, awaited=awaited)

    def _pass(self) -> None:
        blocked = {each.unit.owner: each for each in self._blocked()}
        self._notices.keep_only({ref for each in blocked.values() for ref in _members(each.unit)})
        self._resting = {ref: at for ref, at in self._resting.items() if at > self._clock.now}
        for share in list(self._shares.by_owner.values()):
            self._review(share, blocked.get(share.unit.owner))
        if self._outlook != (self._groups.version, self._shares.released):
            self._hopeless.clear()
        self._hopeless = {ref: why for ref, why in self._hopeless.items() if ref in blocked}
        demand = [each for each in blocked.values() if self._is_demand(each)]
        if unmet := self._serve(demand):
            self._displace_for(unmet, blocked)
        if self._settings.enforce_node_group_min_size:
            self._raise_to_minimums()
        self._outlook = (self._groups.version, self._shares.released)
        if self._shares.by_owner:
            # Nothing tells us that a unit has stopped waiting.
            self._pass_at(self._clock.now + _TAKING_SECONDS, awaited=False)
        for until in self._resting.values():
            self._pass_at(until, awaited=False)

    def _blocked(self) -> list[Refused]:
        # A Workload that waits for admission gets its nodes through a request.
        found = [each for each in self._core.refused() if each.unit.owner.kind is not Workload.KIND]
        if any(group.spec.shape for group in self._groups.by_id.values()):
            return joined_by_workload(self._core, found, served=self._shares.by_owner)
        return found

    def _review(self, share: NodeShare, blocked: Refused | None) -> None:
        done_at, now = share.subject.arrived_at, self._clock.now
        if blocked is None or not _is_covered(blocked.unit, share.unit):
            self._core.holds.release(share)
        elif done_at is not None and now >= done_at + _TAKING_SECONDS:
            self._blame_groups(share)
            self._core.holds.release(share)
            rest = self._settings.initial_node_group_backoff_duration
            self._resting[share.unit.owner] = now + rest

    def _blame_groups(self, share: NodeShare) -> None:
        """Note that a unit did not start on its new nodes, unless something else befell them."""
        ready = self._core.ledger.nodes.ready
        if all(
            ready[hold.row.index]
            and not (hold.row.node.spec.unschedulable or overdrawn(hold, View.BOTH))
            and not self._core.placer.lateness(hold)
            for hold in share
        ):
            for group in dict.fromkeys(new.group for new in share.subject.nodes):
                self._groups.note_disappointment(group, share)

    def _replaces_lost_node(self, pod: Pod) -> bool:
        """Whether a consumer was admitted on nodes bought for it, so that it lacks one now."""
        admitter = self._core.admitter
        has_bought = pod.metadata.annotations.get(CLASS_NAME) == ATOMIC_SCALE_UP
        return has_bought and admitter is not None and admitter.has_lost_place(pod)

    def _is_demand(self, blocked: Refused) -> bool:
        unit = blocked.unit
        owner, pods = unit.owner, [each.who.pod for each in unit.pod_sets]
        if owner in self._shares.by_owner or self._hopeless.get(owner) is blocked.refusal:
            return False
        consumers = [
            (pod, name)
            for pod in pods
            if (name := request_of(pod)) and not self._replaces_lost_node(pod)
        ]
        for pod, name in consumers:
            self._notices.add(pod.ref, partial(_CONSUMES.format, *name))
        if (
            consumers
            or not self._groups.by_id
            or owner in self._resting
            or unit.priority < self._settings.expendable_pods_priority_cutoff
            or any(daemon_set_of(pod) for pod in pods)
        ):
            return False
        counts_from = max([gathered_at(self._core, unit), *map(self._counts_from, pods)])
        if counts_from > self._clock.now:
            self._pass_at(counts_from, awaited=True)
        return counts_from <= self._clock.now

    def _counts_from(self, pod: Pod) -> float:
        own = None
        with suppress(BadValue):
            own = annotated(pod.metadata.annotations, _OWN_DELAY, parse_duration)
        delay = max(own or 0, self._settings.new_pod_scale_up_delay)
        return pod.metadata.created_at + delay if delay else 0

    def _serve(self, demand: list[Refused]) -> list[Refused]:
        """Pack lone pods together and each gang by itself, and return those left without."""
        in_turn = sorted(demand, key=_turn)
        shares: list[NodeShare] = []
        for is_lone, run in groupby(in_turn, _is_lone):
            if is_lone:
                shares += self._serve_pods([each.unit for each in run])
            else:
                shares += [share for gang in run for share in self._serve_gang(gang)]
        self._announce(shares)
        self._buyer.review(hold.pod for share in shares for hold in share)
        self._shares.order(shares)
        unmet = [each for each in demand if each.unit.owner not in self._shares.by_owner]
        for each in unmet:
            self._hopeless[each.unit.owner] = each.refusal
            if not _is_lone(each):
                self._hopeless_gangs.add(each.unit.owner)
            for pod_set, ref in zip(each.unit.pod_sets, _members(each.unit), strict=True):
                self._notices.add(ref, partial(self._why_not, pod_set))
        return unmet

    def _serve_pods(self, units: list[Unit]) -> list[NodeShare]:
        unit_of = {unit.pod_sets[0].key: unit for unit in units}

        def seat(pod_set: PodSet, spot: Spot) -> Hold:
            return self._core.holds.seat(NEW_NODE, unit_of[pod_set.key])(pod_set, spot)

        try:
            placed = self._supply.place_each([unit.pod_sets[0] for unit in units], seat)
        except PluginFailed:
            # It must cost only the pod that set it off.
            halves = units[: len(units) // 2], units[len(units) // 2 :]
            return [each for half in halves for each in self._serve_pods(half)] if halves[0] else []
        return [self._shares.grant(unit_of[each.key], [(each, hold)]) for each, hold in placed]

    def _serve_gang(self, gang: Refused) -> list[NodeShare]:
        with self._core.ledger.transaction() as transaction:
            try:
                placed = self._supply.place(gang.unit, self._core.holds.seat(NEW_NODE, gang.unit))
            except PluginFailed:
                return []
            seats = [] if isinstance(placed, Shortfall) else placed
            # If it fits as things are, then room is not what it lacks.
            if not any(self._groups.coming(hold.row) for _, hold in seats):
                return []
            transaction.keep()
        return [self._shares.grant(gang.unit, seats)]

    def _displace_for(self, unmet: list[Refused], blocked: dict[Ref, Refused]) -> None:
        """Give the nodes that are coming to the higher priority, as no more can be had."""
        top = max(each.unit.priority for each in unmet)
        lower = [
            share
            for share in self._shares.by_owner.values()
            if share.unit.priority < top and share.subject.arrived_at is None
        ]
        if lower:
            for share in lower:
                self._core.holds.release(share)
            self._serve([*unmet, *(blocked[share.unit.owner] for share in lower)])

    def _announce(self, shares: list[NodeShare]) -> None:
        groups = self._groups.by_id.values()
        changes = {each: f"{each.name} {each.expected_size}->{each.final_size}" for each in groups}
        for share in shares:
            if grown := [
                changes[new.group] for new in share.subject.nodes if new.phase is NodePhase.PLANNED
            ]:
                message = f"it triggered a scale-up: {', '.join(dict.fromkeys(grown))}"
                for ref in _members(share.unit):
                    self._core.cluster.outbox.tell(ref, "TriggeredScaleUp", message, action="Scale")

    def _why_not(self, pod_set: PodSet) -> str:
        return f"it adds no nodes. {why_no_group_helps(self._supply.estimator.verdicts(pod_set))}"

    def _raise_to_minimums(self) -> None:
        for group in self._groups.by_id.values():
            short = min(
                group.spec.min_size - group.final_size, self._limits.headroom(group, 0).nodes
            )
            self._groups.buy([self._groups.plan(group) for _ in range(short)])


def _turn(blocked: Refused) -> tuple[int, float]:
    unit = blocked.unit
    ages = (each.who.pod.metadata.created_at for each in unit.pod_sets)
    return -unit.priority, min(ages, default=0)


def _is_lone(blocked: Refused) -> bool:
    return len(blocked.unit.pod_sets) == 1 and blocked.unit.topology is None


def _members(unit: Unit) -> list[Ref]:
    """Whom to tell. A Reservation's stand-in is no object of the cluster."""
    return [unit.owner if each.who.is_stand_in else each.who.pod.ref for each in unit.pod_sets]


def _is_covered(blocked: Unit, served: Unit) -> bool:
    """Whether a share that was made for `served` is still what the unit needs."""
    now, then = ({each.key: each.who.shape for each in it.pod_sets} for it in (blocked, served))
    if blocked.owner.kind is Workload.KIND:
        # Unlike a gang's, its pods start one by one as their nodes arrive.
        return now.items() <= then.items()
    return blocked.minimum == served.minimum and now == then
