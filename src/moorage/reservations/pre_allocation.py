"""`spec.preAllocation`: forms a reservation around pods that run already."""

from collections import Counter
from collections.abc import Iterator

from moorage.kube.pod import Pod
from moorage.kube.selectors import Selector
from moorage.ledger.claims import Claim, PodClaim
from moorage.ledger.columns import View
from moorage.ledger.devices import pick_devices
from moorage.ledger.nodes import Row
from moorage.ledger.peers import Peers
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Placer, Spot
from moorage.reservations.booking import Booking
from moorage.reservations.holds import caps_of, devices_of


def spot_around(placer: Placer, who: Applicant, members: list[Claim]) -> Spot | None:
    """Where the stand-in goes if it takes the place of these, which share a node."""
    row = members[0].row
    with placer.ledger.transaction():
        for member in members:
            placer.ledger.remove(member)
        if placer.check(who, row):
            return None
        if who.shape.gpu is None or not row.devices:
            return Spot(row)
        theirs = devices_of(members)
        return Spot(row, pick_devices(row, who.shape.gpu, View.BOTH, theirs))


def could_adopt(booking: Booking, pod: Pod) -> bool:
    return any(owner.selector is not None and owner.fits(pod) for owner in booking.spec.owners)


def find_adoption(
    placer: Placer, booking: Booking, who: Applicant
) -> tuple[Spot, list[Claim]] | None:
    """The first node on which adopting lets the reservation fit, and whom to adopt there."""
    given = booking.reservation.spec
    may_take_more = given.pre_allocation_policy.enable_multiple and not given.allocate_once
    for claims in _candidates(placer, booking, who):
        for members in (
            _growing(booking, who, claims) if may_take_more else ([each] for each in claims)
        ):
            if (spot := spot_around(placer, who, members)) is not None:
                return spot, members
    return None


def _candidates(placer: Placer, booking: Booking, who: Applicant) -> Iterator[list[Claim]]:
    """Node by node, the largest first."""
    selectors = (owner.selector for owner in booking.spec.owners if owner.selector is not None)
    everywhere = (Peers(selector, frozenset(), Selector()) for selector in selectors)
    claims = (claim for peers in everywhere for claim in placer.ledger.census.claims_among(peers))
    by_row: dict[Row, list[Claim]] = {}
    for claim in dict.fromkeys(claims):
        if (
            isinstance(claim, PodClaim)
            and claim.pod.spec.node_name
            and claim.charged.seen_soon
            and claim.inside is None
            and could_adopt(booking, claim.pod)
            and _fit_inside(booking, who, [claim])
        ):
            by_row.setdefault(claim.row, []).append(claim)
    for row in sorted(by_row, key=lambda row: row.index):
        yield sorted(by_row[row], key=lambda claim: (-_share(who, claim), claim.pod.metadata.name))


def _growing(booking: Booking, who: Applicant, claims: list[Claim]) -> Iterator[list[Claim]]:
    members: list[Claim] = []
    for claim in claims:
        if _fit_inside(booking, who, [*members, claim]):
            members = [*members, claim]
            yield members


def _share(who: Applicant, claim: Claim) -> float:
    asked = claim.shape.requests
    return sum(asked.get(name, 0) / amount for name, amount in who.shape.requests.items())


def _fit_inside(booking: Booking, who: Applicant, claims: list[Claim]) -> bool:
    asked: Counter[str] = Counter()
    for claim in claims:
        asked.update(claim.shape.requests)
    return all(asked[name] <= cap for name, cap in caps_of(booking, who.shape).items())
