"""Work that names no queue: the `default` LocalQueue, and `manageJobsWithoutQueueName`."""

from collections.abc import Callable, Iterable

from moorage.feature import Core
from moorage.kube.controllers import DaemonSet
from moorage.kube.job import Job
from moorage.kube.kueue import LocalQueue
from moorage.kube.meta import ApiObject, OwnerReference
from moorage.kube.pod import MIRROR, Pod
from moorage.kube.workload import Workload
from moorage.kube.writes import NOT_HONOURED
from moorage.queueing.config import DEFAULTING_GATE, QueueingConfig
from moorage.queueing.workloads.manifests import WORKLOAD

DEFAULT = "default"
_SYSTEM_NAMESPACES = ("kube-system", "kueue-system")


class UnlabelledWork:
    """Takes a job or lone pod that names no queue, provided that none of its pods is bound yet.

    No label is written. The Workload records the queue, so the work stays there once it runs.
    """

    def __init__(
        self,
        core: Core,
        config: QueueingConfig,
        types: Iterable[type[ApiObject]],
        reconsider: Callable[[str], None],
    ) -> None:
        self.is_on = config.uses_default_queue or config.manages_unlabelled
        self._core = core
        self._config = config
        self._kinds = config.served(core.job_kinds)
        self._store = store = core.cluster.store
        self._reconsider = reconsider
        self._recorded: dict[str, str] = {}
        """The queue of each owner's Workload, by the owner's UID. It outlasts the Workload."""
        self._present: set[str] = set()
        self._below: dict[str, dict[str, bool]] = {}
        """Each controller's jobs and bound pods, with whether it is a pod. All by UID."""
        store[LocalQueue].listen(self._on_local_queue)
        if self.is_on:
            store[Workload].listen(self._on_workload)
            for type_ in types:
                store[type_].listen(self._on_work)

    def queue_of(self, of: ApiObject) -> str | None:
        if not self.reaches(of):
            return None
        meta = of.metadata
        if (recorded := self._recorded.get(meta.uid)) is not None:
            return recorded
        if of.spec.node_name if isinstance(of, Pod) else self._has_bound_pod(meta.uid):
            return None
        local = self._store[LocalQueue].get(DEFAULT, meta.namespace)
        is_newer = local is not None and local.metadata.created_at <= meta.created_at
        if is_newer and self._config.uses_default_queue:
            return DEFAULT
        return "" if self._config.manages_unlabelled else None

    def reaches(self, of: ApiObject) -> bool:
        """Tell whether the rules apply to such an object at all."""
        meta = of.metadata
        if not self.is_on or meta.namespace == _SYSTEM_NAMESPACES[0]:
            return False
        if self._config.managed_namespaces is None and meta.namespace in _SYSTEM_NAMESPACES:
            return False
        if meta.controller is not None and self._decides_for_children(meta.controller):
            return False
        if isinstance(of, Pod):
            # With no gate, a pod of another scheduler could not be held back.
            is_spoken_for = MIRROR in meta.annotations or WORKLOAD in meta.annotations
            return not is_spoken_for and self._core.serves(of.spec.scheduler_name)
        kind = self._core.job_kinds.of(of.KIND)
        return kind is None or (kind in self._kinds and not kind.queues_pods_singly)

    def _decides_for_children(self, owner: OwnerReference) -> bool:
        is_job = self._core.job_kinds.named(owner.api_version, owner.kind) in self._kinds
        return is_job or owner.is_of(Job.KIND) or owner.is_of(DaemonSet.KIND)

    def _has_bound_pod(self, uid: str) -> bool:
        seen, left = {uid}, [uid]
        while left:
            for child, is_pod in self._below.get(left.pop(), {}).items():
                if is_pod:
                    return True
                if child not in seen:
                    seen.add(child)
                    left.append(child)
        return False

    def _on_work(self, old: ApiObject | None, new: ApiObject | None) -> None:
        if old and (owner := old.metadata.controller) and (below := self._below.get(owner.uid)):
            below.pop(old.metadata.uid, None)
            if not below:
                del self._below[owner.uid]
        if new is None:
            assert old is not None
            self._present.discard(old.metadata.uid)
            self._recorded.pop(old.metadata.uid, None)
            return
        self._present.add(new.metadata.uid)
        is_pending = isinstance(new, Pod) and not new.spec.node_name
        if (owner := new.metadata.controller) and not is_pending:
            self._below.setdefault(owner.uid, {})[new.metadata.uid] = isinstance(new, Pod)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        for owner in old.metadata.owner_references if old else ():
            if owner.uid not in self._present:
                self._recorded.pop(owner.uid, None)
        if new is not None:
            for owner in new.metadata.owner_references:
                self._recorded[owner.uid] = new.spec.queue_name

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        found = new or old
        if found is None or found.metadata.name != DEFAULT or (old and new):
            return
        if self._config.uses_default_queue:
            self._reconsider(found.metadata.namespace)
        elif new is not None and self._config.uses_default_queue is None:
            message = (
                "work that names no queue does not enter the LocalQueue named default, as it would "
                f"under Kueue; set featureGates.{DEFAULTING_GATE} in the Configuration"
            )
            self._core.cluster.outbox.warn(new.ref, NOT_HONOURED, message, action="Queueing")
