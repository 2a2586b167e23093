"""What each LocalQueue has used in the past, as a moving average that survives in its status."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction

from moorage.cluster import Cluster
from moorage.kube.errors import BadValue
from moorage.kube.kueue import WEIGHT_SCALE, ClusterQueue, LocalQueue
from moorage.kube.meta import Json
from moorage.kube.quantity import LARGEST, MEMORY, parse_number, scale_of
from moorage.kube.times import format_time
from moorage.queueing.fair_config import PastUsagePolicy
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.queues import Posting, Queues
from moorage.queueing.quota.tree import QuotaNode
from moorage.queueing.workloads.state import WorkloadState

_LocalKey = tuple[str, str]
_Units = dict[str, float]
"""By resource, in its base unit: cores, GPUs or bytes."""


@dataclass(slots=True, eq=False)
class _Account:
    """One LocalQueue's past usage."""

    local: LocalQueue
    sampled_at: float
    consumed: _Units
    pending: _Units = field(default_factory=lambda: defaultdict(float))
    """The entry penalties of the Workloads that have quota and are not admitted yet."""
    score: float = 0
    is_sampled: bool = False
    """False while it has only what its status says."""


class PastUsage:
    """Samples the LocalQueues' usage, and scores them by it. The lowest score goes first.

    A LocalQueue is sampled at each interval and just before its usage changes, so that a Workload
    that starts and ends between two timed samples is counted too.
    """

    def __init__(self, cluster: Cluster, queues: Queues, policy: PastUsagePolicy) -> None:
        self._cluster = cluster
        self._clock = cluster.clock
        self._queues = queues
        self._policy = policy
        self._accounts: dict[_LocalKey, _Account] = {}
        self._penalties: dict[WorkloadState, tuple[_Account, _Units]] = {}
        self._by_node: dict[QuotaNode, _Units] | None = None
        self.listeners: list[Callable[[ClusterQueueState], None]] = []
        """Called with a ClusterQueue whose LocalQueues may have changed their order."""
        cluster.store[LocalQueue].listen(self._on_local_queue)
        queues.posting_listeners.append(self._on_posting)
        queues.score, queues.past_borrowing = self.score, self.borrowed_by

    def score(self, state: WorkloadState) -> float:
        """Return the score of a Workload's LocalQueue."""
        workload = state.workload
        account = self._accounts.get((workload.metadata.namespace, workload.spec.queue_name))
        return account.score if account else 0

    def scores_in(self, queue: ClusterQueueState) -> dict[_LocalKey, float]:
        accounts = self._accounts.items()
        return {key: it.score for key, it in accounts if it.local.spec.cluster_queue == queue.name}

    def borrowed_by(self, node: QuotaNode) -> Mapping[str, float]:
        """Return by how much a ClusterQueue's or a cohort's past usage exceeds its own quota."""
        if self._by_node is None:
            self._by_node = self._add_up()
        return self._by_node.get(node, {})

    def note_new_terms(self, changed: Iterable[ClusterQueueState]) -> None:
        """Take in that the trees were built anew, and warn where bytes would decide the order."""
        self._by_node = None
        for queue in changed:
            found = self._cluster.store[ClusterQueue].get(queue.name)
            weights = self._policy.resource_weights
            if found and queue.backlog.score and MEMORY in queue.group_of and MEMORY not in weights:
                message = (
                    "each byte of memory counts as much as a GPU in past usage; "
                    "give memory a weight in admissionFairSharing.resourceWeights"
                )
                self._cluster.outbox.warn(found.ref, "UnweightedMemory", message, action="Queueing")

    def status_of(self, local: LocalQueue) -> Json | None:
        """Return a LocalQueue's `admissionFairSharingStatus`; `None` if it is not sampled."""
        account = self._accounts.get((local.metadata.namespace, local.metadata.name))
        if not (account and account.is_sampled and (queue := self._active_queue(account))):
            return None
        consumed = dict.fromkeys(queue.group_of, 0.0) | account.consumed
        return {
            "consumedResources": {name: _quantity(each) for name, each in consumed.items()},
            "lastUpdate": format_time(account.sampled_at),
        }

    def _add_up(self) -> dict[QuotaNode, _Units]:
        used: dict[QuotaNode, _Units] = defaultdict(lambda: defaultdict(float))
        for account in self._accounts.values():
            queue = self._queues.by_name.get(account.local.spec.cluster_queue)
            for node in (queue, *queue.ancestors()) if queue else ():
                for name, units in account.consumed.items():
                    used[node][name] += units * scale_of(name)
        for node, amounts in used.items():
            for key, quota in node.subtree.items():
                amounts[key.resource] -= quota
        return {
            node: {name: each for name, each in amounts.items() if each > 0}
            for node, amounts in used.items()
        }

    def _on_local_queue(self, old: LocalQueue | None, new: LocalQueue | None) -> None:
        found = new or old
        assert found is not None
        key = (found.metadata.namespace, found.metadata.name)
        account = self._accounts.get(key)
        if new is None:
            self._accounts.pop(key, None)
            self._by_node = None
        elif account is None or account.local.metadata.uid != new.metadata.uid:
            self._accounts[key] = account = _Account(new, self._clock.now, _recorded(new))
            self._by_node = None
            self._rescore(account)
        elif account.local.spec != new.spec:
            self._sample(account)
            account.local, self._by_node = new, None
            self._rescore(account)

    def start(self) -> None:
        """Begin the timed samples. They keep no simulation going."""
        self._clock.after(self._policy.interval_seconds, self._sample_all)

    def _sample_all(self) -> None:
        self.start()
        self._by_node = None
        for key, account in self._accounts.items():
            self._sample(account)
            self._rescore(account)
            self._queues.recounted.add(self._queues.local(*key))

    def _on_posting(self, state: WorkloadState, old: Posting | None, new: Posting | None) -> None:
        """Settle a Workload's part in its LocalQueue's account, before it is counted anew."""
        had, has = old is not None and old.usage is not None, new is not None and new.holding
        posting = new if has else old
        if posting is None or not (had or has):
            return
        account = self._accounts.get((posting.local.namespace, posting.local.name))
        if account is not None:
            self._sample(account)
        if state in self._penalties and (not has or posting.is_admitted):
            payer, penalty = self._penalties.pop(state)
            payer.is_sampled = True
            for name, units in penalty.items():
                payer.pending[name] -= units
                payer.consumed[name] = payer.consumed.get(name, 0) + (units if has else 0)
        elif account and not had and not posting.is_admitted:
            self._penalize(state, account, posting)
        if account is not None:
            self._rescore(account)

    def _penalize(self, state: WorkloadState, account: _Account, posting: Posting) -> None:
        assert posting.queue is not None
        assert posting.usage is not None
        if posting.queue.backlog.score is None:
            return
        part = self._policy.decay(self._policy.interval_seconds)
        penalty: _Units = defaultdict(float)
        for (_, name), amount in posting.usage.items():
            penalty[name] += part * amount / scale_of(name)
        for name, units in penalty.items():
            account.pending[name] += units
        self._penalties[state] = (account, penalty)

    def _sample(self, account: _Account) -> None:
        elapsed, account.sampled_at = self._clock.now - account.sampled_at, self._clock.now
        if elapsed <= 0 or self._active_queue(account) is None:
            return
        account.is_sampled = True
        part, meta = self._policy.decay(elapsed), account.local.metadata
        kept = 1 - part if self._policy.half_life_seconds else 0
        consumed = account.consumed = {name: kept * n for name, n in account.consumed.items()}
        for (_, name), amount in self._queues.local(meta.namespace, meta.name).counts.used.items():
            consumed[name] = consumed.get(name, 0) + part * amount / scale_of(name)

    def _rescore(self, account: _Account) -> None:
        weights, spec = self._policy.resource_weights, account.local.spec
        amounts = (*account.consumed.items(), *account.pending.items())
        total = math.fsum(weights.get(name, 1) * units for name, units in amounts)
        weight = spec.fair_sharing.parsed()
        # Rounding keeps equal histories level, in whichever steps they were sampled.
        score = float(f"{round(total, 9) * WEIGHT_SCALE / weight:.10g}") if weight else math.inf
        before, account.score = account.score, score
        queue = self._queues.by_name.get(spec.cluster_queue)
        if score != before and queue is not None and queue.backlog.score is not None:
            for listener in self.listeners:
                listener(queue)

    def _active_queue(self, account: _Account) -> ClusterQueueState | None:
        local = account.local
        queue = self._queues.by_name.get(local.spec.cluster_queue)
        is_open = local.spec.stop_policy == "None" and not local.fault
        return queue if is_open and queue is not None and queue.is_active else None


def _recorded(local: LocalQueue) -> _Units:
    """Read back what a predecessor wrote. An amount that cannot be read counts as none."""
    consumed = {}
    written = local.status.fair_sharing.admission_fair_sharing_status.consumed_resources
    for name, quantity in (written or {}).items():
        with suppress(BadValue):
            consumed[name] = float(min(Fraction(LARGEST), max(Fraction(), parse_number(quantity))))
    return consumed


def _quantity(units: float) -> str:
    return f"{units:.9f}".rstrip("0").rstrip(".")
