"""The status of ClusterQueues, LocalQueues and provisioning checks."""

from collections.abc import Mapping
from functools import partial

from moorage.cluster import Cluster
from moorage.kube.conditions import Condition, conditions_patch
from moorage.kube.kueue import (
    RESOURCE_IN_USE,
    WEIGHT_SCALE,
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    FairSharingStatus,
    LocalQueue,
    ResourceFlavor,
    is_v1beta1,
)
from moorage.kube.meta import Json
from moorage.kube.quantity import format_amount
from moorage.kube.writes import NOT_HONOURED
from moorage.queueing.intake.volcano import is_converted
from moorage.queueing.quota.accounts import ClusterQueueState, LocalQueueState, QueueCounts
from moorage.queueing.quota.past_usage import PastUsage
from moorage.queueing.quota.queues import INVALID_SPEC, PROVISIONING_CONTROLLER, Queues
from moorage.queueing.quota.shard import Shard
from moorage.queueing.quota.shares import rounded, share_of
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.manifests import without_finalizer
from moorage.queueing.workloads.usage import FlavorResource

_PAUSE_SECONDS = 1.0
"""A busy queue's counts change all the time, and each write wakes all who watch it."""


class QueueStatuses:
    """Publishes the statuses of queues whose counts changed, at most once a second."""

    def __init__(
        self, cluster: Cluster, queues: Queues, shard: Shard, past: PastUsage | None
    ) -> None:
        self._past = past
        self._cluster = cluster
        self._queues = queues
        self._shard = shard
        self._written_at = float("-inf")
        self._put_off_at: float | None = None
        self._is_pausing = False

    @property
    def is_busy(self) -> bool:
        return bool(self._queues.recounted) and not self._is_pausing

    def publish(self) -> None:
        clock = self._cluster.clock
        if not self.is_busy:
            return
        if self._written_at < clock.now < self._written_at + _PAUSE_SECONDS:
            self._is_pausing = True
            clock.at(self._written_at + _PAUSE_SECONDS, self._resume, awaited=True)
            return
        if self._cluster.publisher.is_busy and self._put_off_at in (None, clock.now):
            # Workloads are being written, so the counts are about to change again.
            self._put_off_at = clock.now
            clock.at(clock.now, self._resume)
            return
        self._written_at, self._put_off_at = clock.now, None
        cohorts: dict[QuotaNode, None] = {}
        for counted in self._queues.recounted.take():
            if isinstance(counted, ClusterQueueState):
                self._publish_cluster_queue(counted)
                if counted.tree.fairness and self._shard.owns(counted.name):
                    cohorts |= dict.fromkeys(counted.ancestors())
            else:
                self._publish_local_queue(counted)
        for cohort in cohorts:
            self._publish_cohort(cohort.name)

    def warn_of_idle_settings(self, queue: ClusterQueueState) -> None:
        """Warn of bad time limits, and of fair sharing fields that the Configuration leaves off."""
        found = self._cluster.store[ClusterQueue].get(queue.name)
        if found is None or is_converted(found) or not self._shard.owns(queue.name):
            return
        for fault in filter(None, (*queue.time_limits.faults, queue.protection_fault)):
            self._cluster.outbox.warn(found.ref, NOT_HONOURED, fault, action="Queueing")
        is_weighted = any(each.weight != WEIGHT_SCALE for each in (queue, *queue.ancestors()))
        for is_idle, field, section in (
            (is_weighted and not self._queues.fairness, "fairSharing.weight", "fairSharing"),
            (queue.is_by_usage and not self._past, "admissionScope", "admissionFairSharing"),
        ):
            if is_idle:
                message = f"spec.{field} has no effect; add {section} to Kueue's Configuration"
                self._cluster.outbox.warn(found.ref, NOT_HONOURED, message, action="Queueing")

    def publish_cohorts(self) -> None:
        """Publish the shares of all Cohorts, even of those with no ClusterQueue under them."""
        for each in self._cluster.store[Cohort] if self._queues.fairness else ():
            if (node := self._queues.cohort(each.metadata.name)) and not node.children:
                self._publish_cohort(node.name)

    def publish_checks(self) -> None:
        for check in self._cluster.store[AdmissionCheck]:
            if check.spec.controller_name == PROVISIONING_CONTROLLER and self._is_ours(check):
                self._cluster.publisher.publish(check, self._check_patch)

    def release_unused(self) -> None:
        """Take Kueue's finalizer off deleted flavors and checks that no queue uses."""
        store, patch = self._cluster.store, partial(without_finalizer, RESOURCE_IN_USE)
        for each in (*store[ResourceFlavor], *store[AdmissionCheck]):
            if (
                each.metadata.deletion_timestamp
                and self._may_release(each)
                and not any(_uses(queue, each) for queue in self._queues.by_name.values())
            ):
                self._cluster.publisher.publish(each, patch, subresource="")

    def _is_ours(self, check: AdmissionCheck) -> bool:
        users = (queue for queue in self._queues.by_name.values() if _uses(queue, check))
        return not self._shard.has_pool or any(self._shard.owns(each.name) for each in users)

    def _may_release(self, of: ResourceFlavor | AdmissionCheck) -> bool:
        # A check that nobody uses is in no pool.
        return isinstance(of, AdmissionCheck) or self._shard.owns_flavor(of.metadata.name)

    def _resume(self) -> None:
        self._is_pausing = False

    def _publish_cluster_queue(self, queue: ClusterQueueState) -> None:
        found = self._cluster.store[ClusterQueue].get(queue.name)
        if found is None or is_converted(found) or not self._shard.owns(queue.name):
            return
        publisher = self._cluster.publisher
        publisher.publish(found, partial(self._cluster_queue_patch, queue))
        if found.metadata.deletion_timestamp and not queue.holders:
            publisher.publish(found, partial(without_finalizer, RESOURCE_IN_USE), subresource="")

    def _publish_cohort(self, name: str) -> None:
        found = self._cluster.store[Cohort].get(name)
        if found is not None and not is_converted(found):
            self._cluster.publisher.publish(found, self._cohort_patch)

    def _cohort_patch(self, of: Cohort) -> Json | None:
        node = self._queues.cohort(of.metadata.name)
        changed = self._share_patch(node, of.status.fair_sharing) if node else {}
        return {"status": changed} if changed else None

    def _share_patch(self, node: QuotaNode, present: FairSharingStatus) -> Json:
        share = rounded(share_of(node)) if self._queues.fairness else None
        if share == present.weighted_share:
            return {}
        return {"fairSharing": None if share is None else {"weightedShare": share}}

    def _past_usage_patch(self, of: LocalQueue) -> Json:
        wanted = self._past.status_of(of) if self._past else None
        present = of.status.fair_sharing.admission_fair_sharing_status
        if wanted is None or [*wanted.values()] == [
            present.consumed_resources,
            present.last_update,
        ]:
            return {}
        gone = dict.fromkeys(present.consumed_resources or ())
        wanted["consumedResources"] = gone | wanted["consumedResources"]
        # Kueue's CRD requires the share, which means nothing for a LocalQueue.
        return {"fairSharing": {"weightedShare": 0, "admissionFairSharingStatus": wanted}}

    def _publish_local_queue(self, local: LocalQueueState) -> None:
        if found := self._cluster.store[LocalQueue].get(local.name, local.namespace):
            if not is_converted(found) and self._shard.owns(found.spec.cluster_queue):
                self._cluster.publisher.publish(found, partial(self._local_queue_patch, local))
        elif not local.states:
            self._queues.locals.pop((local.namespace, local.name), None)

    def _cluster_queue_patch(self, queue: ClusterQueueState, of: ClusterQueue) -> Json | None:
        reserved, used = _use_json(queue, queue.counts, with_borrowed=True)
        share = self._share_patch(queue, of.status.fair_sharing)
        return self._patch(of, queue.state, queue.counts, reserved, used, share)

    def _local_queue_patch(self, local: LocalQueueState, of: LocalQueue) -> Json | None:
        queue = self._queues.by_name.get(of.spec.cluster_queue)
        reserved, used = _use_json(queue, local.counts, with_borrowed=False) if queue else ([], [])
        past = self._past_usage_patch(of)
        return self._patch(of, _local_state(of, queue), local.counts, reserved, used, past)

    def _patch(
        self,
        of: ClusterQueue | LocalQueue,
        state: Condition,
        counts: QueueCounts,
        reserved: list[Json],
        used: list[Json],
        fair_sharing: Json,
    ) -> Json | None:
        status, is_singular = of.status, isinstance(of, LocalQueue) and is_v1beta1(of)
        fields = (
            ("pendingWorkloads", status.pending_workloads, counts.pending),
            ("reservingWorkloads", status.reserving_workloads, counts.reserving),
            ("admittedWorkloads", status.admitted_workloads, counts.admitted),
            ("flavorsReservation", status.flavors_reservation, reserved),
            ("flavorUsage", status.flavor_usage, used)
            if is_singular
            else ("flavorsUsage", status.flavors_usage, used),
        )
        changed: Json = {name: wanted for name, present, wanted in fields if present != wanted}
        changed |= self._condition_patch(of, state) | fair_sharing
        return {"status": changed} if changed else None

    def _check_patch(self, check: AdmissionCheck) -> Json | None:
        if self._queues.request_config(check.metadata.name) is None:
            message = "spec.parameters must name a ProvisioningRequestConfig that exists"
            state = Condition("Active", "False", "BadParametersRef", message)
        else:
            state = Condition("Active", "True", "Active", "The admission check is active")
        changed = self._condition_patch(check, state)
        return {"status": changed} if changed else None

    def _condition_patch(
        self, of: ClusterQueue | LocalQueue | AdmissionCheck, state: Condition
    ) -> Json:
        now, generation = self._cluster.clock.now, of.metadata.generation
        return conditions_patch(of.status.conditions, state, now=now, generation=generation)


