"""Brings each Workload's quota, place in its queue, owner and status into step with its object."""

from collections.abc import Mapping
from functools import partial

from moorage.feature import Core
from moorage.kube.conditions import Condition
from moorage.kube.device_claims import ResourceClaimTemplate
from moorage.kube.device_slices import DeviceClass
from moorage.kube.kueue import RESOURCE_IN_USE, LocalQueue, ResourceFlavor
from moorage.kube.meta import ApiObject
from moorage.kube.node import Namespace
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.policy import PriorityClass
from moorage.kube.times import seconds_of
from moorage.kube.topology import HyperNode, KaiTopology, KueueTopology
from moorage.kube.workload import Workload
from moorage.queueing.admission.admissibility import Admissibility
from moorage.queueing.admission.adoption import Adoption
from moorage.queueing.admission.checks import ProvisioningChecks
from moorage.queueing.admission.eviction import WorkloadEvictions
from moorage.queueing.admission.places import WorkloadPlaces
from moorage.queueing.admission.planning.gangs import QueuedGangs
from moorage.queueing.admission.planning.preemption import PlanningParts
from moorage.queueing.admission.planning.room import RoomFinder
from moorage.queueing.admission.planning.unqueued import UnqueuedPods
from moorage.queueing.admission.rounds import Admission
from moorage.queueing.admission.status import WorkloadStatusWriter
from moorage.queueing.admission.time_limits import WorkloadTimeLimits
from moorage.queueing.config import QueueingConfig
from moorage.queueing.jobs.charges import Charges
from moorage.queueing.jobs.foreign import ForeignWorkloads
from moorage.queueing.jobs.owner import SOURCE, WorkloadOwner
from moorage.queueing.jobs.ownership import Ownership
from moorage.queueing.jobs.slices import inheritance
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Queues
from moorage.queueing.quota.shard import Shard
from moorage.queueing.workloads.demand import Demands
from moorage.queueing.workloads.manifests import without_finalizer
from moorage.queueing.workloads.refusal import (
    AdmissionRefusal,
    AdmissionStage,
)
from moorage.queueing.workloads.state import (
    Inherited,
    QuotaPhase,
    WorkloadState,
)

_TOLD = ("QuotaReserved", "Admitted", "Preempted", "Evicted")


