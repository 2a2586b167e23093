"""One PodMigrationJob, from its arrival to its deletion.

The job passes arbitration, secures its Reservation, and hands its move to the `Mover`. From then
on it only tells in its status how far the move has come.
"""

import math

from moorage.cluster import Cluster
from moorage.descheduling.migration.arbiter import Arbiter
from moorage.descheduling.migration.job_reservation import JobReservation
from moorage.descheduling.migration.job_state import EVICT_POLICY, JobState
from moorage.descheduling.migration.sponsor import RETRY_SECONDS, JobSponsor
from moorage.disruption.moves.move import MovePhase
from moorage.disruption.moves.mover import Mover
from moorage.disruption.moves.records import record_on
from moorage.kube.errors import BadValue
from moorage.kube.meta import Json, Ref
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod
from moorage.ledger.ledger import Ledger

PASSED = "descheduler.koordinator.sh/passed-arbitration"

_KEPT_AFTER_TTL_SECONDS = 300
_KEPT_WITHOUT_TTL_SECONDS = 1800
_SHOWN_SECONDS = 60
"""Even a job that is overdue when first seen stays long enough to show how it ended."""


class Migration:
    """Reconciles one job. Each `advance` goes as far as the objects allow, so that a successor
    can resume the job."""

    def __init__(
        self, state: JobState, cluster: Cluster, ledger: Ledger, mover: Mover, arbiter: Arbiter
    ) -> None:
        self.state = state
        self._cluster = cluster
        self._clock = cluster.clock
        self._mover = mover
        self._arbiter = arbiter
        self._reservation = JobReservation(state, cluster, ledger, mover)
        self._sponsor = JobSponsor(state, cluster.clock)
        self._seen_at = cluster.clock.now
        self._is_swept = False
        eviction = state.progress.conditions.get("Eviction")
        self._is_evicted = eviction is not None and eviction.reason in ("Evicting", "EvictComplete")

    def related(self) -> list[tuple[str, str]]:
        """Return the namespaces and names of the objects whose changes matter to the job."""
        state = self.state
        is_done = state.is_over and state.move is None
        refs = () if is_done else (state.job.spec.pod_ref, state.progress.pod_ref)
        names = [(each.namespace, each.name) for each in refs if each]
        return list(dict.fromkeys([*names, ("", self._reservation.name)])) if names else []

    def resume(self) -> None:
        """Take over a running job from an earlier process.

        That process may have died between the eviction and the status that tells of it.
        """
        state = self.state
        if state.progress.phase != "Running":
            return
        pod, reservation = state.pod, self._reservation.reservation
        phase = reservation.status.phase if reservation else ""
        if state.pod_uid and (pod is None or pod.is_leaving):
            self._is_evicted |= phase in ("Available", "Succeeded") or state.mode == "EvictDirectly"
        record = record_on(reservation) if reservation else None
        if record and reservation and (move := self._mover.revive(record, reservation)):
            state.move = move
            if move.is_evicted:
                self._mover.carry(move, self._sponsor)

    def advance(self) -> None:
        state, job = self.state, self.state.job
        if job.is_final:
            state.progress.phase = job.status.phase
        state.again_at = math.inf
        self._sponsor.cleared = None
        if not state.is_over and not job.spec.paused:
            try:
                self._work()
            except BadValue as fault:
                state.progress.fail("InvalidSpec", str(fault))
        self._keep_slot()
        if not state.is_deleted:
            self._cluster.publisher.publish(job, self._status_patch)
        if state.is_over and not (state.move and state.move.phase is MovePhase.EVICTING):
            self._clear_up()
        if not state.is_deleted:
            self._sweep()

    def apply_for_slot(self, pod: Pod) -> bool:
        """Give the job its turn in arbitration, and return whether anything changed."""
        state, rules = self.state, self.state.rules
        state.began_unbound |= not pod.spec.node_name
        if refusal := rules.protection(pod) or ("" if state.move else rules.objection(pod)):
            message = f"Pod {pod.ref} may not be migrated: {refusal}"
            state.progress.fail("ForbiddenMigratePod", message)
            return True
        is_free = state.move or not pod.spec.node_name or self._mover.moves.is_staying(pod)
        if not is_free or self._arbiter.delay(pod, rules, with_waiting=False):
            return False
        state.progress.phase, state.pod_uid = "Running", pod.metadata.uid
        self._arbiter.enter(self, pod, has_passed=True)
        return True

    def _work(self) -> None:
        state = self.state
        job, progress, pod, move = state.job, state.progress, state.pod, state.move
        left = job.metadata.created_at + (state.ttl_seconds() or math.inf) - self._clock.now
        if left <= 0:
            progress.fail("Timeout", f"the job did not finish within its ttl of {job.spec.ttl}")
            return
        state.again_in(left)
        self._check_spec(pod)
        self._is_evicted |= move is not None and move.is_evicted
        if move is not None and move.phase is MovePhase.GIVEN_UP:
            state.move = None
        if not (job.spec.pod_ref.namespace and job.spec.pod_ref.name):
            progress.fail("InvalidPodRef", "spec.podRef needs a namespace and a name")
        elif self._is_evicted:
            self._tell_of_eviction(pod)
        elif move is not None and move.is_sent:
            return
        elif pod is None:
            wanted = job.spec.pod_ref
            progress.fail("MissingPod", f"there is no pod {wanted.namespace}/{wanted.name}")
        elif move is not None and move.is_abandoned:
            if not self._reservation.is_named or self._reservation.check():
                progress.fail("ForbiddenMigratePod", "a move that it belongs with was given up")
        elif progress.phase == "Running" and self._is_start_recorded():
            self._prepare(pod)

    def _check_spec(self, pod: Pod | None) -> None:
        state, spec = self.state, self.state.job.spec
        if state.mode not in ("ReservationFirst", "EvictDirectly"):
            raise BadValue("write ReservationFirst or EvictDirectly", "spec.mode")
        if spec.delete_options and spec.delete_options.dry_run:
            raise BadValue("unsupported: spec.deleteOptions.dryRun")
        if pod and state.evict_policy(pod) not in ("Eviction", "Delete"):
            raise BadValue(f"unsupported: {EVICT_POLICY}={state.evict_policy(pod)}")

    def _is_start_recorded(self) -> bool:
        """Whether the job says that it runs, and for which pod. If not, have that written.

        Without the pod's UID, a successor could evict a replacement of the same name.
        """
        job = self.state.job
        if self._start_patch(job) is not None:
            self._cluster.publisher.publish(job, self._start_patch, subresource="", topic="start")
            return False
        return job.status.phase == "Running"

    def _start_patch(self, job: PodMigrationJob) -> Json | None:
        state = self.state
        state.pod_uid = state.pod_uid or (state.pod.metadata.uid if state.pod else "")
        if job.spec.pod_ref.uid and PASSED in job.metadata.annotations:
            return None
        return {
            "metadata": {"annotations": {PASSED: "true"}},
            "spec": {"podRef": {"uid": state.pod_uid}},
        }

    def _prepare(self, pod: Pod) -> None:
        state = self.state
        if pod.is_leaving:
            state.progress.fail("MissingPod", f"the pod {pod.ref} is terminating")
            return
        if wait := self._sponsor.rate_wait_seconds(pod):
            state.again_in(wait)
        # A place that is held already goes on record, but no new one is taken to wait in.
        may_secure = not wait or state.move or self._reservation.reservation
        if self._needs_place(pod) and not (may_secure and self._reservation.secure(pod)):
            return
        if not wait:
            self._hand_over(pod)

    def _needs_place(self, pod: Pod) -> bool:
        state = self.state
        if state.mode == "EvictDirectly" or pod.is_finished:
            return False
        return bool(pod.metadata.controller or state.began_unbound or self._reservation.is_named)

    def _hand_over(self, pod: Pod) -> None:
        """Have the mover evict the pod. A job that needs no place begins its removal here."""
        state, sponsor, moves = self.state, self._sponsor, self._mover.moves
        if state.move is None:
            wait = RETRY_SECONDS if moves.of(pod) else sponsor.retry_at - self._clock.now
            if wait > 0:
                state.again_in(wait)
                return
            state.move = self._reservation.begin(pod, destination=None)
        sponsor.cleared = state.job
        self._mover.carry(state.move, sponsor)

    def _tell_of_eviction(self, pod: Pod | None) -> None:
        progress, wanted = self.state.progress, self.state.job.spec.pod_ref
        name = f"{wanted.namespace}/{wanted.name}"
        if pod is not None:
            progress.set("Eviction", False, "Evicting", f"waiting for the pod {name} to end")
            if self._reservation.is_named:
                self._reservation.check()
            return
        progress.set("Eviction", True, "EvictComplete", f"the pod {name} has been evicted")
        if not progress.has("ReservationScheduled"):
            progress.succeed(f"the pod {name} has been evicted")
        elif progress.pod_ref or self._reservation.check():
            self._tell_of_replacement()

    def _tell_of_replacement(self) -> None:
        progress = self.state.progress
        if progress.pod_ref is None:
            progress.pod_ref = self._reservation.member()
        if (taker := progress.pod_ref) is None:
            progress.set("PodBoundReservation", False, "WaitForPodBindReservation")
            return
        progress.set("PodBoundReservation", True)
        progress.set("ReservationBound", True)
        pod = self._cluster.store[Pod].find(Ref(Pod.KIND, taker.namespace, taker.name, taker.uid))
        if pod is not None and not (pod.is_ready or pod.is_finished):
            progress.set("BoundPodReady", False, "WaitForBoundPodReady")
            return
        progress.set("BoundPodReady", True)
        progress.succeed(f"the pod {taker.namespace}/{taker.name} runs on {progress.node_name}")

    def _keep_slot(self) -> None:
        state = self.state
        pod = state.pod or (state.move.pod if state.move else None)
        if state.is_over or state.job.spec.paused:
            self._arbiter.leave(self)
        elif pod is not None:
            self._arbiter.enter(self, pod, has_passed=state.progress.phase == "Running")

    def _status_patch(self, job: PodMigrationJob) -> Json | None:
        return self.state.progress.patch(job, self._clock.now)

    def _clear_up(self) -> None:
        state = self.state
        if (move := state.move) is not None:
            state.move = None
            self._mover.close(move)
        is_cut_short = state.is_deleted or state.progress.reason == "Timeout"
        self._reservation.give_back(even_a_users=is_cut_short)

    def _sweep(self) -> None:
        state = self.state
        try:
            ttl = state.ttl_seconds()
        except BadValue:
            ttl = 0
        kept = ttl + _KEPT_AFTER_TTL_SECONDS if ttl else _KEPT_WITHOUT_TTL_SECONDS
        due = max(state.job.metadata.created_at + kept, self._seen_at + _SHOWN_SECONDS)
        if due > self._clock.now:
            state.again_in(due - self._clock.now)
        elif not self._is_swept:
            self._is_swept = True
            self._cluster.delete_until_gone(state.job.ref)
