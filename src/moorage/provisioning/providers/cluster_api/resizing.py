"""Changes one group's `replicas`: by a difference, exactly once, and never at a busy node's cost.

Cluster API deletes whichever Machines it likes when `replicas` falls, except that marked ones go
first within one MachineSet. So `replicas` never falls below the number of unmarked Machines, and
never during a rollout.
"""

import itertools
from collections.abc import Callable, Collection, Sequence

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.node_groups import node_group
from moorage.cluster.tasks import Future, Task, Until
from moorage.kube.cluster_api import DELETE_MACHINE, Machine, MachinePool, Scalable
from moorage.kube.errors import BadValue
from moorage.kube.meta import Ref
from moorage.kube.writes import Outcome, Patch, Read, Result, Write, doubt_seconds
from moorage.provisioning.groups.provider import HasLoad, Resized
from moorage.provisioning.providers.cluster_api.hindrances import why_paused, why_rolling_out
from moorage.provisioning.providers.cluster_api.members import Members, key_of

_OUR_MARK = "moorage"
_QUICK_TRIES = 3
_GONE = "the group is no longer managed"


class _Refused(Exception):
    """The change cannot be made, and `replicas` is as it was."""


class Resizer:
    """Makes the changes to one group's size, one after another."""

    def __init__(
        self,
        cluster: Cluster,
        members: Members,
        group: Ref,
        has_load: HasLoad,
        on_done: Callable[[Ref], object],
    ) -> None:
        """`on_done` is given the group after each change."""
        self._cluster = cluster
        self._members = members
        self._ref = group
        self._key = key_of(group)
        self._has_load = has_load
        self._on_done = on_done
        self._last_turn: Future[None] | None = None
        self._next_news: Future[None] = Future()
        self._is_abandoned = False
        if self._marked():
            cluster.tasks.start(
                self._in_turn(self._tidy()), doing="unmark Machines of", about=group
            )

    @property
    def is_busy(self) -> bool:
        return self._last_turn is not None and not self._last_turn.is_settled

    def grow(self, count: int) -> Task[Resized]:
        return self._in_turn(self._grow(count))

    def shrink(self, nodes: Sequence[str], unborn: int) -> Task[Resized]:
        return self._in_turn(self._shrink(nodes, unborn))

    def look_again(self) -> None:
        """Wake the change that waits for news of the group or its Machines."""
        self._next_news.settle(None)
        self._next_news = Future()

    def abandon(self) -> None:
        """End every change before its next write, as the group is no longer managed."""
        self._is_abandoned = True
        self.look_again()

    def hindrance(self) -> str:
        """Why `replicas` must not be lowered at all for the time being, if it must not."""
        cluster, source = self._cluster, self._cluster.store.find(self._ref)
        if not isinstance(source, Scalable):
            return _GONE
        pause = why_paused(source, cluster.store, self._members)
        return pause or why_rolling_out(source, self._members, cluster.clock.now)

    def risk_in_removing(self, nodes: Collection[str]) -> str:
        """Why a lower `replicas` might cost another node, if it might."""
        if hindrance := self.hindrance():
            return hindrance
        staying, source = self._members.staying(self._key), self._cluster.store.find(self._ref)
        takes_all = all(name in nodes for name in staying)
        if not takes_all and isinstance(source, Scalable) and not source.honours_delete_mark:
            kind = source.spec.template.spec.infrastructure_ref.kind
            return f"{kind} is not known to honour {DELETE_MACHINE}, so any of its nodes might go"
        if self._ref.kind is MachinePool.KIND and not self._members.machines(self._key):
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

    def _in_turn(self, change: Task[Resized]) -> Task[Resized]:
        earlier = self._last_turn
        turn = self._last_turn = Future()
        try:
            if earlier is not None:
                yield from earlier
            return (yield from change)
        except _Refused as refusal:
            return Resized(problem=str(refusal))
        finally:
            turn.settle(None)
            self._on_done(self._ref)

    def _grow(self, count: int) -> Task[Resized]:
        for attempt in itertools.count(1):
            source = self._source()
            if pause := why_paused(source, self._cluster.store, self._members):
                raise _Refused(pause)
            size = _size(source) + count
            if size > _max_size(source):
                raise _Refused("its size has changed, and would now pass the maximum")
            if (yield from self._scale(source, size, attempt)):
                break
        return Resized(count)

    def _shrink(self, nodes: Sequence[str], unborn: int) -> Task[Resized]:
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

    def _lower(self, nodes: Sequence[str], unborn: int) -> Task[int]:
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
                yield from self._pause(attempt - _QUICK_TRIES)
                yield from self._unmark(strays)
            elif (yield from self._scale(source, size, attempt, removing=nodes)):
                return size - _size(source)
        return 0

    def _choose(
        self, source: Scalable, nodes: Sequence[str], count: int
    ) -> tuple[int, list[Machine]]:
        """The new size, and the Machines that are to go."""
        if risk := self.risk_in_removing(dict.fromkeys(nodes)):
            raise _Refused(risk)
        if busy := next(filter(self._has_load, nodes), None):
            raise _Refused(f"node {busy} is no longer empty")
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

    def _mark(self, machines: list[Machine], attempt: int) -> Task[None]:
        """Mark the Machines for deletion. The version spares one that has just got its node."""
        outcomes: list[Outcome] = yield _marking(machines, _OUR_MARK)
        for outcome in outcomes:
            if outcome.result is Result.REFUSED and not outcome.is_transient:
                raise _Refused(f"cannot mark a Machine: {outcome.message}")
        failed = zip(machines, outcomes, strict=True)
        if reads := [
            Read(each.ref) for each, outcome in failed if outcome.result is not Result.DONE
        ]:
            yield from self._pause(attempt - _QUICK_TRIES)
            yield list(reads)

    def _scale(
        self, source: Scalable, size: int, attempt: int, removing: Sequence[str] = ()
    ) -> Task[bool]:
        """Set `replicas`. False if the group had changed, and the store then shows how."""
        version = source.metadata.resource_version
        body, is_doubted = {"spec": {"replicas": size}}, False
        for failures in itertools.count(1):
            outcome: Outcome = yield Patch(self._ref, body, "scale", version)
            if not (outcome.is_transient or (is_doubted and outcome.result is Result.REFUSED)):
                break
            # With the same version, at most one of the copies can land.
            is_doubted |= outcome.result is Result.IN_DOUBT
            yield from self._pause(failures)
            if self._is_abandoned:
                raise _Refused(_GONE)
            if any(map(self._has_load, removing)):
                if is_doubted:
                    # The nodes must stay closed for as long as an earlier copy may land.
                    patience = doubt_seconds(self._cluster.write_seconds)
                    yield Until(self._cluster.clock.now + patience, awaited=True)
                outcome = Outcome(Result.IN_DOUBT)
                break
        if outcome.result in (Result.REFUSED, Result.GONE):
            raise _Refused(f"cannot set replicas: {outcome.message or outcome.result.value}")
        if outcome.result is Result.CONFLICT:
            yield from self._pause(attempt - _QUICK_TRIES)
        for failures in itertools.count(1):
            read: Outcome = yield Read(self._ref)
            if read.result in (Result.DONE, Result.GONE):
                break
            yield from self._pause(failures)
        # If the size moved while we were in doubt, take it as ours: better never than twice.
        moved = is_doubted and _size(self._source()) != _size(source)
        return outcome.result is Result.DONE or moved

    def _tidy(self) -> Task[Resized]:
        """Wait for marked Machines to start going, and take the mark off those that will not.

        Until then an increase would save a marked Machine instead of making a new one.
        """
        for attempt in itertools.count():
            while self._marked() and self._surplus() > 0:
                yield from self._next_news
            if not (marked := self._marked()):
                break
            yield from self._pause(attempt)
            yield from self._unmark(marked)
        return Resized()

    def _unmark(self, machines: list[Machine]) -> Task[None]:
        """Take our mark off. The version keeps a write in doubt from undoing a later mark."""
        if not self._is_abandoned:
            yield _marking(machines, None)

    def _pause(self, failures: int) -> Task[None]:
        if failures > 0:
            yield Until(self._cluster.clock.now + backoff_seconds(failures))

    def _marked(self) -> list[Machine]:
        machines = () if self._is_abandoned else self._members.machines(self._key)
        return [each for each in machines if _is_marked_by_us(each)]

    def _surplus(self) -> int:
        """How many more machines there are than `replicas` allows. A Node may have no Machine."""
        source = self._cluster.store.find(self._ref)
        bare = sum(each is None for each in self._members.staying(self._key).values())
        machines = len(self._members.machines(self._key)) + bare
        return machines - _size(source) if isinstance(source, Scalable) else 0

    def _source(self) -> Scalable:
        source = self._cluster.store.find(self._ref)
        if self._is_abandoned or not isinstance(source, Scalable):
            raise _Refused(_GONE)
        return source


def _marking(machines: list[Machine], mark: str | None) -> list[Write]:
    body = {"metadata": {"annotations": {DELETE_MACHINE: mark}}}
    return [
        Patch(each.ref, body, resource_version=each.metadata.resource_version) for each in machines
    ]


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
