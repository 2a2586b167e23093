"""Brings each Workload's quota, place in line, owner and status into step with its object."""

import itertools
import logging
from functools import partial

from moorage.feature import Core
from moorage.kube.kueue import GATED_BY, RESOURCE_IN_USE, LocalQueue
from moorage.kube.meta import ApiObject
from moorage.kube.node import Namespace
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.times import format_time, seconds_of
from moorage.kube.workload import Admission as Admitted
from moorage.kube.workload import Workload
from moorage.placement.waiting import Rank
from moorage.queueing.admission import Admission
from moorage.queueing.checks import ProvisioningChecks
from moorage.queueing.config import Config
from moorage.queueing.demand import Demands
from moorage.queueing.entry import Entry, Grant, Phase, Share
from moorage.queueing.eviction import Evictions
from moorage.queueing.flavors import amounts_of
from moorage.queueing.manifests import without_finalizer
from moorage.queueing.owner import SOURCE, Owner, namespace_labels
from moorage.queueing.ownership import Ownership
from moorage.queueing.places import Places
from moorage.queueing.queues import Queue, Queues
from moorage.queueing.refusal import Refusal, Stage, misconfigured, suspended
from moorage.queueing.room import Room
from moorage.queueing.status import StatusWriter

_log = logging.getLogger("moorage")

_TOLD = ("QuotaReserved", "Admitted", "Preempted", "Evicted")


