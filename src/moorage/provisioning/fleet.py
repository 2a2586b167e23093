"""The node groups, and a row on the ledger for every node that they are still to deliver."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from moorage.cluster.node_groups import NodeGroup
from moorage.feature import Core
from moorage.kube.controllers import DaemonSet
from moorage.kube.meta import Ref
from moorage.kube.node import Node
from moorage.kube.quantity import Amounts
from moorage.kube.times import format_duration
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Occupant, Standing
from moorage.placement.applicant import Applicant
from moorage.provisioning.pools import Model, NewNode, Pool, Stage
from moorage.provisioning.provider import Provider, Resized
from moorage.provisioning.settings import Settings
from moorage.provisioning.templates import daemon_pods, has_started, template_of

_MOST_FORESEEN = 5000
"""Of the nodes that others have ordered from one group, so many get rows."""


class Fleet:
    def __init__(self, core: Core, settings: Settings, provider: Provider) -> None:
        self.pools: dict[Ref, Pool] = {}
        self.version = 0
        """Grows whenever a group may be able to help where it could not."""
        self.last_grown_at = float("-inf")
        self.on_news: list[Callable[[NewNode], None]] = []
        """Told when a node registers, arrives or will not come. Act on it in the next step."""
        self.on_membership: list[Callable[[str], None]] = []
        self.on_change: list[Callable[[], object]] = []
        """Told, once a step, that `version` has grown."""
        self._told_version = 0
        self._core = core
        self._clock = core.cluster.clock
        self._ledger = core.ledger
        self._settings = settings
        self._provider = provider
        self._coming: dict[Row, NewNode] = {}
        self._planned: dict[Row, NewNode] = {}
        self._pool_of: dict[str, Pool] = {}
        self._spare_names: list[str] = []
        self._names_made = 0
        self._last_serial = 0
        self._changed: dict[Ref, None] = {}
        self._overdue: list[NewNode] = []
        self._vacated: dict[Row, None] = {}
        core.cluster.store[DaemonSet].listen(self._on_daemon_set)
        core.ledger.node_listeners.append(self._on_node)
        core.ledger.occupant_listeners.append(self._on_occupant)

    @property
    def is_busy(self) -> bool:
        has_news = self._provider.has_news or self._told_version != self.version
        return has_news or bool(self._changed or self._overdue or self._vacated)

    def step(self) -> None:
        self.forget_undone()
        vacated, self._vacated = self._vacated, {}
        for row in vacated:
            if row in self._planned and not row.occupants:
                self.end(self._planned[row], Stage.DROPPED)
        changed, self._changed = self._changed | dict.fromkeys(self._provider.news()), {}
        for ref in changed:
            self._follow(ref, self._provider.group(ref))
        overdue, self._overdue = self._overdue, []
        for new in overdue:
            if new.is_coming:
                self._give_up(new)
        if self._told_version != self.version:
            self._told_version = self.version
            for listener in self.on_change:
                listener()

    def coming(self, row: Row) -> NewNode | None:
        return self._coming.get(row)

    def pool_of(self, node: str) -> Pool | None:
        return self._pool_of.get(node)

    def provision_seconds(self, pool: Pool) -> float:
        return pool.group.provision_seconds or self._settings.max_node_provision_time

    def model(self, pool: Pool) -> Model | None:
        """`None` if nothing says what the group's nodes are like."""
        if pool.is_model_stale:
            pool.model, pool.is_model_stale = self._build_model(pool), False
        return pool.model

    def plan(self, pool: Pool) -> NewNode:
        """Add a row for one more node of a group that has a model. It can be undone."""
        model, name = self.model(pool), self._free_name()
        assert model is not None
        row = self._ledger.put_node(model.free.node(name), Presence.ORDERED)
        new = pool.coming[row] = self._coming[row] = self._planned[row] = NewNode(pool, row)
        self._vacated[row] = None
        return new

    def forget_undone(self) -> None:
        """Call it before counting planned nodes: any transaction may have been undone since."""
        for new in [
            each for each in self._planned.values() if each.row.presence is Presence.ABSENT
        ]:
            self._unlist(new, Stage.DROPPED)

    def buy(self, nodes: Iterable[NewNode]) -> None:
        """Order those that are only planned."""
        by_pool: dict[Pool, list[NewNode]] = {}
        for new in nodes:
            if new.stage is Stage.PLANNED:
                self._await(new, Stage.ASKED, self._clock.now)
                by_pool.setdefault(new.pool, []).append(new)
        for pool, asked in by_pool.items():
            self.last_grown_at = self._clock.now
            self._provider.grow(pool.group.ref, len(asked), partial(self._on_grown, pool, asked))

    def serial(self, new: NewNode) -> int:
        """The time in it sets it apart from those of earlier processes."""
        if not new.serial:
            new.serial = self._last_serial = max(self._last_serial + 1, int(self._clock.now * 1000))
        return new.serial

    def recall(self, pool: Pool, serial: int, row: Row) -> None:
        """After a restart, this row is the node that records call so."""
        pool.recalled[serial] = row
        self._last_serial = max(self._last_serial, serial)
        if (new := self._coming.get(row)) is not None:
            new.serial = serial

    def reclaim(self, new: NewNode, ordered_at: float) -> None:
        """A record shows that this node was ordered by us, before a restart."""
        self._await(new, Stage.ORDERED, ordered_at)
        new.is_ours = True

    def cancel(self, new: NewNode, stage: Stage = Stage.DROPPED) -> None:
        """Stop waiting for the node, and lower its group's size unless it has registered."""
        if new.stage is Stage.ORDERED and not new.name:
            new.pool.to_cancel += 1
            self._changed[new.pool.group.ref] = None
        self.end(new, stage)

    def end(self, new: NewNode, stage: Stage) -> None:
        """Take its row off the ledger. Holds that are still on it have lost their node."""
        self._unlist(new, stage)
        self._ledger.remove_node(new.row)
        self.version += 1
        for listener in self.on_news:
            listener(new)

    def back_off(self, pool: Pool, why: str) -> None:
        if self._clock.now >= pool.resting_until:
            pool.back_off(self._clock.now, self._settings)
            self._clock.at(pool.resting_until, lambda: self._changed.setdefault(pool.group.ref))
            message = (
                f"{why}; not growing it for {format_duration(pool.resting_until - pool.failed_at)}"
            )
            self._core.cluster.outbox.warn(pool.group.ref, "ScaleUpFailed", message, action="Scale")
            self._core.cluster.counters["scale_ups", "failed"] += 1

    def shrink(
        self, pool: Pool, nodes: list[str], unborn: int, then: Callable[[Resized], object]
    ) -> None:
        def note(resized: Resized) -> None:
            pool.expected_size += resized.change
            pool.written_off += max(0, unborn + len(nodes) - len(resized.spared) + resized.change)
            if resized.problem:
                message = f"not shrunk: {resized.problem}"
                outbox = self._core.cluster.outbox
                outbox.warn(pool.group.ref, "ScaleDownFailed", message, action="Scale")
            then(resized)

        self._provider.shrink(pool.group.ref, nodes, unborn, note)

    def _follow(self, ref: Ref, group: NodeGroup | None) -> None:
        self.version += 1
        pool = self.pools.get(ref)
        if group is None:
            if pool is not None:
                self._follow_members(self.pools.pop(ref), {})
                self._fail(list(pool.coming.values()), f"group {pool.name} is no longer managed")
            return
        if pool is None:
            pool = self.pools[ref] = Pool(group, group.size)
        pool.is_model_stale |= group.outline != pool.group.outline
        pool.group = group
        self._follow_members(pool, dict.fromkeys(self._provider.nodes(ref)))
        if pool.to_cancel:
            unborn, pool.to_cancel = pool.to_cancel, 0
            self.shrink(pool, [], unborn, lambda _: None)
        if not self._provider.is_resizing(ref):
            self._follow_size(pool)

    def _follow_members(self, pool: Pool, nodes: dict[str, None]) -> None:
        joined = [name for name in nodes if name not in pool.nodes]
        left = [name for name in pool.nodes if name not in nodes]
        pool.nodes = nodes
        pool.is_model_stale |= bool(joined or left)
        for name in left:
            if self._pool_of.get(name) is pool:
                del self._pool_of[name]
        for new in pool.coming.values():
            if new.name not in nodes:
                new.name, new.started_at = "", None
        unnamed = [
            new for new in pool.coming.values() if new.stage is not Stage.PLANNED and not new.name
        ]
        # Nothing says which order a node answers. Those that pods are waiting for come first.
        takers = iter(sorted(unnamed, key=lambda new: not new.row.occupants))
        for name in joined:
            self._pool_of[name] = pool
            if (taker := next(takers, None) or self._unforeseen(pool, name)) is not None:
                taker.name = name
                for on_news in self.on_news:
                    on_news(taker)
        for name in joined + left:
            for listener in self.on_membership:
                listener(name)

    def _unforeseen(self, pool: Pool, name: str) -> NewNode | None:
        """A node that has registered but is still starting is one to wait for."""
        pool.written_off = max(0, pool.written_off - 1)
        node = self._core.cluster.store[Node].get(name)
        if node is None or has_started(node, pool.group.outline.capacity):
            return None
        since = node.metadata.created_at
        if self._clock.now >= since + self.provision_seconds(pool) or not self.model(pool):
            return None
        return self._await(self.plan(pool), Stage.ORDERED, since)

    def _follow_size(self, pool: Pool) -> None:
        """Have as many rows as the group has nodes to make, whoever changed its size."""
        group = pool.group
        change, pool.expected_size = group.size - pool.expected_size, group.size
        awaited = [
            new for new in pool.coming.values() if new.stage is Stage.ORDERED and not new.name
        ]
        missing = group.size - len(pool.nodes) - self._provider.vacancies(group.ref)
        pool.written_off = max(0, min(pool.written_off, missing - len(awaited)))
        unlisted = min(missing - pool.written_off, _MOST_FORESEEN) - len(awaited)
        if unlisted > 0 and self.model(pool):
            self.last_grown_at = self._clock.now
            for _ in range(unlisted):
                self._await(self.plan(pool), Stage.ORDERED, self._clock.now).is_theirs = change > 0
        excess = len(awaited) - max(0, missing)
        # In a rolling update a group has more nodes than its size, and ours still come.
        theirs = sum(not new.is_ours for new in awaited)
        awaited.sort(key=lambda new: (not new.is_ours, not new.row.occupants))
        doomed = awaited[::-1][: max(0, min(excess, max(theirs, -change)))]
        self._fail(doomed, f"someone else lowered the size of group {pool.name}")

    def _on_grown(self, pool: Pool, asked: list[NewNode], resized: Resized) -> None:
        pool.expected_size += resized.change
        if not resized.change:
            why = f"group {pool.name} was not grown: {resized.problem}"
            self._fail([new for new in asked if new.is_coming and not new.name], why)
            self.back_off(pool, why)
        else:
            message = f"raised by {len(asked)} to {pool.expected_size}"
            self._core.cluster.outbox.tell(pool.group.ref, "ScaledUpGroup", message, action="Scale")
            self._core.cluster.counters["nodes", "ordered"] += len(asked)
        for new in asked:
            new.is_ours = bool(resized.change)
            if new.is_coming:
                new.stage = Stage.ORDERED
            elif new.is_ours and not new.name:
                pool.to_cancel += 1

    def _give_up(self, new: NewNode) -> None:
        pool = new.pool
        patience = format_duration(self.provision_seconds(pool))
        new.failure = f"a node of group {pool.name} did not arrive in {patience}"
        # What someone else ordered, and nobody here waits for, is theirs to cancel.
        is_spare = not new.is_theirs and pool.expected_size - pool.to_cancel > pool.group.min_size
        if new.is_ours or new.row.occupants or is_spare:
            new.is_ours = True
            self.cancel(new, Stage.FAILED)
            self.back_off(pool, new.failure)
        else:
            pool.written_off += not new.name
            self.end(new, Stage.FAILED)

    def _fail(self, nodes: list[NewNode], why: str) -> None:
        for new in nodes:
            new.failure = why
            self.end(new, Stage.FAILED)

    def _await(self, new: NewNode, stage: Stage, since: float) -> NewNode:
        self._planned.pop(new.row, None)
        new.stage = stage
        if new.deadline is not None:
            new.deadline.cancel()
        due = since + self.provision_seconds(new.pool)
        new.deadline = self._clock.at(due, lambda: self._overdue.append(new))
        return new

    def _unlist(self, new: NewNode, stage: Stage) -> None:
        new.stage = stage
        if new.deadline is not None:
            new.deadline.cancel()
        del self._coming[new.row], new.pool.coming[new.row]
        self._planned.pop(new.row, None)
        self._spare_names.append(new.row.name)

    def _free_name(self) -> str:
        """One that no real node can have. Names are used again, so that estimates reuse rows."""
        while self._spare_names:
            name = self._spare_names.pop()
            row = self._ledger.nodes.get(name)
            if row is None or not row.occupants:
                return name
        self._names_made += 1
        return f"(new node {self._names_made})"

    def _build_model(self, pool: Pool) -> Model | None:
        store, shapes, outline = self._core.cluster.store, self._core.shapes, pool.group.outline
        members = [node for name in pool.nodes if (node := store[Node].get(name))]
        whole = template_of(outline, members, trusts_members=pool.has_delivered)
        if whole is None:
            return None
        room, marked = dict(whole.allocatable), []
        for pod in daemon_pods(store[DaemonSet], whole.node("")).values():
            shape = shapes.of(pod)
            if all(amount <= room.get(name, 0) for name, amount in shape.requests.items()):
                room |= {name: room[name] - amount for name, amount in shape.requests.items()}
                if shape.conflict_keys:
                    weightless = replace(shape, requests={}, amounts={}, gpu=None)
                    marked.append(Applicant(pod, weightless, is_stand_in=True))
        return Model(whole, whole._replace(allocatable=Amounts(room)), tuple(marked))

    def _on_daemon_set(self, old: DaemonSet | None, new: DaemonSet | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self._changed |= dict.fromkeys(self.pools)
            for pool in self.pools.values():
                pool.is_model_stale = True

    def _on_node(self, row: Row) -> None:
        if (pool := self._pool_of.get(row.name)) is not None:
            pool.is_model_stale = True
            self.version += 1

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        if occupant.standing is None and occupant.row in self._planned:
            self._vacated[occupant.row] = None
