"""Delete the objects whose owners have all been deleted. An unlisted owner has not."""

from typing import Any

from moorage.kube.meta import OwnerReference, Ref
from moorage.kube.node import Namespace
from moorage.simulation.actors.queue import Chores
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


class DependentCollector:
    """Plays the garbage collector, and tells others who owns what."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._dependents: dict[tuple[str, str], dict[Ref, None]] = {}
        # The UIDs of deleted owners, by kind, namespace and name.
        self._deleted: dict[tuple[str, str, str], set[str]] = {}
        self._suspects = Chores(server, self._collect)
        self._namespaces = Chores(server, self._empty)
        server.listen(self._on_change)
        server.forget_listeners.append(self._forget)

    def dependents_of(self, owner: Stored[Any]) -> list[Stored[Any]]:
        meta = owner.view.metadata
        if not (refs := self._dependents.get((owner.kind.name, meta.name))):
            return []
        found = (self._server.find(ref) for ref in refs if ref.namespace == meta.namespace)
        return [
            each
            for each in found
            if each and any(one.uid == meta.uid for one in each.view.metadata.owner_references)
        ]

    def is_deleted(self, owner: OwnerReference, namespace: str) -> bool:
        uids = self._deleted.get((owner.kind, namespace, owner.name))
        uids = uids or self._deleted.get((owner.kind, "", owner.name), set())
        return owner.uid in uids

    def _on_change(self, old: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if old and new and old.view.metadata.owner_references is new.view.metadata.owner_references:
            return
        before = old.view.metadata.owner_references if old else ()
        after = new.view.metadata.owner_references if new else ()
        if before is not after and before != after:
            self._refile(old or new, before, after)
        if old is None and new is not None and self._deleted:
            # A reference without a UID means whichever object has the name now.
            ref = new.ref
            self._deleted.get((ref.kind.name, ref.namespace, ref.name), set()).discard("")
        if new is None and old is not None:
            self._note_deletion(old.ref)

    def _forget(self, old: Stored[Any]) -> None:
        self._refile(old, old.view.metadata.owner_references, ())

    def _refile(
        self, of: Any, before: tuple[OwnerReference, ...], after: tuple[OwnerReference, ...]
    ) -> None:
        ref = of.ref
        for owner in before:
            siblings = self._dependents.get((owner.kind, owner.name), {})
            siblings.pop(ref, None)
            if not siblings:
                self._dependents.pop((owner.kind, owner.name), None)
        for owner in after:
            self._dependents.setdefault((owner.kind, owner.name), {})[ref] = None
            if self._deleted and self.is_deleted(owner, ref.namespace):
                self._suspects.add(ref)

    def _note_deletion(self, ref: Ref) -> None:
        self._deleted.setdefault((ref.kind.name, ref.namespace, ref.name), set()).update(
            (ref.uid, "")
        )
        for dependent in self._dependents.get((ref.kind.name, ref.name), ()):
            self._suspects.add(dependent)
        if ref.kind is Namespace.KIND:
            self._namespaces.add(ref.name)

    def _collect(self, refs: list[Ref]) -> None:
        for ref in refs:
            found = self._server.find(ref)
            owners = found.view.metadata.owner_references if found else ()
            if found and owners and all(self.is_deleted(each, ref.namespace) for each in owners):
                self._server.delete(found)

    def _empty(self, namespaces: list[str]) -> None:
        for each in [each for each in self._server if each.view.metadata.namespace in namespaces]:
            self._server.delete(each)
