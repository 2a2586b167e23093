"""What pods are checked against: queues, flavors, classes, nodes, and the Workloads so far."""

from array import array
from bisect import bisect_left
from collections import Counter

import numpy as np

from moorage.cluster.clock import Clock
from moorage.cluster.store import Store
from moorage.kube import kueue
from moorage.kube.meta import ApiObject, ObjectMeta
from moorage.kube.node import Namespace, Node
from moorage.kube.pod import Pod
from moorage.kube.policy import PriorityClass
from moorage.kube.quantity import NOTHING
from moorage.kube.workload import Workload
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.usage import FlavorResource

TYPES: tuple[type[ApiObject], ...] = (
    kueue.ResourceFlavor,
    kueue.WorkloadPriorityClass,
    kueue.ProvisioningRequestConfig,
    kueue.AdmissionCheck,
    kueue.Cohort,
    kueue.ClusterQueue,
    kueue.LocalQueue,
    PriorityClass,
    Namespace,
    Node,
    Workload,
)
"""In the order in which they must be added."""


class Snapshot:
    """The cluster before the import. `add` every object, `close` the snapshot, and then ask."""

    def __init__(self, namespaces: frozenset[str]) -> None:
        self.namespaces = namespaces
        self.store = Store()
        self.queues = Queues(self.store, Clock(0))
        # There may be a Workload for every pod, so each fact about one is kept as a hash.
        self._facts = array("q")

    def add(self, found: ApiObject) -> None:
        if isinstance(found, Workload):
            self._add_workload(found)
        elif isinstance(found, Node):
            self.store.observe(Node(metadata=self._as_flavors_see(found.metadata)))
        else:
            self.store.observe(found)

    def close(self) -> None:
        np.frombuffer(self._facts, np.int64).sort()
        self.queues.refresh()

    def has_workload(self, pod: Pod, name: str) -> bool:
        """Whether a Workload of that name exists, be it the pod's or not."""
        return self._knows(pod.metadata.namespace, name)

    def is_own(self, pod: Pod, name: str) -> bool:
        return self._knows(pod.metadata.namespace, name, pod.metadata.uid)

    def is_in_queue(self, pod: Pod, name: str, local_queue: str) -> bool:
        return self._knows(pod.metadata.namespace, name, "in", local_queue)

    def is_in_state(self, pod: Pod, name: str, state: str) -> bool:
        """The state is a value of `state_of`."""
        return self._knows(pod.metadata.namespace, name, "is", state)

    def owns_workload(self, namespace: str, kind: str, name: str, uid: str) -> bool:
        """Whether that object is among the owners of a Workload that has not finished."""
        return self._knows(namespace, "owner", kind, name, uid)

    def _as_flavors_see(self, meta: ObjectMeta) -> ObjectMeta:
        flavors = self.store[kueue.ResourceFlavor]
        keys = {key for flavor in flavors for key in flavor.spec.node_labels}
        labels = {key: value for key, value in meta.labels.items() if key in keys}
        return ObjectMeta(meta.name, labels=labels)

    def _add_workload(self, workload: Workload) -> None:
        meta, admission = workload.metadata, workload.status.admission
        is_finished = workload.has("Finished")
        if admission is not None and not is_finished:
            queue = self.queues.named(admission.cluster_queue)
            usage = _usage_of(workload)
            queue.charge(usage)
            queue.counts.reserve(usage)
        if meta.namespace not in self.namespaces:
            return
        facts: list[tuple[str, ...]] = [(meta.name,), (meta.name, "in", workload.spec.queue_name)]
        facts.append((meta.name, "is", state_of(workload)))
        if (owner := meta.controller) and owner.kind == "Pod":
            facts.append((meta.name, owner.uid))
        if not is_finished:
            facts += [("owner", each.kind, each.name, each.uid) for each in meta.owner_references]
        self._facts.extend(hash((meta.namespace, *fact)) for fact in facts)

    def _knows(self, *fact: str) -> bool:
        index = bisect_left(self._facts, wanted := hash(fact))
        return index < len(self._facts) and self._facts[index] == wanted


def state_of(workload: Workload) -> str:
    """`admitted`, `waiting`, or `ending`: to admit one that is ending would stop its pod."""
    is_over = workload.has("Finished") or workload.has("Evicted")
    if is_over or workload.metadata.deletion_timestamp or not workload.spec.active:
        return "ending"
    return "waiting" if workload.status.admission is None else "admitted"


def _usage_of(workload: Workload) -> Counter[FlavorResource]:
    """As its status has it, less the pods that have finished."""
    assert workload.status.admission is not None
    asked = {each.name: each.count for each in workload.spec.pod_sets}
    done = {each.name: each.count for each in workload.status.reclaimable_pods}
    usage: Counter[FlavorResource] = Counter()
    for share in workload.status.admission.pod_set_assignments:
        total = asked.get(share.name, 0)
        count = total if share.count is None else share.count
        left = max(0, min(count, total - done.get(share.name, 0)))
        for resource, amount in (share.resource_usage or NOTHING).items():
            if left and resource in share.flavors:
                usage[FlavorResource(share.flavors[resource], resource)] += amount * left // count
    return usage
