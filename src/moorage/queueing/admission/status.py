"""A Workload's next status, worked out from its present one and from what was decided."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Future
from moorage.cluster.trees import NodeTree
from moorage.kube.conditions import (
    Condition,
    conditions_patch,
)
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue
from moorage.kube.kueue import is_v1beta1
from moorage.kube.meta import Json
from moorage.kube.node import HOSTNAME
from moorage.kube.quantity import format_amounts
from moorage.kube.text import shortened
from moorage.kube.times import format_time, moment_of, seconds_of
from moorage.kube.workload import CheckState, Workload
from moorage.ledger.nodes import Presence
from moorage.queueing.admission.planning.trees import tree_flavor
from moorage.queueing.config import QueueingConfig
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import pod_set_key
from moorage.queueing.workloads.refusal import (
    AdmissionRefusal,
    AdmissionStage,
    differ_only_in_amounts,
)
from moorage.queueing.workloads.state import (
    AssignedPodSet,
    Eviction,
    QuotaPhase,
    QuotaReservation,
    TopologyDelay,
    WorkloadState,
)
from moorage.queueing.workloads.topology import topology_json

_LONGEST_MESSAGE = 4096
_RETELL_SECONDS = 30
_WITH_AMOUNTS = (AdmissionStage.QUOTA, AdmissionStage.ROOM)
_REQUEUED_AT_ONCE = ("Preempted", "NodeFailures")
_REQUEUE_REASONS = {
    "Deactivated": ("Reactivated", "The workload was reactivated"),
    "ClusterQueueStopped": ("ClusterQueueRestarted", "The ClusterQueue was restarted"),
    "LocalQueueStopped": ("LocalQueueRestarted", "The LocalQueue was restarted"),
}


class WorkloadStatusWriter:
    """Publishes each Workload's status."""

    def __init__(self, cluster: Cluster, config: QueueingConfig, queues: Queues) -> None:
        self.holds_back: Callable[[WorkloadState, QuotaReservation], bool] = lambda *_: False
        """Whether an admission that is decided must no longer be written."""
        self._clock = cluster.clock
        self._publisher = cluster.publisher
        self._config = config
        self._queues = queues

    def publish(self, state: WorkloadState) -> None:
        self._publisher.publish(state.workload, partial(self._patch, state))

    def written(self, state: WorkloadState) -> Future[bool]:
        """Publish the status, and return a future that tells when the API server has it."""
        return self._publisher.written(state.workload, partial(self._patch, state))

    def publish_in_time(self, state: WorkloadState) -> None:
        """Publish a message that has changed while the reason has not, at most twice a minute."""
        if state.told_at <= self._clock.now:
            state.told_at = max(self._clock.now, state.told_at + _RETELL_SECONDS)
            self._clock.at(state.told_at, partial(self.publish, state))

    def _patch(self, state: WorkloadState, workload: Workload) -> Json | None:
        # A newer object is reconciled first, and that publishes again.
        if workload is not state.workload or "Finished" in state.true_conditions:
            return None
        draft = _Draft(state, workload, self._config, self._queues, self._clock.now)
        quota = state.quota
        if state.progress.ending:
            draft.conditions["Finished"] = state.progress.ending
            return draft.patch()
        if workload.status.admission is not None:
            draft.follow_admission()
        elif quota is not None and quota.phase is QuotaPhase.DECIDED:
            if self.holds_back(state, quota):
                return None
            draft.reserve(quota)
        else:
            draft.wait()
        draft.note_progress()
        return draft.patch()


