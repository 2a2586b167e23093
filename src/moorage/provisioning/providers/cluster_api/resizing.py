"""Changes one group's `replicas`: by a difference, exactly once, and never at a busy node's cost.

Cluster API deletes whichever Machines it likes when `replicas` falls, except that marked ones go
first. So `replicas` never falls below the number of unmarked Machines.

Each change is a generator that yields a write and is sent its outcome, so that it reads in order.
"""

import itertools
from collections import deque
from collections.abc import Collection, Generator, Sequence
from functools import partial

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.node_groups import node_group
from moorage.kube.cluster_api import DELETE_MACHINE, Machine, MachinePool, Scalable
from moorage.kube.errors import BadValue
from moorage.kube.meta import Ref
from moorage.kube.writes import Outcome, Patch, Read, Result, Write
from moorage.provisioning.groups.provider import Resized, Then
from moorage.provisioning.providers.cluster_api.members import Members, key_of

_OUR_MARK = "moorage"
_QUICK_TRIES = 3
_GONE = "the group is no longer managed"

_Wait = list[Write] | float | None
"""Writes to send together, seconds to pause, or nothing: until the group next changes."""


class _Refused(Exception):
    """The change cannot be made, and `replicas` is as it was."""


class Resizer:
    def __init__(self, cluster: Cluster, members: Members, group: Ref) -> None:
        self._cluster = cluster
        self._members = members
        self._ref = group
        self._key = key_of(group)
        self._queue: deque[tuple[Generator[_Wait, list[Outcome], Resized], Then]] = deque()
        self._awaits_change = False
        if self._marked():
            self._enqueue(self._tidy(), lambda _: None)

    @property
    def is_busy(self) -> bool:
        return bool(self._queue)

    def grow(self, count: int, then: Then) -> None:
        self._enqueue(self._grow(count), then)

    def shrink(self, nodes: Sequence[str], unborn: int, then: Then) -> None:
        self._enqueue(self._shrink(nodes, unborn), then)

    def look_again(self) -> None:
        if self._awaits_change:
            self._awaits_change = False
            self._resume([])

    def abandon(self) -> None:
        queue, self._queue = self._queue, deque()
        for _, then in queue:
            then(Resized(problem=_GONE))

    def risk_in_removing(self, nodes: Collection[str]) -> str:
        """Why a lower `replicas` might cost another node, if it might."""
        staying = self._members.staying(self._key)
        if self._ref.kind is MachinePool.KIND and not self._members.machines(self._key):
            takes_all = all(name in nodes for name in staying)
            return "" if takes_all else "the pool has no Machines, so any of its nodes might go"
        for name, machine in staying.items():
            if machine is None and name in nodes:
                return f"node {name} has no Machine to mark"
            if (
                machine
                and machine.is_marked
                and not _is_marked_by_us(machine)
                and name not in nodes
            ):
                return f"someone else has marked Machine {machine.ref}, which would go first"
        return ""

    def _enqueue(self, change: Generator[_Wait, list[Outcome], Resized], then: Then) -> None:
        self._queue.append((change, then))
        if len(self._queue) == 1:
            self._resume(None)

    def _resume(self, outcomes: list[Outcome] | None) -> None:
        if not self._queue:
            return
        change, then = self._queue[0]
        try:
            wait = next(change) if outcomes is None else change.send(outcomes)
        except StopIteration as stop:
            then(stop.value)
            self._queue.popleft()
            self._resume(None)
            return
        if wait is None:
            self._awaits_change = True
        elif isinstance(wait, list):
            answers: dict[int, Outcome] = {}
            for index, write in enumerate(wait):
                self._cluster.outbox.send(write, partial(self._collect, answers, len(wait), index))
        else:
            self._cluster.clock.after(wait, partial(self._resume, []))

    def _collect(self, answers: dict[int, Outcome], due: int, index: int, outcome: Outcome) -> None:
        answers[index] = outcome
        if len(answers) == due:
            self._resume([answers[each] for each in range(due)])

    def _grow(self, count: int) -> Generator[_Wait, list[Outcome], Resized]:
        try:
            for attempt in itertools.count(1):
                source = self._source()
                size = _size(source) + count
                if size > _max_size(source):
                    raise _Refused("its size has changed, and would now pass the maximum")
                if (yield from self._scale(source, size, attempt)):
                    break
        except _Refused as refusal:
            return Resized(problem=str(refusal))
        return Resized(count)

    def _shrink(
        self, nodes: Sequence[str], unborn: int
    ) -> Generator[_Wait, list[Outcome], Resized]:
        change, problem = 0, ""
        try:
            change = yield from self._lower(nodes, unborn)
        except _Refused as refusal:
            problem = str(refusal)
        yield from self._tidy()
        # The nodes of a pool with no Machines go when they go: nothing shows it sooner.
        staying = self._members.staying(self._key)
        spared = tuple(name for name in nodes if name in staying and (staying[name] or not change))
        return Resized(change, spared, problem)

    def _lower(self, nodes: Sequence[str], unborn: int) -> Generator[_Wait, list[Outcome], int]:
        # After a restart, or a decrease by someone else, some of it may have been done already.
        marked = sum(map(_is_marked_by_us, self._members.machines(self._key)))
        count = len(nodes) + unborn - min(marked, max(0, self._surplus()))
        for attempt in itertools.count(1):
            source = self._source()
            size, doomed = self._choose(source, nodes, count)
            if unmarked := [each for each in doomed if not each.is_marked]:
                yield from self._mark(unmarked, attempt)
            elif size >= _size(source):
                break
            elif strays := [each for each in self._marked() if each not in doomed]:
                # One of them could go instead.
                yield from _pause(attempt)
                yield _unmarking(strays)
            elif (yield from self._scale(source, size, attempt)):
                return size - _size(source)
        return 0

    def _choose(
        self, source: Scalable, nodes: Sequence[str], count: int
    ) -> tuple[int, list[Machine]]:
        """The new size, and the Machines that it is to cost."""
        if risk := self.risk_in_removing(dict.fromkeys(nodes)):
            raise _Refused(risk)
        staying = self._members.staying(self._key)
        doomed = [machine for name in nodes if (machine := staying.get(name))]
        if not self._members.machines(self._key) and self._ref.kind is MachinePool.KIND:
            return max(0, _size(source) - count), []
        nodeless = self._members.without_node(self._key)
        unborn = [each for each in nodeless if not each.status.node_ref.name]
        unborn.sort(key=lambda each: (not each.is_marked, -each.metadata.created_at))
        machines = self._surplus() + _size(source)
        count -= sum(name not in staying for name in nodes)
        size = max(0, _size(source) - count, machines - len(doomed) - len(unborn))
        if machines - size < len(doomed):
            raise _Refused("it is still making Machines, and would make one fewer instead")
        return size, doomed + unborn[: machines - size - len(doomed)]

    def _mark(self, machines: list[Machine], attempt: int) -> Generator[_Wait, list[Outcome], None]:
        """The version guards against marking a Machine that has just got its node."""
        body = {"metadata": {"annotations": {DELETE_MACHINE: _OUR_MARK}}}
        outcomes = yield [
            Patch(each.ref, body, resource_version=each.metadata.resource_version)
            for each in machines
        ]
        for outcome in outcomes:
            if outcome.result is Result.REFUSED and not outcome.is_transient:
                raise _Refused(f"cannot mark a Machine: {outcome.message}")
        failed = zip(machines, outcomes, strict=True)
        if reads := [
            Read(each.ref) for each, outcome in failed if outcome.result is not Result.DONE
        ]:
            yield from _pause(attempt)
            yield list(reads)

    def _scale(
        self, source: Scalable, size: int, attempt: int
    ) -> Generator[_Wait, list[Outcome], bool]:
        """Whether it landed. If not, the group had changed, and the store now shows how."""
        version = source.metadata.resource_version
        is_doubted = False
        for failures in itertools.count(1):
            [outcome] = yield [Patch(self._ref, {"spec": {"replicas": size}}, "scale", version)]
            if not (outcome.is_transient or (is_doubted and outcome.result is Result.REFUSED)):
                break
            # With the same version, at most one of the copies can land.
            is_doubted |= outcome.result is Result.IN_DOUBT
            yield backoff_seconds(failures)
        if outcome.result in (Result.REFUSED, Result.GONE):
            raise _Refused(f"cannot set replicas: {outcome.message or outcome.result.value}")
        if outcome.result is Result.CONFLICT:
            yield from _pause(attempt)
        for failures in itertools.count(1):
            [read] = yield [Read(self._ref)]
            if read.result in (Result.DONE, Result.GONE):
                break
            yield backoff_seconds(failures)
        # If the size moved while we were in doubt, take it as ours: better never than twice.
        moved = is_doubted and _size(self._source()) != _size(source)
        return outcome.result is Result.DONE or moved

    def _tidy(self) -> Generator[_Wait, list[Outcome], Resized]:
        """Wait for marked Machines to start going, and take the mark off those that will not.

        Until then an increase would save a marked Machine instead of making a new one.
        """
        for attempt in itertools.count():
            while self._marked() and self._surplus() > 0:
                yield None
            if not (marked := self._marked()):
                break
            if attempt:
                yield backoff_seconds(attempt)
            yield _unmarking(marked)
        return Resized()

    def _marked(self) -> list[Machine]:
        return [each for each in self._members.machines(self._key) if _is_marked_by_us(each)]

    def _surplus(self) -> int:
        """How many more machines it has than `replicas` allows. A Node may have no Machine."""
        source = self._cluster.store.find(self._ref)
        bare = sum(each is None for each in self._members.staying(self._key).values())
        machines = len(self._members.machines(self._key)) + bare
        return machines - _size(source) if isinstance(source, Scalable) else 0

    def _source(self) -> Scalable:
        source = self._cluster.store.find(self._ref)
        if not isinstance(source, Scalable):
            raise _Refused(_GONE)
        return source


def _unmarking(machines: list[Machine]) -> list[Write]:
    """With the version, so that a write in doubt cannot undo a later mark."""
    body = {"metadata": {"annotations": {DELETE_MACHINE: None}}}
    return [
        Patch(each.ref, body, resource_version=each.metadata.resource_version) for each in machines
    ]


def _pause(attempt: int) -> Generator[_Wait, list[Outcome], None]:
    if attempt > _QUICK_TRIES:
        yield backoff_seconds(attempt - _QUICK_TRIES)


def _size(source: Scalable) -> int:
    return source.spec.replicas or 0


def _max_size(source: Scalable) -> int:
    try:
        group = node_group(source)
    except BadValue:
        group = None
    if group is None:
        raise _Refused(_GONE)
    return group.max_size


def _is_marked_by_us(machine: Machine) -> bool:
    return machine.metadata.annotations.get(DELETE_MACHINE) == _OUR_MARK
