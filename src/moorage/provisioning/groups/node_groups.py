"""The node groups, and a row on the ledger for every node that they are still to deliver."""

from collections.abc import Callable, Iterable
from functools import partial

from moorage.cluster.node_groups import GroupId, NodeGroup
from moorage.cluster.tasks import Task
from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.policy import PLACE
from moorage.kube.controllers import DaemonSet
from moorage.kube.device_slices import ResourceSlice
from moorage.kube.node import Node
from moorage.kube.times import format_duration
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.applicant import Applicant
from moorage.provisioning.groups.models import Examples, build_model
from moorage.provisioning.groups.provider import Providers, Resized
from moorage.provisioning.groups.row_names import RowNames
from moorage.provisioning.groups.slices import has_slices
from moorage.provisioning.groups.state import NodeGroupState, NodeModel, NodePhase, UpcomingNode
from moorage.provisioning.groups.templates import has_started
from moorage.provisioning.settings import ProvisioningSettings

_MOST_FORESEEN = 5000
"""Of the nodes that others have ordered from one group, so many get rows."""
_MOST_DISAPPOINTED = 10_000
"""So many pods are remembered for each group. The earliest are forgotten."""


class NodeGroups:
    """Follows the providers' groups, and orders, awaits and cancels their nodes.

    A node to come has a row on the ledger from when it is planned, so that holds can be put on it
    like on any other. Whoever changes a group's size, the group has as many such rows as it has
    nodes to make.
    """

    def __init__(self, core: Core, settings: ProvisioningSettings, providers: Providers) -> None:
        self.by_id: dict[GroupId, NodeGroupState] = {}
        self.version = 0
        """Grows whenever a group may be able to help where it could not."""
        self._last_grown_at = float("-inf")
        self.on_news: list[Callable[[UpcomingNode], None]] = []
        """Told when a node registers, arrives or will not come. Act on it in the next step."""
        self.on_membership: list[Callable[[str], None]] = []
        """Told the name of each node that joins or leaves a group."""
        self.on_change: list[Callable[[], object]] = []
        """Told, once a step, that `version` has grown."""
        self._told_version = 0
        self._core = core
        self._clock = core.cluster.clock
        self._ledger = core.ledger
        self._settings = settings
        self.providers = providers
        self._coming: dict[Row, UpcomingNode] = {}
        self._planned: dict[Row, UpcomingNode] = {}
        self._group_of: dict[str, NodeGroupState] = {}
        self._examples = Examples()
        self._names = RowNames(core.ledger.nodes)
        self._last_serial = 0
        self._changed: WorkQueue[GroupId] = WorkQueue(self._clock)
        self._overdue: WorkQueue[UpcomingNode] = WorkQueue(self._clock)
        self._vacated: WorkQueue[Row] = WorkQueue(self._clock)
        core.cluster.store[DaemonSet].listen(self._on_daemon_set)
        core.ledger.node_listeners.append(self._on_node)
        core.ledger.listen_while(self._planned, self._on_occupant)

    @property
    def is_busy(self) -> bool:
        has_news = self.providers.has_news or self._told_version != self.version
        return has_news or bool(self._changed or self._overdue or self._vacated)

    @property
    def calm_at(self) -> float:
        """When the last scale-up is long enough ago for nodes to be drained or removed."""
        return self._last_grown_at + self._settings.scale_down_delay_after_add

    def step(self) -> None:
        if self._planned:
            self.forget_undone()
        if not self.is_busy:
            return
        for row in self._vacated.take():
            if row in self._planned and not row.occupants:
                self.end(self._planned[row], NodePhase.DROPPED)
        self._changed.add_all(self.providers.news())
        for each in self._changed.take():
            self._follow(each, self.providers[each].group(each))
        for new in self._overdue.take():
            self._give_up(new)
        if self._told_version != self.version:
            self._told_version = self.version
            for listener in self.on_change:
                listener()

    def coming(self, row: Row) -> UpcomingNode | None:
        return self._coming.get(row)

    def planned(self) -> Iterable[UpcomingNode]:
        """Return the nodes that have rows, but that nobody has asked for yet."""
        return self._planned.values()

    def group_of(self, node: str) -> NodeGroupState | None:
        return self._group_of.get(node)

    def by_group(self, nodes: Iterable[str]) -> dict[NodeGroupState, list[str]]:
        """Sort the nodes by their groups, and leave out those that have none."""
        found: dict[NodeGroupState, list[str]] = {}
        for name in nodes:
            if (group := self._group_of.get(name)) is not None:
                found.setdefault(group, []).append(name)
        return found

    def by_key(self) -> dict[str, NodeGroupState]:
        """Return the groups by what records call them."""
        return {group.key: group for group in self.by_id.values()}

    def provision_seconds(self, group: NodeGroupState) -> float:
        return group.spec.provision_seconds or self._settings.max_node_provision_time

    def unneeded_seconds(self, group: NodeGroupState) -> float:
        own = group.spec.unneeded_seconds
        return max(1, self._settings.scale_down_unneeded_time if own is None else own)

    def model(self, group: NodeGroupState) -> NodeModel | None:
        """What the group's next node will be like; `None` if nothing says."""
        if group.is_model_stale:
            group.model, group.is_model_stale = build_model(self._core, group), False
        return group.model

    def has_slices(self, group: NodeGroupState, node: str) -> bool:
        """Whether the node's DRA drivers have published what the group's nodes have."""
        if not (group.spec.outline.slices or self._core.cluster.store[ResourceSlice]):
            return True
        model = self.model(group)
        return model is None or has_slices(self._core.devices.inventory, node, model.slices)

    def plan(self, group: NodeGroupState) -> UpcomingNode:
        """Add a row for one more node of a group that has a model. It can be undone."""
        model, name = self.model(group), self._names.take()
        assert model is not None
        self._core.devices.inventory.imagine(name, model.slices)
        row = self._ledger.put_node(model.free.node(name), Presence.ORDERED)
        new = group.coming[row] = self._coming[row] = self._planned[row] = UpcomingNode(group, row)
        self._vacated.add(row)
        return new

    def forget_undone(self) -> None:
        """Forget the planned nodes whose transactions were undone, so that counts are right."""
        for new in [
            each for each in self._planned.values() if each.row.presence is Presence.ABSENT
        ]:
            self._unlist(new, NodePhase.DROPPED)

    def buy(self, nodes: Iterable[UpcomingNode]) -> None:
        """Order those of these nodes that are only planned."""
        by_group: dict[NodeGroupState, list[UpcomingNode]] = {}
        for new in nodes:
            if new.phase is NodePhase.PLANNED:
                self._await(new, NodePhase.ASKED, self._clock.now)
                by_group.setdefault(new.group, []).append(new)
        for group, asked in by_group.items():
            self._last_grown_at = self._clock.now
            self._core.cluster.tasks.start(self._grow(group, asked), doing="grow", about=group.ref)

    def serial(self, new: UpcomingNode) -> int:
        """The number by which records call the node. It holds the time, to be unique for good."""
        if not new.serial:
            new.serial = self._last_serial = max(self._last_serial + 1, int(self._clock.now * 1000))
        return new.serial

    def recall(self, group: NodeGroupState, serial: int, row: Row) -> None:
        """Note, after a restart, that this row is the node which records call by that serial."""
        group.recalled[serial] = row
        self._last_serial = max(self._last_serial, serial)
        if (new := self._coming.get(row)) is not None:
            new.serial = serial

    def reclaim(self, new: UpcomingNode, ordered_at: float) -> None:
        """Count the node as ours, as a record shows that we ordered it before a restart."""
        self._await(new, NodePhase.ORDERED, ordered_at)
        new.is_ours = True

    def cancel(self, new: UpcomingNode, phase: NodePhase = NodePhase.DROPPED) -> None:
        """Stop waiting for the node, and lower its group's size unless it has registered."""
        if new.phase is NodePhase.ORDERED and not new.name:
            new.group.to_cancel += 1
            self._changed.add(new.group.id)
        self.end(new, phase)

    def end(self, new: UpcomingNode, phase: NodePhase) -> None:
        """Take the node's row off the ledger. Holds that are still on it have lost their node."""
        self._unlist(new, phase)
        self._ledger.remove_node(new.row)
        self.version += 1
        for listener in self.on_news:
            listener(new)
        while new.on_end:
            new.on_end.pop(0)()

    def back_off(self, group: NodeGroupState, why: str) -> None:
        if self._clock.now >= group.resting_until:
            group.back_off(self._clock.now, self._settings)
            self._clock.at(group.resting_until, partial(self._changed.add, group.id))
            rest = format_duration(group.resting_until - group.failed_at)
            message = f"{why}; not growing it for {rest}"
            self._core.cluster.outbox.warn(group.ref, "ScaleUpFailed", message, action="Scale")
            self._core.cluster.counters["scale_ups", "failed"] += 1

    def note_disappointment(self, group: NodeGroupState, holds: Iterable[Hold]) -> None:
        """Grow the group no more for these holds' pods, until they or the group change."""
        known = group.disappointed
        known |= {hold.pod.metadata.uid: hold.shape for hold in holds}
        for uid in list(known)[:-_MOST_DISAPPOINTED]:
            del known[uid]

    def shunned_by(self, who: Applicant) -> tuple[str, ...]:
        """Return the keys of the groups that have disappointed the applicant."""
        uid, groups = who.pod.metadata.uid, self.by_id.values()
        return tuple(each.key for each in groups if each.disappointed.get(uid) is who.shape)

    def shrink(self, group: NodeGroupState, nodes: list[str], unborn: int) -> Task[Resized]:
        """Remove these nodes, and cancel so many that have not registered."""
        provider = self.providers[group.id]
        resized = yield from provider.shrink(group.id, nodes, unborn)
        group.expected_size += resized.change
        group.written_off += max(0, unborn + len(nodes) - len(resized.spared) + resized.change)
        if resized.problem:
            if not provider.may_shrink(group.id):
                group.to_cancel_later += unborn
            message = f"not shrunk: {resized.problem}"
            self._core.cluster.outbox.warn(group.ref, "ScaleDownFailed", message, action="Scale")
        return resized

    def _follow(self, id_: GroupId, spec: NodeGroup | None) -> None:
        self.version += 1
        group, provider = self.by_id.get(id_), self.providers[id_]
        self._examples.replace(
            id_, group.spec.examples if group else (), spec.examples if spec else ()
        )
        if spec is None:
            if group is not None:
                self._ledger.pod_counts.foresee(group.key, ())
                self._follow_members(self.by_id.pop(id_), {})
                self._fail(list(group.coming.values()), f"group {group.name} is no longer managed")
            return
        if group is None:
            group = self.by_id[id_] = NodeGroupState(spec, spec.size)
        group.is_model_stale |= spec.outline != group.spec.outline
        group.is_model_stale |= spec.examples != group.spec.examples
        if (spec.outline, spec.revision) != (group.spec.outline, group.spec.revision):
            group.disappointed.clear()
        group.spec = spec
        self._follow_members(group, dict.fromkeys(provider.nodes(id_)))
        if group.to_cancel_later and provider.may_shrink(id_):
            overdue, group.to_cancel_later = min(group.to_cancel_later, group.written_off), 0
            group.written_off -= overdue
            group.to_cancel += overdue
        if group.to_cancel:
            unborn, group.to_cancel = group.to_cancel, 0
            self._core.cluster.tasks.start(
                self.shrink(group, [], unborn), doing="shrink", about=id_
            )
        if not provider.is_resizing(id_):
            self._follow_size(group)

    def _follow_members(self, group: NodeGroupState, nodes: dict[str, None]) -> None:
        joined = [name for name in nodes if name not in group.nodes]
        left = [name for name in group.nodes if name not in nodes]
        group.nodes = nodes
        group.is_model_stale |= bool(joined or left)
        for name in left:
            if self._group_of.get(name) is group:
                del self._group_of[name]
        for new in group.coming.values():
            if new.name not in nodes:
                new.name, new.started_at = "", None
        unnamed = [
            new
            for new in group.coming.values()
            if new.phase is not NodePhase.PLANNED and not new.name
        ]
        # Nothing says which order a node answers. Those that pods are waiting for come first.
        takers = iter(sorted(unnamed, key=lambda new: not new.row.occupants))
        for name in joined:
            self._group_of[name] = group
            if (taker := next(takers, None) or self._unforeseen(group, name)) is not None:
                taker.name = name
                for on_news in self.on_news:
                    on_news(taker)
        for name in joined + left:
            for listener in self.on_membership:
                listener(name)

    def _unforeseen(self, group: NodeGroupState, name: str) -> UpcomingNode | None:
        """Wait for a node that nobody expected, if it has registered but is still starting."""
        group.written_off = max(0, group.written_off - 1)
        node = self._core.cluster.store[Node].get(name)
        if node is None or (has_started(node, group.spec.outline) and self.has_slices(group, name)):
            return None
        since = node.metadata.created_at
        if self._clock.now >= since + self.provision_seconds(group) or not self.model(group):
            return None
        new = self._await(self.plan(group), NodePhase.ORDERED, since)
        new.is_ours = bool(group.spec.shape)
        return new

    def _follow_size(self, group: NodeGroupState) -> None:
        """Have as many rows as the group has nodes to make, whoever changed its size."""
        spec = group.spec
        change, group.expected_size = spec.size - group.expected_size, spec.size
        awaited = [
            new for new in group.coming.values() if new.phase is NodePhase.ORDERED and not new.name
        ]
        missing = spec.size - len(group.nodes) - self.providers[group.id].vacancies(group.id)
        group.written_off = max(0, min(group.written_off, missing - len(awaited)))
        unlisted = min(missing - group.written_off, _MOST_FORESEEN) - len(awaited)
        # A NodeClaim is launched whatever keeps its pool from growing.
        if unlisted > 0 and self.model(group) and (spec.shape or not spec.pause):
            self._last_grown_at = self._clock.now
            for _ in range(unlisted):
                new = self._await(self.plan(group), NodePhase.ORDERED, self._clock.now)
                new.is_ours, new.is_theirs = bool(spec.shape), change > 0 and not spec.shape
        excess = len(awaited) - max(0, missing)
        awaited.sort(key=lambda new: (not new.is_ours, not new.row.occupants))
        if not spec.shape:
            # In a rolling update a group has more nodes than its size, and ours still come.
            theirs = sum(not new.is_ours for new in awaited)
            doomed = awaited[::-1][: max(0, min(excess, max(theirs, -change)))]
            self._fail(doomed, f"someone else lowered the size of group {group.name}")
        elif excess > 0:
            # That is all that Karpenter says of a launch that has failed, such as for no stock.
            why = f"a NodeClaim of group {group.name} was deleted before its node arrived"
            self._give_up_places_with(failed := awaited[::-1][:excess])
            self._fail(failed, why)
            self.back_off(group, why)

    def _give_up_places_with(self, failed: list[UpcomingNode]) -> None:
        """Take Workloads off their other nodes to come, which the rollback can then cancel."""
        holds, on_them = self._core.holds, (each for new in failed for each in new.row.occupants)
        for owner in {each.owner: None for each in on_them if isinstance(each, Hold)}:
            for place in list(holds.of(PLACE, owner) or ()):
                if place.row in self._coming:
                    holds.lose(place)

    def _grow(self, group: NodeGroupState, asked: list[UpcomingNode]) -> Task[None]:
        resized = yield from self.providers[group.id].grow(group.id, len(asked))
        group.expected_size += resized.change
        if not resized.change:
            why = f"group {group.name} was not grown: {resized.problem}"
            self._fail([new for new in asked if new.is_coming and not new.name], why)
            self.back_off(group, why)
        else:
            which = f" of shape {group.spec.shape}" if group.spec.shape else ""
            message = f"raised by {len(asked)} to {group.expected_size}{which}"
            self._core.cluster.outbox.tell(group.ref, "ScaledUpGroup", message, action="Scale")
            self._core.cluster.counters["nodes", "ordered"] += len(asked)
        for new in asked:
            new.is_ours = bool(resized.change)
            if new.is_coming:
                new.phase = NodePhase.ORDERED
            elif new.is_ours and not new.name:
                group.to_cancel += 1

    def _give_up(self, new: UpcomingNode) -> None:
        group = new.group
        patience = format_duration(self.provision_seconds(group))
        new.failure = f"a node of group {group.name} did not arrive in {patience}"
        # What someone else ordered, and nobody here waits for, is theirs to cancel.
        is_spare = not new.is_theirs and group.expected_size - group.to_cancel > group.spec.min_size
        if new.is_ours or new.row.occupants or is_spare:
            new.is_ours = True
            self.cancel(new, NodePhase.FAILED)
            self.back_off(group, new.failure)
        else:
            group.written_off += not new.name
            self.end(new, NodePhase.FAILED)

    def _fail(self, nodes: list[UpcomingNode], why: str) -> None:
        for new in nodes:
            new.failure = why
            self.end(new, NodePhase.FAILED)

    def _await(self, new: UpcomingNode, phase: NodePhase, since: float) -> UpcomingNode:
        self._planned.pop(new.row, None)
        new.phase = phase
        self._overdue.discard(new)
        self._overdue.add_at(since + self.provision_seconds(new.group), new)
        return new

    def _unlist(self, new: UpcomingNode, phase: NodePhase) -> None:
        new.phase = phase
        self._overdue.discard(new)
        del self._coming[new.row], new.group.coming[new.row]
        self._planned.pop(new.row, None)
        self._names.give_back(new.row.name)

    def _on_daemon_set(self, old: DaemonSet | None, new: DaemonSet | None) -> None:
        if old is None or new is None or old.spec != new.spec:
            self._changed.add_all(self.by_id)
            for group in self.by_id.values():
                group.is_model_stale = True

    def _on_node(self, row: Row) -> None:
        modelled = map(self.by_id.get, self._examples.shown_by(row.name))
        for group in filter(None, (self._group_of.get(row.name), *modelled)):
            group.is_model_stale = True
            self.version += 1

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        if occupant.standing is None and occupant.row in self._planned:
            self._vacated.add(occupant.row)
