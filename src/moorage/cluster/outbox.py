"""Writes on their way to the driver, and who waits for each outcome."""

from collections.abc import Callable

from moorage.cluster.store import Store
from moorage.kube.meta import Kind, Ref
from moorage.kube.writes import Create, Event, Outcome, Write

Then = Callable[[Outcome], object]


class Outbox:
    """Collects the engine's writes and Events for the driver, and hands each outcome back."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsent: list[Write] = []
        self._waiting: dict[Write, Then] = {}
        # An object may be deleted before the answer to its creation comes. It must stay deleted.
        self._deleted_during: dict[Kind, dict[Create, set[str]]] = {}

    def __len__(self) -> int:
        return len(self._unsent)

    def send(self, write: Write, then: Then | None = None) -> None:
        """Queue a write for the driver.

        `then` runs once the outcome is known and the store holds the object it returned.
        """
        self._unsent.append(write)
        if then is not None:
            self._waiting[write] = then
        if isinstance(write, Create):
            self._deleted_during.setdefault(write.kind, {})[write] = set()

    def tell(
        self, about: Ref, reason: str, message: str, *, action: str, source: str = "moorage"
    ) -> None:
        self._unsent.append(Event(about, "Normal", reason, message, action, source))

    def warn(
        self, about: Ref, reason: str, message: str, *, action: str, source: str = "moorage"
    ) -> None:
        self._unsent.append(Event(about, "Warning", reason, message, action, source))

    def drain(self) -> list[Write]:
        writes, self._unsent = self._unsent, []
        return writes

    def note_deletion(self, ref: Ref) -> None:
        for uids in self._deleted_during.get(ref.kind, {}).values():
            uids.add(ref.uid)

    def settle(self, write: Write, outcome: Outcome) -> None:
        created = isinstance(write, Create)
        deleted = self._deleted_during[write.kind].pop(write) if isinstance(write, Create) else ()
        if outcome.stored is not None and outcome.stored.metadata.uid not in deleted:
            self._store.learn(outcome.stored, created=created)
        if (then := self._waiting.pop(write, None)) is not None:
            then(outcome)
