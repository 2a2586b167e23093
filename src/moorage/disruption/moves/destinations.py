"""Asks placement where a running pod could go, as if it had left its node."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol

from msgspec.structs import replace

from moorage.cluster.gang_rules import Topology
from moorage.cluster.gangs import Gangs
from moorage.cluster.sub_groups import sub_group_of
from moorage.disruption.moves.effort import Effort
from moorage.disruption.moves.move import Move
from moorage.disruption.moves.moves import Moves
from moorage.disruption.moves.pod_index import PodIndex, owner_of
from moorage.holds.policy import MOVE, PLACE, RESERVATION
from moorage.kube.device_claims import in_place_of
from moorage.kube.pod import Pod
from moorage.kube.selectors import Selector
from moorage.kube.workload import Workload
from moorage.ledger.arrays import Ints, Mask
from moorage.ledger.occupants import Hold, PlacedPod
from moorage.placement.applicant import AS_STRANGER, Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Placer, Spot
from moorage.placement.verdict import verdict

_SEARCH_EFFORT = 200
_BOUND_BY = Scope(takes=frozenset((PLACE, RESERVATION)))


class Replacements(Protocol):
    """What is known of how a running pod's replacement would be admitted and scheduled."""

    def serves(self, scheduler_name: str) -> bool: ...

    def applicant(self, pod: Pod, *, is_stand_in: bool = False) -> Applicant: ...

    def workload_of(self, pod: Pod) -> Workload | None: ...

    def why_not_readmitted(self, pod: Pod) -> str: ...


