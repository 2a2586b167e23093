"""Places the alike pods of a wide unit by counts, so that the cost follows nodes and not pods."""

from bisect import bisect_left
from dataclasses import replace
from functools import lru_cache

from moorage.ledger.allocation import NO_ALLOCATION
from moorage.ledger.shape import Shape
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.placer import Placer, Spot

MOST_SINGLY = 2048
"""A unit of no more pods is placed one pod at a time. A wider one is cut into about this many
blocks, each of which goes where its first pod would."""


def block_size(pods: int) -> int:
    """Return the most pods in one block of a unit that has this many."""
    return max(1, -(-pods // MOST_SINGLY))


def widened(placer: Placer, who: Applicant, spot: Spot, scope: Scope, most: int) -> Spot:
    """Return the spot for as many of these pods as its node takes, up to `most`.

    It stays a spot for one pod unless amounts alone decide whether the next fits beside it.
    """
    if most < 2 or not _is_about_amounts(placer, who, spot):
        return spot
    profile, index = placer.profile(who.shape), spot.row.index
    for name, amount in profile.checked(who.shape).items():
        most = min(most, int(placer.ledger.columns[name].room(scope.view)[index]) // amount)

    def is_vetoed(count: int) -> bool:
        together = Applicant(who.pod, _times(who.shape, count), who.is_stand_in)
        vetoes = (each.vetoes(together, scope, index) for each in profile.hold_filters)
        return any(refused for each in vetoes for _, refused in each)

    if most > 1 and is_vetoed(most):
        most = bisect_left(range(1, most), True, key=is_vetoed)
    return spot._replace(pods=max(1, most))


@lru_cache(maxsize=8)
def _times(shape: Shape, count: int) -> Shape:
    return replace(shape, requests={name: each * count for name, each in shape.requests.items()})


def _is_about_amounts(placer: Placer, who: Applicant, spot: Spot) -> bool:
    shape, profile = who.shape, placer.profile(who.shape)
    includes = placer.ledger.pod_counts.includes
    return not (
        spot.inside
        or spot.allocation != NO_ALLOCATION
        or shape.ports
        or shape.disks
        or shape.volumes
        or profile.fit is None
        or profile.plugin_filters
        or any(each.is_hard for each in profile.spreading.of(shape))
        or any(
            t.kind == "forbid" and includes(t.peers, shape.identity) for t in shape.affinity_terms
        )
    )
