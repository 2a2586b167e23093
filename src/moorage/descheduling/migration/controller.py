"""Follows PodMigrationJobs: files those of plugins, arbitrates, and clears away the old."""

import logging
from functools import partial
from typing import TYPE_CHECKING

from moorage.cluster.clock import Timer
from moorage.descheduling.migration.migration import Migration
from moorage.descheduling.migration.rules import MigrationRules
from moorage.descheduling.moves import Move
from moorage.descheduling.records import MoveRecord, name_for, pod_reference, record_on
from moorage.descheduling.work_queue import WorkQueue
from moorage.kube.encode import to_json
from moorage.kube.migration import PodMigrationJob
from moorage.kube.pod import Pod
from moorage.kube.reservation import Reservation
from moorage.kube.text import printable
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS, Create, Outcome, Result

if TYPE_CHECKING:
    from moorage.descheduling.world import World

_log = logging.getLogger("moorage")

_RECHECK_SECONDS = 2
"""Waiting jobs also depend on pods' readiness, which is not followed event by event."""


class MigrationJobs:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._cluster = world.core.cluster
        self.rules: dict[str, MigrationRules] = {}
        """By profile."""
        self.default_rules: MigrationRules
        self.work = WorkQueue(self._cluster, self._attend)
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
        world.store[PodMigrationJob].listen(self._on_job)
        world.store[Pod].listen(self._on_related)
        world.store[Reservation].listen(self._on_related)

    def resume(self) -> None:
        self._has_started = True
        jobs = self._world.store[PodMigrationJob]
        for job in jobs:
            self._adopt(job).resume()
        for reservation in list(self._world.store[Reservation]):
            self._drop_if_orphan(reservation)

    def file(self, move: Move, rules: MigrationRules) -> None:
        name, args, options = name_for(move), rules.args, move.options
        annotations = MoveRecord.of(move, name).annotation | {
            "koordinator.sh/evict-trigger": options.plugin_name,
            "koordinator.sh/evict-reason": options.reason,
            "koordinator.sh/job-created-by": "moorage",
        }
        spec = {
            "podRef": pod_reference(move.pod),
            "mode": "ReservationFirst" if move.destination else "EvictDirectly",
            "ttl": args.default_job_ttl or "0s",
        }
        if delete_options := options.delete_options or args.default_delete_options:
            spec["deleteOptions"] = to_json(delete_options)
        kind = PodMigrationJob.KIND
        head = {"apiVersion": kind.api_version(), "kind": kind.name}
        body = head | {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        self._filed[name] = move
        self._world.outbox.send(Create(kind, body), partial(self._created, name))

    def _created(self, name: str, outcome: Outcome) -> None:
        if outcome.result is Result.IN_DOUBT:
            self._world.clock.after(2 * SERVER_TIMEOUT_SECONDS, partial(self._withdraw, name))
        elif name in self._filed:
            _log.warning("cannot file a PodMigrationJob: %s", printable(outcome.message))
            self._withdraw(name)

    def _withdraw(self, name: str) -> None:
        if (move := self._filed.pop(name, None)) is not None:
            self._world.mover.close(move)

    def _adopt(self, job: PodMigrationJob) -> Migration:
        record = record_on(job)
        rules = self.rules.get(record.profile, self.default_rules) if record else self.default_rules
        migration = self._migrations[job.metadata.uid] = Migration(job, rules, self._world)
        migration.wake = partial(self.work.add, migration)
        if (move := self._filed.pop(job.metadata.name, None)) is not None:
            self._world.arbiter.leave(move)
            migration.take(move)
            if not job.spec.paused:
                self._world.arbiter.enter(migration, move.pod)
        self.work.add(migration)
        return migration

    def _attend(self, migration: Migration) -> None:
        was_running = migration.progress.phase == "Running"
        if (again := migration.advance()) is not None:
            self.work.add_at(again.at, migration, awaited=again.is_awaited)
        self._watch(migration, migration.related())
        if not migration.is_waiting:
            self._waiting.pop(migration, None)
        elif migration not in self._waiting:
            self._waiting[migration] = None
            self._plan_arbitration()
        if was_running and (migration.is_over or migration.job.spec.paused) and self._waiting:
            self._plan_arbitration()

    def _plan_arbitration(self, *, awaited: bool = True) -> None:
        if self._arbitration is not None:
            if self._is_arbitration_awaited or not awaited:
                return
            self._arbitration.cancel()
        seconds = self.default_rules.arbitration_seconds
        seconds = seconds if awaited else max(seconds, _RECHECK_SECONDS)
        self._arbitration = self._world.clock.after(seconds, self._arbitrate, awaited=awaited)
        self._is_arbitration_awaited = awaited

    def _arbitrate(self) -> None:
        self._arbitration = None
        waiting = [(each, pod) for each in self._waiting if each.is_waiting and (pod := each.pod)]
        for at in self._world.arbiter.in_order([pod for _, pod in waiting]):
            migration, pod = waiting[at]
            if migration.apply_for_slot(pod):
                self.work.add(migration)
        if any(migration.is_waiting for migration, _ in waiting):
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
            migration.is_deleted = True
        else:
            migration.job = new
        self.work.add(migration)

    def _on_related(self, old: Pod | Reservation | None, new: Pod | Reservation | None) -> None:
        either = new or old
        if self._watchers and either is not None:
            for migration in self._watchers.get(
                (either.metadata.namespace, either.metadata.name), ()
            ):
                self.work.add(migration)
        if old is None and self._has_started and isinstance(new, Reservation):
            self._drop_if_orphan(new)

    def _drop_if_orphan(self, reservation: Reservation) -> None:
        """Its job ended while it was being created, or was deleted while moorage was down."""
        if (record := record_on(reservation)) is not None and record.job:
            job = self._world.store[PodMigrationJob].get(record.job)
            migration = self._migrations.get(job.metadata.uid) if job else None
            if migration is None or migration.progress.phase in ("Failed", "Aborted"):
                self._cluster.delete_until_gone(reservation.ref)
