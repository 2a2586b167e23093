"""What is kept about each Workload beside its object."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from moorage.cluster.clock import Timer
from moorage.holds.hold_set import HoldSet
from moorage.kube.conditions import Condition
from moorage.kube.pod import Pod
from moorage.kube.workload import CheckState, Workload
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold
from moorage.placement.waiting import Rank
from moorage.queueing.workloads.demand import Demand
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.usage import FlavorResource, Usage


class QuotaPhase(Enum):
    """How far a Workload's quota has come on the way into its status."""

    PENDING = "pending"
    """Quota and room are kept for a preemptor while its victims leave."""
    DECIDED = "decided"
    """The quota is its own, but its status does not say so yet."""
    RECORDED = "recorded"


class TopologyDelay(Enum):
    """The progress of a topology request that waits for ordered nodes to show their domains."""

    NONE = "none"
    AWAITS_NODES = "awaits nodes"
    """Its places ignore the request."""
    SEARCHING = "searching"
    """Its checks are ready, and it has given up those places for others that keep the request."""
    OVER = "over"

    @property
    def is_pending(self) -> bool:
        return self in (TopologyDelay.AWAITS_NODES, TopologyDelay.SEARCHING)

    @property
    def in_status(self) -> str:
        """The value of `delayedTopologyRequest`."""
        return "Pending" if self.is_pending else "Ready" if self is TopologyDelay.OVER else ""


@dataclass(slots=True, eq=False)
class AssignedPodSet:
    """What one pod set was given."""

    name: str
    count: int
    flavors: Mapping[str, str]
    """By resource."""
    amounts: Mapping[str, int]
    """By resource, for all `count` pods."""
    key: str
    """Names the pod set in its Workload's hold set."""


@dataclass(slots=True, eq=False)
class QuotaReservation:
    """A Workload's quota in one ClusterQueue, from the decision until it is given back."""

    cluster_queue: str
    pod_sets: dict[str, AssignedPodSet]
    phase: QuotaPhase
    since: tuple[float, int]
    """When, and in which order, it was given."""
    cost: tuple[object, Usage] | None = None
    """Its usage, with what that was worked out from."""
    places: HoldSet[Any] | None = None
    """`None` if it has quota alone. While it is pending, the set is its whole batch's."""
    passed_below: int = 0
    """The plans with a lower serial were there before it, and it must not delay them."""
    is_overdue: bool = False
    """Whether it became too late to write the admission, which is then called off."""
    records_places: bool = True
    """False for one that somebody else wrote: that stays as it is."""
    ranks: dict[str, dict[int, Row]] = field(default_factory=dict)
    """Each rank's node, by pod set. It is worked out on demand, and dropped when places move."""
    has_moved: bool = False
    """Whether its places are no longer where its status says."""
    delay: TopologyDelay = TopologyDelay.NONE
    misfit: str = ""
    """Why a delayed topology request cannot be met, for which its provisioning check fails."""
    surcharge: Usage = field(default_factory=dict)
    """What its pods ask beyond their pod sets, as after a resize or with an injected sidecar."""
    uncovered: Mapping[str, str] = field(default_factory=dict)
    """Why each pending pod that the quota does not cover must wait, by UID."""


class Eviction(NamedTuple):
    """The reason and the message with which a Workload is evicted."""

    reason: str
    message: str
    preemption_reason: str = ""


class GangVerdict(NamedTuple):
    """How the gangs of a Workload's pods stand, as far as that bears on the Workload."""

    obstacle: AdmissionRefusal | None = None
    """Why the gangs cannot start, so that the Workload must have no quota."""
    is_short: bool = False
    """Whether the gangs are short of pods with quota or, once it has quota, of admitted pods."""
    terms: Hashable = None
    """Equal for waiting Workloads whose gangs ask the same of admission."""
    stranded_at: float | None = None
    """Since when the Workload has held quota with an obstacle that may yet pass."""


class Inherited(NamedTuple):
    """What a growing job has already for one pod set, in the Workload that a slice replaces."""

    pods: int
    flavors: Mapping[str, str]


class OwnerProgress(NamedTuple):
    """How the Job or pods behind a Workload are doing."""

    is_stopped: bool = True
    are_ready: bool | None = None
    """`None` if there is no owner to ask."""
    reclaimable: Mapping[str, int] = {}
    ending: Condition | None = None
    obstacle: AdmissionRefusal | None = None
    stops_once_gone: bool = False
    """Whether its pods count as stopped only when they are gone, and not when they terminate."""


