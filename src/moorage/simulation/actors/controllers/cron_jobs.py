"""Start a job at each time in a CronJob's schedule. Volcano and KubeRay have such a kind too."""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from moorage.cluster.clock import Timer
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.job import Job
from moorage.kube.job_objects import RayJob
from moorage.kube.meta import Fields, Json, Kind, Ref
from moorage.kube.times import format_time
from moorage.simulation.actors.controllers.owned_pods import count_pods_made
from moorage.simulation.actors.queue import Reconciler
from moorage.simulation.kinds import CRON_JOBS
from moorage.simulation.merging import dig
from moorage.simulation.schemas import Count, check_played_fields
from moorage.simulation.server import ApiServer, Exists
from moorage.simulation.shelf import Stored, owner_reference

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ONLY_ONCE = "without --until, a new CronJob starts one job, and one from a cluster starts none"


class _CronSpec(Fields, frozen=True):
    schedule: str
    job_template: Json
    time_zone: str = "UTC"
    suspend: bool = False
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    starting_deadline_seconds: Count | None = None

    def time_after(self, seconds: float) -> float | None:
        try:
            zone = ZoneInfo(self.time_zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            problem = f"{shown(self.time_zone)} is no time zone; write it like Europe/Paris"
            raise BadValue(problem, "timeZone") from None
        text = _MACROS.get(self.schedule, self.schedule).replace("?", "*")
        if len(text.split()) == 5:
            with suppress(CronSimError):
                found = next(CronSim(text, datetime.fromtimestamp(seconds, zone)), None)
                return found.timestamp() if found else None
        problem = f"{shown(self.schedule)} is no schedule; write five fields, like 0 3 * * *"
        raise BadValue(problem, "schedule")


@dataclass(slots=True)
class _Calendar:
    """Where one CronJob stands in its schedule."""

    starts_left: int | None
    """`None` for no limit."""
    timer: Timer | None = None
    generation: int = 0
    due_since: float | None = None
    """The latest of its times for which no job has started yet."""
    active: dict[str, Stored[Any]] = field(default_factory=dict)


class CronJobs:
    """Plays the controller of one kind of CronJob, but keeps every job that has finished."""

    def __init__(self, server: ApiServer, kind: Kind, *, run_has_end: bool) -> None:
        """Without `run_has_end` a CronJob starts at most one job, or the run would never end."""
        self._server = server
        self._kind, self._made = kind, CRON_JOBS[kind]
        self._run_has_end = run_has_end
        self._calendars: dict[Ref, _Calendar] = {}
        self._reconciler = Reconciler(server, kind, self._reconcile)
        server.shelf(kind).listen(self._on_cron_job)
        server.shelf(self._made).listen(self._on_job)

    def _calendar(self, namespace: str, name: str) -> _Calendar:
        key = Ref(self._kind, namespace, name)
        return self._calendars.setdefault(key, _Calendar(None if self._run_has_end else 1))

    def _on_cron_job(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if new is None and old is not None:
            self._server.stalled_jobs.pop(old.ref, None)
            calendar = self._calendars.pop(old.ref._replace(uid=""), None)
            if calendar and calendar.timer:
                calendar.timer.cancel()

    def _on_job(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        job = new or old
        assert job is not None
        meta = job.view.metadata
        if (owner := meta.controller) is not None and owner.is_of(self._kind):
            active = self._calendar(meta.namespace, owner.name).active
            if new is not None and not self._has_ended(new):
                active[meta.name] = new
            elif active.pop(meta.name, None):
                self._reconciler.wake(meta.namespace, owner.name)

    def _has_ended(self, job: Stored[Any]) -> bool:
        if isinstance(job.view, Job):
            return job.view.ending is not None
        kind = self._server.job_kinds.of(job.kind)
        return kind is not None and kind.verdict(job.view) is not None

    def _reconcile(self, stored: Stored[Any]) -> None:
        self._server.stalled_jobs.pop(stored.ref, None)
        try:
            with in_field("spec"):
                spec = from_dict(_CronSpec, stored.body.get("spec") or {})
                when = spec.time_after(self._server.clock.now)
            with in_field("spec.jobTemplate"):
                check_played_fields(self._made, spec.job_template)
                self._keep_to(stored, spec, when)
        except BadValue as fault:
            self._server.stalled_jobs[stored.ref] = f"it would be refused: {fault}"

    def _keep_to(self, stored: Stored[Any], spec: _CronSpec, when: float | None) -> None:
        clock, meta = self._server.clock, stored.view.metadata
        calendar = self._calendar(meta.namespace, meta.name)
        if not self._run_has_end:
            self._server.note(_ONLY_ONCE)
            if meta.uid in self._server.given_uids:
                calendar.starts_left = 0
        if (due := calendar.due_since) is not None and not spec.suspend:
            allowed = spec.starting_deadline_seconds
            if allowed is not None and clock.now > due + allowed:
                calendar.due_since = None
            elif not (calendar.active and spec.concurrency_policy == "Forbid"):
                calendar.due_since = None
                self._start(stored, spec, calendar, due)
        if calendar.timer and calendar.generation != meta.generation:
            calendar.timer.cancel()
            calendar.timer = None
        if calendar.timer is None and when is not None and calendar.starts_left != 0:
            calendar.generation = meta.generation
            ring = partial(self._ring, stored.ref, calendar, when)
            calendar.timer = clock.at(when, ring, awaited=not spec.suspend)

    def _ring(self, cron_job: Ref, calendar: _Calendar, when: float) -> None:
        calendar.timer, calendar.due_since = None, when
        if calendar.starts_left is not None:
            calendar.starts_left -= 1
        self._reconciler.wake(cron_job.namespace, cron_job.name)

    def _start(self, stored: Stored[Any], spec: _CronSpec, calendar: _Calendar, due: float) -> None:
        server, made, ref = self._server, self._made, stored.ref
        for job in list(calendar.active.values()) if spec.concurrency_policy == "Replace" else ():
            server.delete(job)
        # KubeRay's template is a bare spec, and its jobs get the labels of the RayCronJob itself.
        labels = {"labels": stored.view.metadata.labels}
        of_ray = {"metadata": labels, "spec": spec.job_template}
        template = of_ray if made is RayJob.KIND else spec.job_template
        given = {key: dig(template, "metadata", key) for key in ("labels", "annotations")}
        metadata = {key: each for key, each in given.items() if each}
        metadata |= {"name": f"{ref.name}-{int(due // 60)}", "namespace": ref.namespace}
        metadata["ownerReferences"] = [owner_reference(stored)]
        body = {"apiVersion": made.api_version(), "kind": made.name, "metadata": metadata}
        # A job that waits has no pods, and must count against the run's limit all the same.
        count_pods_made(server, stored, 1)
        with suppress(Exists):
            server.create({**body, "spec": template.get("spec") or {}}, stored.rank)
        server.patch(stored, {"status": {"lastScheduleTime": format_time(due)}})
