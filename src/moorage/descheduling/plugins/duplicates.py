"""Spreads the replicas of one owner evenly over the nodes that they may use."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from moorage.descheduling.framework.args import NameFilter, read_args
from moorage.descheduling.framework.evictor import Wish
from moorage.descheduling.framework.order import eviction_order
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import Steps
from moorage.descheduling.framework.strategy import Strategy
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.pod_index import PodOwner, is_owned_by, owner_of
from moorage.kube.meta import Strict
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.shape import NodeRules
from moorage.placement.rules.nodes import selected_by, tainted_against

_Images = tuple[str, ...]


class _Args(Strict, frozen=True):
    namespaces: NameFilter = NameFilter()
    exclude_owner_kinds: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Group:
    """The evictable pods with one owner and the same images."""

    members: dict[str, PlacedPod] = field(default_factory=dict)
    counts: Counter[Row] = field(default_factory=Counter)
    cap: int | None = None
    """`None` if there are not two nodes to spread over."""


class RemoveDuplicates(Strategy):
    """Moves the replicas that are above a node's even share to nodes below it."""

    def __init__(self, given: Mapping[str, Any], profile: DeschedulerProfile) -> None:
        super().__init__(profile)
        self._args = read_args(_Args, given)
        self._args.namespaces.checked("namespaces")
        self._groups: dict[PodOwner, dict[_Images, _Group]] = {}
        self._eligible: dict[frozenset[NodeRules], int] = {}

    def balance(self, nodes: Sequence[Node]) -> Steps:
        for owner in self.profile.mover.pod_index.owners():
            if self._shares_a_node(owner):
                for group in self._groups_of(owner).values():
                    yield from self._thin_out(group)
            yield
        return None

    def forbids(self, occupant: PlacedPod) -> Mask | None:
        owner = owner_of(occupant.pod)
        group = self._groups_of(owner).get(_images(occupant.pod)) if owner else None
        if group is None or occupant.pod.metadata.uid not in group.members:
            return None
        return self._full(group)

    def note(self, move: Move, sign: int) -> None:
        owner = owner_of(move.pod)
        group = self._groups.get(owner, {}).get(_images(move.pod)) if owner else None
        if group is not None and move.uid in group.members:
            group.counts[move.source] -= sign
            if move.destination in self.profile.area.position:
                group.counts[move.destination] += sign

    def forget(self) -> None:
        self._groups.clear()
        self._eligible.clear()

    def _thin_out(self, group: _Group) -> Steps:
        if (cap := group.cap) is None:
            return None
        crowded = [
            occupant for occupant in group.members.values() if group.counts[occupant.row] > cap
        ]
        for occupant in sorted(crowded, key=lambda each: eviction_order(each.pod)):
            if (count := group.counts[occupant.row]) > cap:
                reason = f"its node has {count} such replicas, and a fair share is {cap}"
                self.evictor.attempt(Wish(occupant.pod, reason, ~self._full(group)))
                yield
        return None

    def _full(self, group: _Group) -> Mask:
        full = self.ledger.nodes.nowhere()
        if (cap := group.cap) is not None:
            full[[row.index for row, count in group.counts.items() if count >= cap]] = True
            self.effort.spent += len(group.counts) // 10
        return full

    def _shares_a_node(self, owner: PodOwner) -> bool:
        nodes = [pod.spec.node_name for pod in self.profile.mover.pod_index.owned_by(owner)]
        nodes += [each.destination.name for each in self.moves.of_owner(owner) if each.destination]
        self.effort.spent += len(nodes) // 4
        return len(set(nodes)) < len(nodes)

    def _groups_of(self, owner: PodOwner) -> dict[_Images, _Group]:
        if owner not in self._groups:
            is_wanted = self._args.namespaces.allows(owner.namespace)
            self._groups[owner] = self._gather(owner) if is_wanted else {}
        return self._groups[owner]

    def _gather(self, owner: PodOwner) -> dict[_Images, _Group]:
        inside = self.profile.area.position
        groups: dict[_Images, _Group] = {}
        for pod in self.profile.mover.pod_index.owned_by(owner):
            occupant = self.ledger.pods.get(pod.metadata.uid)
            if (
                occupant
                and occupant.charged.seen_soon
                and occupant.row in inside
                and self._counts(pod)
            ):
                images = _images(pod)
                group = groups.get(images) or groups.setdefault(images, _Group())
                group.members[pod.metadata.uid] = occupant
                group.counts[occupant.row] += 1
        for move in self.moves.of_owner(owner):
            found = groups.get(_images(move.pod))
            if found and move.destination in inside and self.moves.idle_hold(move):
                found.counts[move.destination] += 1
        for group in groups.values():
            nodes = self._count_eligible(
                frozenset(each.shape.rules for each in group.members.values())
            )
            group.cap = -(-group.counts.total() // nodes) if nodes >= 2 else None
        return groups

    def _counts(self, pod: Pod) -> bool:
        excluded = self._args.exclude_owner_kinds
        return not (excluded and is_owned_by(pod, excluded)) and self.evictor.is_evictable(pod)

    def _count_eligible(self, rules: frozenset[NodeRules]) -> int:
        if rules not in self._eligible:
            nodes = self.ledger.nodes
            allowed = np.any(
                [selected_by(nodes, each) & ~tainted_against(nodes, each) for each in rules], axis=0
            )
            self._eligible[rules] = int((allowed & ~nodes.cordoned)[self.profile.area.index].sum())
            self.effort.spent += 30 * len(rules)
        return self._eligible[rules]


def _images(pod: Pod) -> _Images:
    return tuple(sorted([container.image for container in pod.spec.containers]))
