"""Changes to a cluster's objects, as values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from moorage.explaining.subjects import Subject, homes_of
from moorage.explaining.trail import Trail
from moorage.job_kinds.paths import Path
from moorage.kube.controllers import DaemonSet, Deployment, StatefulSet
from moorage.kube.job import Job
from moorage.kube.job_objects import JobObject
from moorage.kube.meta import Json
from moorage.kube.pod import SHARE, Pod
from moorage.kube.pod_group import gang_key
from moorage.kube.provisioning import PodTemplate, ProvisioningRequest
from moorage.kube.reservation import Reservation
from moorage.kube.workload import Workload
from moorage.simulation.driver import Simulation
from moorage.simulation.kinds import kind_of
from moorage.simulation.merging import dig, merged, without
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_GIVEN = ("name", "namespace", "labels", "annotations", "ownerReferences")

SpecChange = Callable[[Json], Json]
"""From a pod's spec to a changed copy."""


class Edit(NamedTuple):
    """One object to patch or to submit."""

    verb: Literal["patch", "submit"]
    """To submit is to create, after deleting any object of that name."""
    body: Json
    """A merge patch or a manifest. Either has the object's kind and name."""


def apply(edits: Iterable[Edit], server: ApiServer) -> None:
    for verb, body in edits:
        meta = body["metadata"]
        shelf = server.shelf(kind_of(body, server.job_kinds))
        old = shelf.get(meta["name"], meta.get("namespace", ""))
        if verb == "patch":
            assert old is not None
            server.patch(old, body)
            continue
        if old is not None:
            server.remove(old)
        server.create(body, old.rank if old else 0)


def patch(stored: Stored[Any], changes: Json) -> Edit:
    body, meta = stored.body, stored.body["metadata"]
    name = {key: meta[key] for key in ("name", "namespace") if key in meta}
    envelope = {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": name}
    return Edit("patch", merged(envelope, changes))


def resubmit(body: Json) -> Edit:
    meta = {key: body["metadata"][key] for key in _GIVEN if key in body["metadata"]}
    if SHARE in meta.get("annotations", ()):
        # The old pod's share of a new node would keep the new pod from preempting.
        meta["annotations"] = without(meta["annotations"], (SHARE,))
    return Edit("submit", {**without(body, ("status",)), "metadata": meta})


class Templates:
    """The objects that say what a subject's pods are like."""

    def __init__(self, trail: Trail, simulation: Simulation) -> None:
        self._server = server = simulation.server
        self._applied = simulation.scenario.uids
        own = trail.subject.stored(server)
        kinds = (
            Job,
            JobObject,
            Deployment,
            StatefulSet,
            DaemonSet,
            Reservation,
            ProvisioningRequest,
        )
        if own and (isinstance(own.view, kinds) or not trail.pending):
            self.objects: list[Stored[Any]] = [own]
        else:
            self.objects = _with_fellows(trail.pending, server)

    @property
    def specs(self) -> list[Json]:
        found: list[Json] = []

        def note(spec: Json) -> Json:
            found.append(spec)
            return spec

        self.changed(note)
        return found

    def changed(self, change: SpecChange) -> list[Edit]:
        return [edit for each in self.objects for edit in self._changed(each, change)]

    def _changed(self, stored: Stored[Any], change: SpecChange) -> Iterator[Edit]:
        body, view = stored.body, stored.view
        spec = body.get("spec", {})
        if isinstance(view, Pod):
            yield resubmit({**body, "spec": change(spec)})
        elif isinstance(view, Workload):
            pod_sets = [_in_template(each, change) for each in spec["podSets"]]
            yield resubmit({**body, "spec": {**spec, "podSets": pod_sets}})
        elif isinstance(view, ProvisioningRequest):
            for name in dict.fromkeys(each.pod_template_ref.name for each in view.spec.pod_sets):
                if template := self._server[PodTemplate].get(name, view.metadata.namespace):
                    yield resubmit(_in_template(template.body, change))
            yield resubmit(body)
        elif isinstance(view, JobObject) and (kind := self._server.job_kinds.of(view.KIND)):
            for each in kind.layout(view, lambda *_: None).pod_sets:
                body = _at_path(body, (*each.path, "spec"), change) if each.path else body
            yield resubmit(body)
        elif isinstance(view, Job | Reservation) or view.metadata.uid not in self._applied:
            yield resubmit({**body, "spec": _in_template(spec, change)})
        elif "template" in spec:
            old = dig(spec, "template", "spec") or {}
            new = dict.fromkeys(old) | change(old)
            edit = patch(stored, {})
            yield edit._replace(body={**edit.body, "spec": {"template": {"spec": new}}})


def _at_path(value: Any, path: Path, change: SpecChange) -> Any:
    if not path:
        return change(value)
    changed = value.copy()
    changed[path[0]] = _at_path(value[path[0]], path[1:], change)
    return changed


def _in_template(parent: Json, change: SpecChange) -> Json:
    template = parent.get("template")
    if not isinstance(template, dict) or not isinstance(template.get("spec"), dict):
        return parent
    return {**parent, "template": {**template, "spec": change(template["spec"])}}


def _with_fellows(pods: list[Pod], server: ApiServer) -> list[Stored[Any]]:
    """Return the pods with their fellow members.

    A pod of a gang or of a queued group cannot start without the others.
    """
    own = {Subject.of(pod) for pod in pods}
    own |= {home for pod in pods for home in homes_of(pod) if home.kind == Workload.KIND.name}
    gangs = set(filter(None, map(gang_key, pods)))
    return [
        each
        for each in server[Pod]
        if each.view.is_pending
        and (gang_key(each.view) in gangs or not own.isdisjoint(homes_of(each.view)))
    ]
