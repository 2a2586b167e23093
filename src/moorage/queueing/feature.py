"""Puts the parts together, and steps them in order."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from moorage.feature import Core, Waiting
from moorage.holds.hold_set import HoldSet, Seats
from moorage.holds.policy import PLACE
from moorage.kube.kueue import LocalQueue
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.ledger.occupants import PlacedPod
from moorage.placement.units import Unit
from moorage.placement.waiting import Rank
from moorage.queueing.admission.booked import BookedQuota
from moorage.queueing.admission.planning.bounds import lowest_level
from moorage.queueing.admission.planning.plan import AdmissionPlan
from moorage.queueing.admission.rounds import Admission
from moorage.queueing.config import read_config
from moorage.queueing.ends import WorkloadEnds
from moorage.queueing.jobs.job import JobOwner
from moorage.queueing.jobs.pods import PodsOwner, SinglePodOwner
from moorage.queueing.lifecycle import WorkloadLifecycle
from moorage.queueing.overview import Overview
from moorage.queueing.passing_limits import PassingLimits
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.backlog import EquivalenceClass
from moorage.queueing.quota.past_usage import PastUsage
from moorage.queueing.quota.queues import Queues
from moorage.queueing.quota.shard import Shard
from moorage.queueing.quota.status import QueueStatuses

_log = logging.getLogger("moorage")


class _WaitingClass:
    """The head of one equivalence class, as those who could make room for it see it."""

    refused = None
    """A Workload gets new nodes only through a provisioning check."""
    awaits_moves_in = PLACE

    def __init__(
        self, admission: Admission, class_: EquivalenceClass, queue: ClusterQueueState, rank: Rank
    ) -> None:
        self.rank = rank
        self._admission = admission
        self._class = class_
        self._queue = queue
        self._plans: list[AdmissionPlan] = []

    def units(self) -> list[Unit]:
        plans = self._admission.plans_but_for_room(self._class, self._queue)
        self._plans += plans
        return [each.unit for each in plans]

    def has_rival(self, unit: Unit, movers: list[PlacedPod]) -> bool:
        return self._admission.has_rival(self._plan_of(unit), movers)

    def await_moves(self, unit: Unit, seats: Seats, movers: list[PlacedPod]) -> HoldSet[Any]:
        return self._admission.pending.await_moves(self._plan_of(unit), seats, movers)

    def _plan_of(self, unit: Unit) -> AdmissionPlan:
        return next(each for each in self._plans if each.unit.pod_sets is unit.pod_sets)


class Queueing:
    """The feature that admits Jobs, pods and Workloads under Kueue's queues."""

    kinds = ()

    def __init__(self, core: Core) -> None:
        config = read_config(core.settings.document("Configuration"))
        for name in config.unserved(core.job_kinds):
            _log.warning(
                "integrations.frameworks names %s, which moorage cannot queue; "
                "describe the kind in a JobKind document, or remove it",
                name,
            )
        self._core = core
        self._cluster = core.cluster
        self._queues = Queues(core.cluster.store, core.cluster.clock, config.fair_sharing)
        self._past = (
            PastUsage(core.cluster, self._queues, config.past_usage) if config.past_usage else None
        )
        self._shard = Shard(core.cluster, self._queues, core.settings.node_selector)
        self._lifecycle = WorkloadLifecycle(core, config, self._queues, self._shard)
        self._intake = self._lifecycle.ownership.intake
        self._admission = self._lifecycle.admission
        self._places = self._lifecycle.places
        self._statuses = QueueStatuses(core.cluster, self._queues, self._shard, self._past)
        self.ends = WorkloadEnds(core, self._lifecycle.states, self._lifecycle.ownership.by_pod_uid)
        decide = self._admission.decide
        limits = PassingLimits(core, self._queues, self.ends, decide)
        self.overview = Overview(
            self._queues,
            decide,
            self._lifecycle.states,
            self._past,
            core.cluster.store,
            self._shard,
            limits,
        )
        """Quota, use and who waits for what."""
        self._queues.ahead.end_of = self.ends.of
        self._admission.protection.state_of = self.ends.state_of
        core.unqueued.is_queued = lambda pod: self._lifecycle.ownership.owner_of(pod) is not None
        self._booked = BookedQuota(core, self._queues, config.pricing, self._follow_objects)
        core.admitter, core.quota_booker = self, self._booked

    @property
    def is_busy(self) -> bool:
        return (
            self._queues.is_stale
            or self._intake.volcano.is_stale
            or self._lifecycle.ownership.is_busy
            or bool(self._lifecycle.gangs.changed)
            or bool(self._places.offered)
            # Pods whose controllers are being read keep their turn if the answer comes at once.
            or (self._lifecycle.ownership.lineage.has_just_asked and len(self._cluster.outbox) > 0)
            # Pending pods, too, wait for the step in which the Workloads are there.
            or (
                len(self._cluster.outbox) > 0
                if self._awaits_workloads()
                else self._admission.is_busy
            )
        )

    def load(self) -> None:
        if self._past is not None:
            self._past.listeners.append(self._admission.filing.note_new_scores)
            self._past.start()
        if self._core.supply is not None:
            self._core.supply.listeners.append(self._admission.note_new_room)
        self._follow_objects()

    def step(self) -> None:
        self.catch_up()
        if not self._awaits_workloads():
            self._admission.review_pending()
            self._lifecycle.step()
            self._admission.step()
        self._statuses.publish()

    def waiting(self) -> Iterator[Waiting]:
        """Yield each class's head. Within a cohort those that need not borrow get the best ranks,
        as in admission, or they would reclaim the room that moves had made for a borrower."""
        by_tree: dict[object, list[tuple[EquivalenceClass, ClusterQueueState]]] = {}
        for queue in self._queues.by_name.values():
            heads = by_tree.setdefault(queue.tree, [])
            for class_ in queue.backlog.classes:
                heads.append((class_, queue))
        for heads in by_tree.values():
            ranks = sorted(class_.rank for class_, _ in heads)
            heads.sort(key=lambda each: (lowest_level(each[0].states[0], each[1]), each[0].rank))
            for rank, (class_, queue) in zip(ranks, heads, strict=True):
                yield _WaitingClass(self._admission, class_, queue, rank)

    def catch_up(self) -> None:
        """Take in the news, and admit nothing."""
        self._follow_objects()
        if self._core.holds.short:
            # Those that have quota get their missing places before anybody else is admitted.
            self._core.hold_upkeep.step()
            self._lifecycle.step()
        self._places.step()

    def take_in(self) -> None:
        """Like `catch_up`, where another process admits and binds, so that pods may come first."""
        self.catch_up()
        self._places.gather_strays()

    def as_placed(self, pod: Pod) -> Pod:
        return self._places.as_placed(pod)

    def workload_of(self, pod: Pod) -> Workload | None:
        owner = self._lifecycle.ownership.owner_of(pod)
        return owner.state.workload if owner and owner.state else None

    def keeps_room_for(self, gang: Iterable[Pod], minimum: int) -> bool:
        owners = map(self._lifecycle.ownership.owner_of, gang)
        first = next(owners, None)
        if not isinstance(first, JobOwner) or first.pods_in_steps < minimum:
            return False
        quota = first.state.quota if first.state else None
        is_on_quota_alone = quota is not None and quota.places is None
        return not is_on_quota_alone and all(each is first for each in owners)

    def has_lost_place(self, pod: Pod) -> bool:
        return self._places.has_lost_place(pod)

    def is_uncharged(self, pod: Pod) -> bool:
        """Tell whether a plain pod runs in a queue without a Workload, as before an import."""
        owner = self._lifecycle.ownership.owner_of(pod)
        return bool(pod.spec.node_name) and isinstance(owner, PodsOwner) and owner.state is None

    def why_not_readmitted(self, pod: Pod) -> str:
        # A single pod's quota goes with it, and its replacement queues behind those who wait.
        owner = self._lifecycle.ownership.owner_of(pod)
        if not isinstance(owner, SinglePodOwner) or not owner.is_managed:
            return ""
        quota = owner.state and owner.state.quota
        meta, name = pod.metadata, self._intake.queue_of(owner.pods[pod.metadata.uid]) or ""
        local = self._cluster.store[LocalQueue].get(name, meta.namespace)
        queue = self._queues.behind(meta.namespace, name)
        if not (local and local.spec.stop_policy == "None" and queue and queue.is_active):
            return f"LocalQueue {name} admits nothing"
        if not (owner.state and quota and quota.cluster_queue == queue.name):
            return f"it has no quota in ClusterQueue {queue.name} to pass on"
        if any(queue.available(flavor_resource) < 0 for flavor_resource in owner.state.usage()):
            return f"ClusterQueue {queue.name} is over its quota"
        waiting = (each.name for each in queue.tree.queues if each.backlog.is_short_of_quota)
        return f"others wait for quota in {other}" if (other := next(waiting, "")) else ""

    def _follow_objects(self) -> None:
        self._intake.volcano.refresh()
        if self._queues.is_stale:
            self._refresh_queues()
        self._lifecycle.step()

    def _awaits_workloads(self) -> bool:
        """Tell whether the Workloads of Jobs that have just arrived are still being written.

        Admission waits for them, so that Jobs that arrive together compete together.
        """
        if self._lifecycle.time_limits.is_writing:
            return True
        creating = self._lifecycle.ownership.context.creating
        return bool(creating) and next(iter(creating.values())) == self._cluster.clock.now

    def _refresh_queues(self) -> None:
        added = self._queues.add_new()
        changed = {each.name: each for each in (self._queues.refresh() if added is None else added)}
        if self._shard.refresh():
            changed = dict(self._queues.by_name)
            self._lifecycle.review_shard()
            added = None
        for queue in changed.values():
            self._queues.recounted.add(queue)
            self._lifecycle.review_queue(queue)
            self._statuses.warn_of_idle_settings(queue)
        for queue in changed.values():
            for namespace, name in self._queues.leading_to(queue):
                self._lifecycle.review_local(namespace, name)
        self._booked.note_new_terms()
        if self._past is not None:
            self._past.note_new_terms(changed.values())
        if added is not None:
            for queue in added:
                self._admission.note_joined(queue)
            return
        self._admission.note_new_terms()
        self._lifecycle.review_checked()
        self._statuses.publish_checks()
        self._statuses.publish_cohorts()
        self._statuses.release_unused()
