"""One PodMigrationJob, from its arrival to its deletion."""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from moorage.descheduling.evictions import EvictionAnswer
from moorage.descheduling.framework.protocols import EvictOptions
from moorage.descheduling.limits import is_ready
from moorage.descheduling.migration.job_reservation import JobReservation
from moorage.descheduling.migration.progress import JobProgress
from moorage.descheduling.migration.rules import MigrationRules
from moorage.descheduling.moves import Move
from moorage.descheduling.plugins.protections import EVICT
from moorage.descheduling.records import record_on
from moorage.kube.errors import BadValue, in_field
from moorage.kube.meta import Json, Ref
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.kube.times import parse_duration
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold

if TYPE_CHECKING:
    from moorage.descheduling.world import World

PASSED = "descheduler.koordinator.sh/passed-arbitration"
RETRY_SECONDS = 3

_EVICT_POLICY = "koordinator.sh/evict-policy"
_KEPT_AFTER_TTL_SECONDS = 300
_KEPT_WITHOUT_TTL_SECONDS = 1800
_SHOWN_SECONDS = 60
"""Even a job that is overdue when first seen stays long enough to show how it ended."""


class Again(NamedTuple):
    at: float
    is_awaited: bool = False


class Migration:
    """Each call of `advance` goes as far as the objects allow, so a successor can resume it."""

    def __init__(self, job: PodMigrationJob, rules: MigrationRules, world: "World") -> None:
        self.job = job
        self.rules = rules
        self.world = world
        self.progress = JobProgress.of(job)
        self.move: Move | None = None
        self.is_deleted = False
        self.began_unbound = False
        self.wake: Callable[[], object] = lambda: None
        self._reservation = JobReservation(self)
        self._pod_uid = job.spec.pod_ref.uid
        self._again = Again(math.inf)
        self._evict_at = 0.0
        self._seen_at = world.clock.now
        self._is_swept = False
        eviction = self.progress.conditions.get("Eviction")
        self._is_evicted = eviction is not None and eviction.reason in ("Evicting", "EvictComplete")

    @property
    def pod(self) -> Pod | None:
        wanted = self.job.spec.pod_ref
        return self.world.store[Pod].find(
            Ref(Pod.KIND, wanted.namespace, wanted.name, self._pod_uid)
        )

    @property
    def is_over(self) -> bool:
        return self.is_deleted or self.progress.is_final

    @property
    def is_waiting(self) -> bool:
        return self.progress.phase == "Pending" and not (self.is_over or self.job.spec.paused)

    def related(self) -> list[tuple[str, str]]:
        """The namespaces and names of the objects whose changes matter."""
        refs = () if self.is_over else (self.job.spec.pod_ref, self.progress.pod_ref)
        names = [(each.namespace, each.name) for each in refs if each]
        return list(dict.fromkeys([*names, ("", self._reservation.name)])) if names else []

    def take(self, move: Move) -> None:
        self.move, move.wake = move, self.wake

    def resume(self) -> None:
        """The last process may have died between the eviction and the status that tells of it."""
        if self.progress.phase != "Running":
            return
        pod, reservation = self.pod, self._reservation.reservation
        is_placed = reservation is not None and reservation.status.phase in (
            "Available",
            "Succeeded",
        )
        if self._pod_uid and (pod is None or pod.is_leaving):
            self._is_evicted |= is_placed or self._mode == "EvictDirectly"
        record = record_on(reservation) if reservation else None
        if record and reservation and (move := self.world.mover.revive(record, reservation)):
            move.options = self.options
            self.take(move)

    def advance(self) -> Again | None:
        job, progress = self.job, self.progress
        if job.is_final:
            progress.phase = job.status.phase
        self._again = Again(math.inf)
        if not self.is_over and not job.spec.paused:
            try:
                self._work()
            except BadValue as fault:
                progress.fail("InvalidSpec", str(fault))
        self._keep_slot()
        if not self.is_deleted:
            self.world.core.cluster.publisher.publish(job, self._status_patch)
        if self.is_over and not (self.move and self.move.is_evicting and not self.move.is_evicted):
            self._clear_up()
        if not self.is_deleted:
            self._sweep()
        return self._again if self._again.at < math.inf else None

    def apply_for_slot(self, pod: Pod) -> bool:
        """Arbitration's turn for this job. The answer is whether anything changed."""
        world, rules = self.world, self.rules
        self.began_unbound |= not pod.spec.node_name
        if refusal := rules.protection(pod) or ("" if self.move else rules.objection(pod)):
            self.progress.fail(
                "ForbiddenMigratePod", f"Pod {pod.ref} may not be migrated: {refusal}"
            )
            return True
        is_free = self.move or not pod.spec.node_name or world.is_staying(pod)
        if not is_free or world.arbiter.delay(pod, rules, with_waiting=False):
            return False
        self.progress.phase, self._pod_uid = "Running", pod.metadata.uid
        world.arbiter.enter(self, pod, has_passed=True)
        return True

    def again_in(self, seconds: float, *, awaited: bool = False) -> None:
        self._again = min(self._again, Again(self.world.clock.now + seconds, awaited))

    @property
    def options(self) -> EvictOptions:
        record, name = record_on(self.job), self.job.metadata.name
        asker, reason = (
            (record.plugin, record.reason) if record else (f"PodMigrationJob {name}", "")
        )
        reason = reason or self.job.metadata.annotations.get("koordinator.sh/evict-reason", "")
        return EvictOptions(
            asker, reason, self.job.spec.delete_options or self.rules.args.default_delete_options
        )

    def begin(self, pod: Pod, destination: Row | None, hold: Hold | None = None) -> Move:
        record = record_on(self.job)
        source = self.world.ledger.row(pod.spec.node_name)
        move = Move(pod, source, destination, self.options, hold, record.profile if record else "")
        self.world.moves.begin(move)
        self.take(move)
        return move

    @property
    def _mode(self) -> str:
        return self.job.spec.mode or self.rules.args.default_job_mode

    def _ttl_seconds(self) -> float:
        with in_field("spec.ttl"):
            return parse_duration(self.job.spec.ttl or "0")

    def _work(self) -> None:
        job, progress, pod = self.job, self.progress, self.pod
        left = job.metadata.created_at + (self._ttl_seconds() or math.inf) - self.world.clock.now
        if left <= 0:
            progress.fail("Timeout", f"the job did not finish within its ttl of {job.spec.ttl}")
            return
        self.again_in(left)
        self._check_spec(pod)
        if not (job.spec.pod_ref.namespace and job.spec.pod_ref.name):
            progress.fail("InvalidPodRef", "spec.podRef needs a namespace and a name")
        elif self._is_evicted:
            self._await_replacement(pod)
        elif self.move and self.move.is_evicting:
            return
        elif pod is None:
            wanted = job.spec.pod_ref
            progress.fail("MissingPod", f"there is no pod {wanted.namespace}/{wanted.name}")
        elif self.move and self.move.is_abandoned:
            progress.fail("ForbiddenMigratePod", "a move that it belongs with was given up")
        elif progress.phase == "Running" and self._is_start_recorded():
            self._prepare(pod)

    def _check_spec(self, pod: Pod | None) -> None:
        spec = self.job.spec
        if self._mode not in ("ReservationFirst", "EvictDirectly"):
            raise BadValue("write ReservationFirst or EvictDirectly", "spec.mode")
        if spec.delete_options and spec.delete_options.dry_run:
            raise BadValue("unsupported: spec.deleteOptions.dryRun")
        if pod and self._evict_policy(pod) not in ("Eviction", "Delete"):
            raise BadValue(f"unsupported: {_EVICT_POLICY}={self._evict_policy(pod)}")

    def _evict_policy(self, pod: Pod) -> str:
        labelled = pod.metadata.labels.get(_EVICT_POLICY) or self.job.metadata.labels.get(
            _EVICT_POLICY
        )
        return labelled or self.rules.args.eviction_policy

    def _is_start_recorded(self) -> bool:
        """Without the pod's UID, a successor could evict a replacement of the same name."""
        if self._start_patch(self.job) is not None:
            publisher = self.world.core.cluster.publisher
            publisher.publish(self.job, self._start_patch, subresource="", topic="start")
            return False
        return self.job.status.phase == "Running"

    def _start_patch(self, job: PodMigrationJob) -> Json | None:
        self._pod_uid = self._pod_uid or (self.pod.metadata.uid if self.pod else "")
        if job.spec.pod_ref.uid and PASSED in job.metadata.annotations:
            return None
        return {
            "metadata": {"annotations": {PASSED: "true"}},
            "spec": {"podRef": {"uid": self._pod_uid}},
        }

    def _prepare(self, pod: Pod) -> None:
        if pod.is_leaving:
            self.progress.fail("MissingPod", f"the pod {pod.ref} is terminating")
            return
        wait = 0 if EVICT in self.job.metadata.annotations else self.rules.rate_wait_seconds(pod)
        if wait:
            self.again_in(wait)
        # A place that is held already goes on record, but no new one is taken to wait in.
        may_secure = not wait or self.move or self._reservation.reservation
        if self._needs_place(pod) and not (may_secure and self._reservation.secure(pod)):
            return
        if not wait:
            self._evict(pod)

    def _needs_place(self, pod: Pod) -> bool:
        if self._mode == "EvictDirectly" or pod.is_finished:
            return False
        return bool(pod.metadata.controller or self.began_unbound or self._reservation.is_named)

    def _evict(self, pod: Pod) -> None:
        world, now = self.world, self.world.clock.now
        if self.move and not self.move.is_recorded:
            self.move.is_recorded = True
            world.mover.touch_set(self.move)
        if self.move and not self.move.is_set_recorded:
            return
        if self._evict_at > now:
            self.again_in(self._evict_at - now)
        elif pause := self.rules.pace_wait_seconds():
            self.again_in(pause, awaited=not self._evict_at)
        elif self.move is None and world.moves.of(pod) is not None:
            self.again_in(RETRY_SECONDS)
        else:
            move = self.move or self.begin(pod, None)
            move.options = self.options
            self.rules.note_sent()
            self.rules.charge(pod, 1)
            by_delete = self._evict_policy(pod) == "Delete"
            world.evictions.send(move, partial(self._answered, move), by_delete=by_delete)

    def _answered(self, move: Move, answer: EvictionAnswer, message: str) -> None:
        self.wake()
        self._is_evicted = answer is EvictionAnswer.ACCEPTED
        if self._is_evicted:
            return
        self.rules.charge(move.pod, -1)
        self._evict_at = self.world.clock.now + RETRY_SECONDS
        if move.destination is None and not move.together:
            # The wait may be long, and until it ends the pod is not leaving.
            self.world.mover.close(move)
            self.move = None
        if self.is_over:
            return
        if answer is EvictionAnswer.MISSING:
            self.progress.fail("MissingPod", f"the pod {move.pod.ref} is gone")
        else:
            self.progress.set("Eviction", False, "FailedEvict", message)

    def _await_replacement(self, pod: Pod | None) -> None:
        progress, wanted = self.progress, self.job.spec.pod_ref
        name = f"{wanted.namespace}/{wanted.name}"
        reservation = self._reservation.reservation
        if self.move and reservation and (owners := reservation.status.current_owners):
            self.world.moves.note_arrival(self.move, owners[0].namespace, owners[0].name)
        if pod is not None:
            progress.set("Eviction", False, "Evicting", f"waiting for the pod {name} to end")
            if self._reservation.is_named:
                self._reservation.check()
            return
        progress.set("Eviction", True, "EvictComplete", f"the pod {name} has been evicted")
        if not progress.has("ReservationScheduled"):
            progress.succeed(f"the pod {name} has been evicted")
        elif progress.pod_ref or self._reservation.check():
            self._await_readiness(reservation)

    def _await_readiness(self, reservation: Reservation | None) -> None:
        progress = self.progress
        if progress.pod_ref is None:
            progress.pod_ref = self._reservation.member(reservation)
        if (taker := progress.pod_ref) is None:
            progress.set("PodBoundReservation", False, "WaitForPodBindReservation")
            return
        progress.set("PodBoundReservation", True)
        progress.set("ReservationBound", True)
        pod = self.world.store[Pod].find(Ref(Pod.KIND, taker.namespace, taker.name, taker.uid))
        if pod is not None and not (is_ready(pod) or pod.is_finished):
            progress.set("BoundPodReady", False, "WaitForBoundPodReady")
            return
        progress.set("BoundPodReady", True)
        progress.succeed(f"the pod {taker.namespace}/{taker.name} runs on {progress.node_name}")

    def _keep_slot(self) -> None:
        pod = self.pod or (self.move.pod if self.move else None)
        if self.is_over or self.job.spec.paused:
            self.world.arbiter.leave(self)
        elif pod is not None:
            self.world.arbiter.enter(self, pod, has_passed=self.progress.phase == "Running")

    def _status_patch(self, job: PodMigrationJob) -> Json | None:
        return self.progress.patch(job, self.world.clock.now)

    def _clear_up(self) -> None:
        if self.move is not None:
            self.world.mover.close(self.move)
            self.move = None
        self._reservation.give_back(
            even_a_users=self.is_deleted or self.progress.reason == "Timeout"
        )

    def _sweep(self) -> None:
        try:
            ttl = self._ttl_seconds()
        except BadValue:
            ttl = 0
        kept = ttl + _KEPT_AFTER_TTL_SECONDS if ttl else _KEPT_WITHOUT_TTL_SECONDS
        due = max(self.job.metadata.created_at + kept, self._seen_at + _SHOWN_SECONDS)
        if due > self.world.clock.now:
            self.again_in(due - self.world.clock.now)
        elif not self._is_swept:
            self._is_swept = True
            self.world.core.cluster.delete_until_gone(self.job.ref)