class Destinations:
    """Finds room for the replacement of a running pod, and checks room that is held for one."""

    def __init__(
        self,
        gangs: Gangs,
        placer: Placer,
        replacements: Replacements,
        moves: Moves,
        pod_index: PodIndex,
        effort: Effort,
    ) -> None:
        self._gangs = gangs
        self._ledger = placer.ledger
        self._placer = placer
        self._replacements = replacements
        self._moves = moves
        self._pod_index = pod_index
        self._effort = effort

    def find(
        self,
        occupant: PlacedPod,
        allowed: Mask,
        rank: Ints | None = None,
        vetoes: Mapping[str, Mask] = {},
        *,
        explains: bool = False,
    ) -> Hold | str:
        """Return a hold on the best place, not yet on the ledger; or why there is none.

        `vetoes` are nodes to leave out, each with its reason.
        """
        if not self._replacements.serves(occupant.shape.scheduler_name):
            return f"{occupant.shape.scheduler_name} schedules it, and would not honour a hold"
        if self._pod_index.is_pinned(occupant.pod):
            return "its controller's template names a node, so its replacement would go there"
        if why := self._replacements.why_not_readmitted(occupant.pod):
            return f"its replacement might not be admitted: {why}"
        who = self._applicant(occupant)
        among = allowed & self._ledger.nodes.ready & self._with_its_gang(occupant)
        among[occupant.row.index] = False
        for terms in self._placer.access.to(who, _BOUND_BY):
            if terms.only_holds:
                return "it may run only in room that is kept for it"
            if terms.among is not None:
                among &= terms.among
        unvetoed = among.copy()
        for forbidden in vetoes.values():
            unvetoed &= ~forbidden
        try:
            if spot := self._best(occupant, unvetoed, rank):
                return Hold(
                    who.pod, who.shape, spot.row, spot.allocation, policy=MOVE, owner=who.pod.ref
                )
            return self._why_not(occupant, among, vetoes) if explains else "it has no place"
        except PluginFailed as error:
            return str(error)

    def exists(self, pod: Pod, selector: Selector) -> bool:
        """Whether the pod fits another of the selected nodes. A pod that takes no room does."""
        if (occupant := self._ledger.pods.get(pod.metadata.uid)) is None:
            return True
        among = self._ledger.nodes.matching(selector) & self._ledger.nodes.ready
        among[occupant.row.index] = False
        return self._best(occupant, among, None) is not None

    def fitting(self, stand_in: Pod, instead_of: PlacedPod) -> Mask:
        """Return the nodes on which a template fits, once this pod is gone."""
        with self._without(instead_of):
            who = self._replacements.applicant(stand_in, is_stand_in=True)
            return verdict(self._placer, who, AS_STRANGER).fits

    def can_take(self, pod: Pod, move: Move) -> bool:
        """Whether the pod could take the move's destination, once the old pod is gone."""
        hold = self._moves.idle_hold(move)
        if hold is None or not self._ledger.nodes.ready[hold.row.index]:
            return False
        who = self._replacements.applicant(in_place_of(pod, move.uid))
        with self._without(self._ledger.pods.get(move.uid)):
            try:
                answer = self._placer.try_hold(who, hold, AS_STRANGER)
            except PluginFailed:
                return False
        return isinstance(answer, Spot)

    def spoils_another(self, move: Move) -> bool:
        """Whether, with this move begun, a sibling's replacement could not take its place."""
        affinity_terms = move.hold.shape.affinity_terms if move.hold else ()
        spreads = move.hold.shape.spreads if move.hold else ()
        # Under a skew of 1 a pod leaves an emptiest domain only to return to it.
        if not any(each.kind == "require" for each in affinity_terms) and not any(
            each.is_hard and each.max_skew > 1 for each in spreads
        ):
            return False
        moves = self._moves
        siblings = [each for each in moves.of_owner(owner_of(move.pod)) if moves.idle_hold(each)]
        self._effort.spent += _SEARCH_EFFORT // 2 * len(siblings)
        return not all(each is move or self.can_take(move.pod, each) for each in siblings)

    def _applicant(self, occupant: PlacedPod) -> Applicant:
        """Return the pod with the flavor that its Workload would give the replacement."""
        pod = in_place_of(occupant.pod, occupant.pod.metadata.uid)
        who = self._replacements.applicant(pod)
        return Applicant(pod, occupant.shape) if who.pod is pod else who

    def _stand_in(self, occupant: PlacedPod) -> Applicant:
        """Return the replacement, which does not exist yet and has no node."""
        pod, shape, _ = self._applicant(occupant)
        return Applicant(
            replace(pod, spec=replace(pod.spec, node_name="")), shape, is_stand_in=True
        )

    def _with_its_gang(self, occupant: PlacedPod) -> Mask:
        """Return the nodes on which the replacement could join the members that stay."""
        nodes, gang = self._ledger.nodes, self._gangs.of(occupant.pod)
        if gang is None:
            return nodes.everywhere()
        topology = gang.rules.topology or Topology()
        own = sub_group_of(gang.rules.sub_groups, occupant.pod)
        among = nodes.matching_any(topology.selector) if topology.selector else nodes.everywhere()
        for asked in filter(None, (topology.gathering, own.rule.gathering if own else None)):
            depth = max([asked.required, *(at for at, _ in asked.slices)])
            domains = self._ledger.trees.of(asked.tree).of_row(depth)
            among = among & (domains == domains[occupant.row.index])
        for key in topology.required:
            domains = nodes.label(key).of_row
            among &= domains == domains[occupant.row.index]
        return among

    def _best(self, occupant: PlacedPod, among: Mask, rank: Ints | None) -> Spot | None:
        self._effort.spent += _SEARCH_EFFORT // 4
        if not among.any():
            return None
        self._effort.spent += _SEARCH_EFFORT
        who = self._stand_in(occupant)
        with self._without(occupant):
            spot = self._placer.find(who, _only(_highest(among, rank)))
            if spot is None and rank is not None:
                self._effort.spent += 2 * _SEARCH_EFFORT
                fits = verdict(self._placer, who, _only(among)).fits
                spot = self._placer.find(who, _only(_highest(fits, rank))) if fits.any() else None
        return spot

    def _why_not(self, occupant: PlacedPod, among: Mask, vetoes: Mapping[str, Mask]) -> str:
        with self._without(occupant):
            found = verdict(self._placer, self._stand_in(occupant), _only(among))
        if reasons := [reason for reason, nodes in vetoes.items() if (nodes & found.fits).any()]:
            return f"it has a place, but {' or '.join(reasons)}"
        return f"it has no place: {found.refusal.message}"

    @contextmanager
    def _without(self, occupant: PlacedPod | None) -> Iterator[None]:
        with self._ledger.transaction():
            if occupant is not None:
                self._ledger.remove(occupant)
            yield


def _only(among: Mask) -> Scope:
    return AS_STRANGER._replace(among=among, outside="node(s) were its own or no better")


def _highest(among: Mask, rank: Ints | None) -> Mask:
    return among if rank is None else among & (rank == rank[among].max())
