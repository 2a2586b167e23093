"""The nodes on which evictions might let a pod in, by every rule but resources."""

from collections.abc import Callable, Hashable, Iterable, Iterator

from moorage.ledger.affinity import PodSelector
from moorage.ledger.arrays import ALL, Mask
from moorage.ledger.columns import View
from moorage.ledger.conflicts import ConflictKey
from moorage.ledger.occupants import PlacedPod
from moorage.ledger.pod_counts import NodeCounts
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer
from moorage.placement.refusal import Subject
from moorage.placement.rules.room import clashing


class Prospects:
    """Narrows a search to the nodes where evicting might help.

    One instance serves one attempt, during which the evictable pods only become fewer.
    """

    def __init__(self, placer: Placer, allows: Callable[[PlacedPod], bool]) -> None:
        self._placer = placer
        self._ledger = placer.ledger
        self._allows = allows
        self._known: dict[Hashable, Mask] = {}

    def of(self, who: Applicant, scope: Scope) -> tuple[Mask, bool]:
        """Return the hopeful nodes, and whether only resources and devices can be in the way."""
        shape, profile = who.shape, self._placer.profile(who.shape)
        mask = profile.cache.eligible(who, scope).copy()
        if scope.among is not None:
            mask &= scope.among
        is_plain = not (shape.conflict_keys or (shape.gpu and self._ledger.nodes.shares_gpus.any()))
        for each in profile.reading(Subject.TERMS, Subject.VOLUMES, Subject.PEERS, Subject.DEVICES):
            for reason, refused in each.vetoes(who, scope, ALL):
                is_plain &= each.subject is Subject.DEVICES
                if not reason.is_curable:
                    mask &= ~refused
                elif reason.subject is Subject.PEERS:
                    mask &= ~refused | self._any(self._with_selected(who))
        if shape.ports:
            keys = (key for port in shape.ports for key in port.clashes)
            taken = clashing(self._ledger, shape.ports, scope.view, ALL)
            mask &= ~taken | self._any(map(self._with_key, keys))
        return mask, is_plain and profile.plugin_filters is None

    def _any(self, masks: Iterable[Mask]) -> Mask:
        found = self._ledger.nodes.nowhere()
        for mask in masks:
            found |= mask
        return found

    def _with_selected(self, who: Applicant) -> Iterator[Mask]:
        shape = who.shape
        for term, _ in self._ledger.pod_counts.terms_on(shape.identity):
            if term.kind == "forbid":
                yield self._with_key(term)
        spreads = self._placer.profile(shape).spreading.of(shape)
        yield from (self._among(each.peers) for each in spreads if each.is_hard)
        yield from (
            self._among(each.peers) for each in shape.affinity_terms if each.kind == "forbid"
        )

    def _among(self, selector: PodSelector) -> Mask:
        pod_counts = self._ledger.pod_counts
        tally = pod_counts.selected((selector,))
        return self._rows(
            selector, tally, lambda placed: pod_counts.includes(selector, placed.shape.identity)
        )

    def _with_key(self, key: ConflictKey) -> Mask:
        tally = self._ledger.pod_counts.carrying(key)
        return self._rows(key, tally, lambda placed: key in placed.shape.conflict_keys)

    def _rows(
        self, key: Hashable, tally: NodeCounts | None, is_it: Callable[[PlacedPod], bool]
    ) -> Mask:
        """The tally's rows on which such a pod may be evicted."""
        if (mask := self._known.get(key)) is None:
            nodes = self._ledger.nodes
            mask = self._known[key] = nodes.nowhere()
            for index in tally.rows[View.SOON] if tally else ():
                pods = (each for each in nodes[index].occupants if isinstance(each, PlacedPod))
                mask[index] = any(is_it(occupant) and self._allows(occupant) for occupant in pods)
        return mask
