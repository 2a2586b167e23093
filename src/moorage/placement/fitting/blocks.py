"""Places the alike pods of a wide unit by counts, so that the cost follows nodes and not pods."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from moorage.ledger.allocation import NO_ALLOCATION
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer, Spot
from moorage.placement.units import Find, PodSet

MOST_SINGLY = 2048
"""A unit of no more pods is placed one pod at a time. A wider one is cut into about this many
blocks, each of which goes where its first pod would."""
_MOST_RUNS = 512


def block_size(pod_sets: Iterable[PodSet]) -> int:
    """Return the most pods in one block of these. A pod with very many rules counts as several."""
    pods = sum(each.size * (1 + _rules_of(each.who.shape) // 16) for each in pod_sets)
    return max(1, -(-pods // MOST_SINGLY))


def run_size(pods: int) -> int:
    """Return the most members of a gang that share one search for a node."""
    return 1 if pods <= MOST_SINGLY else -(-pods // _MOST_RUNS)


def _rules_of(shape: Shape) -> int:
    about_peers = len(shape.affinity_terms) + len(shape.spreads)
    return 3 * about_peers + len(shape.requests) + len(shape.volumes)


def widened(placer: Placer, who: Applicant, spot: Spot, scope: Scope, most: int) -> Spot:
    """Return the spot for as many of these pods as its node takes, up to `most`.

    It stays a spot for one pod unless amounts alone decide whether the next fits beside it.
    """
    if most < 2 or not _is_plain(spot) or _spreads_itself(placer, who.shape):
        return spot
    pods = _room_for(placer, who, spot.row, scope, most)
    return Spot(spot.row, pods=pods) if pods > 1 else spot


class SpreadRounds:
    """Makes blocks of pods that must stay evenly spread, by repeating a round of single pods.

    A round that gave every domain as many pods has left each skew as it was, and so will its
    repeats.
    """

    def __init__(self, placer: Placer, who: Applicant, scope: Scope, block: int) -> None:
        self._placer = placer
        self._who = who
        self._scope = scope
        self._block = block
        self._spreading = placer.profile(who.shape).spreading
        self._length = self._spreading.round_length(who.shape, scope)
        self._round: list[Spot] = []

    def after(self, seated: Spot, left: int) -> list[Spot]:
        """Take note of a pod that was seated. Return blocks to seat next, of up to `left` pods."""
        if not self._length:
            return []
        self._round.append(seated)
        if len(self._round) < self._length:
            return []
        spots, self._round = self._round, []
        placer, who, scope = self._placer, self._who, self._scope
        indices = [each.row.index for each in spots]
        if not (all(map(_is_plain, spots)) and self._spreading.is_even(who.shape, scope, indices)):
            return []
        counts, times = Counter(each.row for each in spots), min(self._block, left // len(spots))
        for row, count in counts.items():
            times = times and _room_for(placer, who, row, scope, count * times) // count
        return [Spot(row, pods=count * times) for row, count in counts.items() if times]


class Runs:
    """Gives several alike members of a wide gang in a row the same answer.

    Each member still gets its own seat, but only the first of a run has the nodes searched. It is
    for members that may take no hold.
    """

    def __init__(self, placer: Placer, find: Find, length: int) -> None:
        self._placer = placer
        self._find = find
        self._length = length
        self._leader: Applicant | None = None
        self._answer: Spot | None = None
        self._leader_minds_peers = False
        self._left = 0

    def find(self, who: Applicant, scope: Scope) -> Spot | None:
        """Like `Placer.find`. Always give the same scope, and seat each spot before the next."""
        if self._left and self._leader is not None and self._goes_with(who, self._leader):
            self._left -= 1
            return self._answer
        placer, shape = self._placer, who.shape
        self._leader, self._answer, self._left = who, self._find(who, scope), 0
        if not (who.is_stand_in or shape.volumes or shape.claims or never_in_blocks(placer, shape)):
            self._leader_minds_peers = self._minds_peers(shape)
            if self._answer is None:
                self._left = self._length - 1
            else:
                self._left = widened(placer, who, self._answer, scope, self._length).pods - 1
        return self._answer

    def _goes_with(self, who: Applicant, leader: Applicant) -> bool:
        """Whether a node answers both alike, though they may differ in a label."""
        shape, first = who.shape, leader.shape
        if who.is_stand_in or who.priority != leader.priority:
            return False
        if self._placer.ahead is not None and _limits(who) != _limits(leader):
            return False
        return shape is first or (
            shape.row_key == first.row_key
            and shape.scheduler_name == first.scheduler_name
            and not (shape.unsupported or first.unsupported or shape.volumes)
            and not (self._leader_minds_peers or self._minds_peers(shape))
        )

    def _minds_peers(self, shape: Shape) -> bool:
        return bool(
            shape.affinity_terms
            or self._placer.profile(shape).spreading.of(shape)
            or self._placer.ledger.pod_counts.terms_on(shape.identity)
        )


def _limits(who: Applicant) -> object:
    """Return what decides when a member ends."""
    spec, owner = who.pod.spec, who.pod.metadata.controller
    return spec.active_deadline_seconds, spec.termination_grace_period_seconds, owner


def _is_plain(spot: Spot) -> bool:
    return spot.inside is None and spot.allocation == NO_ALLOCATION


def _spreads_itself(placer: Placer, shape: Shape) -> bool:
    return any(
        each.is_hard and each.counts_itself for each in placer.profile(shape).spreading.of(shape)
    )


def _room_for(placer: Placer, who: Applicant, row: Row, scope: Scope, most: int) -> int:
    """Return how many more pods a node takes that has suited one; 0 if amounts do not tell."""
    if not _is_about_amounts(placer, who, row, scope):
        return 0
    profile, index = placer.profile(who.shape), row.index
    for name, amount in profile.checked(who.shape).items():
        most = min(most, int(placer.ledger.columns[name].room(scope.view)[index]) // amount)
    if placer.ahead is not None and scope.minds_ahead:
        most = placer.ahead.room_for(who, row, most)

    def is_vetoed(count: int) -> bool:
        together = Applicant(who.pod, _times(who.shape, count), who.is_stand_in)
        vetoes = (each.vetoes(together, scope, index) for each in profile.hold_filters)
        return any(refused for each in vetoes for _, refused in each)

    is_for_hold = who.is_stand_in or scope.view is View.SOON
    if most > 0 and is_for_hold and is_vetoed(most):
        return bisect_left(range(1, most), True, key=is_vetoed)
    return max(0, most)


@lru_cache(maxsize=8)
def _times(shape: Shape, count: int) -> Shape:
    return replace(shape, requests={name: each * count for name, each in shape.requests.items()})


def never_in_blocks(placer: Placer, shape: Shape) -> bool:
    """Whether such pods may keep one another off a node that has room, or a plugin judges each."""
    profile, includes = placer.profile(shape), placer.ledger.pod_counts.includes
    if shape.ports or shape.disks or profile.fit is None or profile.plugin_filters:
        return True
    return any(
        each.kind == "forbid" and includes(each.peers, shape.identity)
        for each in shape.affinity_terms
    )


def _is_about_amounts(placer: Placer, who: Applicant, row: Row, scope: Scope) -> bool:
    if never_in_blocks(placer, who.shape):
        return False
    return not who.shape.volumes or _shares_volumes(placer, who, row, scope)


def _shares_volumes(placer: Placer, who: Applicant, row: Row, scope: Scope) -> bool:
    """Whether all the pods mount the same claims, and a second pod may do so beside the first."""
    if any(who.shape.volumes.values()):
        return False
    with placer.ledger.transaction():
        placer.ledger.add(Occupant(who.pod, who.shape, row))
        filters = placer.profile(who.shape).volume_filters
        return not any(no for each in filters for _, no in each.vetoes(who, scope, row.index))
