"""A blocked unit's share of the nodes ordered for it, held until its pods take it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from moorage.feature import Core
from moorage.holds.policy import NEW_NODE
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold, Occupant, Standing
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Spot
from moorage.placement.units import PodSet, Unit
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.state import NodePhase, UpcomingNode
from moorage.provisioning.scale_down.removal import Removal


@dataclass(slots=True, eq=False)
class NodeShare:
    unit: Unit
    holds: dict[str, Hold] = field(default_factory=dict)
    """By the UID of the pod that each is for."""
    nodes: list[UpcomingNode] = field(default_factory=list)
    complete_at: float | None = None
    """When the last of its nodes arrived."""
    is_restored: bool = False
    """Read from one pod's record, so `unit` is only that pod."""


class Shares:
    def __init__(self, core: Core, groups: NodeGroups, removal: Removal) -> None:
        self.by_owner: dict[Ref, NodeShare] = {}
        self.released = 0
        """Grows whenever room on nodes to come is given back."""
        self.on_release: list[Callable[[Hold, bool], None]] = []
        """Told also whether its pod has started or gone."""
        self._core = core
        self._groups = groups
        self._removal = removal
        self._by_pod: dict[str, NodeShare] = {}
        self._awaiting: dict[UpcomingNode, list[NodeShare]] = {}
        self._spent: dict[str, None] = {}
        self._changed: dict[NodeShare, None] = {}
        core.access.register(NEW_NODE, self)
        core.ledger.occupant_listeners.append(self._on_occupant)
        core.ledger.node_listeners.append(self._on_node)
        core.cluster.store[Pod].listen(self._on_pod)
        groups.on_news.append(self._on_new_node)

    @property
    def is_busy(self) -> bool:
        return bool(self._spent or self._changed)

    def step(self) -> None:
        spent, self._spent = self._spent, {}
        for uid in spent:
            if (share := self._by_pod.get(uid)) is not None:
                self._release_one(share, uid, is_spent=True)
        changed, self._changed = self._changed, {}
        for share in changed:
            if share.holds:
                self._review(share)

    def of_pod(self, uid: str) -> NodeShare | None:
        return self._by_pod.get(uid)

    def seat(self, unit: Unit, pod_set: PodSet, spot: Spot) -> Hold:
        """It is only on the ledger until it is granted."""
        kind = NEW_NODE
        return self._core.placer.hold(pod_set.who, spot, kind, unit.owner, priority=unit.priority)

    def grant(self, unit: Unit, holds: list[Hold]) -> NodeShare:
        rows = dict.fromkeys(hold.row for hold in holds)
        nodes = [new for row in rows if (new := self._groups.coming(row))]
        share = NodeShare(unit, {hold.pod.metadata.uid: hold for hold in holds}, nodes)
        self.by_owner[unit.owner] = share
        self._by_pod |= dict.fromkeys(share.holds, share)
        for new in nodes:
            self._awaiting.setdefault(new, []).append(share)
        self._changed[share] = None
        return share

    def release(self, share: NodeShare) -> None:
        for uid in list(share.holds):
            self._release_one(share, uid)

    def access(self, who: Applicant) -> Access | None:
        uid = who.pod.metadata.uid
        if (share := self._by_pod.get(uid)) is None or (hold := share.holds[uid]).standing is None:
            return None
        is_there = hold.row.presence is Presence.PRESENT
        # It cannot take a share that has not arrived, and must not be repelled by it.
        return Access(holds=(hold,), ignores=() if is_there else (hold,))

    def _review(self, share: NodeShare) -> None:
        holds = share.holds.values()
        if any(each.standing is None or each.row.presence is Presence.ABSENT for each in holds):
            self.release(share)
            if any(new.phase is NodePhase.FAILED for new in share.nodes):
                self._removal.undo(share.nodes)
        elif not any(new.is_coming for new in share.nodes):
            share.complete_at = self._core.cluster.clock.now
            self._core.access.changed(list(share.holds))

    def _release_one(self, share: NodeShare, uid: str, *, is_spent: bool = False) -> None:
        hold = share.holds.pop(uid)
        del self._by_pod[uid]
        self.released += hold.row.presence is not Presence.PRESENT
        self._core.ledger.remove(hold)
        if not share.holds:
            del self.by_owner[share.unit.owner]
        for listener in self.on_release:
            listener(hold, is_spent)

    def _on_occupant(self, occupant: Occupant, _: Standing | None) -> None:
        uid = occupant.pod.metadata.uid
        if (share := self._by_pod.get(uid)) is None:
            return
        if occupant is share.holds[uid]:
            self._changed[share] = None
        elif occupant.standing is not None:
            self._spent[uid] = None

    def _on_node(self, row: Row) -> None:
        if self._by_pod and row.presence is Presence.ABSENT:
            shares = (self._by_pod.get(occupant.pod.metadata.uid) for occupant in row.occupants)
            self._changed |= dict.fromkeys(filter(None, shares))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        is_gone = new is None or new.is_leaving or new.is_finished
        if old is not None and is_gone and old.metadata.uid in self._by_pod:
            self._spent[old.metadata.uid] = None

    def _on_new_node(self, new: UpcomingNode) -> None:
        if not new.is_coming:
            self._changed |= dict.fromkeys(self._awaiting.pop(new, ()))
