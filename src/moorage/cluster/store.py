"""The newest known state of every object."""

from collections.abc import Callable, Iterator, Sized
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from moorage.cluster.faults import OnFault, raise_fault
from moorage.kube.meta import ApiObject, Kind, Ref

T = TypeVar("T", bound=ApiObject)

Listener = Callable[[T | None, T | None], None]
"""Called with the old and the new object. Both have one UID; `None` means added or deleted."""


class Table(Generic[T]):
    """The objects of one kind, in order of arrival."""

    def __init__(self, on_fault: OnFault) -> None:
        self._on_fault = on_fault
        self._objects: dict[tuple[str, str], T] = {}
        self._listeners: list[tuple[object, Listener[T]]] = []
        """Each is called only while what stands before it is true."""

    def __iter__(self) -> Iterator[T]:
        return iter(self._objects.values())

    def __len__(self) -> int:
        return len(self._objects)

    def get(self, name: str, namespace: str = "") -> T | None:
        return self._objects.get((namespace, name))

    def find(self, ref: Ref) -> T | None:
        """Return the object with the reference's UID, and never a later one of the same name."""
        found = self._objects.get((ref.namespace, ref.name))
        return found if found is not None and ref.uid in ("", found.metadata.uid) else None

    def controller_of(self, child: ApiObject) -> T | None:
        """Return the object that controls another, and never one that only has the same name."""
        if (owner := child.metadata.controller) is None:
            return None
        found = self._objects.get((child.metadata.namespace, owner.name))
        if found is None or found.KIND.name != owner.kind:
            return None
        return found if owner.uid in ("", found.metadata.uid) else None

    def has(self, one: T) -> bool:
        """Tell whether this object is still there, in whatever version."""
        meta = one.metadata
        found = self._objects.get((meta.namespace, meta.name))
        return found is not None and found.metadata.uid == meta.uid

    def listen(self, listener: Listener[T]) -> None:
        """Call the listener on every change, after the listeners that were added before."""
        self._listeners.append((True, listener))

    def listen_while(self, work: Sized, listener: Listener[T]) -> None:
        """Like `listen`, but call the listener only while `work` is not empty.

        Most parts have nothing under way most of the time, and then cost a change next to nothing.
        """
        self._listeners.append((work, listener))

    def put(self, new: T) -> None:
        key = (new.metadata.namespace, new.metadata.name)
        old = self._objects.get(key)
        if old is not None and old.metadata.uid != new.metadata.uid:
            self.drop(old)
            old = None
        if new.fault and old is not None:
            # What it said when it last parsed still holds for the work that runs by it.
            new = replace(new, spec=getattr(old, "spec", None))
        self._objects[key] = new
        self._tell(new, old, new)

    def drop(self, old: T) -> None:
        del self._objects[old.metadata.namespace, old.metadata.name]
        self._tell(old, old, None)

    def _tell(self, about: T, old: T | None, new: T | None) -> None:
        for work, listener in self._listeners:
            try:
                if work:
                    listener(old, new)
            except Exception as error:
                self._on_fault(f"take in {about.KIND.name} {about.ref}", error)


class _Tables(dict[Kind, Table[Any]]):
    """Makes each kind's table when it is first asked for."""

    def __init__(self, on_fault: OnFault) -> None:
        self._on_fault = on_fault

    def __missing__(self, kind: Kind) -> Table[Any]:
        table = self[kind] = Table(self._on_fault)
        return table


class Store:
    """Takes objects from the watch and from the answers to our own writes, in either order."""

    def __init__(self, on_fault: OnFault = raise_fault) -> None:
        self.fault_listeners: list[Callable[[ApiObject], None]] = []
        """Hear of each version of an object that does not parse."""
        self._tables = _Tables(on_fault)
        # Objects known from an answer whose echo has not come yet, as that answer had them.
        self._ahead: dict[tuple[Kind, str, str], ApiObject] = {}

    def __getitem__(self, type_: type[T]) -> Table[T]:
        return self._tables[type_.KIND]

    def find(self, ref: Ref) -> ApiObject | None:
        found: ApiObject | None = self._tables[ref.kind].find(ref)
        return found

    def observe(self, seen: ApiObject) -> None:
        """Take an object from the watch, unless an answer has told us something newer."""
        if self._ahead:
            key = (seen.KIND, seen.metadata.namespace, seen.metadata.name)
            if (answered := self._ahead.get(key)) is not None:
                is_echo = seen.metadata.resource_version == answered.metadata.resource_version
                if not is_echo and _version(seen) < _version(answered):
                    return
                del self._ahead[key]
                if is_echo and seen.metadata.resource_version and not seen.fault:
                    return
        if seen.fault:
            for listener in self.fault_listeners:
                listener(seen)
            if not seen.KIND.keeps_stand_in:
                return
        self._tables[seen.KIND].put(seen)

    def learn(self, answered: ApiObject, *, created: bool = False) -> None:
        """Take an object from an answer, unless the watch has told us something newer."""
        table, meta = self._tables[answered.KIND], answered.metadata
        known = table.get(meta.name, meta.namespace)
        if known is not None and _version(known) >= _version(answered):
            return
        if created or (known is not None and known.metadata.uid == meta.uid):
            self._ahead[answered.KIND, meta.namespace, meta.name] = answered
            table.put(answered)

    def forget(self, ref: Ref) -> None:
        table = self.table(ref.kind)
        if (known := table.find(ref)) is not None:
            self._ahead.pop((ref.kind, ref.namespace, ref.name), None)
            table.drop(known)

    def table(self, kind: Kind) -> Table[Any]:
        return self._tables[kind]


def _version(of: ApiObject) -> int:
    """Return the resource version as a number, which within one kind only grows."""
    version = of.metadata.resource_version
    return int(version) if version.isdecimal() else 0
