"""Whether a pod can be imported, and what it would be charged. There is no I/O here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from moorage.importer.mapping import Rule, nearest
from moorage.importer.snapshot import Snapshot
from moorage.kube import kueue
from moorage.kube.errors import BadValue
from moorage.kube.kueue import LocalQueue, ResourceFlavor, ResourceGroup
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.policy import SYSTEM_PRIORITIES, PriorityClass
from moorage.kube.requests import pod_requests
from moorage.kube.workload import Workload, workload_name
from moorage.queueing.admission.planning.flavors import amounts_of
from moorage.queueing.jobs.pods import is_gated
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.workloads.demand import flavored, objection
from moorage.queueing.workloads.manifests import WORKLOAD, workload_spec
from moorage.queueing.workloads.usage import FlavorResource, Usage


class Failed(Exception):
    """A pod cannot be imported. The text names no pod, so that like failures count together."""


class Skipped(Exception):
    """A pod is left as it is. The text completes "Skipped 3 pods"."""


QUEUED = "as already waiting in a queue"
IN_ANOTHER_QUEUE = "its Workload is in another LocalQueue; map it to that, or delete the Workload"
ENDING = "its Workload is evicted, deactivated, finished or being deleted; wait, or delete it"


class Options(NamedTuple):
    """Whose pods to import, into which queues, and with which labels."""

    namespaces: Sequence[str]
    rules: Sequence[Rule]
    added_labels: Mapping[str, str] = {}
    excluded_prefixes: tuple[str, ...] = ()


@dataclass(slots=True)
class Plan:
    """How one pod that has passed the check is to be imported."""

    pod: Pod
    name: str
    """Its Workload's."""
    local_queue: str
    queue: ClusterQueueState
    labels: Mapping[str, str]
    """What the pod is to have."""
    spec: Json
    """Its Workload's, but for the pod set."""
    usage: Usage
    is_admitted: bool
    """Whether its Workload holds quota already."""

    @property
    def is_done(self) -> bool:
        return self.is_admitted and self.labels.items() <= self.pod.metadata.labels.items()