class Lifecycle:
    def __init__(self, core: Core, config: Config, queues: Queues) -> None:
        self._core = core
        self._cluster = cluster = core.cluster
        self._config = config
        self._queues = queues
        self._demands = Demands(cluster, core.shapes, config.excluded_prefixes)
        self._status_writer = StatusWriter(cluster, config)
        self.ownership = Ownership(core, config)
        self.room = room = Room(core, queues)
        self.places = Places(core, queues, self.ownership, room, self.review)
        self.admission = Admission(
            core, queues, room, self.places, self._status_writer, self.review
        )
        self.admission.blocks_on_unready = bool(
            config.pods_ready and config.pods_ready.blocks_admission
        )
        self._checks = ProvisioningChecks(cluster, queues, self._review_uid)
        self._evictions = Evictions(cluster, config, self.review)
        self.entries: dict[str, Entry] = {}
        """By UID."""
        self._owners: dict[Entry, Owner] = {}
        self._adoptions = itertools.count()
        cluster.store[LocalQueue].listen(self._on_local_queue)
        cluster.store[Namespace].listen(self._on_namespace)
        cluster.store[LimitRange].listen(self._on_pod_defaults)
        cluster.store[RuntimeClass].listen(self._on_pod_defaults)

    def review(self, entry: Entry) -> None:
        if owner := self._owners.get(entry):
            self.ownership.review(owner)

    def review_queue(self, queue: Queue) -> None:
        """Its terms changed, and with them perhaps how its Workloads line up."""
        for entry in list(queue.backlog):
            self.admission.dequeue(entry)
            self.review(entry)
        for entry in queue.holders:
            assert entry.grant is not None
            entry.grant.is_void = True
            self.review(entry)

    def review_checked(self) -> None:
        """The checks or their parameters may have changed."""
        for queue in self._queues.by_name.values():
            for entry in queue.holders if queue.spec.check_rules else ():
                self.review(entry)

    def review_local(self, namespace: str, name: str) -> None:
        local = self._queues.local(namespace, name)
        self._queues.recounted[local] = None
        for entry in local.entries:
            self.review(entry)

    def step(self) -> None:
        ownership = self.ownership
        for workload in ownership.file_news():
            self._take_in(workload)
        while ownership.due:
            due, ownership.due = ownership.due, {}
            for owner in due:
                try:
                    self._reconcile(owner)
                except Exception:
                    # A fault that one object sets off must not stop the others.
                    _log.exception("cannot queue %s; please report this fault", owner.key)

    def _review_uid(self, uid: str) -> None:
        if entry := self.entries.get(uid):
            self.review(entry)

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        found = new or old
        if found and (old is None or new is None or old.spec != new.spec):
            self.review_local(found.metadata.namespace, found.metadata.name)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if new is not None and (old is None or old.metadata.labels != new.metadata.labels):
            for namespace, name in list(self._queues.locals):
                if namespace == new.metadata.name:
                    self.review_local(namespace, name)

    def _on_pod_defaults(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        for entry in self.entries.values():
            is_reached = found.metadata.namespace in ("", entry.workload.metadata.namespace)
            if is_reached and entry.grant is None:
                self._reread(entry)
                self.review(entry)

    def _take_in(self, workload: Workload) -> None:
        uid = workload.metadata.uid
        entry = self.entries.get(uid)
        if self._cluster.store[Workload].find(workload.ref) is None:
            if entry is not None:
                self._forget(entry)
            return
        owner = self.ownership.owner_for(workload)
        if entry is None:
            entry = self.entries[uid] = Entry(workload, owner.serial, self._demands.of(workload))
            self._warn_of(entry)
        elif entry.workload is not workload:
            old, entry.workload = entry.workload, workload
            self._note_change(entry, old, owner)
        if (before := self._owners.get(entry)) is not owner:
            if before is not None:
                self._disown(entry, before)
            self._owners[entry], owner.entry, entry.pods = owner, entry, owner.pods
        self.ownership.review(owner)
        self._follow_admission(entry)

    def _forget(self, entry: Entry) -> None:
        entry.is_gone = True
        self.admission.dequeue(entry)
        if entry.grant is not None:
            self.admission.revoke(entry)
        self._queues.post(entry)
        self._evictions.wake_at(entry, None)
        self._checks.reconcile(entry)
        self._disown(entry, self._owners.pop(entry))
        del self.entries[entry.workload.metadata.uid]

    def _disown(self, entry: Entry, owner: Owner) -> None:
        if owner.entry is entry:
            owner.entry = None
        self.ownership.review(owner)

    def _reread(self, entry: Entry) -> None:
        self.admission.dequeue(entry)
        entry.demands = self._demands.of(entry.workload)

    def _note_change(self, entry: Entry, old: Workload, owner: Owner) -> None:
        new, grant = entry.workload, entry.grant
        if old.spec != new.spec:
            self._reread(entry)
            if grant is not None and grant.phase is not Phase.RECORDED and not new.status.admission:
                self.admission.revoke(entry)
            elif grant is not None:
                self.admission.note_freed(grant.queue)
        elif old.status.reclaimable_pods != new.status.reclaimable_pods:
            self.admission.dequeue(entry)
        if old.status.conditions == new.status.conditions:
            return
        was, now = (
            {c.type: c for c in each.status.conditions if c.status == "True"} for each in (old, new)
        )
        for type_ in _TOLD:
            if type_ in now and type_ not in was:
                reason = f"EvictedDueTo{now[type_].reason}" if type_ == "Evicted" else type_
                self._cluster.outbox.tell(
                    new.ref, reason, now[type_].message, action="Queueing", source=SOURCE
                )
        if "Finished" in now and "Finished" not in was and owner.entry is entry:
            owner.note_finish()

    def _warn_of(self, entry: Entry) -> None:
        workload = entry.workload
        if workload.has("Finished"):
            return
        warn = partial(self._cluster.outbox.warn, workload.ref, action="Queueing", source=SOURCE)
        if field := _unsupported(entry):
            warn("Unsupported", f"unsupported: {field}")
        names = (each.shape.scheduler_name for each in entry.demands)
        if other := next((name for name in names if not self._core.serves(name)), None):
            warn(
                "ForeignScheduler",
                f"its pods name the scheduler {other}, which does not see its places",
            )

    def _follow_admission(self, entry: Entry) -> None:
        """Its status has the last word on whether it holds quota."""
        workload, grant = entry.workload, entry.grant
        written = None if workload.has("Finished") else workload.status.admission
        if grant is not None:
            if (
                written is not None
                and grant.phase is not Phase.PLEDGED
                and _is_same(grant, written)
            ):
                grant.phase = Phase.RECORDED
                return
            if written is not None or grant.phase is Phase.RECORDED or workload.has("Finished"):
                self.admission.revoke(entry)
        if written is not None:
            self._adopt(entry, written)

    def _adopt(self, entry: Entry, written: Admitted) -> None:
        """Imported, or admitted before a restart: it is charged as written."""
        self.admission.dequeue(entry)
        queue, demands = (
            self._queues.named(written.cluster_queue),
            {d.name: d for d in entry.demands},
        )
        shares = {}
        for each in written.pod_set_assignments:
            demand = demands.get(each.name)
            count = each.count if each.count is not None else demand.count if demand else 0
            asked = (
                {name: n * count for name, n in amounts_of(queue, demand.requests).items()}
                if demand
                else {}
            )
            amounts = asked if each.resource_usage is None else each.resource_usage
            shares[each.name] = Share(each.name, count, each.flavors, amounts)
        reserved = entry.condition("QuotaReserved")
        since = (reserved.changed_at if reserved else 0.0, next(self._adoptions))
        entry.grant, entry.obstacle = Grant(queue, shares, Phase.RECORDED, since), None
        entry.grant.records_places = any(
            each.topology_assignment for each in written.pod_set_assignments
        )
        entry.rank = self._rank(entry)
        self._queues.post(entry)
        self.places.restore(entry)

    def _reconcile(self, owner: Owner) -> None:
        entry = owner.entry
        owner.reconcile()
        if entry is None:
            self._release_pods(owner)
            self.ownership.forget_if_idle(owner)
            return
        entry.progress = owner.progress()
        workload = entry.workload
        is_over = workload.has("Finished") or workload.metadata.deletion_timestamp is not None
        if is_over:
            self._wind_up(entry)
        elif entry.grant is None:
            self._queue_up(entry)
        else:
            self._hold(entry)
        self._checks.reconcile(entry)
        if not is_over:
            self._status_writer.publish(entry)
        self._release_pods(owner)

    def _release_pods(self, owner: Owner) -> None:
        """Have its pending pods tried again if what holds them back has changed."""
        state = owner.why_waiting() if owner.pods and owner.holds_pods_back else ""
        if state != owner.last_told:
            owner.last_told = state
            self._core.access.changed(owner.pods)

    def _wind_up(self, entry: Entry) -> None:
        self.admission.dequeue(entry)
        self._evictions.wake_at(entry, None)
        if entry.grant is not None and entry.grant.phase is Phase.PLEDGED:
            self.admission.revoke(entry)
        self._queues.post(entry)
        workload = entry.workload
        is_clear = workload.has("Finished") or entry.progress.is_stopped
        if is_clear and RESOURCE_IN_USE in workload.metadata.finalizers:
            patch = partial(without_finalizer, RESOURCE_IN_USE)
            self._cluster.publisher.publish(workload, patch, subresource="", topic="finalizer")

    def _hold(self, entry: Entry) -> None:
        grant = entry.grant
        assert grant is not None
        if grant.phase is Phase.PLEDGED:
            grant.is_void |= self._admissible_to(entry) is not grant.queue
            return
        self._evictions.judge(entry)
        if self._queues.post(entry):
            self.admission.note_freed(grant.queue)
            self.places.trim(entry)
        if self.admission.blocks_on_unready:
            workload = entry.workload
            is_starting = grant.phase is Phase.DECIDED or workload.has("Admitted")
            if is_starting and not workload.has("PodsReady"):
                self.admission.unready[entry] = None
            else:
                self.admission.unready.pop(entry, None)

    def _queue_up(self, entry: Entry) -> None:
        found, workload = self._admissible_to(entry), entry.workload
        if isinstance(found, Queue):
            entry.obstacle = None
            self.admission.enqueue(entry, found, self._rank(entry))
        else:
            self.admission.dequeue(entry)
            entry.obstacle = found
        again_at = workload.status.requeue_state.requeue_at
        is_backing_off = again_at and isinstance(found, Refusal) and found.stage is Stage.BACKOFF
        self._evictions.wake_at(
            entry, seconds_of(again_at) if again_at and is_backing_off else None
        )
        local = self._cluster.store[LocalQueue].get(
            workload.spec.queue_name, workload.metadata.namespace
        )
        is_pending = workload.spec.active and local is not None and local.spec.stop_policy == "None"
        self._queues.post(entry, is_pending=is_pending and entry.progress.obstacle is None)

    def _admissible_to(self, entry: Entry) -> Queue | Refusal:
        workload = entry.workload
        namespace, name = workload.metadata.namespace, workload.spec.queue_name
        if entry.progress.ending:
            return suspended("The workload has finished")
        if not workload.spec.active:
            return suspended("The workload is deactivated")
        if entry.progress.obstacle:
            return entry.progress.obstacle
        if gates := workload.metadata.annotations.get(GATED_BY):
            return Refusal(Stage.QUEUE, "AdmissionGated", f"Admission is gated by: {gates}")
        if field := _unsupported(entry):
            return misconfigured(f"unsupported: {field}")
        again_at = workload.status.requeue_state.requeue_at
        if again_at and seconds_of(again_at) > self._cluster.clock.now:
            message = f"it backs off until {format_time(seconds_of(again_at))}"
            return Refusal(Stage.BACKOFF, "PendingEvaluation", message)
        local = self._cluster.store[LocalQueue].get(name, namespace)
        if local is None:
            return misconfigured(f"LocalQueue {name} doesn't exist")
        if local.spec.stop_policy != "None":
            return suspended(f"LocalQueue {name} is inactive")
        return self._open_to(local.spec.cluster_queue, namespace)

    def _open_to(self, name: str, namespace: str) -> Queue | Refusal:
        queue = self._queues.by_name.get(name)
        if queue is None or not queue.exists:
            return misconfigured(f"ClusterQueue {name} doesn't exist")
        if not queue.is_active:
            refuse = suspended if queue.state.reason == "Stopped" else misconfigured
            return refuse(f"ClusterQueue {name} is inactive")
        selector = queue.namespaces
        if selector is None or (
            selector.requirements
            and not selector.matches(namespace_labels(self._cluster, namespace))
        ):
            return misconfigured("workload namespace doesn't match ClusterQueue selector")
        return queue

    def _rank(self, entry: Entry) -> Rank:
        age, policy = entry.workload.metadata.created_at, self._config.pods_ready
        if evicted := entry.true_condition("Evicted"):
            timed_out = evicted.reason == "PodsReadyTimeout" and not (policy and policy.keeps_age)
            if timed_out or evicted.reason == "AdmissionCheck":
                age = evicted.changed_at
        return -entry.priority, age, entry.serial


def _unsupported(entry: Entry) -> str:
    return next((each.unsupported for each in entry.demands if each.unsupported), "")


def _is_same(grant: Grant, written: Admitted) -> bool:
    theirs = {each.name: each.flavors for each in written.pod_set_assignments}
    ours = {name: share.flavors for name, share in grant.shares.items()}
    return written.cluster_queue == grant.queue.name and theirs == ours
