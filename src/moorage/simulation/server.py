"""An API server in memory. It keeps users' JSON whole, beside the typed view of it."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Set
from typing import Any, TypeVar

from msgspec.structs import replace

from moorage.cluster.clock import Clock
from moorage.job_kinds import JobKinds
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue
from moorage.kube.extended_resources import TolerationPlugin
from moorage.kube.gpu import DEVICE_ALLOCATED
from moorage.kube.job_objects import job_type
from moorage.kube.kinds import type_named
from moorage.kube.meta import ApiObject, Json, Kind, Ref
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod, PodStatus
from moorage.kube.reservation import ALLOCATED
from moorage.kube.times import format_time, seconds_of
from moorage.kube.writes import Event
from moorage.simulation.defaults import DEFAULTS
from moorage.simulation.kinds import kind_of, matters
from moorage.simulation.merging import merged, without
from moorage.simulation.pod_status import disrupted
from moorage.simulation.shelf import Listener, Shelf, Stored

T = TypeVar("T", bound=ApiObject)

_NOT_SPEC = ("metadata", "status")
_LETTER_OF_BYTE = (b"bcdfghjklmnpqrstvwxz2456789" * 10)[:256]
_LONGEST_PREFIX = 58
_LISTS_OF_A_POD = (
    ("metadata", "ownerReferences", "owner_references"),
    ("spec", "containers", "containers"),
    ("spec", "initContainers", "init_containers"),
    ("spec", "tolerations", "tolerations"),
    ("spec", "volumes", "volumes"),
    ("status", "conditions", "conditions"),
    ("status", "containerStatuses", "container_statuses"),
)
IMPLIED = -1
"""The rank of an object that is needed but not printed, such as an unlisted namespace."""


class Exists(Exception):
    """An object of that kind and name is there already."""


class ApiServer:
    """Storage and the verbs that actors use. `connection` adds what a client sees of them."""

    def __init__(
        self,
        now: float,
        last_version: int = 0,
        given_uids: Set[str] = frozenset(),
        job_kinds: JobKinds | None = None,
    ) -> None:
        self.job_kinds = job_kinds or JobKinds()
        self.clock = Clock(now)
        self.version = last_version
        self.frozen_up_to = -1
        """Controllers leave alone the objects that have no later version than this."""
        self.events: list[tuple[Event, float, int]] = []
        """With the time and the version of each."""
        self.keeps_normal_events = True
        self.forget_listeners: list[Callable[[Stored[Any]], object]] = []
        self.event_listeners: list[Callable[[Event], object]] = []
        self.notes: dict[str, None] = {}
        self.stalled_jobs: dict[Ref, str] = {}
        """The jobs that their operators make no pods for, each with the cause."""
        self.pods_made = 0
        self.churning: set[str] = set()
        """The UIDs of pods that seem to be evicted without end, so that no run waits for them."""
        self.priorities_seen: dict[str, int] = {}
        self.toleration_plugin = TolerationPlugin()
        self.placing_annotations = {DEVICE_ALLOCATED, ALLOCATED}
        self.eviction_listeners: list[Callable[[Stored[Pod]], object]] = []
        self._listeners: list[Listener[Any]] = []
        self._shelves: dict[Kind, Shelf[Any]] = {}
        self._namespaces = self[Namespace]
        self.given_uids = given_uids
        self._names_made = 0
        self._last_pod: Stored[Any] | None = None

    def __getitem__(self, type_: type[T]) -> Shelf[T]:
        return self.shelf(type_.KIND)

    def __len__(self) -> int:
        return sum(map(len, self._shelves.values()))

    def __iter__(self) -> Iterator[Stored[Any]]:
        """Every object that was listed or made, kind by kind."""
        for shelf in self._shelves.values():
            yield from (each for each in shelf if each.rank != IMPLIED)

    def shelf(self, kind: Kind) -> Shelf[Any]:
        shelf = self._shelves.get(kind)
        if shelf is None:
            shelf = self._shelves[kind] = Shelf()
        return shelf

    def find(self, ref: Ref) -> Stored[Any] | None:
        """Return the object with the reference's UID, and never a later one of the same name."""
        found = self.shelf(ref.kind).by_name.get((ref.namespace, ref.name))
        return found if found is not None and ref.uid in ("", found.view.metadata.uid) else None

    def listen(self, listener: Listener[Any]) -> None:
        """Hear of every kind. `shelf(kind).listen` hears of one."""
        self._listeners.append(listener)

    def note(self, message: str) -> None:
        """Tell the user, once, of something that the simulation could not model."""
        self.notes[message] = None

    def note_churn(self, pods: Iterable[Pod]) -> None:
        """Stop waiting for these pods, whose forerunners were evicted time after time."""
        for pod in pods:
            self.churning.add(pod.metadata.uid)
            if (owner := pod.metadata.controller) is not None:
                self.note(
                    f"pods of {owner.kind} {pod.metadata.namespace}/{owner.name} are evicted "
                    "again and again; only a run with --until waits for them"
                )

    def record(self, event: Event) -> None:
        self.version += 1
        if self.keeps_normal_events or event.type == "Warning":
            self.events.append((event, self.clock.now, self.version))
        for listener in self.event_listeners:
            listener(event)

    def create(self, body: Json, rank: int = 0) -> Stored[Any]:
        """Store a new object. Raises `Exists`, or `BadValue` if the object is invalid."""
        kind = kind_of(body, self.job_kinds)
        meta = self.located(kind, body.get("metadata", {}))
        namespace = meta.get("namespace", "")
        if not meta.get("name"):
            meta["name"] = self.free_name(kind, namespace, meta["generateName"])
        elif (namespace, meta["name"]) in self.shelf(kind).by_name:
            raise Exists(f'{kind.resource} "{meta["name"]}" already exists')
        body = self._defaulted(kind, {**body, "metadata": meta})
        meta = body["metadata"]
        self.version += 1
        meta.setdefault("resourceVersion", str(self.version))
        meta.setdefault("generation", 1)
        meta.setdefault("creationTimestamp", format_time(self.clock.now))
        if not meta.get("uid"):
            meta["uid"] = self._new_uid()
        is_pod = kind is Pod.KIND
        view = decoded(kind, _with_typed_parts(body, self._last_pod) if is_pod else body)
        new = Stored(kind, body, view, rank)
        if is_pod:
            self._last_pod = new
        if kind.namespaced and ("", namespace) not in self._namespaces.by_name:
            implied = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
            self.create(implied, IMPLIED)
        self._store(None, new)
        return new

    def create_twin(self, model: Stored[T]) -> None:
        """Like `create` with the body that has just made `model`, but sharing all that it can."""
        given = model.body["metadata"]
        name = self.free_name(model.kind, model.view.metadata.namespace, given["generateName"])
        self.version += 1
        uid, version = self._new_uid(), str(self.version)
        meta = {**given, "name": name, "uid": uid, "resourceVersion": version}
        typed = replace(model.view.metadata, name=name, uid=uid, resource_version=version)
        view = replace(model.view, metadata=typed)
        self._store(None, Stored(model.kind, {**model.body, "metadata": meta}, view, model.rank))

    def update(self, old: Stored[T], body: Json, rank: int | None = None) -> Stored[T]:
        """Replace the whole object. Raises `BadValue`."""
        body = self._defaulted(old.kind, body)
        if body == old.body and rank is None:
            return old
        self.version += 1
        meta = {**body["metadata"], "resourceVersion": str(self.version)}
        if without(body, _NOT_SPEC) != without(old.body, _NOT_SPEC):
            meta["generation"] = old.view.metadata.generation + 1
        body = {**body, "metadata": meta}
        new = Stored(old.kind, body, decoded(old.kind, body), old.rank if rank is None else rank)
        self._store(old, new)
        is_due = "deletionTimestamp" in meta and not meta.get("deletionGracePeriodSeconds")
        if is_due and old.view.metadata.finalizers and not meta.get("finalizers"):
            self.remove(new)
        return new

    def patch(self, old: Stored[T], patch: Json) -> Stored[T]:
        """Merge-patch any part of the object, status included."""
        return self.update(old, merged(old.body, patch))

    def set_status(self, old: Stored[Any], status: Json) -> Stored[Any]:
        """A quick `update` of the status alone, which needs no defaults. Raises `BadValue`."""
        if status == old.body.get("status"):
            return old
        try:
            typed = from_dict(type(old.view.status), status)
        except BadValue as error:
            raise error.under("status") from None
        return self.amend(old, {**old.body, "status": status}, replace(old.view, status=typed))

    def set_pod_status(self, old: Stored[Pod], status: Json, typed: PodStatus) -> Stored[Pod]:
        return self.amend(old, {**old.body, "status": status}, replace(old.view, status=typed))

    def amend(self, old: Stored[T], body: Json, view: T) -> Stored[T]:
        """A quick `update`, for a caller that has changed a new body and the view alike."""
        self.version += 1
        version = str(self.version)
        body["metadata"] = {**body["metadata"], "resourceVersion": version}
        view = replace(view, metadata=replace(view.metadata, resource_version=version))
        new, shelf = Stored(old.kind, body, view, old.rank), self._shelves[old.kind]
        shelf.by_name[view.metadata.namespace, view.metadata.name] = new
        self._tell(shelf, old, new)
        return new

    def delete(self, old: Stored[Any], grace_seconds: int | None = None) -> None:
        """Delete an object, once its finalizers and a placed pod's grace period allow."""
        view, meta = old.view, old.view.metadata
        if not (isinstance(view, Pod) and view.spec.node_name and not view.is_finished):
            grace_seconds = 0
        elif grace_seconds is None:
            grace_seconds = view.spec.termination_grace_period_seconds
        grace_seconds = max(0, grace_seconds)
        if not grace_seconds and not meta.finalizers:
            self.remove(old)
            return
        end = self.clock.now + grace_seconds
        if meta.deletion_timestamp is not None:
            if grace_seconds and seconds_of(meta.deletion_timestamp) <= end:
                return
            end = min(end, seconds_of(meta.deletion_timestamp))
        mark = {"deletionTimestamp": format_time(end), "deletionGracePeriodSeconds": grace_seconds}
        self.patch(old, {"metadata": mark})

    def evict(self, pod: Stored[Pod], grace_seconds: int | None = None, why: str = "") -> None:
        """Delete a pod against its owner's wish. `why` is the reason of its DisruptionTarget."""
        if why and not pod.view.is_leaving and not pod.view.is_finished:
            status = disrupted(pod.body["status"], why, self.clock.now)
            view = replace(pod.view, status=from_dict(PodStatus, status))
            pod = Stored(pod.kind, {**pod.body, "status": status}, view, pod.rank)
        self.delete(pod, grace_seconds)
        if not pod.view.is_leaving and not pod.view.is_finished:
            for listener in self.eviction_listeners:
                listener(pod)

    def remove(self, old: Stored[Any]) -> None:
        """Drop an object at once, whatever its finalizers."""
        self.version += 1
        shelf, meta = self._shelves[old.kind], old.view.metadata
        del shelf.by_name[meta.namespace, meta.name]
        self._tell(shelf, old, None)

    def forget(self, old: Stored[Any]) -> None:
        """Drop an object that is mere history. This is no deletion, so no controller acts on it."""
        meta = old.view.metadata
        del self._shelves[old.kind].by_name[meta.namespace, meta.name]
        for listener in self.forget_listeners:
            listener(old)

    def free_name(self, kind: Kind, namespace: str, prefix: str) -> str:
        """What `generateName` gives: it looks random, and is the same in every run."""
        taken = self.shelf(kind).by_name
        while True:
            self._names_made += 1
            name = prefix[:_LONGEST_PREFIX] + letters_of(b"%d" % self._names_made, 5)
            if (namespace, name) not in taken:
                return name

    @staticmethod
    def located(kind: Kind, meta: Json) -> Json:
        """A copy of the metadata, in the namespace that kubectl would send it to."""
        meta = dict(meta)
        if kind.namespaced:
            meta["namespace"] = meta.get("namespace") or "default"
        elif kind.plural:
            meta.pop("namespace", None)
        return meta

    def _new_uid(self) -> str:
        uid = f"00000000-0000-4000-8000-{self.version:012x}"
        if uid in self.given_uids:
            self.version += 1
            return self._new_uid()
        return uid

    def _defaulted(self, kind: Kind, body: Json) -> Json:
        default = DEFAULTS.get(kind)
        try:
            return default(body, self) if default else body
        except (AttributeError, LookupError, TypeError, ValueError):
            # Decoding first would cost every pod twice. It is done now, to name the bad field.
            decoded(kind, body)
            raise

    def _store(self, old: Stored[T] | None, new: Stored[T]) -> None:
        shelf, meta = self.shelf(new.kind), new.view.metadata
        shelf.by_name[meta.namespace, meta.name] = new
        if old is None and isinstance(new.view, Pod):
            self.toleration_plugin.learn_from(new.view)
        self._tell(shelf, old, new)

    def _tell(self, shelf: Shelf[T], old: Stored[T] | None, new: Stored[T] | None) -> None:
        for listener in shelf.listeners:
            listener(old, new)
        for listener in self._listeners:
            listener(old, new)