class _Draft:
    """One Workload's status patch, while its conditions and fields are put together."""

    def __init__(
        self,
        state: WorkloadState,
        workload: Workload,
        config: QueueingConfig,
        queues: Queues,
        now: float,
    ) -> None:
        self._state = state
        self._workload = workload
        self._status = workload.status
        self._config = config
        self._queues = queues
        self._now = now
        self._fields: Json = {}
        self.conditions: dict[str, Condition] = {}

    def patch(self) -> Json | None:
        if self.conditions:
            self._fields |= conditions_patch(
                self._status.conditions,
                *self.conditions.values(),
                now=self._now,
                generation=self._workload.metadata.generation,
            )
        return {"status": self._fields} if self._fields else None

    def _set(self, type_: str, is_true: bool, reason: str, message: str) -> None:
        message, status = shortened(message, _LONGEST_MESSAGE), "True" if is_true else "False"
        told = self._state.conditions.get(type_)
        if told and told.message == message and told.reason == reason and told.status == status:
            self.conditions.pop(type_, None)
        else:
            self.conditions[type_] = Condition(type_, status, reason, message)

    def _get(self, type_: str) -> Condition | None:
        return self.conditions.get(type_) or self._state.conditions.get(type_)

    def _holds(self, type_: str) -> Condition | None:
        found = self.conditions.get(type_) or self._state.conditions.get(type_)
        return found if found and found.status == "True" else None

    def reserve(self, quota: QuotaReservation) -> None:
        self._write_admission(quota)
        name = quota.cluster_queue
        self._set("QuotaReserved", True, "QuotaReserved", f"Quota reserved in ClusterQueue {name}")
        for type_ in ("Evicted", "Preempted"):
            if earlier := self._holds(type_):
                self._set(type_, False, "QuotaReserved", f"Previously: {earlier.message}")
        self._note_requeue()
        self._admit_if_checked(quota)

    def wait(self) -> None:
        refusal = self._queues.refusal_of(self._state)
        if self._state.obstacle is None:
            self._note_requeue()
        if refusal is not None and refusal.stage not in (
            AdmissionStage.ORDER,
            AdmissionStage.IMPORT,
        ):
            self._set("QuotaReserved", False, refusal.reason, self._message_of(refusal))
            self._state.told_at = max(self._state.told_at, self._now)
        if not self._workload.spec.active:
            if not self._holds("Evicted"):
                self._set("Evicted", True, "Deactivated", "The workload is deactivated")
                self._set("Requeued", False, "Deactivated", "The workload is deactivated")
            self._forget_history()

    def _message_of(self, refusal: AdmissionRefusal) -> str:
        """Return the message that is written already, if only its amounts are out of date."""
        told = self._get("QuotaReserved")
        if told is None or told.reason != refusal.reason or refusal.stage not in _WITH_AMOUNTS:
            return refusal.message
        is_same = differ_only_in_amounts(told.message, refusal.message)
        return told.message if is_same else refusal.message

    def follow_admission(self) -> None:
        state, quota = self._state, self._state.quota
        if self._status.unhealthy_nodes:
            # Kueue left it. Lost places are found anew, or the Workload evicted, with no list.
            self._fields["unhealthyNodes"] = None
        if state.eviction and not state.evictor and not self._holds("Evicted"):
            self._evict(state.eviction)
        if evicted := self._holds("Evicted"):
            if state.progress.is_stopped:
                self._give_back(
                    AdmissionRefusal(AdmissionStage.QUEUE, "PendingEvaluation", evicted.message)
                )
                is_requeued = evicted.reason in _REQUEUED_AT_ONCE
                self._set("Requeued", is_requeued, evicted.reason, evicted.message)
        elif state.withdrawal:
            self._give_back(state.withdrawal)
        elif quota is not None and not state.eviction:
            if quota.has_moved:
                self._write_admission(quota)
            if not self._holds("QuotaReserved"):
                message = f"Quota reserved in ClusterQueue {quota.cluster_queue}"
                self._set("QuotaReserved", True, "QuotaReserved", message)
            self._admit_if_checked(quota)

    def _note_reclaimable(self, by_pod_set: Mapping[str, int]) -> None:
        recorded = {each.name: each.count for each in self._status.reclaimable_pods}
        if grown := {name: n for name, n in by_pod_set.items() if n > recorded.get(name, 0)}:
            counts = (recorded | grown).items()
            self._fields["reclaimablePods"] = [{"name": name, "count": n} for name, n in counts]

    def note_progress(self) -> None:
        progress = self._state.progress
        if progress.reclaimable:
            self._note_reclaimable(progress.reclaimable)
        if self._config.pods_ready is None or progress.are_ready is None:
            return
        earlier, is_admitted = self._get("PodsReady"), bool(self._holds("Admitted"))
        has_started = bool(earlier and earlier.reason != "WaitForStart") and is_admitted
        if progress.are_ready and is_admitted:
            if not self._holds("PodsReady"):
                reason = "Recovered" if has_started else "Started"
                self._set("PodsReady", True, reason, "All pods reached readiness")
        elif has_started:
            self._set("PodsReady", False, "WaitForRecovery", "At least one pod has failed")
        elif earlier or is_admitted:
            self._set("PodsReady", False, "WaitForStart", "Not all pods are ready or succeeded")

    def _write_admission(self, quota: QuotaReservation) -> None:
        assignments = [
            self._assignment(assigned, quota.delay) for assigned in quota.pod_sets.values()
        ]
        wanted = {"clusterQueue": quota.cluster_queue, "podSetAssignments": assignments}
        written = self._status.admission.pod_set_assignments if self._status.admission else None
        recorded = written and [
            (e.topology_assignment, e.delayed_topology_request) for e in written
        ]
        if recorded != [
            (each.get("topologyAssignment", {}), each.get("delayedTopologyRequest", ""))
            for each in assignments
        ]:
            self._fields["admission"] = wanted

    def _assignment(self, assigned: AssignedPodSet, delay: TopologyDelay) -> Json:
        assignment = {
            "name": assigned.name,
            "count": assigned.count,
            "flavors": dict(assigned.flavors),
            "resourceUsage": format_amounts(assigned.amounts),
        }
        tree = self._tree_of(assigned)
        if tree and delay.in_status:
            assignment["delayedTopologyRequest"] = delay.in_status
        if delay.is_pending:
            return assignment
        levels = (HOSTNAME,) if tree is None or tree.ends_in_hosts else tree.levels
        places: dict[tuple[tuple[str, ...], tuple[str, ...]], int] = defaultdict(int)
        # A slice lists the places that it will take over too.
        for state in filter(None, (self._state, self._state.replaces)):
            held = state.quota.places if state.quota else None
            key = pod_set_key(state.workload, assigned.name)
            for row, count in held.pods_by_row(key).items() if held else ():
                if row.presence is Presence.PRESENT:
                    if tree is None:
                        host = row.node.metadata.labels.get(HOSTNAME, row.name)
                        places[(), (host,)] += count
                        continue
                    labels = {HOSTNAME: row.name} | row.node.metadata.labels
                    path = tuple(labels.get(each, "") for each in tree.levels)
                    if None not in (values := [labels.get(each) for each in levels]):
                        places[path, tuple(map(str, values))] += count
        # In tree order, which carries the ranks, and does not change when a place changes hands.
        domains = {values: count for (_, values), count in sorted(places.items())}
        is_old, pod_sets = is_v1beta1(self._workload), len(self._workload.spec.pod_sets)
        if topology := topology_json(levels, domains, v1beta1=is_old, pod_sets=pod_sets):
            assignment["topologyAssignment"] = topology
        return assignment

    def _tree_of(self, assigned: AssignedPodSet) -> NodeTree | None:
        flavor = tree_flavor(filter(None, map(self._queues.flavor, assigned.flavors.values())))
        if flavor is not None:
            with suppress(BadValue):
                return self._queues.tree_of(flavor)
        return None

    def _admit_if_checked(self, quota: QuotaReservation) -> None:
        answers, is_admitted = self._state.answers, self._holds("Admitted")
        if is_admitted and not self._status.admission_checks:
            return
        if not (
            self._status.admission_checks or self._queues.charged(self._state).spec.check_rules
        ):
            self._admit_unless_delayed(quota)
            return
        known = {each.name: each for each in self._status.admission_checks}
        # Checks added to the queue since do not reach work that is already running.
        flavors = {name for each in quota.pod_sets.values() for name in each.flavors.values()}
        names = (
            list(known) if is_admitted else self._queues.charged(self._state).checks_for(flavors)
        )
        checks = [answers.get(name) or known.get(name) or CheckState(name) for name in names]
        self._write_checks(checks)
        if not is_admitted and all(each.state == "Ready" for each in checks):
            self._admit_unless_delayed(quota)

    def _admit_unless_delayed(self, quota: QuotaReservation) -> None:
        if not (quota.delay.is_pending and quota.places is not None):
            self._set("Admitted", True, "Admitted", "The workload is admitted")

    def _checks_reset(self) -> dict[str, CheckState]:
        return {
            each.name: each
            if each.state == "Pending"
            else CheckState(
                each.name,
                message=f"Reset to Pending after eviction. Previously: {each.state}",
                retry_count=each.retry_count + (each.state == "Retry"),
            )
            for each in self._status.admission_checks
        }

    def _write_checks(self, checks: list[CheckState]) -> None:
        if not (checks or self._status.admission_checks):
            return
        known = {each.name: each for each in self._status.admission_checks}
        now = moment_of(self._now)
        timed = []
        for check in checks:
            old = known.get(check.name)
            since = old.last_transition_time if old and old.state == check.state else now
            timed.append(replace(check, last_transition_time=since))
        if tuple(timed) != self._status.admission_checks:
            self._fields["admissionChecks"] = [
                {
                    "state": each.state,
                    "message": each.message,
                    "lastTransitionTime": format_time(self._now),
                    **to_json(each),
                }
                for each in timed
            ]

    def _evict(self, eviction: Eviction) -> None:
        self._set("Evicted", True, eviction.reason, eviction.message)
        if eviction.preemption_reason:
            self._set("Preempted", True, eviction.preemption_reason, eviction.message)
        count, policy = self._status.requeue_state.count, self._config.pods_ready
        if eviction.reason == "PodsReadyTimeout" and policy:
            pause = backoff_seconds(
                count + 1, policy.backoff_base_seconds, policy.backoff_max_seconds
            )
            at = format_time(self._now + pause)
            self._fields["requeueState"] = {"count": count + 1, "requeueAt": at}
        elif delays := [
            (seconds_of(each.last_transition_time) if each.last_transition_time else self._now)
            + each.requeue_after_seconds
            for stored in self._status.admission_checks
            if (each := self._state.answers.get(stored.name, stored)).state == "Retry"
            and each.requeue_after_seconds
        ]:
            self._fields["requeueState"] = {
                "count": count + 1,
                "requeueAt": format_time(max(delays)),
            }

    def _give_back(self, refusal: AdmissionRefusal) -> None:
        self._fields["admission"] = None
        self._set("QuotaReserved", False, refusal.reason, refusal.message)
        if admitted := self._holds("Admitted"):
            ran = max(0, int(self._now - admitted.changed_at)) if admitted.changed_at else 0
            self._write_past_seconds(self._status.past_seconds + ran)
        if admitted or self._holds("Evicted"):
            self._set("Admitted", False, "NoReservation", "The workload has no reservation")
        self._write_checks(list(self._checks_reset().values()))

    def _note_requeue(self) -> None:
        requeued = self._get("Requeued")
        if requeued and requeued.status == "False":
            backoff = ("BackoffFinished", "The workload backoff was finished")
            self._set("Requeued", True, *_REQUEUE_REASONS.get(requeued.reason, backoff))
        if self._status.requeue_state.requeue_at:
            self._fields["requeueState"] = {"requeueAt": None}

    def _forget_history(self) -> None:
        """Clear an inactive Workload's retries and time, so that it has them anew when active."""
        status, limit = self._status, self._workload.spec.maximum_execution_time_seconds
        if status.requeue_state.count or status.requeue_state.requeue_at:
            self._fields["requeueState"] = None
        if limit is not None and status.past_seconds >= limit:
            self._write_past_seconds(None)
        self._write_checks([replace(each, retry_count=0) for each in self._checks_reset().values()])

    def _write_past_seconds(self, seconds: int | None) -> None:
        spelling = "Exexcution" if is_v1beta1(self._workload) else "Execution"
        self._fields[f"accumulatedPast{spelling}TimeSeconds"] = seconds
