"""Finds the best node for one pod. Every feature's fit check is this one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from moorage.kube.meta import Ref
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.ledger.allocation import NO_ALLOCATION, Allocation
from moorage.ledger.arrays import ALL, Floats, Mask
from moorage.ledger.columns import View
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import SETTLED, Hold, Occupant, PlacedPod, Standing
from moorage.ledger.shape import Shape
from moorage.placement.access import Access, AccessRegistry, RoomAhead
from moorage.placement.allocator import Allocator
from moorage.placement.applicant import ANYWHERE, Applicant, Scope
from moorage.placement.devices.allocator import DeviceAllocator
from moorage.placement.profile import Profile
from moorage.placement.refusal import Reason, Subject
from moorage.placement.rules.caps import over_caps, short_by_node
from moorage.placement.rules.contracts import Filter

_NO_NODE = Reason("node(s) were not found", Subject.NODE)


class Spot(NamedTuple):
    """A node, with the GPUs, volumes, devices and hold that an applicant would get there.

    A spot is good until the ledger changes.
    """

    row: Row
    allocation: Allocation = NO_ALLOCATION
    inside: Hold | None = None
    pods: int = 1
    """More than one makes a block, and is only for holds."""

    @classmethod
    def of(cls, hold: Hold) -> "Spot":
        """Return the spot that a hold has, in order to make another there."""
        return cls(hold.row, hold.allocation, hold.inside, hold.pods)

    @property
    def minors(self) -> tuple[int, ...]:
        return self.allocation.minors

    def with_minors(self, minors: tuple[int, ...]) -> "Spot":
        return self._replace(allocation=self.allocation._replace(minors=minors))


class Placer:
    """Places one pod at a time.

    `find` chooses a spot, `check` judges one node, and `seat` or `hold` takes the room.
    """

    def __init__(
        self,
        ledger: Ledger,
        profiles: Mapping[str, Profile],
        access: AccessRegistry,
        devices: DeviceAllocator,
    ) -> None:
        self.ledger = ledger
        self.access = access
        self.devices = devices
        self.ahead: RoomAhead | None = None
        """`None` while no room is kept from a later time."""
        self.on_blocked: list[Callable[[], object]] = []
        """Called whenever a unit starts to wait for room."""
        self._profiles = profiles
        self._fallback = profiles[DEFAULT_SCHEDULER]

    def profile(self, shape: Shape) -> Profile:
        return self._profiles.get(shape.scheduler_name, self._fallback)

    def find(self, who: Applicant, scope: Scope = ANYWHERE) -> Spot | None:
        """Return the best spot for the pod; `None` if there is none, or if the pod must wait.

        1. Ask each holder for the pod's access. A holder may make the pod wait, narrow its nodes,
           or hide some holds from it.
        2. Take the first offered hold in which the pod passes every filter.
        3. Else, unless the pod may go only into holds, read each node's fit and score from the
           shape cache.
        4. Strike out nodes by the filters that are not cached, such as volumes, affinity and
           spread, then by room that is kept ahead, and last by third parties' filters.
        5. Add the scores that are scaled over the nodes that are left, and take the highest. Among
           equals the first node wins.

        Nothing changes. `verdict.refusal` says why there is no spot. Raises `PluginFailed`.
        """
        if who.shape.unsupported or not self.ledger.nodes.size:
            return None
        if not (granted := self.access.to(who, scope)):
            return self._best(who, scope)
        changes_the_view = False
        for access in granted:
            if access.waits_for:
                return None
            if access.overlooks or access.ignores or access.among is not None:
                changes_the_view = True
        if not changes_the_view:
            return self._best_under(who, granted, scope)
        with self.seen_under(granted, scope) as scope:
            return self._best_under(who, granted, scope)

    def find_on(self, who: Applicant, row: Row, scope: Scope = ANYWHERE) -> Spot | None:
        """Like `find`, for one node."""
        if who.shape.unsupported:
            return None
        if not (granted := self.access.to(who, scope)):
            return None if self.check(who, row, scope) else self.spot_on(who, row, scope)
        if any(access.waits_for for access in granted):
            return None
        with self.seen_under(granted, scope) as scope:
            for hold in (hold for access in granted for hold in access.holds if hold.row is row):
                if isinstance(spot := self.try_hold(who, hold, scope), Spot):
                    return spot
            if any(access.only_holds for access in granted) or self.check(who, row, scope):
                return None
            return self.spot_on(who, row, scope)

    def seat(self, who: Applicant, spot: Spot) -> PlacedPod:
        """Put the pod on the ledger. Only the binder makes that a commitment."""
        placed = PlacedPod(who.pod, who.shape, spot.row, spot.allocation)
        self.ledger.add(placed, Standing(inside=spot.inside) if spot.inside else SETTLED)
        return placed

    def hold(
        self,
        who: Applicant,
        spot: Spot,
        policy: HoldPolicy,
        owner: Ref,
        *,
        priority: int = 0,
        annotations: Mapping[str, str] | None = None,
        waits_for_victims: bool = False,
    ) -> Hold:
        """Keep the spot for a pod to come."""
        hold = Hold(
            who.pod,
            who.shape,
            spot.row,
            spot.allocation,
            policy=policy,
            owner=owner,
            priority=priority,
            annotations=annotations,
        )
        if spot.pods > 1:
            hold.stand_for(spot.pods)
        is_plain = not waits_for_victims and spot.inside is None
        standing = SETTLED if is_plain else Standing(not waits_for_victims, True, spot.inside)
        self.ledger.add(hold, standing)
        return hold

    def check(self, who: Applicant, row: Row, scope: Scope = ANYWHERE) -> list[Reason]:
        """Why this one node refuses the pod, as the ledger stands. No holder is asked."""
        profile = self.profile(who.shape)
        if scope.among is not None and not scope.among[row.index]:
            return [Reason(scope.outside, Subject.TERMS)]
        has_room = profile.cache.has_room(who, scope, row.index)
        filters = _uncached(profile, who, scope) if has_room else profile.filters
        if reasons := self._first_refusal(filters, who, row, scope):
            return reasons
        if self.ahead is not None and scope.minds_ahead and (kept := self.ahead.reason(who, row)):
            return [kept]
        reason = profile.plugin_filters.reason(who, row) if profile.plugin_filters else None
        return [reason] if reason else []

    def spot_on(
        self, who: Applicant, row: Row, scope: Scope = ANYWHERE, inside: Hold | None = None
    ) -> Spot:
        """Choose the allocation that the pod would get on a node that `check` passes."""
        if not who.shape.needs_allocation:
            return Spot(row, NO_ALLOCATION, inside)
        kept = inside.allocation if inside else None
        return Spot(row, self.allocate(who, row, scope.view, kept), inside)

    def allocate(self, who: Applicant, row: Row, view: View, kept: Allocation | None) -> Allocation:
        """Choose what the pod gets on a node beyond amounts, preferring what is `kept`."""
        allocation = NO_ALLOCATION
        for allocator in self.allocators(who.shape):
            allocation = allocator.choose(who, row, view, kept, allocation)
        return allocation

    def allocators(self, shape: Shape) -> Sequence[Allocator]:
        """Return the allocators to ask about a shape: none, if it asks only for amounts."""
        return self.profile(shape).allocators if shape.needs_allocation else ()

    def try_hold(self, who: Applicant, hold: Hold, scope: Scope) -> Spot | list[Reason]:
        """Return the spot that the pod would have inside the hold, or why it cannot take that."""
        if who.is_stand_in or scope.view is View.SOON:
            scope = scope._replace(spares_daemons=False)
        if self.ahead is not None and not hold.policy.is_shared:
            if hold.policy.precedes_limit and scope.minds_ahead and (late := self.lateness(hold)):
                return [late]
            scope = scope._replace(minds_ahead=False)
        if hold.caps and (reasons := over_caps(who.shape, hold, scope.view)):
            return reasons
        if hold.pods == 1 and self._plainly_fits(who, hold, scope):
            return Spot(hold.row, NO_ALLOCATION, hold)
        with self.ledger.transaction():
            if hold.pods > 1:
                self.ledger.shrink(hold, 1)
            else:
                self.ledger.lift((hold, *hold.around()))
            for each in hold.around():
                if each.caps and (reasons := over_caps(who.shape, each, scope.view)):
                    return reasons
            if reasons := self.check(who, hold.row, scope):
                return short_by_node(reasons) if hold.policy.is_shared else reasons
            return self.spot_on(who, hold.row, scope, hold)

    def misfits(self, who: Applicant, row: Row, scope: Scope = ANYWHERE) -> list[Reason]:
        """Like `check`, for room that was granted already: pods on other nodes have no say."""
        filters = self.profile(who.shape).reading(
            Subject.NODE, Subject.ROOM, Subject.VOLUMES, Subject.DEVICES
        )
        if who.shape.volumes or who.shape.wants_devices:
            scope = scope._replace(is_granted=True)
        return self._first_refusal(filters, who, row, scope)

    def conflicts(self, occupant: Occupant) -> list[Reason]:
        """Why an occupant that is on the ledger would no longer get its node."""
        who, around = Applicant(occupant.pod, occupant.shape), list(occupant.around())
        with self.seen_under(self.access.to(who, ANYWHERE), ANYWHERE), self.ledger.transaction():
            self.ledger.remove(occupant)
            self.ledger.lift(around)
            return self.misfits(who, occupant.row)

    def lateness(self, placed: Occupant) -> Reason | None:
        """Why a pod or place whose limit began only now would run into a booking or maintenance."""
        around = list(placed.around())
        is_timed = any(not (e.policy.is_shared or e.policy.precedes_limit) for e in around)
        if self.ahead is None or is_timed:
            return None
        if placed.allocation.claims and (late := self.ahead.reason_by_devices(placed)):
            return late
        with self.ledger.transaction():
            self.ledger.remove(placed)
            self.ledger.lift(around)
            return self.ahead.reason_by_now(Applicant(placed.pod, placed.shape), placed.row)

    @contextmanager
    def seen_under(self, granted: list[Access], scope: Scope) -> Iterator[Scope]:
        """Show the ledger, and narrow the scope, as the access that was granted has it."""
        for access in granted:
            if access.among is not None:
                among = access.among if scope.among is None else access.among & scope.among
                scope = scope._replace(among=among, outside=access.outside or scope.outside)
        with self.ledger.transaction():
            self.ledger.hide(hold for access in granted for hold in access.overlooks)
            self.ledger.lift(hold for access in granted for hold in access.ignores)
            yield scope

    def _best_under(self, who: Applicant, granted: list[Access], scope: Scope) -> Spot | None:
        for access in granted:
            for hold in access.holds:
                is_outside = scope.among is not None and not scope.among[hold.row.index]
                if not is_outside and isinstance(spot := self.try_hold(who, hold, scope), Spot):
                    return spot
        return None if any(access.only_holds for access in granted) else self._best(who, scope)

    def _plainly_fits(self, who: Applicant, hold: Hold, scope: Scope) -> bool:
        """A quick yes where only amounts are at stake, which spares lifting the hold."""
        shape, row, idle = who.shape, hold.row, hold.charged
        profile = self.profile(shape)
        if (
            shape.conflict_keys
            or shape.gpu
            or shape.wants_devices
            or hold.shape.conflict_keys
            or hold.inside
            or profile.plugin_filters
            or (self.ahead is not None and scope.minds_ahead)
        ):
            return False
        for name, amount in shape.requests.items():
            now = row.now.get(name, 0) - idle.now.get(name, 0)
            soon = row.soon.get(name, 0) - idle.soon.get(name, 0)
            if (now if now > soon else soon) + amount > row.capacity.get(name, 0):
                return False
        return bool(
            (scope.among is None or scope.among[row.index])
            and profile.cache.eligible(who, scope)[row.index]
            and not any(each.is_hard for each in profile.spreading.of(shape))
            and not self._first_refusal(_uncached(profile, who, scope), who, row, scope)
        )

    def _best(self, who: Applicant, scope: Scope) -> Spot | None:
        profile = self.profile(who.shape)
        totals = profile.cache.totals(who, scope)
        allowed = scope.among
        for each in _uncached(profile, who, scope):
            for _, refused in each.vetoes(who, scope, ALL):
                allowed = ~refused if allowed is None else allowed > refused
        if allowed is not None:
            totals = totals * allowed
        if self.ahead is not None and scope.minds_ahead:
            totals = self.ahead.strike_out(who, totals)
        if profile.plugin_filters is not None:
            for refused in profile.plugin_filters.vetoes_among(who, totals > 0).values():
                totals = totals * ~refused
        if who.shape.needs_allocation:
            for allocator in profile.allocators:
                if (better := allocator.preferred(who)) is not None and totals[better].any():
                    totals = totals * better
        index = int(totals.argmax())
        if not totals[index]:
            return None
        if (rated := _with_relative_scores(profile, who, scope, totals)) is not totals:
            index = int(rated.argmax())
        return self.spot_on(who, self.ledger.nodes[index], scope)

    def _first_refusal(
        self, filters: list[Filter], who: Applicant, row: Row, scope: Scope
    ) -> list[Reason]:
        nodes, index = self.ledger.nodes, row.index
        if not (nodes.present[index] or (scope.with_ordered and nodes.ordered[index])):
            return [_NO_NODE]
        for each in filters:
            if reasons := [reason for reason, refused in each.vetoes(who, scope, index) if refused]:
                return reasons if each.tells_all else reasons[:1]
        return []


def _uncached(profile: Profile, who: Applicant, scope: Scope) -> list[Filter]:
    filters = profile.peer_filters
    if who.shape.volumes or who.shape.disks:
        filters = profile.volume_filters + filters
    if who.shape.wants_devices:
        filters = filters + profile.device_filters
    is_for_hold = who.is_stand_in or scope.view is View.SOON
    return profile.hold_filters + filters if is_for_hold else filters


def _with_relative_scores(profile: Profile, who: Applicant, scope: Scope, totals: Floats) -> Floats:
    fits: Mask | None = None
    for _, weight, score in profile.relative_scores:
        if (rating := score.rating(who, scope)) is not None:
            fits = totals > 0 if fits is None else fits
            totals = totals + weight * rating(fits)
    return totals if fits is None else totals * fits
