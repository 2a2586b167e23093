"""Compares the pods behind a Workload with what the Workload is charged."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from moorage.feature import Core
from moorage.kube.gpu import GPU_SHARED
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY, PODS, Amounts, format_amounts
from moorage.kube.requests import pod_requests, sized_parts
from moorage.queueing.jobs.owner import WorkloadOwner
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.costs import Costs
from moorage.queueing.workloads.demand import Demand
from moorage.queueing.workloads.pricing import Pricing
from moorage.queueing.workloads.state import AssignedPodSet, QuotaReservation, WorkloadState
from moorage.queueing.workloads.usage import FlavorResource

_UNCOUNTABLE = "shared, unmapped or inexact ResourceClaim"
_SIDECARS_USE = (CPU, MEMORY, "ephemeral-storage")


class Charges:
    """Charges a Workload for what its pods ask beyond their pod sets, or has those pods wait.

    A bound pod is charged whatever the quota. A pending one needs unused quota for its excess,
    unless that is a sidecar no larger than the pod set: a full queue would else start nothing.
    """

    def __init__(self, core: Core, queues: Queues, pricing: Pricing) -> None:
        self._core = core
        self._queues = queues
        self._costs = Costs(core.cluster.store, pricing)
        self._last: tuple[object, Mapping[str, int]] | None = None
        self._censuses: dict[WorkloadState, _Census] = {}
        self._lacks: dict[WorkloadState, dict[FlavorResource, int]] = {}
        """The least unused quota that would let one of a Workload's waiting pods start."""

    def relieved(self) -> list[WorkloadState]:
        """Return the Workloads for whose waiting pods there may be quota now, each once."""
        if not self._lacks:
            return []
        found = [
            state
            for state, lacks in self._lacks.items()
            if state.quota is None
            or any(self._queues.charged(state).available(key) >= n for key, n in lacks.items())
        ]
        for state in found:
            del self._lacks[state]
        return found

    def forget(self, state: WorkloadState) -> None:
        self._censuses.pop(state, None)
        self._lacks.pop(state, None)

    def recount(self, owner: WorkloadOwner, state: WorkloadState) -> None:
        """Set the `surcharge` and the `uncovered` pods of a Workload's quota."""
        is_plain = state.quota is None or not (state.quota.surcharge or state.quota.uncovered)
        if is_plain and not (owner.pods or state in self._censuses):
            owner.refiled.clear()
            return
        quota, refiled = state.quota, list(owner.refiled)
        owner.refiled.clear()
        if quota is None:
            self.forget(state)
            return
        self._lacks.pop(state, None)
        self._last = None
        census = self._censuses.get(state)
        if census is None or census.quota is not quota:
            census = self._censuses[state] = _Census(quota)
            refiled = list(owner.pods)
        for uid in refiled:
            census.remove(uid)
            pod = owner.pods.get(uid)
            if pod is None or pod.is_finished or pod.is_leaving:
                continue
            if assigned := quota.pod_sets.get(owner.pod_set_of(pod) or ""):
                census.add(pod, self._asked(pod), assigned)
        is_within = not census.pods or all(
            census.counts[each.name] <= state.needed(each) for each in state.demands
        )
        if is_within and not (census.larger or quota.surcharge or quota.uncovered):
            return
        tally, read = _Tally(state, self._queues.charged(state)), census.pods
        seated, before = self._core.ledger.pods, quota.uncovered
        # A pod whose Node is gone has no seat, but it runs on if the Node comes back.
        running = {uid for uid, (pod, _, _) in read.items() if uid in seated or pod.spec.node_name}
        # Those that run come first, and then those that were let through already.
        for uid in sorted(read, key=lambda uid: (uid not in running, uid in before)):
            pod, asked, assigned = read[uid]
            tally.add(pod, asked, assigned, is_running=uid in running)
        quota.surcharge, quota.uncovered = dict(tally.surcharge), tally.uncovered
        if tally.lacks:
            self._lacks[state] = tally.lacks
        if changed := [uid for uid in read if before.get(uid) != tally.uncovered.get(uid)]:
            self._core.access.changed(changed)

    def _asked(self, pod: Pod) -> Mapping[str, int]:
        # Replicas come one after another, and most often ask alike.
        basis = None if pod.spec.resource_claims else (sized_parts(pod.spec), pod.status)
        if basis is None or self._last is None or self._last[0] != basis:
            self._last = basis, self._cost_of(pod)
        return self._last[1]

    def _cost_of(self, pod: Pod) -> Mapping[str, int]:
        asked = self._costs.of(pod, pod_requests(pod.spec, pod.status))
        if pod.spec.resource_claims and self._costs.has_uncountable(pod):
            # No queue covers this, so a pod cannot slip in a claim that its pod set lacks.
            asked[_UNCOUNTABLE] = 1
        return {name: n for name, n in asked.items() if n}


