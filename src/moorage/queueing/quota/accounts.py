"""The terms and the counts of one ClusterQueue or LocalQueue, and of the tree that it is in."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from moorage.kube.conditions import Condition
from moorage.kube.errors import BadValue
from moorage.kube.kueue import (
    ClusterQueue,
    ClusterQueueSpec,
    ResourceGroup,
)
from moorage.kube.planning import PROTECT_AFTER
from moorage.kube.selectors import Selector
from moorage.kube.times import parse_duration
from moorage.queueing.fair_config import FairSharingPolicy
from moorage.queueing.intake.volcano import is_converted
from moorage.queueing.quota.backlog import Backlog
from moorage.queueing.quota.shares import note_shares
from moorage.queueing.quota.time_limits import TimeLimits, time_limits
from moorage.queueing.quota.tree import QuotaNode, quotas_of
from moorage.queueing.workloads.state import QuotaReservation, WorkloadState
from moorage.queueing.workloads.usage import FlavorResource, Usage

_USAGE_BASED = "UsageBasedAdmissionFairSharing"


@dataclass(slots=True)
class QueueCounts:
    """The numbers in the status of a ClusterQueue or a LocalQueue."""

    pending: int = 0
    reserving: int = 0
    admitted: int = 0
    reserved: dict[FlavorResource, int] = field(default_factory=lambda: defaultdict(int))
    used: dict[FlavorResource, int] = field(default_factory=lambda: defaultdict(int))

    def reserve(self, usage: Usage) -> None:
        for key, amount in usage.items():
            self.reserved[key] += amount


@dataclass(slots=True, eq=False)
class CohortTree:
    """ClusterQueues that can share quota."""

    queues: list["ClusterQueueState"] = field(default_factory=list)
    to_recheck: dict["ClusterQueueState", None] = field(default_factory=dict)
    """Those whose refused Workloads are looked at whenever quota is freed in the tree."""
    fairness: FairSharingPolicy | None = None
    """`None` if its queues borrow in the order of their Workloads."""
    past_borrowing: Callable[[QuotaNode], Mapping[str, float]] | None = None
    """`None` unless past usage ranks the queues."""
    ousted: dict[tuple[WorkloadState, WorkloadState], QuotaReservation] = field(
        default_factory=dict
    )
    """Under fair sharing, the quota that each preemptor has taken from each victim in another
    queue since a Workload last came or ended. It takes no other from that victim, so no
    preemptions go round in circles."""


class ClusterQueueState(QuotaNode):
    """A ClusterQueue's terms, with the Workloads that have its quota and those that wait.

    It outlives its object while Workloads are charged to it.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.spec = ClusterQueueSpec()
        self.exists = False
        self.ignores_uncovered = False
        """Whether a resource that it has no quota for is free, as in a Volcano Queue."""
        self.state = inactive("NotFound", "it does not exist")
        self.namespaces: Selector | None = None
        self.group_of: dict[str, ResourceGroup] = {}
        self.flavor_resources_of: dict[str, list[FlavorResource]] = {}
        """By resource."""
        self.tree = CohortTree([self])
        self.backlog = Backlog()
        self.time_limits = TimeLimits()
        self.protect_after: float | None = None
        """As its annotation has it."""
        self.protection_fault = ""
        self.holders: dict[WorkloadState, Usage] = {}
        """Those that have quota or have it kept for them."""
        self.by_priority: dict[int, dict[FlavorResource, int]] = {}
        """What the holders of each priority have."""
        self.counts = QueueCounts()

    @property
    def is_active(self) -> bool:
        return self.state.status == "True"

    @property
    def terms(self) -> object:
        """All that its Workloads are judged by."""
        return self.spec, self.state, self.time_limits, self.protect_after, self.protection_fault

    @property
    def is_by_usage(self) -> bool:
        return self.spec.admission_scope.admission_mode == _USAGE_BASED

    def follow(self, found: ClusterQueue | None) -> None:
        """Take the terms from the newest version of the object."""
        self.exists = found is not None
        self.ignores_uncovered = found is not None and is_converted(found)
        self.time_limits = time_limits(found.metadata.annotations if found else {})
        self.protect_after, self.protection_fault = None, ""
        if found is not None and PROTECT_AFTER in found.metadata.annotations:
            try:
                self.protect_after = parse_duration(found.metadata.annotations[PROTECT_AFTER])
            except BadValue as fault:
                self.protection_fault = str(fault.under(f"metadata.annotations.{PROTECT_AFTER}"))
        spec = found.spec if found else ClusterQueueSpec()
        if spec != self.spec:
            self.spec, self.quotas = spec, quotas_of(spec.resource_groups)
            self.namespaces = (
                spec.namespace_selector.compiled() if spec.namespace_selector else None
            )
            self.weight = spec.fair_sharing.parsed()
            groups = spec.resource_groups
            self.group_of = {name: group for group in groups for name in group.covered_resources}
            self.flavor_resources_of = {
                name: [FlavorResource(flavor.name, name) for flavor in group.flavors]
                for name, group in self.group_of.items()
            }

    def hold(self, state: WorkloadState, usage: Usage, priority: int, sign: int) -> None:
        self.charge(usage, sign)
        self.tree.to_recheck[self] = None
        if self.tree.fairness is not None:
            note_shares(self)
        if sign > 0:
            self.holders[state] = usage
        else:
            del self.holders[state]
        used = self.by_priority.setdefault(priority, {})
        for key, amount in usage.items():
            used[key] = used.get(key, 0) + sign * amount
        if not any(used.values()):
            del self.by_priority[priority]

    def checks_for(self, flavors: set[str]) -> list[str]:
        rules = self.spec.check_rules
        applying = (each for each in rules if not each.on_flavors or flavors & {*each.on_flavors})
        return list(dict.fromkeys(each.name for each in applying))


@dataclass(slots=True, eq=False)
class LocalQueueState:
    """A LocalQueue's name, whether or not there is such an object, and who uses it."""

    namespace: str
    name: str
    states: dict[WorkloadState, None] = field(default_factory=dict)
    counts: QueueCounts = field(default_factory=QueueCounts)


def inactive(reason: str, why: str) -> Condition:
    return Condition("Active", "False", reason, f"Can't admit new workloads: {why}")
