"""MigrationController's arguments, and what follows from them for one pod or workload."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal

from msgspec import field

from moorage.cluster import Cluster
from moorage.cluster.store import Store
from moorage.descheduling.framework import protections
from moorage.descheduling.framework.args import (
    Labels,
    NameFilter,
    Natural,
    Positive,
    not_yet,
    read_args,
    seconds_in,
    selector_of,
)
from moorage.descheduling.framework.order import EVICTION_COST, cost
from moorage.descheduling.framework.pass_state import PassState
from moorage.descheduling.framework.protections import Check, PriorityThreshold
from moorage.descheduling.migration.buckets import Buckets
from moorage.disruption.moves import immovable
from moorage.disruption.moves.mover import Mover
from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import Strict
from moorage.kube.migration import DeleteOptions, Mode
from moorage.kube.pod import Pod

Gate = Literal[
    "MaxMigratingGlobally",
    "MaxMigratingPerNode",
    "MaxMigratingPerNamespace",
    "MaxMigratingPerWorkload",
    "MaxUnavailablePerWorkload",
    "ExpectedReplicas",
    "PVC",
    "BarePods",
    "LocalStorage",
    "SystemCritical",
    "PriorityThreshold",
    "LabelSelector",
    "Namespaces",
    "NodeFit",
]
Share = Natural | str | None
"""A number of pods, or a percentage of a workload's replicas."""

_HIGHEST_COST = 2**31 - 1


class _Limiter(Strict, frozen=True):
    duration: str = ""
    max_migrating: Share = None
    burst: Natural = 0


class _Limiters(Strict, frozen=True):
    workload: _Limiter | None = None
    namespace: _Limiter = _Limiter()


class _Arbitration(Strict, frozen=True):
    enabled: bool = True
    interval: str = "500ms"


class MigrationArgs(Strict, frozen=True):
    """MigrationController's arguments, with Koordinator's names and defaults."""

    dry_run: bool = False
    evict_failed_bare_pods: bool = False
    evict_all_bare_pods: bool = False
    evict_local_storage_pods: bool = False
    evict_system_critical_pods: bool = False
    ignore_pvc_pods: bool = False
    priority_threshold: PriorityThreshold = PriorityThreshold()
    label_selector: Labels | None = None
    namespaces: NameFilter = NameFilter()
    node_fit: bool = False
    node_selector: str = ""
    skip_eviction_gates: frozenset[Gate] = frozenset()
    skip_check_expected_replicas: bool = False
    max_migrating_globally: int = 0
    max_migrating_per_node: int = 2
    max_migrating_per_namespace: int = 0
    max_migrating_per_workload: Share = None
    max_unavailable_per_workload: Share = None
    object_limiters: _Limiters = _Limiters()
    default_job_mode: Mode = "ReservationFirst"
    default_job_ttl: str = field(default="5m", name="defaultJobTTL")
    default_delete_options: DeleteOptions | None = None
    eviction_policy: Literal["Eviction", "Delete", "SoftEviction"] = "Eviction"
    evict_qps: float | str = field(default=10, name="evictQPS")
    evict_burst: Positive = 1
    arbitration_args: _Arbitration = _Arbitration()
    scheduler_names: tuple[str, ...] = ()
    max_concurrent_reconciles: Positive = 1


