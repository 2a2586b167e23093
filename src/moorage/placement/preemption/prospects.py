"""The nodes on which evictions might let a pod in, by every rule but resources."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from moorage.ledger.arrays import ALL, Mask
from moorage.ledger.census import Tally
from moorage.ledger.claims import PodClaim
from moorage.ledger.columns import View
from moorage.ledger.marks import Mark
from moorage.ledger.peers import Peers
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer
from moorage.placement.refusal import Subject
from moorage.placement.rules.room import clashing


class Prospects:
    """Serves one attempt, during which the pods that may be evicted only become fewer."""

    def __init__(self, placer: Placer, allows: Callable[[PodClaim], bool]) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._allows = allows
        self._known: dict[Hashable, Mask] = {}

    def of(self, who: Applicant, scope: Scope) -> tuple[Mask, bool]:
        """Those nodes, and whether resources are all that could be in the way on them."""
        shape, profile = who.shape, self._placer.profile(who.shape)
        mask = profile.sheets.eligible(who, scope).copy()
        if scope.among is not None:
            mask &= scope.among
        is_plain = not (shape.marks or (shape.gpu and self._ledger.nodes.shares_gpus.any()))
        for each in profile.reading(Subject.TERMS, Subject.VOLUMES, Subject.PEERS):
            for reason, refused in each.vetoes(who, scope, ALL):
                is_plain = False
                if not reason.is_curable:
                    mask &= ~refused
                elif reason.subject is Subject.PEERS:
                    mask &= ~refused | self._any(self._with_peers(who))
        if shape.ports:
            marks = (mark for port in shape.ports for mark in port.clashes)
            taken = clashing(self._ledger, shape.ports, scope.view, ALL)
            mask &= ~taken | self._any(map(self._with_mark, marks))
        return mask, is_plain and profile.plugin_filters is None

    def _any(self, masks: Iterable[Mask]) -> Mask:
        found = self._ledger.nodes.nowhere()
        for mask in masks:
            found |= mask
        return found

    def _with_peers(self, who: Applicant) -> Iterator[Mask]:
        shape = who.shape
        for stance, _ in self._ledger.census.stances_on(shape.identity):
            if stance.kind == "forbid":
                yield self._with_mark(stance)
        spreads = self._placer.profile(shape).spreading.of(shape)
        yield from (self._among(each.peers) for each in spreads if each.is_hard)
        yield from (self._among(each.peers) for each in shape.stances if each.kind == "forbid")

    def _among(self, peers: Peers) -> Mask:
        census = self._ledger.census
        tally = census.selected((peers,))
        return self._rows(peers, tally, lambda claim: census.includes(peers, claim.shape.identity))

    def _with_mark(self, mark: Mark) -> Mask:
        tally = self._ledger.census.marked(mark)
        return self._rows(mark, tally, lambda claim: mark in claim.shape.marks)

    def _rows(self, key: Hashable, tally: Tally | None, is_it: Callable[[PodClaim], bool]) -> Mask:
        """The tally's rows on which such a pod may be evicted."""
        if (mask := self._known.get(key)) is None:
            nodes = self._ledger.nodes
            mask = self._known[key] = nodes.nowhere()
            for index in tally.rows[View.SOON] if tally else ():
                pods = (each for each in nodes[index].claims if isinstance(each, PodClaim))
                mask[index] = any(is_it(claim) and self._allows(claim) for claim in pods)
        return mask
