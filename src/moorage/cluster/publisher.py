"""Keeps parts of objects, such as their status, as the engine wants them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from moorage.cluster.clock import Clock, Timer, backoff_seconds
from moorage.cluster.faults import OnFault
from moorage.cluster.outbox import Outbox
from moorage.cluster.store import Store
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.writes import DOUBT_SECONDS, Outcome, Patch, Read, Result

T = TypeVar("T", bound=ApiObject)

_log = logging.getLogger("moorage")


@dataclass(slots=True)
class _Wish:
    patch: Callable[[Any], Json | None]
    subresource: Literal["", "status"]
    then: list[Callable[[], object]]


@dataclass(slots=True)
class _Desk:
    """One object's wishes. They go one at a time, as each changes the object's version."""

    target: Ref
    wishes: dict[str, _Wish] = field(default_factory=dict)
    failures: int = 0
    doubted_version: str | None = None
    """While the object has this version, a patch in doubt may still land."""
    doubted_until: float = 0.0
    timer: Timer | None = None
    """Set while it waits only for that doubt to pass."""


class Publisher:
    """Each patch is worked out from the newest object at the last moment, and carries its
    version. So writes coalesce, none is stale, and a failed one is simply worked out again."""

    def __init__(self, store: Store, outbox: Outbox, clock: Clock, on_fault: OnFault) -> None:
        self._on_fault = on_fault
        self._store = store
        self._outbox = outbox
        self._clock = clock
        self._desks: dict[Ref, _Desk] = {}
        self._due: list[_Desk] = []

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
        then: Callable[[], object] | None = None,
    ) -> None:
        """Write what `patch` returns for the object; `None` means that it is right already.

        It replaces an unsent wish on the same topic and subresource. `then` runs once the object
        is known to be right, and never if the object is deleted first. A built-in kind's status
        has its `conditions` merged by type; a custom resource's patch must give the whole list.
        """
        ref = target.ref
        desk = self._desks.get(ref)
        if desk is None:
            desk = self._desks[ref] = _Desk(ref)
            self._due.append(desk)
        elif desk.timer is not None:
            desk.timer.cancel()
            desk.timer = None
            self._due.append(desk)
        key = f"{subresource}/{topic}"
        earlier = desk.wishes.get(key)
        waiting = earlier.then if earlier else []
        desk.wishes[key] = _Wish(patch, subresource, [*waiting, then] if then else waiting)

    def flush(self) -> None:
        due, self._due = self._due, []
        for desk in due:
            self._send_next(desk)

    def _send_next(self, desk: _Desk) -> None:
        unsure: dict[str, _Wish] = {}
        while desk.wishes and (current := self._store.find(desk.target)) is not None:
            key = next(iter(desk.wishes))
            wish = desk.wishes.pop(key)
            try:
                body, version = wish.patch(current), current.metadata.resource_version
            except Exception as error:
                # The wish is dropped, and with it whatever waited for this record.
                self._on_fault(f"update {current.KIND.name} {desk.target}", error)
                continue
            if body is None:
                if version == desk.doubted_version:
                    unsure[key] = wish
                else:
                    self._run_all(desk, wish)
                continue
            desk.wishes |= unsure
            strategic = wish.subresource == "status" and not current.KIND.custom
            write = Patch(desk.target, body, wish.subresource, version, strategic)
            self._outbox.send(write, partial(self._settle, desk, key, wish, version))
            return
        if unsure:
            desk.wishes = unsure
            desk.timer = self._clock.at(desk.doubted_until, partial(self._look_again, desk))
        else:
            del self._desks[desk.target]

    def _look_again(self, desk: _Desk) -> None:
        def settle(outcome: Outcome) -> None:
            if outcome.result in (Result.DONE, Result.GONE):
                desk.doubted_version = None
            desk.doubted_until = self._clock.now + DOUBT_SECONDS
            self._due.append(desk)

        desk.timer = None
        self._outbox.send(Read(desk.target), settle)

    def _settle(self, desk: _Desk, key: str, wish: _Wish, version: str, outcome: Outcome) -> None:
        if outcome.result is Result.IN_DOUBT:
            desk.doubted_version, desk.doubted_until = version, self._clock.now + DOUBT_SECONDS
        if outcome.result is Result.DONE:
            desk.failures = 0
            self._run_all(desk, wish)
            self._due.append(desk)
            return
        newer = desk.wishes.pop(key, None)
        if newer is not None:
            newer.then[:0] = wish.then
        desk.wishes = {key: newer or wish, **desk.wishes}
        desk.failures += 1
        if outcome.result is Result.REFUSED and desk.failures == 1:
            name = desk.target.kind.name
            _log.warning("cannot update %s %s, will retry: %s", name, desk.target, outcome.message)
        if outcome.result is Result.CONFLICT and desk.failures <= 3:
            self._outbox.send(Read(desk.target), lambda _: self._due.append(desk))
        else:
            self._clock.after(backoff_seconds(desk.failures), lambda: self._due.append(desk))

    def _run_all(self, desk: _Desk, wish: _Wish) -> None:
        for action in wish.then:
            try:
                action()
            except Exception as error:
                self._on_fault(f"act on {desk.target.kind.name} {desk.target}", error)
