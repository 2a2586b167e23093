"""Keeps parts of objects, such as their status, as the engine wants them."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, TypeVar

import msgspec

from moorage.cluster.clock import Clock, Timer, backoff_seconds
from moorage.cluster.faults import OnFault
from moorage.cluster.outbox import Outbox
from moorage.cluster.store import Store
from moorage.cluster.tasks import Future
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.writes import Outcome, Patch, Read, Result

T = TypeVar("T", bound=ApiObject)

_log = logging.getLogger("moorage")

_MOST_FLUSHED = 2048
"""Objects in one step. A wide gang's turn has something to say on each of its members."""


class _Update(msgspec.Struct):
    """One wanted change to an object, and who waits for that to be written."""

    patch: Callable[[Any], Json | None]
    subresource: Literal["", "status"]
    written: list[Future[bool]]
    goes_last: bool = False

    def settle(self, *, is_written: bool) -> None:
        for future in self.written:
            future.settle(is_written)


class _Pending(msgspec.Struct):
    """One object's unwritten updates. They go one at a time, as each changes its version."""

    target: Ref
    updates: dict[str, _Update] = msgspec.field(default_factory=dict)
    failures: int = 0
    doubted_version: str | None = None
    """While the object has this version, a patch in doubt may still land."""
    doubted_until: float = 0.0
    timer: Timer | None = None
    """Set while it waits only for that doubt to pass."""


class Publisher:
    """Patches objects, and retries until each is as the engine wants.

    Each patch is worked out from the newest object at the last moment, and carries its version. So
    writes coalesce, none is stale, and a failed one is simply worked out again.
    """

    def __init__(
        self, store: Store, outbox: Outbox, clock: Clock, on_fault: OnFault, doubt_seconds: float
    ) -> None:
        self._doubt_seconds = doubt_seconds
        self._on_fault = on_fault
        self._store = store
        self._outbox = outbox
        self._clock = clock
        self._pending: dict[Ref, _Pending] = {}
        self._due: list[_Pending] = []

    @property
    def is_busy(self) -> bool:
        return bool(self._due)

    def publish(
        self,
        target: T,
        patch: Callable[[T], Json | None],
        *,
        subresource: Literal["", "status"] = "status",
        topic: str = "",
        goes_last: bool = False,
    ) -> None:
        """Write what `patch` returns for the object; `None` means that it is right already.

        It replaces an unsent update on the same topic and subresource. A built-in kind's status
        has its `conditions` merged by type; a custom resource's patch must give the whole list.
        With `goes_last`, it waits until the object's other updates are written.
        """
        ref = target.ref
        pending = self._pending.get(ref)
        if pending is None:
            pending = self._pending[ref] = _Pending(ref)
            self._due.append(pending)
        elif pending.timer is not None:
            pending.timer.cancel()
            pending.timer = None
            self._due.append(pending)
        key = f"{subresource}/{topic}"
        earlier = pending.updates.get(key)
        written = earlier.written if earlier else []
        pending.updates[key] = _Update(patch, subresource, written, goes_last)

    def written(
        self,
        target: T,
        patch: Callable[[T], Json | None],
        *,
        subresource: Literal["", "status"] = "status",
        topic: str = "",
    ) -> Future[bool]:
        """Like `publish`, with a future for a task to wait on.

        The future is true once the object is known to be right by this patch or by a later one
        on its topic, and false if the object is deleted first.
        """
        self.publish(target, patch, subresource=subresource, topic=topic)
        future: Future[bool] = Future()
        self._pending[target.ref].updates[f"{subresource}/{topic}"].written.append(future)
        return future

    def flush(self) -> None:
        if not self._due:
            return
        due, self._due = self._due[:_MOST_FLUSHED], self._due[_MOST_FLUSHED:]
        for pending in due:
            self._send_next(pending)

    def _send_next(self, pending: _Pending) -> None:
        unsure: dict[str, _Update] = {}
        while pending.updates and (current := self._store.find(pending.target)) is not None:
            key = next(iter(pending.updates))
            if pending.updates[key].goes_last:
                key = next((k for k, each in pending.updates.items() if not each.goes_last), key)
            update = pending.updates.pop(key)
            try:
                body, version = update.patch(current), current.metadata.resource_version
            except Exception as error:
                # The update is dropped, and with it whatever waited for this record.
                self._on_fault(f"update {current.KIND.name} {pending.target}", error)
                update.settle(is_written=False)
                continue
            if body is None:
                if version == pending.doubted_version:
                    unsure[key] = update
                else:
                    update.settle(is_written=True)
                continue
            pending.updates |= unsure
            strategic = update.subresource == "status" and not current.KIND.custom
            write = Patch(pending.target, body, update.subresource, version, strategic)
            self._outbox.send(write, partial(self._settle, pending, key, update, version))
            return
        if unsure:
            pending.updates = unsure
            pending.timer = self._clock.at(
                pending.doubted_until, partial(self._look_again, pending)
            )
        else:
            del self._pending[pending.target]
            for update in pending.updates.values():
                update.settle(is_written=False)

    def _look_again(self, pending: _Pending) -> None:
        def settle(outcome: Outcome) -> None:
            if outcome.result in (Result.DONE, Result.GONE):
                pending.doubted_version = None
            pending.doubted_until = self._clock.now + self._doubt_seconds
            self._due.append(pending)

        pending.timer = None
        self._outbox.send(Read(pending.target), settle)

    def _settle(
        self, pending: _Pending, key: str, update: _Update, version: str, outcome: Outcome
    ) -> None:
        if outcome.result is Result.DONE:
            pending.failures = 0
            update.settle(is_written=True)
            self._due.append(pending)
            return
        if outcome.result is Result.IN_DOUBT:
            pending.doubted_version = version
            pending.doubted_until = self._clock.now + self._doubt_seconds
        newer = pending.updates.pop(key, None)
        if newer is not None:
            newer.written[:0] = update.written
        pending.updates = {key: newer or update, **pending.updates}
        pending.failures += 1
        if outcome.result is Result.REFUSED and pending.failures == 1:
            name = pending.target.kind.name
            _log.warning(
                "cannot update %s %s, will retry: %s", name, pending.target, outcome.message
            )
        if outcome.result is Result.CONFLICT and pending.failures <= 3:
            self._outbox.send(Read(pending.target), lambda _: self._due.append(pending))
        else:
            self._clock.after(backoff_seconds(pending.failures), lambda: self._due.append(pending))
