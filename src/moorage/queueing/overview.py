"""Quota, use and who waits for what, for people to read. No decision depends on it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from moorage.cluster.store import Store
from moorage.kube.conditions import Condition
from moorage.kube.kueue import WEIGHT_SCALE, Quota
from moorage.kube.planning import planned_start
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.queueing.admission.planning.plan import AdmissionPlan, Denial
from moorage.queueing.causes import cause_of
from moorage.queueing.passing_limits import PassingLimits
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.backlog import EquivalenceClass
from moorage.queueing.quota.past_usage import PastUsage
from moorage.queueing.quota.queues import Queues
from moorage.queueing.quota.shard import Shard
from moorage.queueing.quota.shares import rounded, share_of
from moorage.queueing.standings import standings
from moorage.queueing.workloads.refusal import (
    AdmissionRefusal,
    AdmissionStage,
    QuotaHolder,
    WaitingWorkload,
)
from moorage.queueing.workloads.state import QuotaPhase, WorkloadState
from moorage.queueing.workloads.usage import FlavorResource

_MOST_HOLDERS = 10
FITS = AdmissionRefusal(
    AdmissionStage.ORDER, "PendingEvaluation", "judged alone it fits, and waits for its turn"
)


@dataclass(frozen=True, slots=True)
class ResourceUse:
    """A ClusterQueue's quota and use of one resource in one flavor."""

    flavor_resource: FlavorResource
    quota: Quota
    reserved: int
    borrowed: int
    available: int
    used: int
    """The part of `reserved` that admitted Workloads have."""


@dataclass(frozen=True, slots=True)
class ShareUse:
    """The weight and the weighted share of a ClusterQueue or a cohort."""

    name: str
    weight: float
    share: int


@dataclass(frozen=True, slots=True)
class QueueUse:
    """A ClusterQueue's state, Workload counts and use of quota."""

    name: str
    cohorts: tuple[str, ...]
    """From its own up to the root."""
    state: Condition
    admitted: int
    reserving: int
    flavor_resources: tuple[ResourceUse, ...]
    shares: tuple[ShareUse, ...] = ()
    """Under fair sharing, its own and those of its cohorts below the root."""
    past_usage: Mapping[str, float] = field(default_factory=dict)
    """Under admission fair sharing, the score of each of its LocalQueues."""


