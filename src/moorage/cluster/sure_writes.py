"""Tasks that see a write through, whatever becomes of its answer."""

import itertools
from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

from moorage.cluster.clock import Clock, backoff_seconds
from moorage.cluster.store import Store
from moorage.cluster.tasks import Running, Task, Tasks, Until
from moorage.kube.meta import ApiObject, Kind, Ref
from moorage.kube.pod import Pod
from moorage.kube.writes import (
    DONE,
    Bind,
    Delete,
    Evict,
    Outcome,
    Patch,
    Read,
    Result,
)


class PodEnd(Enum):
    """How the API server answered a request to end a pod."""

    ACCEPTED = "accepted"
    REFUSED = "refused"
    MISSING = "missing"
    """The pod was gone already, or its name has passed to another pod."""


class Ended(NamedTuple):
    """The answer to a request to end a pod, with the server's words for it."""

    answer: PodEnd
    message: str = ""


class SureWrites:
    """Finds out what became of writes in doubt.

    A write with no answer may still land until the server's timeout has passed. So the task waits
    for the watch to show the result, and failing that reads the object once the timeout is over.
    """

    def __init__(self, store: Store, clock: Clock, tasks: Tasks, doubt_seconds: float) -> None:
        self._doubt_seconds = doubt_seconds
        self._store = store
        self._clock = clock
        self._tasks = tasks
        self._watchers: dict[Kind, dict[tuple[str, str], dict[Running, None]]] = {}

    def send_until_known(
        self, write: Bind | Patch | Delete | Evict, has_landed: Callable[[Any], bool]
    ) -> Task[Outcome]:
        """Send the write once, and return an outcome that is never `IN_DOUBT`.

        `has_landed` judges the object, or `None` if that is gone. A write that turns out to be
        lost is `REFUSED`, and transient.
        """
        outcome: Outcome = yield write
        if outcome.result is not Result.IN_DOUBT:
            return outcome
        # The Eviction API answers 500 by itself for a pod under two budgets, and that is final.
        is_final = isinstance(write, Evict) and outcome.code == 500
        found = yield from self.outlast_doubt(write.target, has_landed, is_final=is_final)
        return DONE if has_landed(found) else Outcome(Result.REFUSED, outcome.message)

    def outlast_doubt(
        self, target: Ref, shows_result: Callable[[Any], bool], *, is_final: bool = False
    ) -> Task[ApiObject | None]:
        """Return the object, or `None` if it is gone, once no earlier write can change it.

        The wait ends early if the watch brings an object for which `shows_result` holds. With
        `is_final` the write cannot land any more, so the object is read at once.
        """
        clock, tries = self._clock, itertools.count(1)
        read_at = clock.now if is_final else clock.now + self._doubt_seconds
        while (found := self._store.find(target)) is not None and not shows_result(found):
            if clock.now < read_at:
                yield from self.await_change(target, read_at)
                continue
            outcome: Outcome = yield Read(target)
            if outcome.result in (Result.GONE, Result.CONFLICT):
                return None
            if outcome.result is Result.DONE:
                is_same = outcome.stored is None or target.uid in ("", outcome.stored.metadata.uid)
                return self._store.find(target) if is_same else None
            read_at = clock.now + backoff_seconds(next(tries), longest=10)
        return found

    def await_change(self, target: Ref, until: float) -> Task[None]:
        """Sleep until the object changes or goes, or until that time, or until woken."""
        running, name = self._tasks.current, (target.namespace, target.name)
        assert running is not None
        if (watchers := self._watchers.get(target.kind)) is None:
            watchers = self._watchers[target.kind] = {}
            self._store.table(target.kind).listen(self._on_change)
        watchers.setdefault(name, {})[running] = None
        try:
            yield Until(until)
        finally:
            del watchers[name][running]
            if not watchers[name]:
                del watchers[name]

    def end_pod(self, write: Delete | Evict) -> Task[Ended]:
        """Delete or evict a pod once, and return what is known to have come of that."""
        outcome = yield from self.send_until_known(write, _has_left)
        if outcome.result is Result.DONE:
            return Ended(PodEnd.ACCEPTED)
        is_refused = outcome.result is Result.REFUSED
        return Ended(PodEnd.REFUSED if is_refused else PodEnd.MISSING, outcome.message)

    def delete_until_gone(self, target: Ref) -> Task[None]:
        """Delete an object, and again with a backoff while that is refused or in doubt."""
        for failures in itertools.count(1):
            if self._store.find(target) is None:
                return
            outcome: Outcome = yield Delete(target)
            if outcome.result not in (Result.REFUSED, Result.IN_DOUBT):
                return
            yield Until(self._clock.now + backoff_seconds(failures))

    def _on_change(self, old: ApiObject | None, _: ApiObject | None) -> None:
        if old is not None and (watchers := self._watchers[old.KIND]):
            for running in watchers.get((old.metadata.namespace, old.metadata.name), ()):
                running.wake()


def _has_left(pod: Pod | None) -> bool:
    return pod is None or pod.is_leaving