@dataclass(slots=True, eq=False)
class WorkloadState:
    """One Workload, which has `quota`, is kept out by an `obstacle`, or waits in a backlog."""

    workload: Workload
    serial: int
    demands: tuple[Demand, ...]
    pods: Mapping[str, Pod] = field(default_factory=dict)
    """Its owner's, by UID."""
    has_started: bool = False
    """Whether a pod has been placed under its present quota."""
    progress: OwnerProgress = OwnerProgress()  # noqa: RUF009
    rank: Rank = (0, 0.0, 0)
    obstacle: AdmissionRefusal | None = None
    """Why it is in no backlog."""
    quota: QuotaReservation | None = None
    gang: GangVerdict | None = None
    """`None` if its pods join no gang."""
    eviction: Eviction | None = None
    """Decided, but not yet in its status."""
    evictor: "WorkloadState | None" = None
    """A preemptor whose own status must be written before this eviction is."""
    victims_gone_at: float = float("-inf")
    """While it preempts, when its victims should be gone and its own time can begin."""
    withdrawal: AdmissionRefusal | None = None
    """Why it must give back quota before it was admitted, which is no eviction."""
    deactivation: str = ""
    """Why moorage has set, or is setting, `spec.active` to false."""
    answers: dict[str, CheckState] = field(default_factory=dict)
    """Those of the checks that moorage runs itself."""
    told_at: float = float("-inf")
    """When its status last said why it waits."""
    timer: Timer | None = None
    is_gone: bool = False
    inherited: Mapping[str, Inherited] = field(default_factory=dict)
    """By pod set, while it is a slice that has yet to replace another Workload."""
    replaces: "WorkloadState | None" = None
    priority: int = field(init=False)
    """Its object's, which a search for victims reads all the time."""
    conditions: Mapping[str, Condition] = field(init=False)
    """Its object's, by type."""
    true_conditions: Mapping[str, Condition] = field(init=False)

    def __post_init__(self) -> None:
        self.follow(self.workload)

    def follow(self, workload: Workload) -> None:
        """Take a newer version of the object."""
        self.workload, self.priority = workload, workload.spec.priority or 0
        self.conditions = {each.type: each for each in reversed(workload.status.conditions)}
        self.true_conditions = {t: c for t, c in self.conditions.items() if c.status == "True"}

    @property
    def is_leaving(self) -> bool:
        """Whether the Workload's quota is on its way back."""
        if self.quota is None:
            return False
        if self.eviction or self.withdrawal or self.progress.ending:
            return True
        return self.quota.phase is QuotaPhase.RECORDED and "Evicted" in self.true_conditions

    @property
    def may_run(self) -> bool:
        """Whether the stored status lets the pods run: it shows an admission, and no eviction."""
        quota, true = self.quota, self.true_conditions
        if quota is None or quota.phase is not QuotaPhase.RECORDED:
            return False
        is_ending = "Evicted" in true or self.workload.metadata.deletion_timestamp is not None
        return "Admitted" in true and not is_ending

    @property
    def may_start(self) -> bool:
        """Whether pods may be started now: the gang is admitted, and no eviction is on its way.

        The write that evicts a Workload gives its quota back too, if nothing had started by then.
        """
        if self.gang and self.gang.is_short and not self.has_started:
            return False
        return self.may_run and (self.eviction is None or self.evictor is not None)

    def condition(self, type_: str) -> Condition | None:
        return self.conditions.get(type_)

    def waits_with(self, reason: str) -> bool:
        """Tell whether the stored status gives this reason for the Workload's having no quota."""
        found = self.conditions.get("QuotaReserved")
        return found is not None and found.reason == reason

    def true_condition(self, type_: str) -> Condition | None:
        return self.true_conditions.get(type_)

    def needed(self, demand: Demand) -> int:
        """Count the pods of a set that have yet to finish, less those that a slice inherits."""
        count = demand.count
        for done in self.workload.status.reclaimable_pods:
            if done.name == demand.name:
                count = max(0, count - done.count)
        if demand.name in self.inherited:
            count = max(0, count - self.inherited[demand.name].pods)
        assigned = self.quota.pod_sets.get(demand.name) if self.quota else None
        return min(count, assigned.count) if assigned else count

    def places_of(self, demand: Demand) -> Collection[Hold]:
        held = self.quota.places if self.quota else None
        return held.of(demand.key) if held else ()

    def usage(self) -> Usage:
        """Return what the Workload's quota reservation costs now."""
        assert self.quota is not None
        reclaimable = self.workload.status.reclaimable_pods
        basis = (self.demands, reclaimable, self.quota.surcharge, self.inherited)
        if self.quota.cost is None or self.quota.cost[0] != basis:
            self.quota.cost = (basis, self._work_out_usage(self.quota))
        return self.quota.cost[1]

    def _work_out_usage(self, quota: QuotaReservation) -> Usage:
        needed = {demand.name: self.needed(demand) for demand in self.demands}
        usage: dict[FlavorResource, int] = defaultdict(int, quota.surcharge)
        for assigned in quota.pod_sets.values():
            count = needed.get(assigned.name, assigned.count)
            for resource, flavor in assigned.flavors.items():
                amount = assigned.amounts.get(resource, 0)
                scaled = amount if count == assigned.count else amount * count // assigned.count
                usage[FlavorResource(flavor, resource)] += scaled
        return dict(usage)