class WorkloadLifecycle:
    """Reconciles each Workload that changed: queues it, judges its quota, or winds it up."""

    def __init__(self, core: Core, config: QueueingConfig, queues: Queues, shard: Shard) -> None:
        self._core = core
        self._cluster = cluster = core.cluster
        self._queues = queues
        self._shard = shard
        self._demands = Demands(core, config.pricing)
        self._status_writer = WorkloadStatusWriter(cluster, config, queues)
        self.ownership = Ownership(core, config)
        self._charges = Charges(core, queues, config.pricing)
        self.gangs = QueuedGangs(core, self.ownership, self._on_verdict)
        room = RoomFinder(core, queues, self.ownership, self.gangs)
        self.places = WorkloadPlaces(core, queues, self.ownership, room, self.review)
        unqueued = UnqueuedPods(core, self.ownership, self.gangs)
        parts = PlanningParts(core, queues, self.gangs, room, unqueued)
        self.admission = Admission(parts, self.places, self._status_writer, self.review)
        self.admission.blocks_on_unready = bool(
            config.pods_ready and config.pods_ready.blocks_admission
        )
        self._checks = ProvisioningChecks(cluster, queues, self._review_uid)
        self._evictions = WorkloadEvictions(cluster, config, queues, self.review)
        self.time_limits = WorkloadTimeLimits(cluster)
        self._filing = self.admission.filing
        self._foreign = ForeignWorkloads(shard, self.ownership)
        self._admissibility = Admissibility(core, config, queues, self.time_limits)
        self._adoption = Adoption(queues, self.admission, self.places, self._admissibility.rank_of)
        self.states: dict[str, WorkloadState] = {}
        """By UID."""
        self._owners: dict[WorkloadState, WorkloadOwner] = {}
        cluster.store[LocalQueue].listen(self._on_local_queue)
        cluster.store[Namespace].listen(self._on_namespace)
        cluster.store[KaiTopology].listen(self._on_pod_defaults)
        cluster.store[HyperNode].listen(self._on_pod_defaults)
        cluster.store[KueueTopology].listen(self._on_levels)
        cluster.store[ResourceFlavor].listen(self._on_levels)
        cluster.store[LimitRange].listen(self._on_pod_defaults)
        cluster.store[RuntimeClass].listen(self._on_pod_defaults)
        cluster.store[PriorityClass].listen(self._on_pod_defaults)
        cluster.store[DeviceClass].listen(self._on_pod_defaults)
        cluster.store[ResourceClaimTemplate].listen(self._on_claim_template)
        cluster.templates.listeners.append(self._reread_waiting)

    def review(self, state: WorkloadState) -> None:
        if owner := self._owners.get(state):
            self.ownership.review(owner)

    def review_queue(self, queue: ClusterQueueState) -> None:
        """Look again at all the Workloads of a ClusterQueue whose terms changed."""
        for state in list(queue.backlog):
            self._filing.dequeue(state)
            self.review(state)
        for state in queue.holders:
            self.admission.pending.give_up(state)
            self.review(state)

    def review_checked(self) -> None:
        """Look again at the Workloads under admission checks, which may have changed."""
        for queue in self._queues.by_name.values():
            for state in queue.holders if queue.spec.check_rules else ():
                self.review(state)

    def review_local(self, namespace: str, name: str) -> None:
        local = self._queues.local(namespace, name)
        self._queues.recounted.add(local)
        for state in local.states:
            self.review(state)

    def review_shard(self) -> None:
        """Look again at every Workload and owner, as queues have joined or left this shard."""
        for workload in self._cluster.store[Workload]:
            self.ownership.refile(workload)
        self.ownership.review_all()

    def step(self) -> None:
        ownership = self.ownership
        for workload in ownership.file_news():
            self._take_in(workload)
        if released := ownership.context.released:
            ownership.context.released = []
            self._core.access.changed(released)
        self._review_relieved()
        while ownership.due or self.gangs.changed:
            for owner in ownership.due.take():
                try:
                    self._reconcile(owner)
                except Exception as error:
                    # A fault that one object sets off must not stop the others.
                    self._cluster.on_fault(f"queue {owner.key}", error)
            self.gangs.step()
            self._review_relieved()

    def _review_relieved(self) -> None:
        for state in self._charges.relieved():
            self.review(state)

    def _on_verdict(self, state: WorkloadState) -> None:
        self._filing.dequeue(state)
        self.review(state)

    def _review_uid(self, uid: str) -> None:
        if state := self.states.get(uid):
            self.review(state)

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        found = new or old
        if found and (old is None or new is None or (old.spec, old.fault) != (new.spec, new.fault)):
            self.review_local(found.metadata.namespace, found.metadata.name)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new is not None and (old is None or old.metadata.labels != new.metadata.labels):
            for namespace, name in list(self._queues.locals):
                if namespace == new.metadata.name:
                    self.review_local(namespace, name)

    def _on_levels(self, old: ApiObject | None, new: ApiObject | None) -> None:
        for state in self.states.values():
            if state.quota is None and any(each.request.is_set for each in state.demands):
                self.review(state)

    def _on_pod_defaults(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        self._reread_waiting(found.metadata.namespace)

    def _on_claim_template(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        for state in self.states.values():
            if state.quota is None and state.workload.metadata.namespace == found.ref.namespace:
                entries = (e for each in state.demands for e in each.pod.spec.resource_claims)
                if any(each.resource_claim_template_name == found.ref.name for each in entries):
                    self.review(state)

    def _reread_waiting(self, namespace: str = "") -> None:
        for state in self.states.values():
            is_reached = namespace in ("", state.workload.metadata.namespace)
            if is_reached and state.quota is None:
                self._reread(state)
                self.review(state)

    def _take_in(self, workload: Workload) -> None:
        uid = workload.metadata.uid
        state = self.states.get(uid)
        self.time_limits.forget(workload)
        exists = self._cluster.store[Workload].has(workload)
        if self._shard.has_pool:
            self._foreign.note(workload, exists=exists)
        if not exists or uid in self._foreign:
            if state is not None:
                self._forget(state)
            return
        owner = self.ownership.owner_for(workload)
        if state is None:
            state = self.states[uid] = WorkloadState(
                workload, owner.serial, self._demands.of(workload)
            )
            self._admissibility.warn_of(state)
        elif state.workload is not workload:
            old, was_true = state.workload, state.true_conditions
            state.follow(workload)
            self._note_change(state, old)
            self._tell_of_conditions(state, was_true, owner)
        if (before := self._owners.get(state)) is not owner:
            if before is not None:
                self._disown(state, before)
            self._owners[state], owner.state, state.pods = owner, state, owner.pods
            self._charges.forget(state)
        self.ownership.review(owner)
        if (inherited := inheritance(self.ownership.replaced_by(workload))) != state.inherited:
            self._inherit(state, inherited)
        self._adoption.follow(state)

    def _inherit(self, state: WorkloadState, inherited: Mapping[str, Inherited]) -> None:
        """Have a slice ask for the difference, or for everything once it has taken over."""
        self._filing.dequeue(state)
        state.inherited = inherited
        if not inherited and state.quota is not None:
            # It is then charged and placed as its status says, as after a restart.
            eviction, evictor = state.eviction, state.evictor
            self.admission.revoke(state)
            state.replaces, state.eviction, state.evictor = None, eviction, evictor

    def _forget(self, state: WorkloadState) -> None:
        state.is_gone = True
        self._charges.forget(state)
        self.gangs.file(state)
        self._filing.dequeue(state)
        if state.quota is not None:
            self.admission.revoke(state)
        self._queues.post(state)
        self._evictions.wake_at(state, None)
        if state.workload.metadata.uid not in self._foreign:
            self._checks.reconcile(state)
        self._disown(state, self._owners.pop(state))
        del self.states[state.workload.metadata.uid]

    def _disown(self, state: WorkloadState, owner: WorkloadOwner) -> None:
        if owner.state is state:
            owner.state = None
        self.ownership.review(owner)

    def _reread(self, state: WorkloadState) -> None:
        self._filing.dequeue(state)
        state.demands = self._demands.of(state.workload)

    def _note_change(self, state: WorkloadState, old: Workload) -> None:
        new, quota = state.workload, state.quota
        if old.spec != new.spec:
            self._reread(state)
            if (
                quota is not None
                and quota.phase is not QuotaPhase.RECORDED
                and not new.status.admission
            ):
                self.admission.revoke(state)
            elif quota is not None:
                self.admission.note_freed(self._queues.charged(state))
        elif old.status.reclaimable_pods != new.status.reclaimable_pods:
            self._filing.dequeue(state)

    def _tell_of_conditions(
        self, state: WorkloadState, was_true: Mapping[str, Condition], owner: WorkloadOwner
    ) -> None:
        true = state.true_conditions
        if not (news := true.keys() - was_true.keys()):
            return
        for type_ in filter(news.__contains__, _TOLD):
            reason = f"EvictedDueTo{true[type_].reason}" if type_ == "Evicted" else type_
            self._cluster.outbox.tell(
                state.workload.ref, reason, true[type_].message, action="Queueing", source=SOURCE
            )
        if "Finished" in news and owner.state is state:
            owner.note_finish()

    def _reconcile(self, owner: WorkloadOwner) -> None:
        state, unprepared = owner.state, owner.unprepared
        owner.refresh()
        if self._foreign.may_write_for(owner):
            owner.reconcile()
        if unprepared:
            self._core.access.changed(sorted(unprepared - owner.unprepared))
        if state is None:
            owner.refiled.clear()
            self._release_pods(owner)
            self.ownership.forget_if_idle(owner)
            return
        state.progress = owner.progress()
        if state.quota is None and self._demands.are_stale(state.demands):
            self._reread(state)
        self._charges.recount(owner, state)
        is_deleted = state.workload.metadata.deletion_timestamp is not None
        is_over = is_deleted or "Finished" in state.true_conditions
        self.gangs.file(state)
        if is_over:
            self._wind_up(state)
        elif state.quota is None:
            self._queue_up(state)
        else:
            self._hold(state)
        self._checks.reconcile(state)
        if not is_over:
            self._status_writer.publish(state)
        self._release_pods(owner)

    def _release_pods(self, owner: WorkloadOwner) -> None:
        """Have an owner's pending pods tried again if what holds them back has changed."""
        why = owner.why_waiting() if owner.pods and owner.holds_pods_back else ""
        if why != owner.last_told:
            owner.last_told = why
            self._core.access.changed(owner.pods)

    def _wind_up(self, state: WorkloadState) -> None:
        self._filing.dequeue(state)
        self._evictions.wake_at(state, None)
        if state.quota is not None and state.quota.phase is QuotaPhase.PENDING:
            self.admission.revoke(state)
        self._queues.post(state)
        workload = state.workload
        is_clear = workload.has("Finished") or state.progress.is_stopped
        if is_clear and RESOURCE_IN_USE in workload.metadata.finalizers:
            patch = partial(without_finalizer, RESOURCE_IN_USE)
            self._cluster.publisher.publish(workload, patch, subresource="", topic="finalizer")

    def _hold(self, state: WorkloadState) -> None:
        quota = state.quota
        assert quota is not None
        if quota.phase is QuotaPhase.PENDING:
            is_barred = state.gang is not None and state.gang.obstacle is not None
            if is_barred or self._admissibility.queue_for(state) is not self._queues.charged(state):
                self.admission.pending.give_up(state)
            return
        self._evictions.judge(state)
        if self._queues.post(state):
            self.admission.note_freed(self._queues.charged(state))
        self.places.follow(state)
        if self.admission.blocks_on_unready:
            workload = state.workload
            is_starting = quota.phase is QuotaPhase.DECIDED or workload.has("Admitted")
            if is_starting and not workload.has("PodsReady"):
                self.admission.unready[state] = None
            else:
                self.admission.unready.pop(state, None)

    def _queue_up(self, state: WorkloadState) -> None:
        found, workload = self._admissibility.queue_for(state), state.workload
        if isinstance(found, ClusterQueueState):
            self.gangs.file(state, found)
            found = (state.gang and state.gang.obstacle) or found
        if isinstance(found, ClusterQueueState):
            state.obstacle = None
            self._filing.enqueue(state, found, self._admissibility.rank_of(state))
        else:
            self._filing.dequeue(state)
            state.obstacle = found
        again_at = workload.status.requeue_state.requeue_at
        is_backing_off = (
            again_at
            and isinstance(found, AdmissionRefusal)
            and found.stage is AdmissionStage.BACKOFF
        )
        self._evictions.wake_at(
            state, seconds_of(again_at) if again_at and is_backing_off else None
        )
        local = self._cluster.store[LocalQueue].get(
            workload.spec.queue_name, workload.metadata.namespace
        )
        is_pending = workload.spec.active and local is not None and local.spec.stop_policy == "None"
        self._queues.post(state, is_pending=is_pending and state.progress.obstacle is None)