class Checker:
    """Judges pods against a snapshot, and plans the import of those that pass."""

    def __init__(self, snapshot: Snapshot, options: Options, version: str = "") -> None:
        self.snapshot = snapshot
        self.options = options
        self.api_version = Workload.KIND.api_version(version)
        self.unused_rules = dict.fromkeys(options.rules)
        self._store = snapshot.store
        self._hints: dict[tuple[str, str], str] = {}

    def plan(self, pod: Pod) -> Plan:
        """Raises `Skipped` or `Failed`."""
        meta, requests = pod.metadata, pod_requests(pod.spec)
        name = kueue.named_by(pod, kueue.PREBUILT_WORKLOAD) or workload_name(pod.ref)
        rule = next((each for each in self.options.rules if each.matches(pod, requests)), None)
        if rule:
            self.unused_rules.pop(rule, None)
        if rule and not rule.queue:
            raise Skipped(f"by {rule.title}")
        self._skip_if_managed(pod, name)
        if rule is None:
            raise Failed("no mapping found; add a rule that matches, or a last one with skip: true")
        queue = self._queue_behind(meta.namespace, rule.queue)
        check_queue_label(pod, rule.queue)
        self._check_queue(queue)
        usage = self._usage(pod, queue, requests)
        labels = {**self.options.added_labels, kueue.QUEUE_NAME: rule.queue, kueue.MANAGED: "true"}
        spec = self._spec(pod, labels)
        is_admitted = self._is_admitted(pod, name, rule.queue)
        return Plan(pod, name, rule.queue, queue, labels, spec, usage, is_admitted)

    def _skip_if_managed(self, pod: Pod, name: str) -> None:
        snapshot = self.snapshot
        if pod.is_leaving:
            raise Skipped("as being deleted")
        is_own = snapshot.is_own(pod, name)
        if not is_own and self._has_other_workload(pod, name):
            raise Skipped("as covered by another Workload, such as a Job's")
        is_waiting = is_own and not snapshot.is_in_state(pod, name, "admitted")
        if is_gated(pod) or (is_waiting and is_queued(pod)):
            raise Skipped(QUEUED)

    def _has_other_workload(self, pod: Pod, name: str) -> bool:
        meta, snapshot = pod.metadata, self.snapshot
        owners = [("Pod", meta.name, meta.uid)]
        owners += [(each.kind, each.name, each.uid) for each in meta.owner_references]
        return (
            meta.annotations.get(WORKLOAD, name) != name
            or (name != workload_name(pod.ref) and snapshot.has_workload(pod, name))
            or snapshot.has_workload(pod, kueue.named_by(pod, kueue.POD_GROUP_NAME))
            or any(snapshot.owns_workload(meta.namespace, *each) for each in owners)
        )

    def _queue_behind(self, namespace: str, name: str) -> ClusterQueueState:
        local = self._store[LocalQueue].get(name, namespace)
        if local is None:
            hint = self._hint(namespace, name)
            raise Failed(f"{name}: localqueue not found in the namespace {namespace}; {hint}")
        queue = self.snapshot.queues.behind(namespace, name)
        if queue is None or not queue.exists:
            raise Failed(
                f"cluster queue: {local.spec.cluster_queue}: clusterqueue not found; "
                f"create it, or correct the LocalQueue {namespace}/{name}"
            )
        for title, policy in (
            (f'LocalQueue "{name}"', local.spec.stop_policy),
            (f'ClusterQueue "{queue.name}"', queue.spec.stop_policy),
        ):
            if policy == "HoldAndDrain":
                raise Failed(f"{title} is draining, and would evict the pod; change its stopPolicy")
        return queue

    def _hint(self, namespace: str, name: str) -> str:
        if (namespace, name) not in self._hints:
            metas = (each.metadata for each in self._store[LocalQueue])
            meant = nearest(name, (each.name for each in metas if each.namespace == namespace))
            self._hints[namespace, name] = f"did you mean {meant}?" if meant else "create it"
        return self._hints[namespace, name]

    def _check_queue(self, queue: ClusterQueueState) -> None:
        groups = queue.spec.resource_groups
        if not groups:
            raise Failed(f'"{queue.name}" has no resource groups: clusterqueue invalid; add one')
        names = {flavor.name for group in groups for flavor in group.flavors}
        if missing := sorted(name for name in names if not self.snapshot.queues.flavor(name)):
            raise Failed(
                f'"{queue.name}" missing flavors [{" ".join(missing)}]: clusterqueue invalid; '
                "create those ResourceFlavors"
            )
        if queue.state.reason in ("CohortHasCycle", "Terminating"):
            raise Failed(f'"{queue.name}": clusterqueue invalid: {queue.state.message}')

    def _usage(self, pod: Pod, queue: ClusterQueueState, requests: Mapping[str, int]) -> Usage:
        excluded = self.options.excluded_prefixes
        counted = {name: n for name, n in requests.items() if not name.startswith(excluded)}
        usage: dict[FlavorResource, int] = {}
        chosen: dict[str, ResourceFlavor] = {}
        amounts = sorted((name, n) for name, n in amounts_of(queue, counted).items() if n)
        if uncovered := next((name for name, _ in amounts if name not in queue.group_of), None):
            raise Failed(
                f'resource "{uncovered}" is not covered by ClusterQueue "{queue.name}"; '
                "give it quota, or pass --exclude-resource-prefixes"
            )
        for resource, amount in amounts:
            group = queue.group_of[resource]
            if (key := group.covered_resources[0]) not in chosen:
                subject = f'no flavor of ClusterQueue "{queue.name}" for {resource}'
                chosen[key] = self._flavor(flavored(pod, chosen.values()), group, subject)
            usage[FlavorResource(chosen[key].metadata.name, resource)] = amount
        return usage

    def _flavor(self, pod: Pod, group: ResourceGroup, subject: str) -> ResourceFlavor:
        flavors = list(filter(None, (self.snapshot.queues.flavor(it.name) for it in group.flavors)))
        if not flavors:
            raise Failed(f"{subject} is listed; add one")
        if not pod.spec.node_name:
            objections = [objection(pod.spec, flavor) for flavor in flavors]
            if "" not in objections:
                raise Failed(f"{subject} suits the pod: {', '.join(objections)}")
            return flavors[objections.index("")]
        node = self._store[Node].get(pod.spec.node_name)
        labels = node.metadata.labels if node else {}
        for flavor in flavors:
            wanted = flavor.spec.node_labels
            if wanted and node is None:
                raise Failed("its node is not found, so its flavor is unknown; a dump needs nodes")
            if wanted.items() <= labels.items():
                return flavor
        keys = sorted({key for flavor in flavors for key in flavor.spec.node_labels})
        has = ", ".join(f"{key}={labels[key]}" if key in labels else f"no {key}" for key in keys)
        raise Failed(f"{subject} matches the pod's node, which has {has}; add a flavor")

    def _spec(self, pod: Pod, labels: Mapping[str, str]) -> Json:
        name = pod.spec.priority_class_name
        if name and name not in SYSTEM_PRIORITIES and not self._store[PriorityClass].get(name):
            raise Failed(f'"{name}": priorityclass not found; create it')
        try:
            return workload_spec(
                self._store, {**pod.metadata.labels, **labels}, name, self.api_version
            )
        except BadValue as fault:
            raise Failed(str(fault)) from None

    def _is_admitted(self, pod: Pod, name: str, local_queue: str) -> bool:
        snapshot = self.snapshot
        if not snapshot.is_own(pod, name):
            return False
        if not snapshot.is_in_queue(pod, name, local_queue):
            raise Failed(IN_ANOTHER_QUEUE)
        if snapshot.is_in_state(pod, name, "ending"):
            raise Failed(ENDING)
        return snapshot.is_in_state(pod, name, "admitted")


def is_queued(pod: Pod) -> bool:
    """An import labels a pod last, so one that waits with a label was submitted to its queue."""
    return not pod.spec.node_name and kueue.QUEUE_NAME in pod.metadata.labels


def check_queue_label(pod: Pod, local_queue: str) -> None:
    if (old := pod.metadata.labels.get(kueue.QUEUE_NAME, local_queue)) != local_queue:
        raise Failed(
            f'another local queue name is set "{old}" expecting "{local_queue}"; '
            "map the pod to that queue, or skip it"
        )
