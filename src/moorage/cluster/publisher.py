"""Keeps parts of objects, such as their status, as the engine wants them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

from moorage.cluster.clock import Clock, backoff_seconds
from moorage.cluster.outbox import Outbox
from moorage.cluster.store import Store
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.writes import Outcome, Patch, Read, Result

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


class Publisher:
    """Each patch is worked out from the newest object at the last moment, and carries its
    version. So writes coalesce, none is stale, and a failed one is simply worked out again."""

    def __init__(self, store: Store, outbox: Outbox, clock: Clock) -> None:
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
        key = f"{subresource}/{topic}"
        earlier = desk.wishes.get(key)
        waiting = earlier.then if earlier else []
        desk.wishes[key] = _Wish(patch, subresource, [*waiting, then] if then else waiting)

    def flush(self) -> None:
        due, self._due = self._due, []
        for desk in due:
            self._send_next(desk)

    def _send_next(self, desk: _Desk) -> None:
        while desk.wishes and (current := self._store.find(desk.target)) is not None:
            key = next(iter(desk.wishes))
            wish = desk.wishes.pop(key)
            body = wish.patch(current)
            if body is None:
                _run_all(wish.then)
                continue
            strategic = wish.subresource == "status" and not current.KIND.custom
            version = current.metadata.resource_version
            write = Patch(desk.target, body, wish.subresource, version, strategic)
            self._outbox.send(write, partial(self._settle, desk, key, wish))
            return
        del self._desks[desk.target]

    def _settle(self, desk: _Desk, key: str, wish: _Wish, outcome: Outcome) -> None:
        if outcome.result is Result.DONE:
            desk.failures = 0
            _run_all(wish.then)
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


def _run_all(actions: list[Callable[[], object]]) -> None:
    for action in actions:
        action()