class MigrationRules:
    """Says which pods may be migrated, and how soon, under one set of arguments."""

    def __init__(
        self, given: Mapping[str, Any], cluster: Cluster, mover: Mover, state: PassState
    ) -> None:
        """Raises `BadValue`."""
        args = self.args = read_args(MigrationArgs, given)
        self._pod_index = mover.pod_index
        self._destinations = mover.destinations
        _check(args)
        self.nodes = selector_of(args.node_selector, "nodeSelector")
        self.arbitration_seconds = seconds_in(
            args.arbitration_args.interval, "arbitrationArgs.interval"
        )
        self._checks = self._chosen_checks(args, cluster.store, state)
        self._per_workload = args.object_limiters.workload or _Limiter("5m")
        self._per_namespace = args.object_limiters.namespace
        self._workload_seconds = seconds_in(
            self._per_workload.duration, "objectLimiters.workload.duration"
        )
        self._namespace_seconds = seconds_in(
            self._per_namespace.duration, "objectLimiters.namespace.duration"
        )
        self._buckets = Buckets(cluster.clock)
        self._pace = ("", 1 / _rate(args.evict_qps), args.evict_burst)

    def has(self, gate: Gate) -> bool:
        return gate not in self.args.skip_eviction_gates

    def protection(self, pod: Pod) -> str:
        """Return why the pod may never be migrated."""
        return protections.first_refusal(self._checks, pod)

    def objection(self, pod: Pod) -> str:
        if self.args.node_fit and self.has("NodeFit"):
            return protections.no_other_node(pod, self.nodes, self._destinations)
        return ""

    def rate_wait_seconds(self, pod: Pod) -> float:
        """Return the time until the pod's workload and namespace may have their next eviction."""
        return max((self._buckets.wait_seconds(*each) for each in self._rates(pod)), default=0)

    def pace_wait_seconds(self) -> float:
        return self._buckets.wait_seconds(*self._pace)

    def note_sent(self) -> None:
        self._buckets.take(*self._pace[:2])

    def charge(self, pod: Pod, tokens: int) -> None:
        """Take a token when an eviction is sent, and give it back if that is not accepted."""
        for key, seconds, _ in self._rates(pod):
            self._buckets.take(key, seconds * tokens)

    def _rates(self, pod: Pod) -> list[tuple[object, float, int]]:
        """List the pod's buckets, each with its key, the seconds that a token takes, and its
        size."""
        rates: list[tuple[object, float, int]] = []
        pod_index, args = self._pod_index, self.args
        if self._workload_seconds and (workload := pod_index.workload_of(pod)):
            limiter, replicas = self._per_workload, pod_index.desired_replicas(workload)
            share = (
                args.max_migrating_per_workload
                if limiter.max_migrating is None
                else limiter.max_migrating
            )
            rates.append(
                (workload, self._workload_seconds / pods_in(share, replicas), limiter.burst or 1)
            )
        limiter = self._per_namespace
        most = (
            args.max_migrating_per_namespace
            if limiter.max_migrating is None
            else limiter.max_migrating
        )
        if self._namespace_seconds and isinstance(most, int) and most > 0:
            rates.append(
                (pod.metadata.namespace, self._namespace_seconds / most, limiter.burst or 1)
            )
        return rates

    def _chosen_checks(self, args: MigrationArgs, store: Store, state: PassState) -> list[Check]:
        spares_bare = self.has("BarePods") and not args.evict_all_bare_pods
        spares_critical = not args.evict_system_critical_pods
        is_on: dict[Check, object] = {
            immovable.unmanaged: True,
            immovable.daemon: True,
            _highest_cost: True,
            immovable.bare: spares_bare and not args.evict_failed_bare_pods,
            immovable.bare_unless_failed: spares_bare and args.evict_failed_bare_pods,
            immovable.critical: spares_critical and self.has("SystemCritical"),
            immovable.local_storage: self.has("LocalStorage") and not args.evict_local_storage_pods,
            protections.volume_claim: self.has("PVC") and args.ignore_pvc_pods,
            self._other_namespace: self.has("Namespaces") and args.namespaces != NameFilter(),
        }
        checks = [check for check, wanted in is_on.items() if wanted]
        if spares_critical and self.has("PriorityThreshold"):
            checks += protections.too_important(args.priority_threshold, store, state)
        selector = selector_of(args.label_selector, "labelSelector")
        if self.has("LabelSelector"):
            checks += protections.unselected(selector)
        if self.has("ExpectedReplicas") and not args.skip_check_expected_replicas:
            checks.append(self._too_few_replicas)
        return checks

    def _other_namespace(self, pod: Pod) -> str:
        is_allowed = self.args.namespaces.allows(pod.metadata.namespace)
        return "" if is_allowed else "its namespace is left out"

    def _too_few_replicas(self, pod: Pod) -> str:
        pod_index, args = self._pod_index, self.args
        if (workload := pod_index.workload_of(pod)) is None:
            return ""
        replicas = pod_index.desired_replicas(workload)
        limits = (args.max_migrating_per_workload, args.max_unavailable_per_workload)
        if replicas in (1, *(pods_in(limit, replicas) for limit in limits)):
            return f"its workload, of {replicas}, could lose every replica at once"
        return ""


def pods_in(share: Share, replicas: int) -> int:
    if share is None:
        count = replicas // 10 if replicas > 10 else 2 if replicas > 3 else 1
    else:
        count = share if isinstance(share, int) else replicas * int(share[:-1]) // 100
    return max(1, min(count, replicas))


def _highest_cost(pod: Pod) -> str:
    return "it has the highest eviction cost" if cost(pod, EVICTION_COST) == _HIGHEST_COST else ""


def _check(args: MigrationArgs) -> None:
    args.priority_threshold.check()
    args.namespaces.checked("namespaces")
    seconds_in(args.default_job_ttl, "defaultJobTTL")
    if args.eviction_policy == "SoftEviction":
        raise not_yet("SoftEviction", "evictionPolicy")
    if args.default_delete_options and args.default_delete_options.dry_run:
        raise not_yet("dryRun", "defaultDeleteOptions.dryRun")
    if isinstance(args.object_limiters.namespace.max_migrating, str):
        problem = "a namespace has no replicas to take a share of; write a whole number"
        raise BadValue(problem, "objectLimiters.namespace.maxMigrating")
    for path, share in {
        "maxMigratingPerWorkload": args.max_migrating_per_workload,
        "maxUnavailablePerWorkload": args.max_unavailable_per_workload,
        "objectLimiters.workload.maxMigrating": (
            args.object_limiters.workload or _Limiter()
        ).max_migrating,
    }.items():
        if isinstance(share, str) and not re.fullmatch(r"[0-9]{1,9}%", share):
            raise BadValue(f"{shown(share)} is not a share; write it like 2 or 10%", path)


def _rate(given: float | str) -> float:
    try:
        rate = float(given)
    except ValueError:
        rate = 0
    if not 0 < rate < math.inf:
        raise BadValue(f"{shown(given)} is not a rate; give a number above 0", "evictQPS")
    return rate
