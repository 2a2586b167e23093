"""Work that an actor does later in the same moment, once the change that caused it is whole."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

from moorage.kube.meta import Kind
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

T = TypeVar("T", bound=Hashable)


class Chores(Generic[T]):
    """Collects what an actor has to do, and hands it all to `work` later in the same moment.

    Each item is handed over once. Unlike the engine's queues, which a stage drains in its turn,
    this one sets its own timer.
    """

    def __init__(self, server: ApiServer, work: Callable[[list[T]], object]) -> None:
        self._clock = server.clock
        self._work = work
        self._items: dict[T, None] = {}

    def add(self, item: T) -> None:
        if not self._items:
            self._clock.after(0, self._drain)
        self._items[item] = None

    def discard(self, item: T) -> None:
        self._items.pop(item, None)

    def _drain(self) -> None:
        items, self._items = list(self._items), {}
        self._work(items)


class Reconciler:
    """Calls `reconcile` with the newest version of each object that changed or was woken."""

    def __init__(
        self, server: ApiServer, kind: Kind, reconcile: Callable[[Stored[Any]], object]
    ) -> None:
        self._server = server
        self._shelf = server.shelf(kind)
        self._reconcile = reconcile
        self._queue = Chores(server, self._work)
        self._shelf.listen(self._on_change)

    def wake(self, namespace: str, name: str) -> None:
        self._queue.add((namespace, name))

    def rest(self, namespace: str, name: str) -> None:
        """Take back the wakes so far."""
        self._queue.discard((namespace, name))

    def _on_change(self, _: Stored[Any] | None, new: Stored[Any] | None) -> None:
        if new is not None:
            self.wake(new.view.metadata.namespace, new.view.metadata.name)

    def _work(self, names: list[tuple[str, str]]) -> None:
        for name in names:
            found = self._shelf.by_name.get(name)
            if found is not None and not is_frozen(self._server, found):
                self._reconcile(found)


def is_frozen(server: ApiServer, stored: Stored[Any]) -> bool:
    return int(stored.view.metadata.resource_version) <= server.frozen_up_to