class _Census:
    """A Workload's live pods, kept up one by one so that those within their charge cost no scan."""

    def __init__(self, quota: QuotaReservation) -> None:
        self.quota = quota
        self.pods: dict[str, tuple[Pod, Mapping[str, int], AssignedPodSet]] = {}
        """Each with its requests and its pod set, by UID."""
        self.counts: Counter[str] = Counter()
        """By pod set."""
        self.larger: set[str] = set()

    def add(self, pod: Pod, asked: Mapping[str, int], assigned: AssignedPodSet) -> None:
        self.pods[pod.metadata.uid] = (pod, asked, assigned)
        self.counts[assigned.name] += 1
        if _excess(asked, assigned):
            self.larger.add(pod.metadata.uid)

    def remove(self, uid: str) -> None:
        if found := self.pods.pop(uid, None):
            self.counts[found[2].name] -= 1
            self.larger.discard(uid)


class _Tally:
    """One count of a Workload's pods against its quota."""

    def __init__(self, state: WorkloadState, queue: ClusterQueueState) -> None:
        assert state.quota is not None
        self._state = state
        self._quota = state.quota
        self._queue = queue
        self._demands = {each.name: each for each in state.demands}
        self._left = Counter({each.name: state.needed(each) for each in state.demands})
        self._idle = self._left.copy()
        """How many more pods of each set may run, which `_left` counts with the pending ones."""
        self.surcharge: Counter[FlavorResource] = Counter()
        self.uncovered: dict[str, str] = {}
        self.lacks: dict[FlavorResource, int] = {}

    def add(
        self, pod: Pod, asked: Mapping[str, int], assigned: AssignedPodSet, *, is_running: bool
    ) -> None:
        is_surplus = self._left[assigned.name] <= 0
        excess = {**asked, PODS: 1} if is_surplus and is_running else _excess(asked, assigned)
        if is_running:
            self._idle[assigned.name] -= 1
        else:
            if not self._state.may_run:
                return
            held = self._quota.places
            # Where there are places, any pending pod may be the next to get one.
            has_places = held is not None and assigned.key in held.wanted
            if (self._idle[assigned.name] <= 0) if has_places else is_surplus:
                why = f"all pods that Workload {self._state.workload.ref} has quota for are there"
            else:
                why = self._objection(pod, excess, assigned) if excess else ""
            if why:
                self.uncovered[pod.metadata.uid] = why
                return
        self._left[assigned.name] -= 1
        for name, amount in excess.items():
            if key := self._charged_as(name, assigned):
                self.surcharge[key] += amount

    def _objection(self, pod: Pod, excess: Mapping[str, int], assigned: AssignedPodSet) -> str:
        """Say why a pending pod cannot have its excess; empty if it can."""
        demand = self._demands.get(assigned.name)
        for name, amount in excess.items():
            own = demand.requests.get(name, 0) if demand else 0
            if (key := self._charged_as(name, assigned)) is None:
                # Koordinator's webhook spells a share out in pods, and not in their templates.
                spelled = demand.shape.requests.get(name, 0) if demand else 0
                if name in (*_SIDECARS_USE, GPU_SHARED) or amount <= max(own, spelled):
                    continue
            else:
                # What was charged before this count is part of the queue's use already.
                wanted = amount + self.surcharge[key] - self._quota.surcharge.get(key, 0)
                if wanted <= 0 or wanted <= self._queue.available(key):
                    continue
                if demand and amount <= own and _is_for_sidecars(pod, demand, name):
                    continue
                self.lacks[key] = min(amount, self.lacks.get(key, amount))
            more = format_amounts(Amounts({name: amount}))[name]
            return (
                f"it asks for {more} more {name} than Workload {self._state.workload.ref} is"
                f" charged for it, and ClusterQueue {self._queue.name} has no quota for that"
            )
        return ""

    def _charged_as(self, resource: str, assigned: AssignedPodSet) -> FlavorResource | None:
        """Return the quota that a resource comes out of; `None` if the queue does not cover it."""
        if flavor := assigned.flavors.get(resource):
            return FlavorResource(flavor, resource)
        for group in self._queue.spec.resource_groups:
            if resource in group.covered_resources and group.flavors:
                shared = filter(None, map(assigned.flavors.get, group.covered_resources))
                return FlavorResource(next(shared, group.flavors[0].name), resource)
        return None


def _excess(asked: Mapping[str, int], assigned: AssignedPodSet) -> dict[str, int]:
    paid, count = assigned.amounts, assigned.count or 1
    return {name: more for name, n in asked.items() if (more := n - paid.get(name, 0) // count) > 0}


def _is_for_sidecars(pod: Pod, demand: Demand, resource: str) -> bool:
    """Tell whether a pod's excess comes only from containers that its template does not have."""
    spec, template = pod.spec, demand.pod.spec
    names = {each.name for each in (*template.containers, *template.init_containers)}
    bare = replace(
        spec,
        containers=tuple(each for each in spec.containers if each.name in names),
        init_containers=tuple(each for each in spec.init_containers if each.name in names),
    )
    return (
        resource in _SIDECARS_USE
        and len(bare.containers) == len(template.containers)
        and pod_requests(bare).get(resource, 0) <= demand.requests.get(resource, 0)
    )
