"""Keeps Kueue's objects for Volcano's Queues in the store, and says which work is in them."""

from collections import Counter
from collections.abc import Callable

from moorage.feature import Core
from moorage.kube import kueue, volcano
from moorage.kube.job_objects import VolcanoJob
from moorage.kube.meta import ApiObject, Ref
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.pod_group import VOLCANO_NAME, Dialect, GangKey, VolcanoGroup
from moorage.kube.volcano import VolcanoQueue
from moorage.kube.workload import Workload
from moorage.kube.writes import NOT_HONOURED
from moorage.queueing.intake.conversion import (
    CONVERTED,
    FLAVOR,
    QueueConversion,
    converted_meta,
    converted_name,
    is_closed,
    resources_of,
    unhonoured,
)

_IN_A_POOL = "Volcano's Queues span all nodes, so they have no effect; drop --node-selector"


def is_converted(of: ApiObject) -> bool:
    """Tell whether the object is only in memory, so that nothing can be written to it."""
    return not of.metadata.uid and CONVERTED in of.metadata.annotations


class VolcanoQueues:
    """Converts Volcano's Queues, as soon as one of them states an amount or is closed.

    What it makes is never sent to the API server. A real object of the same name goes first.
    """

    def __init__(self, core: Core, reconsider: Callable[[ApiObject | None], None]) -> None:
        self.is_stale = False
        self._cluster = core.cluster
        self._store = store = core.cluster.store
        self._has_pool = core.settings.node_selector is not None
        self._supply = core.supply
        self._reconsider = reconsider
        self._made: dict[Ref, None] = {}
        self._told: dict[Ref, list[str]] = {}
        queues = store[VolcanoQueue]
        queues.listen(self._on_queue)
        store[Node].listen_while(queues, self._on_node)
        if core.supply is not None:
            core.supply.listeners.append(self._on_node_groups)
        store[VolcanoGroup].listen_while(self._made, self._on_group)
        store[Workload].listen_while(self._made, self._on_workload)
        for type_ in kueue.ResourceFlavor, kueue.Cohort, kueue.ClusterQueue, kueue.LocalQueue:
            store.table(type_.KIND).listen_while(queues, self._on_namesake)

    def may_take(self, of: ApiObject) -> bool:
        if isinstance(of, Pod):
            annotations = of.metadata.annotations
            return VOLCANO_NAME in annotations or volcano.QUEUE_NAME in annotations
        return isinstance(of, VolcanoJob)

    def queue_of(self, of: ApiObject) -> str | None:
        """Return the LocalQueue for the Queue of a Volcano Job, or of a pod or its PodGroup."""
        if not self._made or not self.may_take(of):
            return None
        if isinstance(of, VolcanoJob):
            return converted_name(str(of.spec.get("queue") or volcano.DEFAULT_QUEUE))
        meta = of.metadata
        group = self._store[VolcanoGroup].get(
            meta.annotations.get(VOLCANO_NAME, ""), meta.namespace
        )
        name = group.spec.queue if group else meta.annotations.get(volcano.QUEUE_NAME)
        return converted_name(name) if name else None

    def refresh(self) -> None:
        """Convert the Queues anew, if they, the nodes or the node groups have changed."""
        if not self.is_stale:
            return
        queues, was_on = list(self._store[VolcanoQueue]), bool(self._made)
        is_on = bool(resources_of(queues)) or any(is_closed(each) or each.fault for each in queues)
        self._warn(queues, [_IN_A_POOL] if is_on and self._has_pool else [])
        wanted: list[ApiObject] = []
        if is_on and not self._has_pool:
            growth = self._supply.growth() if self._supply else {}
            wanted += QueueConversion(queues, self._offered(), growth).objects()
            wanted += filter(None, map(_local_queue, self._store[Workload]))
        refs = {each.ref for each in wanted}
        for ref in [each for each in self._made if each not in refs]:
            del self._made[ref]
            if (found := self._store.find(ref)) and is_converted(found):
                self._store.table(ref.kind).drop(found)
        for each in wanted:
            self._put(each)
        self.is_stale = False
        if was_on != bool(self._made):
            self._reconsider(None)

    def _offered(self) -> Counter[str]:
        offered: Counter[str] = Counter()
        for node in self._store[Node]:
            offered.update(node.allocatable)
        return offered

    def _put(self, new: ApiObject) -> None:
        self._made[new.ref] = None
        old = self._store.find(new.ref)
        if old is None or (is_converted(old) and old != new):
            self._store.table(new.KIND).put(new)

    def _warn(self, queues: list[VolcanoQueue], of_all: list[str]) -> None:
        has_quota, before = bool(resources_of(queues)), self._told
        self._told = {q.ref: [*of_all, *unhonoured(q, has_quota=has_quota)] for q in queues}
        for ref, messages in self._told.items():
            for message in messages:
                if message not in before.get(ref, ()):
                    self._cluster.outbox.warn(ref, NOT_HONOURED, message, action="Queueing")

    def _on_queue(self, old: VolcanoQueue | None, new: VolcanoQueue | None) -> None:
        terms = [each and (each.spec, each.status, each.fault) for each in (old, new)]
        self.is_stale |= terms[0] != terms[1]

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        self.is_stale |= (old and old.allocatable) != (new and new.allocatable)

    def _on_node_groups(self) -> None:
        self.is_stale |= bool(self._made)

    def _on_namesake(self, old: ApiObject | None, new: ApiObject | None) -> None:
        self.is_stale |= bool(old and not new and old.metadata.name.startswith(FLAVOR))

    def _on_group(self, old: VolcanoGroup | None, new: VolcanoGroup | None) -> None:
        if new is not None and (old is None or old.spec.queue != new.spec.queue):
            key = GangKey(Dialect.VOLCANO, new.metadata.namespace, new.metadata.name)
            gang = self._cluster.gangs.get(key)
            for pod in gang.pods.values() if gang else ():
                self._reconsider(pod)

    def _on_workload(self, old: Workload | None, new: Workload | None) -> None:
        if new is not None and (local := _local_queue(new)):
            self._put(local)


def _local_queue(workload: Workload) -> kueue.LocalQueue | None:
    """Return the LocalQueue through which a Workload reaches a converted Queue, if it names one."""
    name = workload.spec.queue_name
    if not name.startswith(converted_name("")):
        return None
    meta = converted_meta(name, workload.metadata.namespace)
    return kueue.LocalQueue(metadata=meta, spec=kueue.LocalQueueSpec(name))
