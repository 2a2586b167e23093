"""Runs procedures that take several writes, so that each can be written straight through.

A task is a generator. It yields what it waits for, and is resumed with the answer:

    outcome = yield Delete(ref)          # one write, for its Outcome
    outcomes = yield [first, second]     # several at once, for a list of them
    yield Until(clock.now + 10)          # a time, or `Running.wake` if that comes first
    value = yield from future            # something that other code will settle

A task goes on at once when a write is answered or its time comes. One that is woken, or whose
future is settled, goes on at the start of the next step, so listeners may do both.
"""

import math
from collections.abc import Callable, Generator, Iterable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from moorage.cluster.clock import Clock, Timer
from moorage.cluster.faults import OnFault
from moorage.cluster.outbox import Outbox
from moorage.cluster.work import WorkQueue
from moorage.kube.writes import Outcome, Write

T = TypeVar("T")


class Until(NamedTuple):
    """A task's sleep. With no time, the sleep lasts until the task is woken."""

    when: float = math.inf
    awaited: bool = False
    """As for `Clock.at`."""


class Future(Generic[T]):
    """A value that is not known yet, for which tasks wait with `yield from`."""

    __slots__ = ("_sleepers", "_value", "is_settled")

    _value: T

    def __init__(self) -> None:
        self.is_settled = False
        self._sleepers: list[Running] = []

    def __iter__(self) -> "Task[T]":
        while not self.is_settled:
            yield self
        return self._value

    def settle(self, value: T) -> None:
        """Give the future its value, unless it has one already."""
        if not self.is_settled:
            self.is_settled, self._value = True, value
            sleepers, self._sleepers = self._sleepers, []
            for running in sleepers:
                running.wake()


Task = Generator[Write | list[Write] | Until | Future[Any], Any, T]


def all_true(futures: Iterable[Future[bool]]) -> Task[bool]:
    """Wait for all the futures, or until one is false. All are made before the first wait."""
    for future in list(futures):
        if not (yield from future):
            return False
    return True


class Running:
    """One task that has been started, and the means to wake or cancel it."""

    __slots__ = ("_about", "_doing", "_is_asleep", "_on_error", "_task", "_tasks", "_timer")

    def __init__(
        self,
        tasks: "Tasks",
        task: Task[Any],
        doing: str,
        about: object,
        on_error: Callable[[Exception], object] | None,
    ) -> None:
        self._tasks = tasks
        self._task: Task[Any] | None = task
        self._doing = doing
        self._about = about
        self._on_error = on_error
        self._is_asleep = False
        self._timer: Timer | None = None

    @property
    def is_over(self) -> bool:
        return self._task is None

    def wake(self) -> None:
        """End the task's sleep in the next step. A task that waits for a write is not affected,
        so a task looks at what it waits for before each sleep."""
        if self._is_asleep:
            self._tasks._woken.add(self)

    def resume(self) -> None:
        """Like `wake`, but the task goes on at once. It is for a stage whose tasks make decisions,
        and so must run in its turn."""
        if self._is_asleep:
            self._resume()

    def cancel(self) -> None:
        """Never resume the task again. A write that it has sent may still land."""
        self._task = self._on_error = None
        self._end_sleep()

    def _end_sleep(self) -> None:
        if self._is_asleep:
            self._is_asleep = False
            self._tasks._woken.discard(self)
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None

    def _resume(self, answer: object = None) -> None:
        if (task := self._task) is None:
            return
        if self._is_asleep:
            self._end_sleep()
        tasks = self._tasks
        outer, tasks.current, on_error = tasks.current, self, self._on_error
        try:
            wait = task.send(answer)
        except StopIteration:
            # Its owner keeps the task, and `on_error` the owner, so neither would be freed.
            self._task = self._on_error = None
        except Exception as error:
            self._task = None
            tasks._on_fault(f"{self._doing} {self._about}".rstrip(), error)
            if on_error is not None:
                on_error(error)
        else:
            if self._task is not None:
                self._await(wait)
        finally:
            tasks.current = outer

    def _await(self, wait: Write | list[Write] | Until | Future[Any]) -> None:
        tasks = self._tasks
        if isinstance(wait, Until):
            self._is_asleep = True
            if wait.when < math.inf:
                self._timer = tasks._clock.at(wait.when, self._resume, awaited=wait.awaited)
        elif isinstance(wait, Future):
            self._is_asleep = True
            wait._sleepers.append(self)
        elif not isinstance(wait, list):
            tasks._outbox.send(wait, self._resume)
        elif not wait:
            self._resume([])
        else:
            outcomes: dict[int, Outcome] = {}
            for index, write in enumerate(wait):
                tasks._outbox.send(write, partial(self._collect, outcomes, len(wait), index))

    def _collect(self, outcomes: dict[int, Outcome], due: int, index: int, one: Outcome) -> None:
        outcomes[index] = one
        if len(outcomes) == due:
            self._resume([outcomes[each] for each in range(due)])


class Tasks:
    """Starts tasks, and resumes those that were woken."""

    def __init__(self, clock: Clock, outbox: Outbox, on_fault: OnFault) -> None:
        self._clock = clock
        self._outbox = outbox
        self._on_fault = on_fault
        self._woken: WorkQueue[Running] = WorkQueue(clock)
        self.current: Running | None = None
        """The task whose code is running just now."""

    @property
    def is_busy(self) -> bool:
        return bool(self._woken)

    def start(
        self,
        task: Task[Any],
        *,
        doing: str,
        about: object = "",
        on_error: Callable[[Exception], object] | None = None,
    ) -> Running:
        """Run the task up to its first wait.

        If the task raises, the fault is reported with `doing` and `about`, such as "bind pod" and
        the pod's name, and then `on_error` may clean up.
        """
        running = Running(self, task, doing, about, on_error)
        running._resume()
        return running

    def step(self) -> None:
        for running in self._woken.take():
            running._resume()