class Overview:
    """Answers questions about the queues, for the tables, the page and `explain`."""

    def __init__(
        self,
        queues: Queues,
        decide: Callable[[WorkloadState, ClusterQueueState], AdmissionPlan | Denial],
        states: Mapping[str, WorkloadState],
        past: PastUsage | None,
        store: Store,
        shard: Shard,
        limits: PassingLimits,
    ) -> None:
        self._limits = limits
        self._shard = shard
        self._store = store
        self._past = past
        self._decide = decide
        self._queues = queues
        self._states = states

    def queues(self) -> list[QueueUse]:
        return [self._use_of(queue) for _, queue in sorted(self._queues.by_name.items())]

    def queue(self, name: str) -> QueueUse | None:
        found = self._queues.by_name.get(name)
        return None if found is None else self._use_of(found)

    def serves(self, namespace: str, local_queue: str) -> bool:
        """Whether a LocalQueue is this moorage's to admit from, as all are without a node pool."""
        return self._shard.owns_local(namespace, local_queue)

    def _use_of(self, queue: ClusterQueueState) -> QueueUse:
        use = use_of(queue)
        if self._queues.has_share(queue):
            nodes = (each for each in (queue, *queue.ancestors()) if each.parent)
            shares = (
                ShareUse(n.name, n.weight / WEIGHT_SCALE, rounded(share_of(n))) for n in nodes
            )
            use = replace(use, shares=tuple(shares))
        if self._past is not None and queue.backlog.score is not None:
            scores = self._past.scores_in(queue).items()
            use = replace(use, past_usage={"/".join(key): score for key, score in scores})
        return use

    def pending_counts(self) -> dict[str, tuple[int, int]]:
        """Count, by ClusterQueue, the pending Workloads yet to be tried, and the other ones."""
        counts = {}
        for name, queue in self._queues.by_name.items():
            classes = queue.backlog.classes if queue.is_active else []
            active = sum(len(each.states) for each in classes if not each.is_blocked)
            counts[name] = active, max(0, queue.counts.pending - active)
        return counts

    def queue_of_preemptor(self, message: str) -> str:
        """Return the ClusterQueue of the Workload that a victim's condition names; else empty."""
        namespace, _, name = message.partition("(")[2].partition(")")[0].partition("/")
        found = self._store[Workload].get(name, namespace)
        state = self._states.get(found.metadata.uid) if found else None
        queue = self._queues.counted_in(state) if state else None
        return queue.name if queue else ""

    def pods_of(self, workload: Workload) -> Iterable[Pod]:
        state = self._states.get(workload.metadata.uid)
        return state.pods.values() if state else ()

    def waiting(self) -> list[WaitingWorkload]:
        """List every unfinished Workload that is not admitted, by ClusterQueue and in order."""
        positions: dict[WorkloadState, int] = {}
        for queue in self._queues.by_name.values():
            positions |= {state: place for place, state in enumerate(queue.backlog, 1)}
        memo = _Memo()
        found = (self._waiting(each, positions.get(each), memo) for each in self._states.values())
        return sorted(
            filter(None, found), key=lambda each: (each.cluster_queue, each.position or 0)
        )

    def waiting_for(self, workload: Workload) -> WaitingWorkload | None:
        """Say why one Workload waits; `None` if it is admitted or finished."""
        state = self._states.get(workload.metadata.uid)
        if state is None:
            return None
        class_ = self._queues.classes.get(state)
        position = list(class_.backlog).index(state) + 1 if class_ else None
        return self._waiting(state, position, _Memo())

    def _waiting(
        self, state: WorkloadState, position: int | None, memo: "_Memo"
    ) -> WaitingWorkload | None:
        workload = state.workload
        if workload.has("Finished") or (state.quota and workload.has("Admitted")):
            return None
        queue = self._queues.counted_in(state)
        refusal = self._refusal_of(state, queue, memo)
        key = (queue, refusal.shortages)
        if key not in memo.holders:
            ranked = _to_blame(queue, refusal) if queue else []
            memo.holders[key] = tuple(ranked[:_MOST_HOLDERS])
        alike = (*key, workload.metadata.namespace, workload.spec.queue_name, position is None)
        if alike not in memo.standings:
            told = standings(state, queue, refusal, self._past) if queue and position else ()
            memo.standings[alike] = tuple(told)
        name, local = queue.name if queue else "", workload.spec.queue_name
        asked = (refusal.message, workload.metadata.namespace, local)
        if refusal.stage is AdmissionStage.QUEUE and asked not in memo.causes:
            memo.causes[asked] = cause_of(*asked, store=self._store, queues=self._queues)
        return WaitingWorkload(
            workload.ref,
            local,
            name,
            state.priority,
            position,
            refusal,
            memo.holders[key],
            memo.standings[alike],
            planned_start(workload),
            memo.causes.get(asked, ""),
            self._passing_limit(state, queue, refusal, memo),
        )

    def _passing_limit(
        self,
        state: WorkloadState,
        queue: ClusterQueueState | None,
        refusal: AdmissionRefusal,
        memo: "_Memo",
    ) -> int | None:
        class_ = self._queues.classes.get(state)
        may_be_kept_out = refusal.stage in (AdmissionStage.PRECEDENCE, AdmissionStage.ROOM)
        if class_ is None or queue is None or not may_be_kept_out:
            return None
        if class_ not in memo.passing_ends:
            memo.passing_ends[class_] = self._limits.latest_end(state, queue)
        end = memo.passing_ends[class_]
        return None if end is None else self._limits.limit_for(state, end)

    def _refusal_of(
        self, state: WorkloadState, queue: ClusterQueueState | None, memo: "_Memo"
    ) -> AdmissionRefusal:
        if state.quota is not None and state.quota.phase is not QuotaPhase.PENDING:
            return _checks_of(state)
        recorded, class_ = self._queues.refusal_of(state), self._queues.classes.get(state)
        if class_ is None or queue is None:
            return recorded or FITS
        if recorded is not None and recorded.stage in (
            AdmissionStage.ORDER,
            AdmissionStage.PRECEDENCE,
        ):
            return recorded
        # A class is tried again only when it might pass, so its figures may be old, or missing.
        if class_ not in memo.answers:
            answer = self._decide(state, queue)
            memo.answers[class_] = (
                answer.refusal if isinstance(answer, Denial) else _passing(answer)
            )
        return memo.answers[class_]


