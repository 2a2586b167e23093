"""Follows PodMigrationJobs: files those of plugins, arbitrates, and clears away the old."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from moorage.cluster import Cluster
from moorage.cluster.clock import Timer
from moorage.cluster.tasks import Task, Until
from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.descheduling.framework.pass_state import PassState
from moorage.descheduling.migration.arbiter import Arbiter
from moorage.descheduling.migration.job_state import JobState
from moorage.descheduling.migration.migration import Migration
from moorage.descheduling.migration.rules import MigrationRules
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.mover import Mover
from moorage.disruption.moves.records import MoveRecord, name_for, pod_reference, record_on
from moorage.kube.encode import to_json
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.kube.text import printable
from moorage.kube.writes import Create, Outcome, Result
from moorage.ledger.ledger import Ledger

_log = logging.getLogger("moorage")

_RECHECK_SECONDS = 2
"""Waiting jobs also depend on pods' readiness, which is not followed event by event."""


class MigrationJobs:
    """Keeps a `Migration` for each job, and has it advance whenever something of its changes."""

    def __init__(self, cluster: Cluster, ledger: Ledger, mover: Mover) -> None:
        self._cluster = cluster
        self._ledger = ledger
        self._mover = mover
        self.arbiter = Arbiter(mover.pod_index, mover.effort)
        self.rules: dict[str, MigrationRules] = {}
        """By profile."""
        self.default_rules: MigrationRules
        self._due: WorkQueue[Migration] = WorkQueue(cluster.clock)
        self._migrations: dict[str, Migration] = {}
        """By the job's UID."""
        self._filed: dict[str, Move] = {}
        """By name, until the job is seen."""
        self._waiting: dict[Migration, None] = {}
        self._arbitration: Timer | None = None
        self._is_arbitration_awaited = False
        self._watchers: dict[tuple[str, str], dict[Migration, None]] = {}
        self._watched: dict[Migration, list[tuple[str, str]]] = {}
        self._has_started = False
        cluster.store[PodMigrationJob].listen(self._on_job)
        cluster.store[Pod].listen_while(self._watchers, self._on_related)
        cluster.store[Reservation].listen(self._on_related)
        mover.moves.wakers.append(self._on_move)

    @property
    def is_busy(self) -> bool:
        return bool(self._due)

    def step(self) -> None:
        for migration in self._due.take(WORK_PER_STEP // 4):
            self._attend(migration)

    def read_rules(self, args: Mapping[str, Any], state: PassState) -> MigrationRules:
        """Read MigrationController's arguments. Raises `BadValue`."""
        return MigrationRules(args, self._cluster, self._mover, state)

    def resume(self) -> None:
        self._has_started = True
        jobs = self._cluster.store[PodMigrationJob]
        for job in jobs:
            self._adopt(job).resume()
        for reservation in list(self._cluster.store[Reservation]):
            self._drop_if_orphan(reservation)

    def file(self, move: Move, rules: MigrationRules) -> None:
        """Create a job for a move that has begun. The move is given up if that fails."""
        name, args, cause = name_for(move), rules.args, move.cause
        annotations = MoveRecord.of(move, name).annotation | {
            "koordinator.sh/evict-trigger": cause.asker,
            "koordinator.sh/evict-reason": cause.reason,
            "koordinator.sh/job-created-by": "moorage",
        }
        spec = {
            "podRef": pod_reference(move.pod),
            "mode": "ReservationFirst" if move.destination else "EvictDirectly",
            "ttl": args.default_job_ttl or "0s",
        }
        if delete_options := cause.delete_options or args.default_delete_options:
            spec["deleteOptions"] = to_json(delete_options)
        kind = PodMigrationJob.KIND
        head = {"apiVersion": kind.api_version(), "kind": kind.name}
        body = head | {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        self._filed[name] = move
        task = self._create(name, Create(kind, body))
        self._cluster.tasks.start(task, doing="file a job for pod", about=move.pod.ref)

    def _create(self, name: str, write: Create) -> Task[None]:
        outcome: Outcome = yield write
        if outcome.result is Result.IN_DOUBT:
            yield Until(self._cluster.clock.now + 2 * self._cluster.write_seconds)
        elif name in self._filed:
            _log.warning("cannot file a PodMigrationJob: %s", printable(outcome.message))
        if (move := self._filed.pop(name, None)) is not None:
            self._mover.close(move)

    def _adopt(self, job: PodMigrationJob) -> Migration:
        record = record_on(job)
        rules = self.rules.get(record.profile, self.default_rules) if record else self.default_rules
        state = JobState(job, rules, self._cluster, wake=lambda: self._due.add(migration))
        migration: Migration = Migration(
            state, self._cluster, self._ledger, self._mover, self.arbiter
        )
        self._migrations[job.metadata.uid] = migration
        if (move := self._filed.pop(job.metadata.name, None)) is not None:
            self.arbiter.leave(move)
            state.move = move
            if not job.spec.paused:
                self.arbiter.enter(migration, move.pod)
        self._due.add(migration)
        return migration

    def _attend(self, migration: Migration) -> None:
        state = migration.state
        was_running = state.progress.phase == "Running"
        migration.advance()
        if state.again_at < math.inf:
            self._due.add_at(state.again_at, migration)
        self._watch(migration, migration.related())
        if not state.is_waiting:
            self._waiting.pop(migration, None)
        elif migration not in self._waiting:
            self._waiting[migration] = None
            self._plan_arbitration()
        if was_running and (state.is_over or state.job.spec.paused) and self._waiting:
            self._plan_arbitration()

    def _plan_arbitration(self, *, awaited: bool = True) -> None:
        if self._arbitration is not None:
            if self._is_arbitration_awaited or not awaited:
                return
            self._arbitration.cancel()
        seconds = self.default_rules.arbitration_seconds
        seconds = seconds if awaited else max(seconds, _RECHECK_SECONDS)
        self._arbitration = self._cluster.clock.after(seconds, self._arbitrate, awaited=awaited)
        self._is_arbitration_awaited = awaited

    def _arbitrate(self) -> None:
        self._arbitration = None
        waiting = [
            (each, pod)
            for each in self._waiting
            if each.state.is_waiting and (pod := each.state.pod)
        ]
        for at in self.arbiter.in_order([pod for _, pod in waiting]):
            migration, pod = waiting[at]
            if migration.apply_for_slot(pod):
                self._due.add(migration)
        if any(migration.state.is_waiting for migration, _ in waiting):
            self._plan_arbitration(awaited=False)

    def _watch(self, migration: Migration, names: list[tuple[str, str]]) -> None:
        for name in self._watched.pop(migration, ()):
            del self._watchers[name][migration]
            if not self._watchers[name]:
                del self._watchers[name]
        if names:
            self._watched[migration] = names
        for name in names:
            self._watchers.setdefault(name, {})[migration] = None

    def _on_job(self, old: PodMigrationJob | None, new: PodMigrationJob | None) -> None:
        if not self._has_started:
            return
        if old is None:
            assert new is not None
            self._adopt(new)
            return
        migration = self._migrations[old.metadata.uid]
        if new is None:
            del self._migrations[old.metadata.uid]
            migration.state.is_deleted = True
        else:
            migration.state.job = new
        self._due.add(migration)

    def _on_related(self, old: Pod | Reservation | None, new: Pod | Reservation | None) -> None:
        either = new or old
        if self._watchers and either is not None:
            self._wake_watchers(either)
        if old is None and self._has_started and isinstance(new, Reservation):
            self._drop_if_orphan(new)

    def _on_move(self, move: Move) -> None:
        if self._watchers:
            self._wake_watchers(move.pod)

    def _wake_watchers(self, changed: Pod | Reservation) -> None:
        name = changed.metadata.namespace, changed.metadata.name
        self._due.add_all(self._watchers.get(name, ()))

    def _drop_if_orphan(self, reservation: Reservation) -> None:
        """Delete a Reservation whose job ended during its creation, or while moorage was down."""
        if (record := record_on(reservation)) is not None and record.job:
            job = self._cluster.store[PodMigrationJob].get(record.job)
            migration = self._migrations.get(job.metadata.uid) if job else None
            if migration is None or migration.state.progress.phase in ("Failed", "Aborted"):
                self._cluster.delete_until_gone(reservation.ref)
