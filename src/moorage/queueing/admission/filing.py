"""Sorts waiting Workloads into equivalence classes, so that one answer serves many."""

from collections.abc import Callable, Hashable

from moorage.holds.policy import RESERVATION, SLOT
from moorage.kube.pod_group import role_of
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.rules.affinity import SHUNNED
from moorage.placement.waiting import Rank
from moorage.queueing.admission.guards import QuotaGuards
from moorage.queueing.admission.inadmissible import Inadmissible
from moorage.queueing.admission.planning.plan import Denial
from moorage.queueing.admission.planning.preemption import PlanningParts
from moorage.queueing.admission.protection import Protection
from moorage.queueing.quota.accounts import ClusterQueueState
from moorage.queueing.quota.backlog import STRICT, EquivalenceClass
from moorage.queueing.workloads.refusal import (
    PREEMPTING,
)
from moorage.queueing.workloads.state import (
    WorkloadState,
)

_OFFERED = (RESERVATION, SLOT)
_LEADER = "leader"
"""The class of a Workload that has a plan or is next for one, which goes before its equals."""


class Filing:
    """Puts each waiting Workload in its ClusterQueue's backlog, with those that are like it."""

    def __init__(
        self,
        parts: PlanningParts,
        inadmissible: Inadmissible,
        guards: QuotaGuards,
        review: Callable[[WorkloadState], None],
    ) -> None:
        self._queues = parts.queues
        self._classes = parts.queues.classes
        self._room = parts.room
        self._inadmissible = inadmissible
        self._guards = guards
        self.protection = Protection(parts, self._refile, review)
        self._offers_epoch = 0
        parts.core.ledger.hold_listeners.append(self._on_offer)

    def enqueue(self, state: WorkloadState, queue: ClusterQueueState, rank: Rank) -> None:
        class_ = self._classes.get(state)
        if class_ is None or class_.backlog is not queue.backlog or state.rank != rank:
            self.dequeue(state)
            state.rank = rank
            self._file(state, queue, self._equivalence_key(state, queue))
        elif class_.limit is not None and class_.limit != self.protection.length_of(state):
            self._refile(state, queue)

    def dequeue(self, state: WorkloadState) -> None:
        if state in self.protection.waiters:
            self.protection.changed.add(state)
        self.unfile(state)

    def unfile(self, state: WorkloadState) -> None:
        self.protection.tried(state)
        if (class_ := self._classes.pop(state, None)) is None:
            return
        class_.backlog.remove(state, class_)
        if not class_.states or (class_.equivalence_key is STRICT and class_.refusal is None):
            self.forget(class_)
        if class_.equivalence_key is STRICT and (queue := self._queues.counted_in(state)):
            self._inadmissible.due.add(queue)

    def note_new_scores(self, queue: ClusterQueueState) -> None:
        if queue.spec.queueing_strategy == "StrictFIFO":
            self._inadmissible.due.add(queue)

    def split(self, state: WorkloadState, queue: ClusterQueueState, denial: Denial) -> None:
        """Part a refused head from those of its class that the refusal may not hold for."""
        self._split_by_limit(state, queue)
        if denial.need is not None:
            is_shunned = SHUNNED in denial.need.refusal.nodes_by_reason
            self._split_class(state, queue, is_shunned=is_shunned)

    def _split_by_limit(self, state: WorkloadState, queue: ClusterQueueState) -> None:
        """Part a class that was made before anything was kept ahead, when limits did not matter."""
        class_ = self._classes[state]
        is_mixed = class_.limit is None and class_.equivalence_key is not STRICT
        if is_mixed and self.protection.limit_of(state, queue) is not None:
            for each in list(class_.states):
                self._refile(each, queue)

    def _split_class(
        self, state: WorkloadState, queue: ClusterQueueState, *, is_shunned: bool
    ) -> None:
        """Part the Workloads of a refused class that might get another answer.

        Labels and owners do not decide a class, but Reservations and anti-affinity read them.
        """
        class_ = self._classes[state]
        if class_.equivalence_key is STRICT or len(class_.states) == 1:
            return
        if is_shunned:
            self.unfile(state)
            self._file(state, queue, state)
        elif class_.offers_epoch != self._offers_epoch:
            class_.offers_epoch = self._offers_epoch
            own = self._equivalence_key(state, queue)
            for other in class_.states[1:]:
                if (equivalence_key := self._equivalence_key(other, queue)) != own:
                    self.unfile(other)
                    self._file(other, queue, (equivalence_key, self._offers_epoch))

    def forget(self, class_: EquivalenceClass) -> None:
        self._guards.discard(class_)
        self._inadmissible.forget(class_)

    def _refile(self, state: WorkloadState, queue: ClusterQueueState) -> None:
        if state in self._classes:
            self.unfile(state)
            self._file(state, queue, self._equivalence_key(state, queue))

    def _file(
        self, state: WorkloadState, queue: ClusterQueueState, equivalence_key: Hashable
    ) -> None:
        length, protection = None, self.protection
        if protection.delay_in(queue) is None:
            protection.forget(state)
        elif protection.follow(state, queue, self._equivalence_key(state, queue)):
            equivalence_key, length = (_LEADER, state), -1.0
        else:
            length = protection.length_of(state)
        if state.waits_with(PREEMPTING) and protection.is_on:
            protection.resuming.add(state)
            if length is not None:
                equivalence_key, length = (_LEADER, state), -2.0
        class_ = self._classes[state] = queue.backlog.add(state, equivalence_key, length)
        if len(class_.states) == 1 and equivalence_key is not STRICT:
            class_.limit = protection.limit_of(state, queue)
        if class_.states[0] is state:
            self.forget(class_)
            self._inadmissible.due.add(queue)
        elif queue.backlog.score is not None:
            self.note_new_scores(queue)

    def _equivalence_key(self, state: WorkloadState, queue: ClusterQueueState) -> Hashable:
        is_strict = queue.spec.queueing_strategy == "StrictFIFO"
        if is_strict and self.protection.delay_in(queue) is None:
            return STRICT
        pod_sets = [
            (
                each.name,
                state.needed(each),
                each.min_count,
                each.pod.spec.priority,
                each.pod.spec.preemption_policy,
                each.gang and role_of(each.pod),
                *each.requests.items(),
                self._room.equivalence_key(each),
                *(self._room.own_volumes(state, each) or ()),
            )
            for each in state.demands
        ]
        is_slice = state if state.inherited else None
        workload = state.workload
        local = queue.backlog.score and (workload.metadata.namespace, workload.spec.queue_name)
        gang, limit = state.gang and state.gang.terms, self.protection.limit_of(state, queue)
        return local, state.priority, is_slice, gang, limit, *pod_sets

    def _on_offer(self, occupant: Occupant, before: Standing | None) -> None:
        """Notice a new Reservation or slot, in which a refused Workload's places might lie."""
        if before is None and isinstance(occupant, Hold) and occupant.policy in _OFFERED:
            self._offers_epoch += 1
            self._inadmissible.reopen_crowded()
