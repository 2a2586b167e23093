"""Rounds in which the head of each ClusterQueue is admitted, preempts, or steps aside."""

import heapq
import itertools
import math
from collections.abc import Callable

from moorage.cluster.work import WORK_PER_STEP
from moorage.ledger.columns import View
from moorage.ledger.occupants import PlacedPod
from moorage.placement.contracts import PluginFailed
from moorage.placement.units import Shortfall
from moorage.queueing.admission.filing import Filing
from moorage.queueing.admission.guards import QuotaGuards, TurnKey
from moorage.queueing.admission.inadmissible import Inadmissible
from moorage.queueing.admission.overdue import OverdueAdmissions
from moorage.queueing.admission.pending import (
    PendingPreemptions,
)
from moorage.queueing.admission.places import WorkloadPlaces
from moorage.queueing.admission.planning.bounds import lowest_level
from moorage.queueing.admission.planning.flavors import amounts_of
from moorage.queueing.admission.planning.plan import AdmissionPlan, Denial
from moorage.queueing.admission.planning.planner import AdmissionPlanner
from moorage.queueing.admission.planning.preemption import PlanningParts
from moorage.queueing.admission.planning.rivals import has_rival
from moorage.queueing.admission.status import WorkloadStatusWriter
from moorage.queueing.admission.tournament import Contender, Tournament
from moorage.queueing.quota.accounts import ClusterQueueState, CohortTree
from moorage.queueing.quota.backlog import STRICT, EquivalenceClass
from moorage.queueing.workloads.refusal import (
    PREEMPTING,
    AdmissionRefusal,
    AdmissionStage,
    differ_only_in_amounts,
)
from moorage.queueing.workloads.state import (
    AssignedPodSet,
    QuotaPhase,
    QuotaReservation,
    WorkloadState,
)


