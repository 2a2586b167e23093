"""What the live page shows at one moment, and the changes that bring a browser up to date."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from moorage.engine import Engine
from moorage.kube.controllers import daemon_set_of
from moorage.kube.meta import ApiObject, Json
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ProvisioningRequest
from moorage.kube.reservation import Reservation
from moorage.kube.text import printable
from moorage.report.page.ahead import promises
from moorage.report.page.jobs import waits_since, why_it_waits
from moorage.report.page.listing import shown_text
from moorage.report.page.quota import quota_row
from moorage.report.page.tiles import Tiles
from moorage.report.pending import waiting_requests_and_reservations
from moorage.report.promises import told_promise
from moorage.report.stranded import CAUSES, stranded
from moorage.status.listing import ListedJob, why_pending

_EXPLAINED_BY_NAME = ("Job", "Deployment", "StatefulSet", "ReplicaSet", "PodGroup", "Pod")


class JobRow(NamedTuple):
    """One line of the list of jobs, which has waiting requests and Reservations too."""

    name: str
    state: str
    since: float
    why: str
    subject: str
    """What `moorage explain` is to be asked about."""
    queue: str = ""
    gpus: float = 0
    promise: str = ""


class View(NamedTuple):
    """All that the page shows. Each part is a table, so that only changed rows need be sent."""

    facts: Mapping[str, Any]
    nodes: Mapping[str, Any]
    jobs: Mapping[str, JobRow]

    def since(self, earlier: "View | None") -> Json:
        """Return the rows that differ, with `None` for those that have gone."""
        changes = {}
        for part, new, old in zip(self._fields, self, earlier or ({}, {}, {}), strict=True):
            changed = {key: row for key, row in new.items() if key not in old or old[key] != row}
            if changed := changed | dict.fromkeys(old.keys() - new.keys()):
                changes[part] = changed
        return changes


class Viewer:
    """Makes views of one engine that only watches."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._core, self._status = engine.core, engine.status()
        self._status.keep_record(keeps_ended=False)
        self._tiles = Tiles(engine.core, self._status.nodes)

    def view(self, facts: Json) -> View:
        """`facts` are those that the engine does not know."""
        core, jobs, pending = self._core, self._status.jobs(), self.engine.pending_pods()
        # Pods of one shape are alike to what strands a GPU.
        placed = {each.shape: each.pod for each in core.ledger.pods.values()}
        ungated = (each for each in pending if not each.spec.scheduling_gates)
        found = stranded(self.engine, pending=ungated, seen=placed.values())
        nodes = self._tiles.nodes(found)
        domains = self._tiles.domains(self._status.nodes.by_node) or [""] * len(nodes)
        rows = dict(self._job_rows(jobs, pending))
        states = Counter(each.state for each in jobs)
        others = Counter(each.KIND.name for each, _ in self._waiting_others())
        summary = {
            "nodes": len(nodes),
            "runningJobs": states["Running"],
            "waitingJobs": len(jobs) - states["Running"],
            "pendingPods": len(pending),
            "pendingRequests": others[ProvisioningRequest.KIND.name],
            "pendingReservations": others[Reservation.KIND.name],
        }
        own = {
            "summary": summary,
            "causes": CAUSES,
            "isForWaiting": found.is_for_waiting,
            "queues": list(self._queue_rows(jobs)),
            "ahead": promises(core, jobs),
        }
        by_name = {
            node.name: (node.tile, node.users, domain)
            for node, domain in zip(nodes, domains, strict=True)
        }
        return View(facts | own, by_name, rows)

    def _queue_rows(self, jobs: list[ListedJob]) -> Iterator[Json]:
        waiting = Counter(each.history.queue for each in jobs if each.waiting)
        oldest = {each.history.queue: each.since for each in reversed(jobs) if each.waiting}
        for queue in self._status.quota.queues():
            for use in queue.flavor_resources:
                yield quota_row(queue, use, waiting[queue.name]) | {"since": oldest.get(queue.name)}

    def _job_rows(self, jobs: list[ListedJob], pending: list[Pod]) -> Iterator[tuple[str, JobRow]]:
        for job in jobs:
            history, start = job.history, job.planned_start
            is_short = job.state == "Running" and bool(job.reason)
            yield (
                job.subject.uid,
                JobRow(
                    name=shown_text(str(history.name)),
                    state="Partly running" if is_short else job.state,
                    since=waits_since(self._core, job),
                    why=shown_text(why_it_waits(self._core, job)) if job.reason else "",
                    subject=self._subject_of(job),
                    queue=printable(history.queue),
                    gpus=history.gpus,
                    promise=told_promise(start) if start else "",
                ),
            )
        daemons = ((each, why_pending(each)) for each in pending if daemon_set_of(each))
        for each, why in (*self._waiting_others(), *daemons):
            name, meta = f"{each.KIND.name} {each.ref}", each.metadata
            subject = f"{each.KIND.name.lower()}/{each.ref}"
            yield meta.uid, JobRow(name, "Waiting", meta.created_at, shown_text(why), subject)

    def _waiting_others(self) -> Iterator[tuple[ApiObject, str]]:
        store = self._core.cluster.store
        return waiting_requests_and_reservations(store[ProvisioningRequest], store[Reservation])

    def _subject_of(self, job: ListedJob) -> str:
        kind, namespace, name = job.history.name
        if kind in _EXPLAINED_BY_NAME:
            return f"{kind.lower()}/{namespace}/{name}"
        return f"{job.subject.kind.name.lower()}/{job.subject}"