def decoded(kind: Kind, body: Json) -> Any:
    """The typed view of a body. Raises `BadValue`."""
    type_ = type_named(body["apiVersion"], kind.name)
    if type_ is None and kind.is_operated:
        type_ = job_type(kind.group, kind.name, kind.plural, kind.versions)
    if type_ is None or not matters(kind, body["metadata"].get("name")):
        return from_dict(ApiObject, body)
    view = from_dict(type_, body)
    view.check()
    return view


def _with_typed_parts(body: Json, last: Stored[Any] | None) -> Json:
    """Put parts that are decoded already into a pod's body.

    What a replica shares with the pod before it is not decoded, or kept, a second time.
    """
    if last is None or body["spec"].get("containers") is not last.body["spec"].get("containers"):
        return body
    parts = {section: dict(body[section]) for section in ("metadata", "spec", "status")}
    for section, field, attribute in _LISTS_OF_A_POD:
        if (given := parts[section].get(field)) and given is last.body[section].get(field):
            parts[section][field] = getattr(getattr(last.view, section), attribute)
    return body | parts


def letters_of(seed: bytes, count: int) -> str:
    """Letters of the kind that end Kubernetes' generated names."""
    digest = hashlib.blake2b(seed, digest_size=count).digest()
    return digest.translate(_LETTER_OF_BYTE).decode()
