"""What is taken of a pool: by allocated claims, and by the pods and holds on the ledger."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from moorage.ledger.allocation import Amount, ClaimChoice, Grant, PoolName, Share
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.occupants import Hold, Occupant, PlacedPod
from moorage.placement.devices.claims import AllocatedClaims
from moorage.placement.devices.inventory import CounterName, Pool, PoolDevice

K = TypeVar("K")


class PoolUse(NamedTuple):
    """What is taken of one pool at one time. Never change one."""

    whole: frozenset[str]
    """The devices that are taken whole."""
    shares: dict[str, dict[str, Amount]]
    """What is consumed of each device that is shared."""
    counters: dict[CounterName, Amount]

    def admits(self, device: PoolDevice, share: Share | None) -> bool:
        if device.name in self.whole:
            return False
        if (used := self.shares.get(device.name)) is not None:
            # Its counters were paid by its first user.
            return share is not None and all(
                used.get(name, 0) + amount <= device.capacity.get(name, 0) for name, amount in share
            )
        total, counters = device.pool.counters, self.counters
        for name, amount in device.counters.items():
            if counters.get(name, 0) + amount > total.get(name, 0):
                return False
        return True

    def plus(self, device: PoolDevice, share: Share | None) -> "PoolUse":
        whole, shares, counters = self
        if device.counters and device.name not in shares and device.name not in whole:
            counters = _added(counters, device.counters.items())
        if share is None:
            return PoolUse(whole | {device.name}, shares, counters)
        consumed = _added(shares.get(device.name, {}), share)
        return PoolUse(whole, shares | {device.name: consumed}, counters)


Uses = tuple[PoolUse, ...]
"""One for each time at which a device must be free: now, soon, and the start of a plan."""

UsesOf = Callable[[Pool], Uses]

UNUSED = PoolUse(frozenset(), {}, {})


class DeviceUsage:
    """Works out the use of pools, and keeps that until a pool's version changes."""

    def __init__(self, ledger: Ledger, claims: AllocatedClaims) -> None:
        self._ledger = ledger
        self._claims = claims

    def of(self, pool: Pool, view: View) -> Uses:
        version = self._ledger.pool_version(pool.name)
        known = pool.uses.get(view)
        if known is None or known[0] != version:
            known = pool.uses[view] = (version, self.without((), pool, view))
        uses: Uses = known[1]
        return uses

    def without(
        self,
        others: Collection[Occupant],
        pool: Pool,
        view: View,
        plus: Sequence[Hold] = (),
        *,
        their_claims_too: bool = False,
    ) -> Uses:
        """Like `of`, as if some occupants were gone and some holds had come.

        The loose claims of the pods among those occupants count on, unless `their_claims_too`.
        """
        now: list[Occupant] = []
        soon: list[Occupant] = []
        for each in self._ledger.allocated.get(pool.name, ()):
            if each.standing is not None and each not in others:
                if each.standing.now:
                    now.append(each)
                if each.standing.soon:
                    soon.append(each)
        loose = list(self._claims.loose.get(pool.name, {}).values())
        if loose:
            # One that is being written for a seated pod, as most are, is counted with that pod.
            counted = {
                c.claim: c for e in soon if type(e) is PlacedPod for c in e.allocation.claims
            }
            loose = [each for each in loose if counted.get(each.choice.claim) != each.choice]
        if self._claims.is_later:
            loose = [each for each in loose if each.stays]
        if their_claims_too:
            pods = (each for each in others if not isinstance(each, Hold))
            theirs = {choice.claim for each in pods for choice in each.allocation.claims}
            loose = [each for each in loose if each.choice.claim not in theirs]
        staying = [each.choice for each in loose if each.stays]
        later = tally(pool, [*soon, *plus], staying)
        if view is View.SOON or (now == soon and len(staying) == len(loose) and not plus):
            return (later,)
        return later, tally(pool, now, [each.choice for each in loose])

    def loose_on(self, pool: PoolName, *, staying: bool) -> list[ClaimChoice]:
        """Return a pool's loose allocations: all, or only those that stay."""
        listed = self._claims.loose.get(pool, {}).values()
        return [each.choice for each in listed if each.stays or not staying]


def tally(pool: Pool, occupants: Sequence[Occupant], loose: Sequence[ClaimChoice]) -> PoolUse:
    """Add up what these take of a pool. A claim counts once, and so do a hold and its pods."""
    name = pool.name
    choices = [*loose, *(choice for each in occupants for choice in each.allocation.claims)]
    grants = [g for each in choices for g in each.grants if g.pool == name and not g.is_admin]
    if not grants:
        return UNUSED
    whole = frozenset([each.device for each in grants if each.share is None])
    shares: dict[str, dict[str, Amount]] = {}
    if any(each.share is not None for each in grants):
        for device, share in _shares(name, occupants, loose):
            shares[device] = _added(shares.get(device, {}), share)
    counters: dict[CounterName, Amount] = {}
    for device in whole.union(shares) if pool.counters else ():
        if (found := pool.devices.get(device)) is not None:
            for counter, amount in found.counters.items():
                counters[counter] = counters.get(counter, 0) + amount
    return PoolUse(whole, shares, counters)


def unserved(grants: Iterable[Grant], devices: Iterable[PoolDevice], uses_of: UsesOf) -> int:
    """Count the grants whose device is not among these, or is not free for them."""
    by_name = {(each.pool.name, each.name): each for each in devices}
    uses: dict[Pool, Uses] = {}
    count = 0
    for grant in grants:
        if (device := by_name.get((grant.pool, grant.device))) is None:
            count += 1
        elif not grant.is_admin:
            before = uses.get(device.pool) or uses_of(device.pool)
            count += not all(each.admits(device, grant.share) for each in before)
            uses[device.pool] = tuple(each.plus(device, grant.share) for each in before)
    return count


def _shares(
    pool: PoolName, occupants: Sequence[Occupant], loose: Iterable[ClaimChoice]
) -> Iterator[tuple[str, Share]]:
    seen: set[Hashable] = set()

    def new_in(choices: Iterable[ClaimChoice]) -> Iterator[tuple[str, Share]]:
        for choice in choices:
            for grant in choice.grants:
                key = (choice.claim, grant.request, grant.device)
                is_new = choice.claim is None or key not in seen
                if is_new and grant.pool == pool and grant.share is not None and not grant.is_admin:
                    seen.add(key)
                    yield grant.device, grant.share

    drawn: dict[Hold, dict[tuple[str, str], Amount]] = {}
    # The innermost first, since a hold takes only what those inside it leave.
    for occupant in sorted(occupants, key=lambda each: -len(list(each.around()))):
        inner = drawn.get(occupant, {}) if isinstance(occupant, Hold) else {}
        for device, share in new_in(occupant.allocation.claims):
            idle = []
            for name, amount in share:
                covered = min(amount, inner.get((device, name), 0))
                inner[device, name] = inner.get((device, name), 0) - covered
                idle.append((name, amount - covered))
            for hold in occupant.around():
                drawn[hold] = _added(drawn.get(hold, {}), (((device, n), a) for n, a in idle))
            yield device, tuple(idle)
    yield from new_in(loose)


def _added(amounts: dict[K, Amount], more: Iterable[tuple[K, Amount]]) -> dict[K, Amount]:
    total = dict(amounts)
    for name, amount in more:
        total[name] = total.get(name, 0) + amount
    return total