def _uses(queue: ClusterQueueState, of: ResourceFlavor | AdmissionCheck) -> bool:
    if isinstance(of, AdmissionCheck):
        return any(rule.name == of.metadata.name for rule in queue.spec.check_rules)
    return any(key.flavor == of.metadata.name for key in queue.quotas)


def _local_state(local: LocalQueue, queue: ClusterQueueState | None) -> Condition:
    if local.fault:
        return Condition("Active", "False", INVALID_SPEC, local.fault)
    if local.spec.stop_policy != "None":
        return Condition("Active", "False", "Stopped", "LocalQueue is stopped")
    if queue is not None and queue.is_active:
        return Condition("Active", "True", "Ready", "Can submit new workloads to localQueue")
    reason = "ClusterQueueIsInactive" if queue and queue.exists else "ClusterQueueDoesNotExist"
    return Condition("Active", "False", reason, "Can't submit new workloads to clusterQueue")


def _use_json(
    queue: ClusterQueueState, counts: QueueCounts, *, with_borrowed: bool
) -> tuple[list[Json], list[Json]]:
    """Return the reserved and the used quota, which differ only while checks are pending."""
    reserved = _flavors_json(queue, counts.reserved, with_borrowed=with_borrowed)
    if counts.used == counts.reserved:
        return reserved, reserved
    return reserved, _flavors_json(queue, counts.used, with_borrowed=with_borrowed)


def _flavors_json(
    queue: ClusterQueueState, totals: Mapping[FlavorResource, int], *, with_borrowed: bool
) -> list[Json]:
    by_flavor: dict[str, list[Json]] = {}
    for key, quota in queue.quotas.items():
        flavor, resource = key
        total = totals.get(key, 0)
        line = {"name": resource, "total": format_amount(resource, total)}
        if with_borrowed:
            borrowed = max(0, total - quota.nominal) if queue.parent else 0
            line["borrowed"] = format_amount(resource, borrowed)
        by_flavor.setdefault(flavor, []).append(line)
    return [{"name": flavor, "resources": lines} for flavor, lines in by_flavor.items()]
