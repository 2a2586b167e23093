"""Makes and deletes NodeClaims, so that no retry buys twice and no cancellation costs a node."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Task, Until
from moorage.kube.karpenter import NodeClaim, NodePool
from moorage.kube.writes import Create, Delete, Outcome, Read, Result, Write, doubt_seconds
from moorage.provisioning.groups.provider import HasLoad
from moorage.provisioning.providers.karpenter.inventory import Inventory
from moorage.provisioning.providers.karpenter.shapes import NodeShape

_QUICK_TRIES = 3
_LONGEST_PREFIX = 50
"""A claim's name may become a Node's hostname label, which has 63 characters."""


class Unseen(NamedTuple):
    """A claim that has been asked for, and is not yet in the store."""

    pool: str
    charge: Mapping[str, int]


class Deleted(NamedTuple):
    """Which of some claims are gone or going, and why any other is not."""

    claims: list[NodeClaim]
    problem: str = ""


class ClaimWriter:
    """Sends the writes of NodeClaims, and remembers those that the store does not show yet."""

    def __init__(
        self,
        cluster: Cluster,
        inventory: Inventory,
        has_load: HasLoad,
        on_change: Callable[[str], object],
    ) -> None:
        """`on_change` is given the name of a pool for which something has been written."""
        self.unseen: dict[str, Unseen] = {}
        self._doubted: dict[str, tuple[Unseen, float]] = {}
        """The claims of which a try may land until that time, even after another has."""
        self._cluster = cluster
        self._clock = cluster.clock
        self._claims = cluster.store[NodeClaim]
        self._inventory = inventory
        self._has_load = has_load
        self._on_change = on_change
        self._in_hand: set[str] = set()
        """The names of the claims that a task is making or deleting."""
        self._deleted: set[str] = set()
        """The UIDs of those whose deletion is done, though the store may still have them."""
        self._named = itertools.count()
        self._claims.listen(self._on_claim)

    def awaited(self) -> list[Unseen]:
        """Return the claims that the store does not show, but may yet."""
        doubted = {k: each for k, (each, _) in self._doubted.items() if not self._claims.get(k)}
        return list((doubted | self.unseen).values())

    def is_staying(self, claim: NodeClaim) -> bool:
        return not claim.is_leaving and claim.metadata.uid not in self._deleted

    def is_in_hand(self, claim: NodeClaim) -> bool:
        return claim.metadata.name in self._in_hand

    def create(
        self, pool: NodePool, shape: NodeShape, count: int, charge: Mapping[str, int], until: float
    ) -> Task[str]:
        """Make all of so many claims by that time, or take back those made and return why."""
        names = [self._new_name(pool) for _ in range(count)]
        self.unseen |= dict.fromkeys(names, Unseen(pool.metadata.name, charge))
        self._in_hand.update(names)
        self._on_change(pool.metadata.name)
        try:
            problem = yield from self._create(pool, shape, names, until)
        finally:
            self._in_hand.difference_update(names)
            for name in names:
                self.unseen.pop(name, None)
        if problem:
            made = filter(None, map(self._claims.get, names))
            yield from self.delete([], [each for each in made if not each.status.node_name])
        return problem

    def delete(self, of_nodes: list[NodeClaim], unborn: list[NodeClaim]) -> Task[Deleted]:
        """Delete `of_nodes` while their nodes stay empty, and `unborn` while they have no nodes."""
        names = [each.metadata.name for each in (*of_nodes, *unborn)]
        self._in_hand.update(names)
        try:
            problem = yield from self._delete(of_nodes, unborn)
        finally:
            self._in_hand.difference_update(names)
        return Deleted([each for each in (*of_nodes, *unborn) if not self._current(each)], problem)

    def _create(
        self, pool: NodePool, shape: NodeShape, names: list[str], until: float
    ) -> Task[str]:
        failures, problem = 0, ""
        while missing := [name for name in names if name in self.unseen]:
            if self._cluster.store.find(pool.ref) is None:
                return "its NodePool was deleted"
            if self._clock.now >= until:
                return problem
            writes: list[Write] = [Create(NodeClaim.KIND, shape.claim(pool, n)) for n in missing]
            asked = self.unseen[missing[0]]
            outcomes: list[Outcome] = yield writes
            for name, outcome in zip(missing, outcomes, strict=True):
                if outcome.result is Result.IN_DOUBT:
                    self._doubt(name, asked)
                if outcome.result is Result.DONE:
                    self.unseen.pop(name, None)
                    continue
                problem = f"cannot create a NodeClaim: {outcome.message or outcome.result.value}"
                # A conflict means that an earlier try has landed, which the watch will show.
                if not (outcome.is_transient or outcome.result is Result.CONFLICT):
                    return problem
            if any(name in self.unseen for name in missing):
                failures += 1
                yield Until(self._clock.now + backoff_seconds(failures), awaited=True)
        return ""

    def _doubt(self, name: str, asked: Unseen) -> None:
        """Keep counting a claim that a late try could make again after it has failed."""
        until = self._clock.now + doubt_seconds(self._cluster.write_seconds)
        self._doubted[name] = entry = (asked, until)

        def forget() -> None:
            if self._doubted.get(name) == entry:
                del self._doubted[name]
                self._on_change(asked.pool)

        self._clock.at(until, forget)

    def _delete(self, of_nodes: list[NodeClaim], unborn: list[NodeClaim]) -> Task[str]:
        problem, doubted_until = "", 0.0
        for attempt in itertools.count(1):
            staying = [each for each in of_nodes if self._current(each)]
            writes = [Delete(each.ref) for each in staying if not self._has_work(each)]
            is_any_spared = len(writes) < len(staying)
            writes += self._cancellations(unborn)
            if not writes:
                if is_any_spared and self._clock.now < doubted_until:
                    # The node must stay closed for as long as an earlier try may land.
                    yield Until(doubted_until, awaited=True)
                    yield [Read(each.ref) for each in staying]
                    continue
                break
            outcomes: list[Outcome] = yield list(writes)
            if any(each.result is Result.IN_DOUBT for each in outcomes):
                doubted_until = self._clock.now + doubt_seconds(self._cluster.write_seconds)
            retries = []
            for write, outcome in zip(writes, outcomes, strict=True):
                is_stale = outcome.result is Result.CONFLICT and write.resource_version
                if is_stale or outcome.is_transient:
                    retries.append(write.target)
                elif outcome.result is not Result.REFUSED:
                    self._note_deleted(write)
                elif self._clock.now < doubted_until:
                    retries.append(write.target)
                else:
                    problem = f"cannot delete NodeClaim {write.target}: {outcome.message}"
            if not retries:
                if problem or not is_any_spared:
                    break
                continue
            if attempt > _QUICK_TRIES or not any(each.code == 409 for each in outcomes):
                yield Until(self._clock.now + backoff_seconds(attempt), awaited=True)
            yield [Read(each) for each in retries]
        return problem

    def _has_work(self, claim: NodeClaim) -> bool:
        node = self._inventory.node_of(claim)
        return node is not None and self._has_load(node.metadata.name)

    def _cancellations(self, unborn: Iterable[NodeClaim]) -> Iterable[Delete]:
        for chosen in unborn:
            claim = self._current(chosen)
            if (
                claim is not None
                and claim.status.node_name == chosen.status.node_name
                and not self._inventory.has_had_node(claim)
            ):
                # The version spares a claim whose node has registered, and may have pods by now.
                yield Delete(claim.ref, resource_version=claim.metadata.resource_version)

    def _current(self, claim: NodeClaim) -> NodeClaim | None:
        found = self._claims.find(claim.ref)
        return found if found is not None and self.is_staying(found) else None

    def _note_deleted(self, write: Delete) -> None:
        if (claim := self._claims.find(write.target)) is not None:
            self._deleted.add(claim.metadata.uid)
            self._on_change(claim.pool)

    def _new_name(self, pool: NodePool) -> str:
        prefix = pool.metadata.name[:_LONGEST_PREFIX].rstrip(".-")
        while True:
            seed = f"{pool.metadata.uid} {self._clock.now} {next(self._named)}"
            name = f"{prefix}-{hashlib.sha256(seed.encode()).hexdigest()[:10]}"
            if self._claims.get(name) is None:
                return name

    def _on_claim(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new is not None:
            self.unseen.pop(new.metadata.name, None)
        elif old is not None:
            self._deleted.discard(old.metadata.uid)