@dataclass(slots=True)
class _Memo:
    """Answers that several Workloads of one listing share."""

    answers: dict[EquivalenceClass, AdmissionRefusal] = field(default_factory=dict)
    passing_ends: dict[EquivalenceClass, float | None] = field(default_factory=dict)
    holders: dict[object, tuple[QuotaHolder, ...]] = field(default_factory=dict)
    standings: dict[object, tuple[str, ...]] = field(default_factory=dict)
    causes: dict[object, str] = field(default_factory=dict)


def _passing(plan: AdmissionPlan) -> AdmissionRefusal:
    if plan.preemption is None:
        return FITS
    victims = tuple(each.state.workload.ref for each in plan.victims)
    message = f"it fits once {len(victims)} other Workload(s) and all leaving pods are gone"
    if pods := len(plan.preemption.pods):
        message = (
            f"it fits once {len(victims)} other Workload(s) and {pods} unqueued pod(s) are gone"
        )
    return AdmissionRefusal(AdmissionStage.ORDER, "PendingEvaluation", message, waits_for=victims)


def _checks_of(state: WorkloadState) -> AdmissionRefusal:
    unready = [
        f"admission check {each.name} is {each.state}"
        + (f": {each.message}" if each.message else "")
        for each in state.workload.status.admission_checks
        if each.state != "Ready"
    ]
    return (
        AdmissionRefusal(AdmissionStage.CHECKS, "QuotaReserved", "; ".join(unready))
        if unready
        else FITS
    )


def _to_blame(queue: ClusterQueueState, refusal: AdmissionRefusal) -> list[QuotaHolder]:
    """Rank who holds the missing quota. Beside a borrower, a team within its own is left out."""
    holders = list(_holders(queue, refusal))
    lent = {each.flavor_resource for each in holders if each.borrowed}
    blamed = (
        each
        for each in holders
        if each.borrowed or each.cluster_queue == queue.name or each.flavor_resource not in lent
    )
    return sorted(blamed, key=lambda each: (not each.borrowed, -each.amount))


def _holders(queue: ClusterQueueState, refusal: AdmissionRefusal) -> Iterator[QuotaHolder]:
    for shortage in refusal.shortages:
        key = shortage.flavor_resource
        for other in queue.tree.queues:
            beyond = other.counts.reserved[key] - other.quotas.get(key, Quota()).nominal
            borrowed = 0 if other is queue else max(0, beyond)
            for state, usage in other.holders.items():
                if amount := usage.get(key):
                    yield QuotaHolder(state.workload.ref, other.name, key, amount, borrowed)


def use_of(queue: ClusterQueueState) -> QueueUse:
    counts, keys = queue.counts, []
    for key in dict.fromkeys([*queue.quotas, *filter(counts.reserved.get, counts.reserved)]):
        quota = queue.quotas.get(key, Quota())
        reserved = counts.reserved[key]
        borrowed = max(0, reserved - quota.nominal) if queue.parent else 0
        available = queue.available(key) if key in queue.quotas else 0
        keys.append(ResourceUse(key, quota, reserved, borrowed, available, counts.used.get(key, 0)))
    cohorts = tuple(each.name for each in queue.ancestors())
    return QueueUse(
        queue.name, cohorts, queue.state, counts.admitted, counts.reserving, tuple(keys)
    )
