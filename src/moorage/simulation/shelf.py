"""Objects as the in-memory API server keeps them."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import msgspec

from moorage.kube.meta import ApiObject, Json, Kind, Ref

T = TypeVar("T", bound=ApiObject)


class Stored(msgspec.Struct, Generic[T], frozen=True, gc=False, eq=False):
    """One version of an object. Versions and objects share parts, so never change `body`."""

    kind: Kind
    body: Json
    view: T
    """`body` as the engine's type. Of a kind that it does not read, only the metadata."""
    rank: int
    """Its place in the input, or that of the object that it was made for."""

    @property
    def ref(self) -> Ref:
        meta = self.view.metadata
        return tuple.__new__(Ref, (self.kind, meta.namespace, meta.name, meta.uid))


def owner_reference(owner: Stored[Any]) -> Json:
    """Return the entry of `ownerReferences` that makes this object another's controller."""
    return {
        "apiVersion": owner.view.api_version,
        "kind": owner.kind.name,
        "name": owner.view.metadata.name,
        "uid": owner.view.metadata.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


Listener = Callable[[Stored[T] | None, Stored[T] | None], object]
"""Called with the old and the new version; `None` means added or deleted. It must not write."""


class Shelf(Generic[T]):
    """The objects of one kind, in order of arrival."""

    __slots__ = ("by_name", "listeners")

    def __init__(self) -> None:
        self.by_name: dict[tuple[str, str], Stored[T]] = {}
        self.listeners: list[Listener[T]] = []

    def __iter__(self) -> Iterator[Stored[T]]:
        return iter(self.by_name.values())

    def __len__(self) -> int:
        return len(self.by_name)

    def get(self, name: str, namespace: str = "") -> Stored[T] | None:
        return self.by_name.get((namespace, name))

    def listen(self, listener: Listener[T]) -> None:
        self.listeners.append(listener)
