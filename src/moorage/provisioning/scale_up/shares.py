"""A blocked unit's share of the nodes ordered for it, held until its pods take it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from moorage.cluster.tasks import Running, Task, Until, all_true
from moorage.cluster.work import WorkQueue
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded, Seats
from moorage.holds.policy import NEW_NODE
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.units import Unit
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodePhase, UpcomingNode
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_up.share_records import ShareRecords

_PATIENCE_SECONDS = 30
"""After that, a pod that cannot be written to no longer holds up the others' nodes."""


@dataclass(slots=True, eq=False)
class AwaitedNodes:
    """The new nodes that one share is on."""

    nodes: list[UpcomingNode] = field(default_factory=list)
    arrived_at: float | None = None
    """When the last of them came."""


NodeShare = HoldSet[AwaitedNodes]


class Shares(Holder[AwaitedNodes]):
    """Holds a place on a new node for each pod that the node is ordered for, and buys the nodes."""

    policy = NEW_NODE

    def __init__(self, core: Core, groups: NodeGroups, removal: Removal) -> None:
        self.by_owner: dict[Ref, NodeShare] = {}
        self.released = 0
        """Grows whenever room on nodes to come is given back."""
        self._core = core
        self._groups = groups
        self._removal = removal
        self._records = ShareRecords(core, groups, self._row_of)
        self._by_pod: dict[str, NodeShare] = {}
        self._needless: WorkQueue[str] = WorkQueue(core.cluster.clock)
        """The UIDs of pods that have got other room, or have gone."""
        core.holds.register(self)
        core.ledger.listen_while(self._by_pod, self._on_occupant)
        core.cluster.store[Pod].listen_while(self._by_pod, self._on_pod)

    @property
    def is_busy(self) -> bool:
        return bool(self._needless)

    def step(self) -> None:
        for uid in self._needless.take():
            if (hold := self._hold_of(uid)) is not None:
                share = self._by_pod[uid]
                self.released += hold.row.presence is not Presence.PRESENT
                self._core.holds.use_up(share, hold)
                self._release_if_empty(share)

    def grant(self, unit: Unit, seats: Seats) -> NodeShare:
        """Make a share of holds that were seated just now."""
        share = self._core.holds.open(self, AwaitedNodes(), unit, seats)
        self._list(share)
        return share

    def order(self, shares: list[NodeShare]) -> None:
        """Record the shares, and then buy their nodes in one write to each group."""
        if shares:
            self._core.cluster.tasks.start(self._order(shares), doing="order nodes")

    def has_share(self, pod: Pod) -> bool:
        return pod.metadata.uid in self._by_pod

    def access(self, who: Applicant) -> Access | None:
        if (hold := self._hold_of(who.pod.metadata.uid)) is None or hold.standing is None:
            return None
        is_there = hold.row.presence is Presence.PRESENT
        # It cannot take a share that has not arrived, and must not be repelled by it.
        return Access(holds=(hold,), ignores=() if is_there else (hold,))

    def record(self, held: NodeShare) -> Task[bool]:
        return all_true([self._records.write(hold.pod) for hold in held])

    def recorded(self) -> Iterable[Recorded[AwaitedNodes]]:
        return (Recorded(AwaitedNodes(), *each) for each in self._records.on_named_nodes())

    def unrecorded(self) -> Iterable[Recorded[AwaitedNodes]]:
        return (Recorded(AwaitedNodes(), *each) for each in self._records.on_nameless_nodes())

    def changed(self, held: NodeShare, change: Change, by: Occupant | None) -> None:
        if change is Change.RESTORED:
            self._list(held)
        elif change is Change.READY:
            held.subject.arrived_at = self._core.cluster.clock.now
            self._core.access.changed([held.key_of(hold) for hold in held])
        elif change is Change.USED:
            self._release_if_empty(held)
        elif held.is_over:
            self._unlist(held)
            if change is Change.ENDED and any(
                new.phase is NodePhase.FAILED for new in held.subject.nodes
            ):
                self._removal.undo(held.subject.nodes)

    def _order(self, shares: list[NodeShare]) -> Task[None]:
        tasks, clock = self._core.cluster.tasks, self._core.cluster.clock
        recorded: list[NodeShare] = []
        unanswered = len(shares)

        def record(share: NodeShare, buyer: Running | None) -> Task[None]:
            nonlocal unanswered
            if (yield from self._core.holds.on_record(share)):
                recorded.append(share)
            unanswered -= 1
            if buyer is not None and not unanswered:
                buyer.wake()

        for share in shares:
            tasks.start(record(share, tasks.current), doing="record", about=share.unit.owner)
        while unanswered:
            yield Until(clock.now + _PATIENCE_SECONDS)
            nodes = [new for each in recorded if not each.is_over for new in each.subject.nodes]
            recorded.clear()
            self._groups.buy(new for new in nodes if new.row.occupants)

    def _list(self, share: NodeShare) -> None:
        self.by_owner[share.unit.owner] = share
        for hold in share:
            self._by_pod[hold.pod.metadata.uid] = share
        share.subject.nodes = [new for row in share.rows if (new := self._groups.coming(row))]
        if not share.subject.nodes:
            share.subject.arrived_at = self._core.cluster.clock.now

    def _unlist(self, share: NodeShare) -> None:
        self.by_owner.pop(share.unit.owner, None)
        for key in share.wanted:
            if self._by_pod.get(key) is share:
                del self._by_pod[key]
        for hold in share:
            self.released += hold.row.presence is not Presence.PRESENT
            self._records.write(hold.pod)

    def _release_if_empty(self, share: NodeShare) -> None:
        if next(iter(share), None) is None:
            self._core.holds.release(share)

    def _hold_of(self, uid: str) -> Hold | None:
        share = self._by_pod.get(uid)
        return None if share is None else next(iter(share.of(uid)), None)

    def _row_of(self, uid: str) -> Row | None:
        hold = self._hold_of(uid)
        return None if hold is None else hold.row

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        if (uid := occupant.pod.metadata.uid) in self._by_pod and occupant.standing is not None:
            is_share = isinstance(occupant, Hold) and occupant.policy is NEW_NODE
            if not is_share:
                self._needless.add(uid)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        is_gone = new is None or new.is_leaving or new.is_finished
        if old is not None and is_gone and old.metadata.uid in self._by_pod:
            self._needless.add(old.metadata.uid)
