"""Runs the players against the simulator's API server."""

from contextlib import suppress
from functools import partial
from typing import Any

from msgspec.structs import replace

from moorage.job_kinds import JobLayout
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.pod import Pod
from moorage.kube.writes import Event
from moorage.simulation.actors.controllers.owned_pods import count_pods_made
from moorage.simulation.actors.queue import Chores, is_frozen
from moorage.simulation.annotations import DELETED_AFTER, RUNS_FOR, seconds_in
from moorage.simulation.operators import play, played_types
from moorage.simulation.operators.app_wrapper import CHILD_KINDS
from moorage.simulation.operators.scene import Families, Scene
from moorage.simulation.schemas import check_played_fields
from moorage.simulation.server import ApiServer, Exists
from moorage.simulation.shelf import Stored


class Operators:
    """Plays each job whenever it, one of its children, or what it builds on has changed."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._families = Families(server.job_kinds)
        self._due = Chores(server, self._play_all)
        self._layouts: dict[str, tuple[object, JobLayout]] = {}
        self._is_watching_children = False
        self._job_kinds = [each.KIND for each in played_types(server.job_kinds)]
        for kind in self._job_kinds:
            server.shelf(kind).listen(self._on_job)
        for type_ in dict.fromkeys(read for kind in server.job_kinds for read in kind.reads):
            if type_.KIND not in self._job_kinds:
                server[type_].listen(self._on_runtime)

    def _on_job(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if new is not None:
            self._watch_children()
            self._due.add(new.ref._replace(uid=""))
        elif old is not None:
            self._layouts.pop(old.ref.uid, None)
            self._server.stalled_jobs.pop(old.ref, None)

    def _watch_children(self) -> None:
        """Only from the first job on, so that a run without any pays nothing for each pod."""
        if not self._is_watching_children:
            self._is_watching_children = True
            for kind in (*CHILD_KINDS, *self._job_kinds):
                self._server.shelf(kind).listen(self._on_child)
                for each in self._server.shelf(kind):
                    self._on_child(None, each)

    def _on_child(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if (job := self._families.file(old, new)) is not None:
            self._due.add(job)

    def _on_runtime(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        for ref in self._server.stalled_jobs:
            self._due.add(ref._replace(uid=""))

    def _lookup(self, type_: type[ApiObject], name: str, namespace: str) -> ApiObject | None:
        found = self._server[type_].get(name, namespace)
        return found.view if found else None

    def _play_all(self, refs: list[Ref]) -> None:
        for ref in refs:
            if (job := self._server.find(ref)) and not is_frozen(self._server, job):
                self._play(job)

    def _play(self, job: Stored[Any]) -> None:
        server, ref = self._server, job.ref
        kind = server.job_kinds.of(job.kind)
        basis = kind.basis(job.view) if kind and not kind.reads else job.view.metadata.generation
        known, layout = self._layouts.get(ref.uid, (0, None))
        children, now = self._families.of(ref), server.clock.now
        layout = layout if known == basis else None
        scene = Scene(job, server.job_kinds, children, self._lookup, now, layout)
        if scene.layout.pod_sets:
            self._layouts[ref.uid] = basis, scene.layout
        play(scene)
        for note in scene.notes:
            server.note(note)
        try:
            self._carry_out(scene)
        except BadValue as fault:
            scene.obstacle = f"what its operator makes would be refused: {fault}"
        if not scene.obstacle:
            server.stalled_jobs.pop(ref, None)
        elif server.stalled_jobs.get(ref) != scene.obstacle:
            server.stalled_jobs[ref] = scene.obstacle
            if scene.layout.rejected:
                server.record(
                    Event(ref, "Warning", "Rejected", scene.obstacle, "Create", "operator")
                )

    def _carry_out(self, scene: Scene) -> None:
        server, job = self._server, scene.stored
        for child in scene.to_delete.values():
            server.delete(child)
        for child, changes in scene.to_patch:
            server.patch(child, changes)
        for kind, body in scene.to_create:
            self._create(job, kind, body)
        if scene.status != job.view.status:
            view = replace(job.view, status=scene.status)
            server.amend(job, {**job.body, "status": scene.status}, view)
        if scene.wake_at is not None:
            wake = partial(self._due.add, job.ref._replace(uid=""))
            server.clock.at(scene.wake_at, wake, awaited=True)

    def _create(self, job: Stored[Any], kind: Kind, body: Json) -> None:
        check_played_fields(kind, body)
        if kind is Pod.KIND:
            for key in (RUNS_FOR, DELETED_AFTER):
                seconds_in(body["metadata"].get("annotations", {}), key)
        # A dump may have the child without its owner reference.
        with suppress(Exists):
            self._server.create(body, job.rank)
            count_pods_made(self._server, job, kind is Pod.KIND)
