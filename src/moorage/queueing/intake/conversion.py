"""Volcano's Queues as one tree of Cohorts and ClusterQueues."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.kube import kueue
from moorage.kube.meta import ObjectMeta
from moorage.kube.quantity import NOTHING, format_amount
from moorage.kube.selectors import LabelSelector
from moorage.kube.volcano import DEFAULT_QUEUE, ROOT_QUEUE, VolcanoQueue

FLAVOR = "volcano"
CONVERTED = "moorage.dev/converted"
"""Marks the objects that exist only in memory."""

_MOST_WEIGHT = 2**31 - 1
_PREEMPTION = kueue.Preemption(within_cluster_queue="LowerPriority", reclaim_within_cohort="Any")

Converted = kueue.ResourceFlavor | kueue.Cohort | kueue.ClusterQueue


class _Share(NamedTuple):
    """What a Queue and those below it have of one resource."""

    deserved: int = 0
    guaranteed: int = 0


def converted_name(queue: str) -> str:
    return f"{FLAVOR}-{queue}"


def converted_meta(name: str, namespace: str = "") -> ObjectMeta:
    return ObjectMeta(name=name, namespace=namespace, annotations={CONVERTED: "true"})


def resources_of(queues: Sequence[VolcanoQueue]) -> tuple[str, ...]:
    """Return the resources for which some Queue states an amount. Only these are under quota."""
    specs = (each.spec for each in queues)
    lists = (each for s in specs for each in (s.deserved, s.capability, s.guarantee.resource))
    return tuple(sorted({name for each in lists for name in each or ()}))


def is_closed(queue: VolcanoQueue) -> bool:
    return queue.status.state in ("Closed", "Closing")


def unhonoured(queue: VolcanoQueue, *, has_quota: bool) -> Iterator[str]:
    """Yield each of a Queue's fields that has no effect, with what to do about that."""
    spec = queue.spec
    fields = (
        (spec.weight != 1 and not has_quota, "weight", "state a capability or what is deserved"),
        (spec.priority, "priority", "give the jobs priority classes"),
        (not spec.reclaimable, "reclaimable: false", "put what it must keep in guarantee"),
        (spec.affinity is not None, "affinity", "put a node affinity in the pod templates"),
        (spec.extend_clusters, "extendClusters", "remove it"),
    )
    for is_set, field, remedy in fields:
        if is_set:
            yield f"a Volcano Queue's {field} has no effect; {remedy}"


class QueueConversion:
    """Works out the objects that stand for a cluster's Queues.

    A Queue with children is a Cohort, and any other a ClusterQueue. The root Cohort has what the
    nodes offer beyond what is deserved, since Volcano lets a Queue borrow any idle room.

    `growth` is what node groups could add. While there is any, it counts as offered and the flavor
    admits on quota alone, as only pending pods make the groups grow.
    """

    def __init__(
        self, queues: Sequence[VolcanoQueue], offered: Mapping[str, int], growth: Mapping[str, int]
    ) -> None:
        self._resources = resources_of(queues)
        self._offered = Counter(offered) + Counter(growth)
        self._may_grow = bool(growth)
        # Volcano makes these two itself, so manifests leave them out.
        self._queues = {
            name: VolcanoQueue(metadata=ObjectMeta(name=name))
            for name in (ROOT_QUEUE, DEFAULT_QUEUE)
        } | {each.metadata.name: each for each in queues}
        self._children: dict[str, list[str]] = {}
        for name, queue in self._queues.items():
            if name != ROOT_QUEUE:
                self._children.setdefault(queue.spec.parent or ROOT_QUEUE, []).append(name)
        self._shares: dict[tuple[str, str], _Share] = {}

    def objects(self) -> Iterator[Converted]:
        marks = {CONVERTED: "true"} | ({kueue.ELASTIC_FLAVOR: "true"} if self._may_grow else {})
        yield kueue.ResourceFlavor(metadata=ObjectMeta(name=FLAVOR, annotations=marks))
        reached, faults = [ROOT_QUEUE], {ROOT_QUEUE: ""}
        for name in reached:
            queue = self._queues[name]
            faults[name] = faults[name] or queue.fault
            for child in self._children.get(name, ()):
                reached.append(child)
                faults[child] = faults[name]
        for name in reversed(reached):
            yield self._object(name, faults[name])
        for name in self._queues:
            if name not in faults:
                fault = "spec.parent does not lead to the root Queue; create or correct the parent"
                yield kueue.ClusterQueue(metadata=converted_meta(converted_name(name)), fault=fault)

    def _object(self, name: str, fault: str) -> Converted:
        queue, meta = self._queues[name], converted_meta(converted_name(name))
        quotas = tuple(self._quota(name, resource) for resource in self._resources)
        group = kueue.ResourceGroup(self._resources, (kueue.FlavorQuotas(FLAVOR, quotas),))
        parent = "" if name == ROOT_QUEUE else converted_name(queue.spec.parent or ROOT_QUEUE)
        weight = kueue.FairSharing(min(max(0, queue.spec.weight), _MOST_WEIGHT))
        if name in self._children or name == ROOT_QUEUE:
            return kueue.Cohort(metadata=meta, spec=kueue.CohortSpec(parent, (group,), weight))
        is_strict = queue.spec.dequeue_strategy == "fifo"
        spec = kueue.ClusterQueueSpec(
            cohort_name=parent,
            resource_groups=(group,),
            namespace_selector=LabelSelector(),
            queueing_strategy="StrictFIFO" if is_strict else "BestEffortFIFO",
            preemption=_PREEMPTION,
            fair_sharing=weight,
            stop_policy="Hold" if is_closed(queue) else "None",
        )
        return kueue.ClusterQueue(metadata=meta, spec=spec, fault=fault)

    def _quota(self, name: str, resource: str) -> kueue.ResourceQuota:
        """Return a Queue's own quota. Its children's must have been worked out."""
        spec = self._queues[name].spec
        shares = [self._shares[child, resource] for child in self._children.get(name, ())]
        below = sum(each.deserved for each in shares)
        # As in Volcano, a capability of 0 sets no limit on CPU or memory.
        most = (spec.capability or NOTHING).get(resource)
        if most == 0 and resource in ("cpu", "memory"):
            most = None
        if name == ROOT_QUEUE:
            offered = self._offered.get(resource, 0)
            whole = offered if most is None else min(offered, most)
            return kueue.ResourceQuota(resource, format_amount(resource, max(0, whole - below)))
        own = (spec.guarantee.resource or NOTHING).get(resource, 0)
        guaranteed = max(own, sum(each.guaranteed for each in shares))
        stated = (spec.deserved or NOTHING).get(resource, 0)
        deserved = max(stated if most is None else min(stated, most), guaranteed, below)
        self._shares[name, resource] = _Share(deserved, guaranteed)
        return kueue.ResourceQuota(
            resource,
            format_amount(resource, deserved - below),
            None if most is None else format_amount(resource, max(0, most - deserved)),
            format_amount(resource, deserved - guaranteed) if guaranteed else None,
        )
