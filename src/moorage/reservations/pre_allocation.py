"""`spec.preAllocation`: forms a reservation around pods that run already."""

from collections import Counter
from collections.abc import Iterator

from moorage.kube.pod import Pod
from moorage.kube.selectors import Selector
from moorage.ledger.affinity import PodSelector
from moorage.ledger.allocation import Allocation
from moorage.ledger.columns import View
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Placer, Spot
from moorage.reservations.holds import caps_of, devices_of
from moorage.reservations.state import ReservationState


def spot_around(placer: Placer, who: Applicant, members: list[Occupant]) -> Spot | None:
    """Return the stand-in's spot if it replaces these members, which share a node."""
    row = members[0].row
    with placer.ledger.transaction():
        for member in members:
            placer.ledger.remove(member)
        if placer.check(who, row):
            return None
        claims = tuple(choice for each in members for choice in each.allocation.claims)
        kept = Allocation(devices_of(members), claims=claims)
        return Spot(row, placer.allocate(who, row, View.BOTH, kept))


def could_adopt(state: ReservationState, pod: Pod) -> bool:
    return any(owner.selector is not None and owner.fits(pod) for owner in state.spec.owners)


def find_adoption(
    placer: Placer, state: ReservationState, who: Applicant
) -> tuple[Spot, list[Occupant]] | None:
    """The first node on which adopting lets the reservation fit, and whom to adopt there."""
    given = state.reservation.spec
    may_take_more = given.pre_allocation_policy.enable_multiple and not given.allocate_once
    for occupants in _candidates(placer, state, who):
        for members in (
            _growing(state, who, occupants) if may_take_more else ([each] for each in occupants)
        ):
            if (spot := spot_around(placer, who, members)) is not None:
                return spot, members
    return None


def _candidates(
    placer: Placer, state: ReservationState, who: Applicant
) -> Iterator[list[Occupant]]:
    """Yield the pods that could be adopted, node by node, the largest first."""
    selectors = (owner.selector for owner in state.spec.owners if owner.selector is not None)
    everywhere = (PodSelector(selector, frozenset(), Selector()) for selector in selectors)
    occupants = (
        occupant
        for pods in everywhere
        for occupant in placer.ledger.pod_counts.occupants_among(pods)
    )
    by_row: dict[Row, list[Occupant]] = {}
    for occupant in dict.fromkeys(occupants):
        if (
            isinstance(occupant, PlacedPod)
            and occupant.pod.spec.node_name
            and occupant.charged.seen_soon
            and occupant.inside is None
            and could_adopt(state, occupant.pod)
            and _fit_inside(state, who, [occupant])
        ):
            by_row.setdefault(occupant.row, []).append(occupant)
    for row in sorted(by_row, key=lambda row: row.index):
        yield sorted(
            by_row[row], key=lambda occupant: (-_share(who, occupant), occupant.pod.metadata.name)
        )


def _growing(
    state: ReservationState, who: Applicant, occupants: list[Occupant]
) -> Iterator[list[Occupant]]:
    members: list[Occupant] = []
    for occupant in occupants:
        if _fit_inside(state, who, [*members, occupant]):
            members = [*members, occupant]
            yield members


def _share(who: Applicant, occupant: Occupant) -> float:
    asked = occupant.shape.requests
    return sum(asked.get(name, 0) / amount for name, amount in who.shape.requests.items())


def _fit_inside(state: ReservationState, who: Applicant, occupants: list[Occupant]) -> bool:
    asked: Counter[str] = Counter()
    for occupant in occupants:
        asked.update(occupant.shape.requests)
    return all(asked[name] <= cap for name, cap in caps_of(state, who.shape).items())
