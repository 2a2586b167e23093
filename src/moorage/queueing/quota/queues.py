"""ClusterQueues, LocalQueues and the trees that they form, with who holds and waits for what."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from moorage.cluster.clock import Clock
from moorage.cluster.store import Store
from moorage.cluster.trees import NodeTree, label_tree
from moorage.cluster.work import WorkQueue
from moorage.kube.conditions import Condition, is_true
from moorage.kube.errors import BadValue
from moorage.kube.kueue import (
    ELASTIC_FLAVOR,
    WEIGHT_SCALE,
    AdmissionCheck,
    ClusterQueue,
    ClusterQueueSpec,
    Cohort,
    LocalQueue,
    ProvisioningRequestConfig,
    RequestConfigSpec,
    ResourceFlavor,
)
from moorage.kube.planning import PROTECT_AFTER
from moorage.kube.topology import KueueTopology
from moorage.kube.volcano import ROOT_QUEUE
from moorage.queueing.fair_config import FairSharingPolicy
from moorage.queueing.intake.conversion import converted_name
from moorage.queueing.quota.accounts import ClusterQueueState, CohortTree, LocalQueueState, inactive
from moorage.queueing.quota.ahead import QuotaAhead
from moorage.queueing.quota.backlog import EquivalenceClass
from moorage.queueing.quota.cohorts import Cohorts
from moorage.queueing.quota.shares import reckon_shares
from moorage.queueing.quota.time_limits import DEFAULT_TIME_LIMIT, MAX_TIME_LIMIT
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.refusal import AdmissionRefusal
from moorage.queueing.workloads.state import QuotaPhase, WorkloadState
from moorage.queueing.workloads.usage import Usage

PROVISIONING_CONTROLLER = "kueue.x-k8s.io/provisioning-request"
INVALID_SPEC = "InvalidSpec"

_ANNOTATED_TERMS = (ELASTIC_FLAVOR, DEFAULT_TIME_LIMIT, MAX_TIME_LIMIT, PROTECT_AFTER)
_READY = Condition("Active", "True", "Ready", "Can admit new workloads")


class Posting(msgspec.Struct, frozen=True):
    """How one Workload is counted in its queues."""

    local: LocalQueueState
    queue: ClusterQueueState | None = None
    is_pending: bool = False
    is_reserving: bool = False
    is_admitted: bool = False
    usage: Usage | None = None
    priority: int = 0

    def holds_as(self, other: "Posting") -> bool:
        return (self.usage, self.queue, self.priority) == (other.usage, other.queue, other.priority)

    @property
    def holding(self) -> tuple[ClusterQueueState, Usage, int] | None:
        return (
            (self.queue, self.usage, self.priority)
            if self.queue and self.usage is not None
            else None
        )


class Queues:
    """All ClusterQueues and LocalQueues, and the account of which Workload uses which."""

    def __init__(
        self, store: Store, clock: Clock, fairness: FairSharingPolicy | None = None
    ) -> None:
        self._store = store
        self.fairness = fairness
        self.score: Callable[[WorkloadState], float] | None = None
        """The past usage of a Workload's LocalQueue; `None` if that is not measured."""
        self.past_borrowing: Callable[[QuotaNode], Mapping[str, float]] | None = None
        self.posting_listeners: list[
            Callable[[WorkloadState, Posting | None, Posting | None], None]
        ] = []
        """Called with a Workload's old and new posting, before the counts change."""
        self.by_name: dict[str, ClusterQueueState] = {}
        self.ahead = QuotaAhead(clock, lambda: self.by_name)
        self.locals: dict[tuple[str, str], LocalQueueState] = {}
        self._leading_to: dict[str, dict[tuple[str, str], None]] = {}
        """The LocalQueues of each ClusterQueue, which need not exist, in order of arrival."""
        self.is_stale = False
        self.hold_listeners: list[Callable[[ClusterQueueState, Usage, int], None]] = []
        """Called with the queue, the usage and the priority whenever a Workload is charged."""
        self._new: list[str] | None = None
        """The ClusterQueues made since the trees were built; `None` if anything else changed."""
        self._cohorts = Cohorts(store)
        self._trees: dict[QuotaNode, CohortTree] = {}
        """By root."""
        self.recounted: WorkQueue[ClusterQueueState | LocalQueueState] = WorkQueue(clock)
        """Those whose status may be out of date."""
        self.leaving: dict[WorkloadState, ClusterQueueState] = {}
        """The Workloads whose quota is on its way back, each with its ClusterQueue."""
        self.classes: dict[WorkloadState, EquivalenceClass] = {}
        """The class of each Workload that waits in a backlog."""
        self._postings: dict[WorkloadState, Posting] = {}
        self.flavor: Callable[[str], ResourceFlavor | None] = store[ResourceFlavor].get
        kinds = (ClusterQueue, Cohort, ResourceFlavor, AdmissionCheck, ProvisioningRequestConfig)
        for type_ in (*kinds, KueueTopology):
            store[type_].listen(self._on_change)
        store[LocalQueue].listen(self._on_local_queue)

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        if old and new and old.spec.cluster_queue == new.spec.cluster_queue:
            return
        if old is not None:
            others = self._leading_to[old.spec.cluster_queue]
            del others[old.metadata.namespace, old.metadata.name]
            if not others:
                del self._leading_to[old.spec.cluster_queue]
        if new is not None:
            others = self._leading_to.setdefault(new.spec.cluster_queue, {})
            others[new.metadata.namespace, new.metadata.name] = None

    def _on_change(self, old: Any, new: Any) -> None:
        if old is None or new is None or _relevant_part(old) != _relevant_part(new):
            self.is_stale = True
            if self._new is not None and old is None and isinstance(new, ClusterQueue):
                self._new.append(new.metadata.name)
            else:
                self._new = None

    def tree_of(self, flavor: ResourceFlavor) -> NodeTree:
        """Return the tree that a flavor names. Raises `BadValue`."""
        return label_tree(self._store, KueueTopology, flavor.spec.topology_name)

    def named(self, name: str) -> ClusterQueueState:
        queue = self.by_name.get(name)
        if queue is None:
            queue = self.by_name[name] = ClusterQueueState(name)
        return queue

    def local(self, namespace: str, name: str) -> LocalQueueState:
        local = self.locals.get((namespace, name))
        if local is None:
            local = self.locals[namespace, name] = LocalQueueState(namespace, name)
        return local

    def behind(self, namespace: str, name: str) -> ClusterQueueState | None:
        """Return the ClusterQueue that a LocalQueue leads to."""
        local = self._store[LocalQueue].get(name, namespace)
        return self.by_name.get(local.spec.cluster_queue) if local else None

    def leading_to(self, queue: ClusterQueueState) -> Iterable[tuple[str, str]]:
        """Return the namespace and name of each LocalQueue that leads to a ClusterQueue."""
        return self._leading_to.get(queue.name, ())

    def charged(self, state: WorkloadState) -> ClusterQueueState:
        """Return the ClusterQueue in which the Workload has quota."""
        assert state.quota is not None
        return self.by_name.get(name := state.quota.cluster_queue) or self.named(name)

    def counted_in(self, state: WorkloadState) -> ClusterQueueState | None:
        """Return the ClusterQueue whose status counts the Workload, with quota or without."""
        posting = self._postings.get(state)
        return posting.queue if posting else None

    def refusal_of(self, state: WorkloadState) -> AdmissionRefusal | None:
        """Return the latest reason why the Workload has no quota."""
        class_ = self.classes.get(state)
        return state.obstacle or (class_.refusal_of(state) if class_ else None)

    def request_config(self, check_name: str) -> RequestConfigSpec | None:
        """Return how an admission check asks for nodes, if it is a provisioning check."""
        check = self._store[AdmissionCheck].get(check_name)
        if check is None or check.spec.controller_name != PROVISIONING_CONTROLLER:
            return None
        given, kind = check.spec.parameters, ProvisioningRequestConfig.KIND
        config = self._store[ProvisioningRequestConfig].get(given.name)
        is_right_kind = (given.api_group, given.kind) == (kind.group, kind.name)
        return config.spec if config and is_right_kind else None

    def post(self, state: WorkloadState, *, is_pending: bool = False) -> bool:
        """Count the Workload as it stands now. Return whether that freed quota."""
        if state.quota is not None and state.is_leaving:
            self.leaving[state] = self.charged(state)
        elif state in self.leaving:
            del self.leaving[state]
        old, new = self._postings.get(state), self._posting(state, is_pending)
        if old == new:
            return False
        for posting_listener in self.posting_listeners:
            posting_listener(state, old, new)
        if new is None:
            del self._postings[state]
        else:
            self._postings[state] = new
        if (either := old or new) and either.queue and either.queue.tree.ousted:
            self._forget_ousted(state, either.queue.tree, is_new_or_gone=old is None or new is None)
        if old is not None:
            self._count(state, old, -1)
        is_same = old is not None and new is not None and old.holds_as(new)
        if not is_same and old and old.queue and old.usage is not None:
            old.queue.hold(state, old.usage, old.priority, -1)
        if new is not None:
            self._count(state, new, 1)
        if not is_same and new and new.queue and new.usage is not None:
            new.queue.hold(state, new.usage, new.priority, 1)
            for listener in self.hold_listeners:
                listener(new.queue, new.usage, new.priority)
        return not is_same and old is not None and old.usage is not None

    def _forget_ousted(
        self, state: WorkloadState, tree: CohortTree, *, is_new_or_gone: bool
    ) -> None:
        """Let preemptors take from the same victims again, once a Workload comes or ends."""
        if is_new_or_gone or state.workload.has("Finished"):
            tree.ousted.clear()

    def _posting(self, state: WorkloadState, is_pending: bool) -> Posting | None:
        if state.is_gone:
            return None
        workload, quota = state.workload, state.quota
        local = self.local(workload.metadata.namespace, workload.spec.queue_name)
        if quota is None:
            return Posting(local, self.behind(local.namespace, local.name), is_pending)
        awaits_victims = quota.phase is QuotaPhase.PENDING
        is_admitted = quota.phase is QuotaPhase.RECORDED and "Admitted" in state.true_conditions
        counts = (awaits_victims, not awaits_victims, is_admitted)
        return Posting(local, self.charged(state), *counts, state.usage(), state.priority)

    def _count(self, state: WorkloadState, posting: Posting, sign: int) -> None:
        local, queue = posting.local, posting.queue
        amounts = posting.usage.items() if posting.usage else ()
        if sign > 0:
            local.states[state] = None
        else:
            del local.states[state]
        for counted in (local, queue) if queue else (local,):
            self.recounted[counted] = None
            counts = counted.counts
            if posting.is_pending:
                counts.pending += sign
            if posting.is_reserving:
                counts.reserving += sign
                for key, amount in amounts:
                    counts.reserved[key] += sign * amount
            if posting.is_admitted:
                counts.admitted += sign
                for key, amount in amounts:
                    counts.used[key] += sign * amount

    def add_new(self) -> list[ClusterQueueState] | None:
        """Add the new ClusterQueues to the trees; `None` if it takes a `refresh` to catch up."""
        if self._new is None or any(name in self.by_name for name in self._new):
            return None
        added = [self.named(name) for name in self._new]
        self.is_stale, self._new = False, []
        for queue in added:
            self._attach(queue)
            if queue.parent is None:
                queue.add_up()
            else:
                queue.parent.count_in(queue)
        self._share_out(dict.fromkeys(each.tree for each in added))
        return added

    def _attach(self, queue: ClusterQueueState) -> None:
        found = self._store[ClusterQueue].get(queue.name)
        queue.follow(found)
        queue.state = self._state_of(found, self._cohorts.attach(queue, queue.spec.parent_name))
        *_, root = queue, *queue.ancestors()
        queue.tree = self._trees.setdefault(root, CohortTree())
        queue.tree.queues.append(queue)
        queue.backlog.score = self.score if queue.is_by_usage else None

    def _share_out(self, trees: Iterable[CohortTree]) -> None:
        """Turn fair sharing on in these trees, if it is configured or Volcano's weights ask."""
        for tree in trees:
            first = tree.queues[0]
            *_, root = first, *first.ancestors()
            if root is first or not (self.fairness or _has_volcano_weights(root, tree)):
                continue
            tree.fairness = self.fairness or FairSharingPolicy()
            tree.past_borrowing = self.past_borrowing if tree.fairness.past_usage_weight else None
            reckon_shares(root)
            self.recounted.add_all(tree.queues)

    def has_share(self, queue: ClusterQueueState) -> bool:
        """Tell whether fair sharing is on for a queue, here or where its status was written."""
        found = self._store[ClusterQueue].get(queue.name)
        is_written = found is not None and found.status.fair_sharing.weighted_share is not None
        return is_written or queue.tree.fairness is not None

    def cohort(self, name: str) -> QuotaNode | None:
        return self._cohorts.nodes.get(name)

    def refresh(self) -> list[ClusterQueueState]:
        """Build the trees afresh, and return the queues whose own terms changed."""
        self.is_stale, self._new = False, []
        for each in self._store[ClusterQueue]:
            self.named(each.metadata.name)
        self._cohorts, self._trees = Cohorts(self._store), {}
        changed = []
        for queue in self.by_name.values():
            before = queue.terms
            self._attach(queue)
            if before != queue.terms:
                changed.append(queue)
        for root in dict.fromkeys([*self._trees, *self._cohorts.roots()]):
            root.add_up()
        self._share_out(self._trees.values())
        self.by_name = {
            name: queue for name, queue in self.by_name.items() if queue.exists or queue.holders
        }
        return changed

    def _state_of(self, queue: ClusterQueue | None, cohort_fault: str) -> Condition:
        if queue is None:
            return inactive("NotFound", "it does not exist")
        if queue.metadata.deletion_timestamp:
            return inactive("Terminating", "it is being deleted")
        if queue.fault:
            return inactive(INVALID_SPEC, queue.fault)
        spec = queue.spec
        flavors = [flavor.name for group in spec.resource_groups for flavor in group.flavors]
        checks = {
            each.name: self._store[AdmissionCheck].get(each.name) for each in spec.check_rules
        }
        lost_flavors = ", ".join(name for name in flavors if not self.flavor(name))
        lost_checks = ", ".join(name for name, check in checks.items() if not check)
        idle = ", ".join(name for name, check in checks.items() if check and not self._works(check))
        unsupported = _unsupported(spec)
        faults = (
            (spec.stop_policy != "None", "Stopped", "it is stopped"),
            (lost_flavors, "FlavorNotFound", f"there is no ResourceFlavor {lost_flavors}"),
            (lost_tree := self._tree_fault(flavors), "TopologyNotFound", lost_tree),
            (lost_checks, "AdmissionCheckNotFound", f"there is no AdmissionCheck {lost_checks}"),
            (idle, "AdmissionCheckInactive", f"AdmissionCheck {idle} is not active"),
            (cohort_fault, "CohortHasCycle", cohort_fault),
            (unsupported, "Unsupported", f"unsupported: {unsupported}"),
        )
        return next((inactive(reason, why) for found, reason, why in faults if found), _READY)

    def _tree_fault(self, flavors: list[str]) -> str:
        for flavor in filter(None, map(self.flavor, flavors)):
            try:
                if flavor.spec.topology_name:
                    self.tree_of(flavor)
            except BadValue as error:
                return f"for ResourceFlavor {flavor.metadata.name}, {error}"
        return ""

    def _works(self, check: AdmissionCheck) -> bool:
        if check.spec.controller_name == PROVISIONING_CONTROLLER:
            return self.request_config(check.metadata.name) is not None
        return is_true(check.status.conditions, "Active")


def _has_volcano_weights(root: QuotaNode, tree: CohortTree) -> bool:
    if root.name != converted_name(ROOT_QUEUE):
        return False
    converted = (each for each in tree.queues if each.ignores_uncovered)
    return any(node.weight != WEIGHT_SCALE for it in converted for node in (it, *it.ancestors()))


def _relevant_part(of: Any) -> object:
    """Return the part of an object that the trees and the queues' states are built from."""
    meta = of.metadata
    is_active = isinstance(of, AdmissionCheck) and is_true(of.status.conditions, "Active")
    terms = [meta.annotations.get(key) for key in _ANNOTATED_TERMS]
    return of.spec, of.fault, meta.deletion_timestamp, terms, is_active


def _unsupported(spec: ClusterQueueSpec) -> str:
    if spec.concurrent_admission_policy is not None:
        return "spec.concurrentAdmissionPolicy"
    return ""
