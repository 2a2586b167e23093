"""One job as its operator sees it, and what the operator would write."""

from collections.abc import Mapping
from typing import Any

from moorage.job_kinds import JobKind, JobKinds, JobLayout, Lookup, paths
from moorage.kube.conditions import Condition
from moorage.kube.job_objects import JobObject, SparkApplication
from moorage.kube.meta import Json, Kind, ObjectMeta, Ref
from moorage.kube.pod import Pod
from moorage.kube.times import format_time
from moorage.simulation.merging import dig, merged
from moorage.simulation.shelf import Stored, owner_reference

Child = Stored[Any]
"""An object that a job owns. Players read only its `body` and its view's metadata."""

SPARK_APP = "sparkoperator.k8s.io/app-name"


class Families:
    """The children of each job. They are filed by its name, as a dump may lack a generation."""

    def __init__(self, job_kinds: JobKinds) -> None:
        self._job_kinds = job_kinds
        self._children: dict[Ref, dict[tuple[Kind, str], Child]] = {}

    def of(self, job: Ref) -> Mapping[tuple[Kind, str], Child]:
        return self._children.get(job._replace(uid=""), {})

    def file(self, old: Child | None, new: Child | None) -> Ref | None:
        """Take in a change to any object, and return the job whose child it is."""
        job = None
        if old is not None and (job := self._job_of(old.view.metadata)):
            children = self._children.get(job, {})
            children.pop((old.kind, old.view.metadata.name), None)
            if not children:
                self._children.pop(job, None)
        if new is not None and (owner := self._job_of(new.view.metadata)):
            self._children.setdefault(owner, {})[new.kind, new.view.metadata.name] = new
            job = owner
        return job

    def _job_of(self, meta: ObjectMeta) -> Ref | None:
        if (owner := meta.controller) is None:
            return None
        if owner.kind == Pod.KIND.name and SPARK_APP in meta.labels:
            # A real executor belongs to its driver.
            return Ref(SparkApplication.KIND, meta.namespace, meta.labels[SPARK_APP])
        known = self._job_kinds.named(owner.api_version, owner.kind)
        if known is None or not known.object_type.KIND.is_operated:
            return None
        return Ref(known.object_type.KIND, meta.namespace, owner.name)


class Scene:
    """What a player reads, and the writes that it asks for."""

    def __init__(
        self,
        stored: Stored[JobObject],
        job_kinds: JobKinds,
        children: Mapping[tuple[Kind, str], Child],
        lookup: Lookup,
        now: float,
        layout: JobLayout | None = None,
    ) -> None:
        kind = job_kinds.of(stored.kind)
        assert kind is not None
        self.stored, self.job, self.job_kinds = stored, stored.view, job_kinds
        self.kind: JobKind = kind
        self.name, self.spec = self.job.metadata.name, self.job.spec
        self.layout = layout or kind.layout(self.job, lookup)
        self.children, self.lookup, self.now = children, lookup, now
        self.is_suspended = kind.is_suspended(self.job)
        self.has_ended = kind.verdict(self.job) is not None
        self.status = self.job.status
        """As it is to be."""
        self.to_delete: dict[str, Child] = {}
        self.to_patch: list[tuple[Child, Json]] = []
        self.to_create: list[tuple[Kind, Json]] = []
        self.wake_at: float | None = None
        self.obstacle = ""
        """Why the job lacks its pods, if that is neither suspension nor an earlier step."""
        self.notes: list[str] = []
        """What the job asks for that is not played."""

    def child(self, kind: Kind, name: str) -> Child | None:
        return self.children.get((kind, name))

    def all_of(self, kind: Kind) -> list[Child]:
        return [each for each in self.children.values() if each.kind is kind]

    def create(self, kind: Kind, name: str, parts: Json) -> None:
        """Make a child. Of the metadata in `parts`, only labels and annotations are kept."""
        meta, owner = self.job.metadata, owner_reference(self.stored)
        metadata = {"name": name, "namespace": meta.namespace, "ownerReferences": [owner]}
        for field in ("labels", "annotations"):
            if given := dig(parts, "metadata", field):
                metadata[field] = given
        envelope = {"apiVersion": kind.api_version(), "kind": kind.name}
        self.to_create.append((kind, {**envelope, **parts, "metadata": metadata}))

    def patch(self, child: Child, changes: Json) -> None:
        if merged(child.body, changes) != child.body:
            self.to_patch.append((child, changes))

    def delete(self, *children: Child | None) -> None:
        for each in children:
            if each is not None and not is_leaving(each):
                self.to_delete[each.view.metadata.uid] = each

    def report(self, status: Json) -> None:
        """Merge these fields into the job's status."""
        self.status = merged(self.status, status)

    def set_condition(self, wanted: Condition) -> None:
        """A false condition is written only over a true one."""
        conditions = _conditions_in(self.status)
        old = next((each for each in conditions if each.get("type") == wanted.type), None)
        if (old or {}).get("status", "False") != wanted.status:
            new = {"type": wanted.type, "status": wanted.status, "reason": wanted.reason}
            new |= {"message": wanted.message, "lastTransitionTime": format_time(self.now)}
            self.report({"conditions": [*(each for each in conditions if each is not old), new]})

    def show_suspension(self) -> None:
        reason = "Suspended" if self.is_suspended else "Resumed"
        message = f"{self.job.KIND.name} is {reason.lower()}"
        self.set_condition(Condition("Suspended", str(self.is_suspended), reason, message))

    def give_up(self, cause: str) -> None:
        self.status, self.to_delete, self.to_patch, self.to_create = self.job.status, {}, [], []
        self.obstacle = "" if self.has_ended else cause


def _conditions_in(status: object) -> list[Json]:
    found = dig(status, "conditions")
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def true_condition(child: Child | None, type_: str) -> Json | None:
    return paths.true_condition(child.body, type_) if child else None


def is_leaving(child: Child) -> bool:
    return child.view.metadata.deletion_timestamp is not None


def phase_of(child: Child) -> str:
    return str(dig(child.body, "status", "phase") or "")


def number_at(value: object, *path: str) -> int:
    found = dig(value, *path)
    return found if type(found) is int else 0
