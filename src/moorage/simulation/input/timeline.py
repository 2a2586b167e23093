"""Plays the input: objects arrive, are updated and are deleted when their annotations say."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from moorage.kube.device_claims import ResourceClaim
from moorage.kube.errors import BadValue
from moorage.kube.meta import Json, Kind, Ref
from moorage.kube.pod import Pod
from moorage.kube.pod_group import KubernetesWorkload
from moorage.simulation.annotations import ARRIVES_AFTER, DELETED_AFTER, seconds_in
from moorage.simulation.defaults import READ_BY_DEFAULTS
from moorage.simulation.input.scenario import Entry
from moorage.simulation.merging import dig, without
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_EDITABLE = ("labels", "annotations")


class InputPlayer:
    """Creates, updates and deletes the input's objects on the server, each at its time."""

    def __init__(self, server: ApiServer, entries: list[Entry]) -> None:
        self._server = server
        self._start = server.clock.now
        self._used_uids: set[str] = set()
        self._uids_known_to_dependents = _owner_uids(entries)
        moments: dict[float, list[Entry]] = {}
        for entry in entries:
            moments.setdefault(entry.arrives_after, []).append(entry)
        self._deletions: dict[float, list[Ref]] = {}
        for seconds, arrivals in moments.items():
            when = self._start + seconds
            server.clock.at(when, partial(self._arrive_together, when, arrivals), awaited=True)
        if any(entry.kind is Pod.KIND and entry.deleted_after for entry in entries):
            server[Pod].listen(self._schedule_deletion)

    def _arrive_together(self, when: float, entries: list[Entry]) -> None:
        # An object that arrives as its namesake is deleted is a new one.
        self._delete_due(when)
        entries.sort(key=lambda entry: entry.kind not in READ_BY_DEFAULTS)
        for entry in entries:
            try:
                stored = self._arrive(entry)
            except BadValue as fault:
                raise entry.document.error(fault) from None
            if entry.deleted_after is not None:
                self._delete_at(stored.ref, max(when, self._start + entry.deleted_after))
        self._delete_due(when)

    def _arrive(self, entry: Entry) -> Stored[Any]:
        body, kind, server = entry.document.body, entry.kind, self._server
        meta = server.located(kind, body["metadata"])
        if ARRIVES_AFTER in meta.get("annotations", ()):
            # It has arrived. Were the output read again, it must not be late a second time.
            meta["annotations"] = without(meta["annotations"], (ARRIVES_AFTER,))
            if not meta["annotations"]:
                del meta["annotations"]
        old = server.shelf(kind).get(meta.get("name", ""), meta.get("namespace", ""))
        if old is not None:
            rank = entry.rank if old.rank < 0 else None
            return server.update(old, self._updated(old, body, meta), rank)
        if "uid" in meta or self._uids_known_to_dependents:
            self._settle_uid(kind, meta)
        return server.create({**body, "metadata": meta}, entry.rank)

    def _settle_uid(self, kind: Kind, meta: Json) -> None:
        key = (kind.name, meta.get("namespace", "default"), meta.get("name", ""))
        # Owners are known by the kind's name alone, and the Workloads that own are Kueue's.
        known = None if kind is KubernetesWorkload.KIND else self._uids_known_to_dependents.get(key)
        uid = meta.pop("uid", "") or known
        # A manifest that was copied and renamed still has the original's UID.
        if uid and uid not in self._used_uids:
            self._used_uids.add(uid)
            meta["uid"] = uid

    def _updated(self, old: Stored[Any], body: Json, given: Json) -> Json:
        meta = without(old.body["metadata"], _EDITABLE)
        meta |= {field: given[field] for field in _EDITABLE if field in given}
        new = {**body, "metadata": meta}
        if not body.get("status") and "status" in old.body:
            new["status"] = old.body["status"]
        if old.kind is Pod.KIND:
            # Without its version it goes through admission again, as the first manifest did.
            del meta["resourceVersion"]
            self._keep_placement(old, new)
        return new

    def _keep_placement(self, old: Stored[Pod], new: Json) -> None:
        """Carry a pod's placement over to its new version.

        No update takes a pod off its node or its devices.
        """
        if old.view.spec.node_name and isinstance(new.get("spec", {}), dict):
            new["spec"] = {**new.get("spec", {}), "nodeName": old.view.spec.node_name}
        annotations = old.view.metadata.annotations
        if kept := sorted(self._server.placing_annotations.intersection(annotations)):
            given = new["metadata"].get("annotations", {})
            new["metadata"]["annotations"] = {key: annotations[key] for key in kept} | given

    def _schedule_deletion(self, old: Stored[Pod] | None, new: Stored[Pod] | None) -> None:
        """Set the time at which a new pod is to be deleted.

        A replacement has the annotations of the evicted pod, and so its fate.
        """
        if old is None and new is not None:
            seconds = seconds_in(new.view.metadata.annotations, DELETED_AFTER)
            if seconds is not None and self._start + seconds > self._server.clock.now:
                self._delete_at(new.ref, self._start + seconds)

    def _delete_at(self, ref: Ref, when: float) -> None:
        if when not in self._deletions:
            self._server.clock.at(when, partial(self._delete_due, when), awaited=True)
        self._deletions.setdefault(when, []).append(ref)

    def _delete_due(self, when: float) -> None:
        for ref in self._deletions.pop(when, ()):
            if (found := self._server.find(ref)) is not None:
                self._server.remove(found)


def _owner_uids(entries: Iterable[Entry]) -> dict[tuple[str, str, str], str]:
    """Collect the UIDs by which dependents name their owners.

    An owner written without a UID gets the one by which its dependents know it.
    """
    uids = {}
    for entry in entries:
        meta = entry.document.body["metadata"]
        owners = meta.get("ownerReferences")
        owners = owners if type(owners) is list else []
        if entry.kind is ResourceClaim.KIND:
            owners = owners + _consumers_as_owners(entry.document.body)
        for owner in owners:
            if type(owner) is not dict:
                continue
            kind, name, uid = owner.get("kind"), owner.get("name"), owner.get("uid")
            if type(kind) is type(name) is type(uid) is str:
                uids[kind, meta.get("namespace") or "default", name] = uid
    return uids


def _consumers_as_owners(claim: Json) -> list[Json]:
    listed = dig(claim, "status", "reservedFor")
    consumers = listed if type(listed) is list else ()
    return [each | {"kind": "Pod"} for each in consumers if dig(each, "resource") == "pods"]