class Admission:
    """Admits Workloads in rounds, in each of which every ClusterQueue has one turn.

    A queue's head is the best Workload that has not been refused since anything changed for it.
    Heads take their turns by how far they must borrow, and then by rank. Each gets a plan or a
    refusal. A plan that fits at once is admitted, and one with victims becomes a pending
    preemption. A refusal puts the head's whole equivalence class aside in `Inadmissible`, and may
    keep its queue's unused quota from the heads after it. Under fair sharing, a tree's `Tournament`
    says which of its heads takes each of the tree's turns.
    """

    def __init__(
        self,
        parts: PlanningParts,
        places: WorkloadPlaces,
        status_writer: WorkloadStatusWriter,
        review: Callable[[WorkloadState], None],
    ) -> None:
        core, self._queues, self._gangs, self._room, _ = parts
        self._clock = core.cluster.clock
        self._counters = core.cluster.counters
        self._on_fault = core.cluster.on_fault
        self._classes = self._queues.classes
        self._planner = AdmissionPlanner(parts)
        self._places = places
        self._status_writer = status_writer
        self._review = review
        self._serials = itertools.count()
        self._inadmissible = Inadmissible(core, self._queues)
        self._guards = QuotaGuards()
        self.pending = PendingPreemptions(
            core, self._planner, places, status_writer, self._set_aside, review
        )
        overdue = OverdueAdmissions(core, self._queues, status_writer, self._decide_anew)
        status_writer.holds_back = overdue.holds_back
        self._plans = core.plans
        self.filing = Filing(parts, self._inadmissible, self._guards, review)
        self.protection = self.filing.protection
        self._tournaments: dict[CohortTree, Tournament] = {}
        self.unready: dict[WorkloadState, None] = {}
        """While there are any, `blockAdmission` lets nobody else in."""
        self.blocks_on_unready = False

    @property
    def is_busy(self) -> bool:
        if self.pending.void or self.protection.changed:
            return True
        return self._inadmissible.is_stirred and not self.unready

    def note_freed(self, queue: ClusterQueueState) -> None:
        self._inadmissible.note_freed(queue)
        self._plans.note_freed()

    def note_new_terms(self) -> None:
        """Reopen every refused class, as the queues have changed."""
        self._inadmissible.reopen_all()
        self.protection.note_new_terms()

    def note_joined(self, queue: ClusterQueueState) -> None:
        self._inadmissible.note_joined(queue)
        self.protection.note_new_terms()

    def note_new_room(self) -> None:
        self._inadmissible.reopen_crowded()

    def revoke(self, state: WorkloadState) -> None:
        """Take back a Workload's quota and its places."""
        quota = state.quota
        assert quota is not None
        queue = self._queues.charged(state)
        self._places.release(state)
        self.pending.give_up(state)
        self.pending.void.discard(state)
        self.unready.pop(state, None)
        state.quota = state.eviction = state.evictor = state.withdrawal = None
        if quota.phase is QuotaPhase.PENDING:
            state.obstacle = None
        state.has_started, state.victims_gone_at = False, -math.inf
        self._gangs.file(state)
        self._queues.post(state)
        self.note_freed(queue)

    def review_pending(self) -> None:
        """Admit the batches whose victims have left, and queue again those that wait in vain."""
        if not self.pending:
            return
        self.pending.end_hopeless()
        self._revoke_void()
        ready = self.pending.take_ready()
        while not self.unready and (plan := next(ready, None)) is not None:
            for state in plan.batch.members:
                self._reserve(state)

    def step(self) -> None:
        work = WORK_PER_STEP
        self._review_plans()
        while work > 0 and self._inadmissible.is_stirred and not self.unready:
            work -= 1 + self._play_round()
            self._review_plans()

    def _review_plans(self) -> None:
        """Let no Workload in by a plan that is out of date, or ahead of one that is due."""
        if self.protection.waiters or self._plans:
            self.protection.catch_up()
            self._plans.step()
        else:
            self.protection.changed.clear()

    def plans_but_for_room(
        self, class_: EquivalenceClass, queue: ClusterQueueState
    ) -> list[AdmissionPlan]:
        """List the plans by which a class's head would be admitted now, if it had room."""
        refusal = class_.refusal if class_.is_blocked else None
        lacks_more = refusal is not None and refusal.stage is not AdmissionStage.ROOM
        if not class_.states or self.unready or lacks_more:
            return []
        state = class_.states[0]
        if class_.equivalence_key is STRICT and self.pending.is_ahead_of(state, queue):
            return []
        return [
            plan
            for plan in self._planner.plans_but_for_room(state, queue)
            if len(plan.pods.units) == 1
            if not self._guards.strict_heads_against(
                plan, (True, plan.level, state.rank), but=class_
            )
        ]

    def has_rival(self, plan: AdmissionPlan, movers: list[PlacedPod]) -> bool:
        """Tell whether a waiting Workload would preempt this one for the room of these pods."""
        return has_rival(self._planner.parts.core, self.decide, plan, movers)

    def _revoke_void(self) -> None:
        for state in self.pending.void.take():
            self._decide_anew(state)

    def _decide_anew(self, state: WorkloadState) -> None:
        self.revoke(state)
        self._review(state)

    def _play_round(self) -> int:
        """Give each queue one turn, and return the work done."""
        inadmissible = self._inadmissible
        inadmissible.wake()
        seen: dict[ClusterQueueState, None] = {}
        self._tournaments = {}
        turns = self._new_turns(seen)
        self._guards.begin_round()
        work, has_woken_borrowers = 0, False
        while True:
            if not turns or turns[0][0][:2] > (True, 0):
                if not has_woken_borrowers:
                    has_woken_borrowers = True
                    inadmissible.turn_to_borrowers()
                is_level = bool(turns) and turns[0][0][:2] == (True, 1)
                if inadmissible.wake_borrower(turns[0][0][2] if is_level else None):
                    for new in self._new_turns(seen):
                        heapq.heappush(turns, new)
                    continue
                if not turns:
                    break
            turn, state, queue = heapq.heappop(turns)
            if queue.tree.fairness is not None:
                work += self._play_fair_turn(self._tournaments[queue.tree])
                continue
            inadmissible.due.add(queue)
            if self.unready or (class_ := self._classes.get(state)) is None or class_.is_blocked:
                continue
            answer = inadmissible.standing_denial(class_) or self._ask(state, queue)
            work += 1
            if isinstance(answer, Denial):
                self._refuse(state, queue, answer)
                continue
            true_turn = (turn[0], max(turn[1], answer.level), turn[2])
            # Borrowers that have not been woken yet may come before its true turn.
            is_early = answer.level > turn[1] and turn[0] and inadmissible.may_wake_borrowers
            if is_early or (turns and turns[0][0] < true_turn):
                heapq.heappush(turns, (true_turn, state, queue))
            elif not self._is_kept_off(state, queue, answer, true_turn):
                self._commit(state, queue, answer)
                work += sum(choice.count for choice in answer.choices)
        return work

    def _play_fair_turn(self, tournament: Tournament) -> int:
        """Give one of a tree's turns to the winner among its heads, and return the work done.

        A head that has only just arrived follows its admitted predecessor into the same round, or
        a burst would be divided evenly whatever the weights.
        """
        work = 0
        while True:
            head = tournament.pop()
            work += self._try_contender(head, tournament)
            if head.state.quota is None or not tournament.has_rivals:
                return work
            heir = self._head_of(head.queue)
            if heir is None or self._classes[heir].refusal or heir.condition("QuotaReserved"):
                return work
            if work >= WORK_PER_STEP:
                tournament.is_adjourned = True
                return work
            tournament.entering.append((heir, head.queue))

    def _try_contender(self, head: Contender, tournament: Tournament) -> int:
        state, queue = head.state, head.queue
        self._inadmissible.due.add(queue)
        if self.unready or (class_ := self._classes.get(state)) is None or class_.is_blocked:
            return 0
        if tournament.is_adjourned:
            return 0
        if tournament.has_admitted and head.fitted and not queue.fits(head.usage):
            # What it competed for is gone, and its next choice may have another standing.
            return 0
        answer = self._inadmissible.standing_denial(class_) or self._ask(state, queue)
        if isinstance(answer, Denial):
            self._refuse(state, queue, answer)
        elif not self._is_kept_off(state, queue, answer, (True, 0, state.rank)):
            tournament.has_admitted = True
            self._commit(state, queue, answer)
            return 1 + sum(choice.count for choice in answer.choices)
        return 1

    def _new_turns(
        self, seen: dict[ClusterQueueState, None]
    ) -> list[tuple[TurnKey, WorkloadState, ClusterQueueState]]:
        turns, due, leaving = [], self._inadmissible.due, self._queues.leaving
        for queue in [each for each in due if each not in seen]:
            due.discard(queue)
            if (head := self._head_of(queue)) is not None:
                seen[queue] = None
                turn = (
                    not head.waits_with(PREEMPTING),
                    lowest_level(head, queue, leaving),
                    head.rank,
                )
                turns.append((turn, head, queue))
                if queue.tree.fairness is not None:
                    if queue.tree not in self._tournaments:
                        self._tournaments[queue.tree] = Tournament(self.decide)
                    self._tournaments[queue.tree].entering.append((head, queue))
        return sorted(turns)

    def _head_of(self, queue: ClusterQueueState) -> WorkloadState | None:
        if queue.backlog.score is not None and (led_anew := queue.backlog.elect()):
            self.filing.forget(led_anew)
        head = queue.backlog.head
        if head is None or self._classes[head].equivalence_key is not STRICT:
            return head
        return None if self.pending.is_ahead_of(head, queue) else head

    def _ask(self, state: WorkloadState, queue: ClusterQueueState) -> AdmissionPlan | Denial:
        """Like `decide`, but plans move to other places if that lets the Workload in."""
        answer = self.decide(state, queue)
        if self._plans and isinstance(answer, Denial):
            units = (each.units for each in answer.crowded if not each.may_order)
            if any(map(self._plans.make_way, units)):
                answer = self.decide(state, queue)
        if isinstance(answer, Denial) or not answer.preemption:
            return answer
        is_late = answer.preemption.free_at > self._clock.now
        if is_late and self.protection.limit_of(state, queue) not in (None, math.inf):
            # Its time begins only when its victims are gone, and may then run into a plan.
            state.victims_gone_at = answer.preemption.free_at
            answer = self.decide(state, queue)
            state.victims_gone_at = -math.inf
        return answer

    def decide(self, state: WorkloadState, queue: ClusterQueueState) -> AdmissionPlan | Denial:
        try:
            return self._planner.plan(state, queue)
        except Exception as error:
            # A fault that one Workload sets off must not stop the others.
            if not isinstance(error, PluginFailed):
                self._on_fault(f"admit {state.workload.ref}", error)
            return Denial(
                AdmissionRefusal(AdmissionStage.ROOM, "PendingEvaluation", str(error)),
                is_blind=True,
            )

    def _refuse(self, state: WorkloadState, queue: ClusterQueueState, denial: Denial) -> None:
        self._counters["admission_attempts", "inadmissible"] += 1
        self.filing.split(state, queue, denial)
        class_ = self._classes[state]
        self._block(class_, queue, denial)
        self.protection.refused(state)
        if denial.claim:
            self._guards.add(class_, queue, state, denial.claim)

    def _block(self, class_: EquivalenceClass, queue: ClusterQueueState, denial: Denial) -> None:
        earlier, refusal = class_.refusal, denial.refusal
        self._guards.discard(class_)
        self._inadmissible.block(class_, queue, denial)
        if earlier is None or (earlier.reason, earlier.stage) != (refusal.reason, refusal.stage):
            for state in class_.states[:1] if class_.equivalence_key is STRICT else class_.states:
                self._status_writer.publish(state)
        elif not differ_only_in_amounts(earlier.message, refusal.message):
            self._status_writer.publish_in_time(class_.states[0])

    def _is_kept_off(
        self, state: WorkloadState, queue: ClusterQueueState, plan: AdmissionPlan, turn: TurnKey
    ) -> bool:
        if not self._guards:
            return False
        if not (strict := self._guards.strict_heads_against(plan, turn)):
            return self._guards.keep_off(plan, turn)
        names = ", ".join(each.name for each in strict)
        message = f"the unused quota is kept for the head of the StrictFIFO ClusterQueue {names}"
        why = AdmissionRefusal(AdmissionStage.PRECEDENCE, "WaitingForQuota", message)
        self._block(self._classes[state], queue, Denial(why))
        return True

    def _commit(self, state: WorkloadState, queue: ClusterQueueState, plan: AdmissionPlan) -> None:
        if plan.preemption is not None:
            state.victims_gone_at = plan.preemption.free_at
            shortfall = self.pending.preempt(plan)
            if state.quota is None:
                state.victims_gone_at = -math.inf
            self._revoke_void()
        elif isinstance(seats := self._room.place(plan.pods, View.BOTH), Shortfall):
            shortfall = seats
        else:
            self._set_aside(plan)
            self._places.open(plan.pods, seats)
            for member in plan.batch.members:
                self._reserve(member)
            return
        if shortfall is not None:
            # Only a plugin that changes its mind gets here.
            why = AdmissionRefusal(
                AdmissionStage.ROOM, "WaitingForQuota", shortfall.refusal.message
            )
            self._block(self._classes[state], queue, Denial(why, is_blind=True))

    def _set_aside(self, plan: AdmissionPlan) -> None:
        """Give each member of the batch its quota, as yet without admitting it."""
        given = {
            each.demand: AssignedPodSet(
                each.demand.name, each.count, each.flavors, each.amounts, each.demand.key
            )
            for _, each in plan.batch.split(plan.choices)
        }
        for state, queue in plan.batch.members.items():
            self.filing.unfile(state)
            waiter = self.protection.waiters.get(state)
            is_passing = bool(self._plans) and not (waiter and waiter.kept)
            self.protection.forget(state)
            pod_sets = {each.name: given[each] for each in state.demands}
            for demand in state.demands if state.inherited else ():
                # A slice's status is for all its pods, though it costs only the new ones for now.
                whole, per_pod = pod_sets[demand.name], amounts_of(queue, demand.requests)
                whole.count = demand.count
                whole.amounts = {name: each * demand.count for name, each in per_pod.items()}
            state.quota = QuotaReservation(queue.name, pod_sets, QuotaPhase.PENDING, self._moment())
            if is_passing:
                state.quota.passed_below = self._plans.mark()
            self._gangs.file(state)

    def _moment(self) -> tuple[float, int]:
        return self._clock.now, next(self._serials)

    def _reserve(self, state: WorkloadState) -> None:
        quota = state.quota
        assert quota is not None
        quota.phase, quota.since, state.obstacle = QuotaPhase.DECIDED, self._moment(), None
        state.victims_gone_at = -math.inf
        self._counters["admission_attempts", "success"] += 1
        self._queues.post(state)
        self._inadmissible.due.add(self._queues.charged(state))
        if self.blocks_on_unready:
            self.unready[state] = None
        self._status_writer.publish(state)
