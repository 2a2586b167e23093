"""Gives the claims of pods and holds their devices."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice

from moorage.cluster import Cluster
from moorage.cluster.tasks import Task
from moorage.kube.meta import Ref
from moorage.kube.node import HOSTNAME
from moorage.ledger.allocation import Allocation, ClaimChoice, Grant, PoolName
from moorage.ledger.arrays import Floats
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import SETTLED, Hold, Occupant, PlacedPod
from moorage.ledger.shape import Shapes
from moorage.placement.access import Access, AccessRegistry
from moorage.placement.allocator import Allocator
from moorage.placement.applicant import Applicant
from moorage.placement.devices.causes import Cause, Causes
from moorage.placement.devices.claims import AllocatedClaims
from moorage.placement.devices.demand import ClaimDemand, ClaimDemands, Wanted
from moorage.placement.devices.filters import NOT_AVAILABLE, DeviceFilter
from moorage.placement.devices.inventory import DeviceInventory, Pool
from moorage.placement.devices.needs import Candidate, Needs
from moorage.placement.devices.news import DeviceNews
from moorage.placement.devices.results import reach_of
from moorage.placement.devices.search import DeviceSearch, Failure, Pick
from moorage.placement.devices.usage import DeviceUsage, Uses, UsesOf, tally, unserved
from moorage.placement.devices.writer import ResourceClaimWriter
from moorage.placement.refusal import Refusal

_NOT_TYPICAL = Access()
"""Any access at all keeps a pod from sharing a refusal with the others of its shape."""

_Ranks = dict[tuple[PoolName, str], int]
"""Devices of lower rank are tried first. One that is not listed has 0."""
_OWN = -2
"""A device that the hold has already."""
_PAIRED = -1
"""One that a pod and a hold with a start can have in turn."""
_SHUNNED = 1
"""One that somebody has, or will need before the applicant ends."""


class DeviceAllocator(Allocator):
    """Chooses devices with a `DeviceSearch`, and has them written before their pod is bound.

    Nothing is written for a hold. Its devices only keep others away, and are chosen again after a
    restart.
    """

    plugin = "DynamicResources"

    def __init__(
        self,
        cluster: Cluster,
        ledger: Ledger,
        shapes: Shapes,
        access: AccessRegistry,
        *,
        packs: bool,
    ) -> None:
        store = cluster.store
        self._ledger = ledger
        self.inventory = inventory = DeviceInventory(store, ledger)
        self.claims = claims = AllocatedClaims(store, ledger, inventory)
        self.usage = usage = DeviceUsage(ledger, claims)
        self.needs = needs = Needs(store, inventory)
        self.demands = demands = ClaimDemands(store, ledger, needs, claims)
        self.filter = DeviceFilter(ledger, inventory, claims, usage, demands, packs=packs)
        self.writer = ResourceClaimWriter(cluster, ledger, inventory, claims, usage, demands)
        self._causes = Causes(ledger, usage)
        self._goes_by_templates = False
        DeviceNews(
            store,
            ledger,
            shapes,
            access,
            giver=self,
            inventory=inventory,
            needs=needs,
            demands=demands,
            device_filter=self.filter,
            writer=self.writer,
        )

    def access(self, who: Applicant) -> Access | None:
        """Hold back a pod whose claim is not there, and mark one that is unlike its fellows."""
        if not who.shape.wants_devices or who.is_stand_in:
            return None
        demand = self.demands.of(who)
        if demand.waits_for and not self._goes_by_templates:
            return Access(waits_for=demand.fault or demand.waits_for)
        # The message about an error names the pod's own claim.
        options = (o for each in demand.fresh for request in each.need.requests for o in request)
        return (
            None if demand.is_typical and not any(o.has_failed for o in options) else _NOT_TYPICAL
        )

    def awaits_controller(self, who: Applicant) -> bool:
        """Whether all that the pod lacks is a claim that the claim controller is about to make."""
        demand = self.demands.of(who)
        return bool(demand.waits_for and not demand.fault)

    @contextmanager
    def by_templates(self) -> Iterator[None]:
        """For `explain`: judge a pod that has no claims yet by its templates."""
        before, self._goes_by_templates = self._goes_by_templates, True
        try:
            yield
        finally:
            self._goes_by_templates = before

    def choose(
        self, who: Applicant, row: Row, view: View, kept: Allocation | None, so_far: Allocation
    ) -> Allocation:
        if not who.shape.wants_devices:
            return so_far
        demand, own = self.demands.of(who), _ranked(kept.claims, _OWN) if kept else {}
        uses_of: UsesOf = partial(self.usage.of, view=view)
        if own and (found := self._choose(demand, row, uses_of, own, only=True)):
            return so_far._replace(claims=found)
        ranks = self._ranks(who, row, view) | own
        if ahead := self._outlasted(who):
            minding = partial(self.usage.without, (), view=view, plus=ahead)
            if found := self._choose(demand, row, minding, ranks):
                return so_far._replace(claims=found)
        found = self._choose(demand, row, uses_of, ranks)
        return so_far._replace(claims=found) if found else so_far

    def choose_around(
        self,
        who: Applicant,
        row: Row,
        own: Sequence[Occupant] = (),
        victims: Sequence[Occupant] = (),
    ) -> tuple[ClaimChoice, ...]:
        """Choose the devices of a hold whose node is settled already.

        Those of its `own` occupants come first, then free ones, then the `victims`' in their order.
        It makes do with devices that are still being vacated, and gets none if even those lack.
        """
        demand, gone = self.demands.of(who), {*own, *victims}
        ranks = self._ranks(who, row, View.BOTH)
        for rank, each in [*enumerate(victims, _SHUNNED + 1), *((_OWN, each) for each in own)]:
            ranks |= _ranked(each.allocation.claims, rank)
        ahead = self._outlasted(who)
        for view, plus in ((View.BOTH, ahead), (View.BOTH, []), (View.SOON, [])):
            uses_of = partial(self.usage.without, gone, view=view, plus=plus, their_claims_too=True)
            if (found := self._choose(demand, row, uses_of, ranks)) is not None:
                return found
        return self.choose_around(who, row, own, victims) if self.make_way(who, row, own) else ()

    def make_way(self, who: Applicant, row: Row, own: Sequence[Occupant] = ()) -> bool:
        """Give a node's idle holds other devices, so that room that was granted has its own too.

        No record names a hold's devices, so one that was restored earlier may have taken the only
        ones that suit this. Return whether any hold changed.
        """
        idle = {
            each: self.demands.of(Applicant(each.pod, each.shape))
            for each in row.occupants
            if isinstance(each, Hold) and each.standing == SETTLED
            if each.allocation.claims and not each.members and each not in own
        }
        wanted = {
            hold: self.demands.wanted_on(demand, row)
            for hold, demand in idle.items()
            if demand.is_typical and not demand.fault
        }
        if not wanted or (demand := self.demands.of(who)).fault:
            return False
        its_own = self.demands.wanted_on(demand, row)
        every = [*its_own, *(one for each in wanted.values() for one in each)]
        uses_of = partial(self._beside, {*wanted, *own}, View.BOTH)
        picks = DeviceSearch(self.inventory.supply(row), uses_of).run([each.need for each in every])
        if isinstance(picks, Failure):
            return False
        choices = islice(_choices_of(every, picks, row), len(its_own), None)
        has_changed = False
        for hold, claims in wanted.items():
            allocation = hold.allocation._replace(claims=tuple(islice(choices, len(claims))))
            has_changed |= allocation != hold.allocation
            self._ledger.reallocate(hold, allocation)
        return has_changed

    def plenty(self, who: Applicant, view: View) -> Floats | None:
        """As `DeviceFilter.plenty`; also `None` for a pod that wants no devices."""
        return self.filter.plenty(who, view) if who.shape.wants_devices else None

    def topology_keys(self, pods: Sequence[tuple[Applicant, int]]) -> Iterable[str]:
        users: Counter[Ref] = Counter()
        for who, count in pods:
            for claim, _, _ in self.demands.of(who).fresh if who.shape.claims else ():
                if claim is not None:
                    users[claim] += count
        is_shared = any(count > 1 for count in users.values())
        return [HOSTNAME] if is_shared and not self.inventory.has_wide_slices else []

    def is_in_doubt(self, occupant: Occupant) -> bool:
        """Whether a hold's devices have gone, no longer suit it, or are had by one who stays."""
        standing = occupant.standing
        if not occupant.shape.wants_devices or standing is None or not standing.soon:
            return False
        demand = self.demands.of(Applicant(occupant.pod, occupant.shape))
        if demand.fault:
            # No other devices would do better.
            return False
        inner = occupant.within() if isinstance(occupant, Hold) else ()
        others = {occupant, *occupant.around(), *inner}
        uses_of = partial(self._beside, others, View.SOON)
        own = _ranked(occupant.allocation.claims, _OWN)
        return self._choose(demand, occupant.row, uses_of, own, only=True) is None

    def renew(self, who: Applicant, row: Row, view: View, kept: Allocation) -> Allocation | None:
        holds = (each for each in row.occupants if isinstance(each, Hold) and each.pod is who.pod)
        inner = dict.fromkeys(each for hold in holds for each in hold.within())
        own = _ranked([*(c for each in inner for c in each.allocation.claims), *kept.claims], _OWN)
        uses_of = partial(self._beside, inner, view)
        found = self._choose(self.demands.of(who), row, uses_of, self._ranks(who, row, view) | own)
        return None if found is None else kept._replace(claims=found)

    def write(self, placed: PlacedPod, deadline: float) -> Task[str] | None:
        return self.writer.write(placed) if placed.allocation.claims else None

    def shortage(self, row: Row, staying: Collection[Occupant], holds: Sequence[Hold]) -> int:
        """Count the devices of holds with a start that would not be free beside these occupants."""

        def uses_of(pool: Pool) -> Uses:
            users = self._ledger.allocated.get(pool.name, ())
            there = [u for u in users if u in staying or (u.row is not row and u.charged.seen_soon)]
            return (tally(pool, there, self.usage.loose_on(pool.name, staying=True)),)

        claims = (each for hold in holds for each in hold.allocation.claims)
        distinct = {c.claim or id(c): c for c in claims if c.claim not in self.claims.choices}
        grants = (grant for each in distinct.values() for grant in each.grants)
        lacking = sum(bool(each.shape.claims) and not each.allocation.claims for each in holds)
        return lacking + unserved(grants, self.inventory.on(row), uses_of)

    def causes(self, who: Applicant, row: Row) -> list[Cause]:
        """Say what stops the pod's claims on a node; nothing if they can be allocated there."""
        demand = self.demands.of(who)
        if demand.fault or not isinstance(
            found := self.filter.search(demand, row, View.BOTH), Failure
        ):
            return []
        wanted = self.demands.wanted_on(demand, row)
        options = [o for each in wanted for request in each.need.requests for o in request]
        return self._causes.of(
            found, wanted[found.claim].label, self.inventory.supply(row), options
        )

    def refused(self, members: Iterable[Applicant], refusal: Refusal) -> None:
        """For each pod that fits nowhere, clear one unreserved allocation that barred a node."""
        if NOT_AVAILABLE not in refusal.nodes_by_reason:
            return
        for who in members:
            for claim, _, reach in self.demands.of(who).fixed if who.shape.wants_devices else ():
                if claim in self.claims.choices and reach is not None and self.writer.clear(claim):
                    break

    def _ranks(self, who: Applicant, row: Row, view: View) -> _Ranks:
        """Rank the devices that have a part in a plan, a booking or a preemption.

        A device that is kept from later pairs with a pod that is gone by then, so that the others
        stay open to pods of any length. One that a pod would have to leave comes last.
        """
        ranks, ended = _Ranks(), self.filter.ahead.ended_on(row)
        if view is View.SOON or ended is not None:
            pools = dict.fromkeys(each.pool.name for each in self.inventory.on(row))
            keys = (key for each in pools for key in self.claims.keys_by_pool.get(each, ()))
            ranks = _ranked(map(self.claims.choices.__getitem__, keys), _SHUNNED)
        for hold, is_outlasted in self.filter.ahead.holds_on(who, row):
            ranks |= _ranked(hold.allocation.claims, _SHUNNED if is_outlasted else _PAIRED)
        for each in ended or ():
            ranks |= _ranked(each.allocation.claims, _PAIRED)
        return ranks

    def _outlasted(self, who: Applicant) -> list[Hold]:
        """Return the holds with devices whose start comes before the applicant's end."""
        return [hold for _, holds in self.filter.ahead.devices_against(who) for hold in holds]

    def _beside(self, others: Collection[Occupant], view: View, pool: Pool) -> Uses:
        return self.usage.without(others, pool, view, their_claims_too=True)

    def _choose(
        self,
        demand: ClaimDemand,
        row: Row,
        uses_of: UsesOf,
        ranks: _Ranks,
        *,
        only: bool = False,
    ) -> tuple[ClaimChoice, ...] | None:
        """Choose the demand's devices, by rank or `only` its own; `None` if there are none."""
        labels, pack = row.node.metadata.labels, self.filter.arrange
        if demand.fault or any(
            c.reach and not c.reach.matches(row.name, labels) for c in demand.fixed
        ):
            return None

        def rank(candidate: Candidate) -> int:
            return ranks.get((candidate.device.pool.name, candidate.device.name), 0)

        def arrange(free: list[Candidate], uses: UsesOf) -> list[Candidate]:
            free = pack(free, uses) if pack else free
            if only:
                return [each for each in free if rank(each) == _OWN]
            return sorted(free, key=rank)

        wanted = self.demands.wanted_on(demand, row)
        search = DeviceSearch(
            self.inventory.supply(row), uses_of, arrange if ranks or only else pack
        )
        if isinstance(picks := search.run([each.need for each in wanted]), Failure):
            return None
        return (*demand.fixed, *_choices_of(wanted, picks, row))


def _choices_of(wanted: Sequence[Wanted], picks: Sequence[Pick], row: Row) -> Iterator[ClaimChoice]:
    for index, each in enumerate(wanted):
        its = [(option, *candidate) for claim, option, candidate in picks if claim == index]
        grants = [Grant(o.name, d.pool.name, d.name, o.spec.admin_access, s) for o, d, s in its]
        yield ClaimChoice(each.claim, tuple(grants), reach_of([d for _, d, _ in its], row.name))


def _ranked(choices: Iterable[ClaimChoice], rank: int) -> _Ranks:
    return {(grant.pool, grant.device): rank for each in choices for grant in each.grants}
