"""Whether a node can still honour a hold. There is one check for each `HoldPolicy.recheck`."""

from functools import partial

from moorage.ledger.columns import View
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.nodes import Presence, Row
from moorage.ledger.occupants import Hold
from moorage.placement.applicant import ANYWHERE, Applicant, Scope
from moorage.placement.contracts import PluginFailed
from moorage.placement.placer import Placer, Spot

_ANY_ROW = ANYWHERE._replace(with_ordered=True)


def is_sound(placer: Placer, hold: Hold, scope: Scope = ANYWHERE) -> bool:
    """Check a hold as its policy asks. `scope` is that of its unit.

    The checks differ on purpose. Room that pods are evicted for must pass every filter, or they
    would go in vain. Room that was granted is kept though pods on other nodes change. And a hold
    with a pod in it is that pod's affair, as long as the node is there.
    """
    row, recheck = hold.row, hold.policy.recheck
    if hold.standing is None or row.presence is Presence.ABSENT:
        return False
    if recheck == "all filters":
        return still_fits(placer, hold, scope)
    if recheck == "filters of the node" and row.presence is Presence.PRESENT:
        is_ready = bool(placer.ledger.nodes.ready[row.index])
        is_crowded = hold.pods > 1 and bool(overdrawn(hold, View.BOTH))
        return (
            is_ready and not is_crowded and bool(hold.members or not _has_conflicts(placer, hold))
        )
    if recheck == "node and room" and not hold.members:
        who = Applicant(hold.pod, hold.shape, is_stand_in=True)
        is_eligible = placer.profile(hold.shape).cache.eligible(who, _ANY_ROW)[row.index]
        return bool(is_eligible) and not overdrawn(hold, View.BOTH)
    return True


def _has_conflicts(placer: Placer, hold: Hold) -> bool:
    if not hold.shape.wants_devices:
        return bool(placer.conflicts(hold))
    # A pod whose Bind has failed leaves its claim on the hold's devices for a moment.
    with placer.devices.claims.later():
        return bool(placer.conflicts(hold))


def renew_allocation(placer: Placer, hold: Hold) -> bool:
    """Give a hold other GPUs, volumes or devices on its node if its own have gone bad.

    Return whether it now has good ones. Those of a hold with a pod in it are that pod's affair.
    """
    if not hold.shape.needs_allocation:
        return True
    doubters = [each for each in placer.allocators(hold.shape) if each.is_in_doubt(hold)]
    if not doubters or hold.standing is None or (hold.members and not hold.policy.is_shared):
        return True
    who, allocation = Applicant(hold.pod, hold.shape), hold.allocation
    view = View.BOTH if hold.standing.now else View.SOON
    with placer.ledger.transaction():
        placer.ledger.lift((hold, *hold.around()))
        for allocator in doubters:
            if (renewed := allocator.renew(who, hold.row, view, allocation)) is None:
                break
            allocation = renewed
    if renewed is None:
        may_swap = hold.shape.wants_devices and hold.inside is None
        has_way = may_swap and placer.devices.make_way(who, hold.row, [hold, *hold.within()])
        return has_way and renew_allocation(placer, hold)
    if allocation != hold.allocation:
        placer.ledger.reallocate(hold, allocation)
    return True


def awaits_allocation(placer: Placer, hold: Hold) -> bool:
    """Whether a place that waits for victims lacks its GPUs or devices only as others have them.

    A preempted Workload's pods count as staying until their controller deletes them.
    """
    if hold.policy.recheck != "node and room" or hold.standing is None or hold.standing.now:
        return False
    with placer.ledger.transaction():
        for each in list(hold.row.occupants):
            if each.standing is not None and each.standing.now:
                placer.ledger.add(each, each.standing._replace(soon=False))
        return not any(each.is_in_doubt(hold) for each in placer.allocators(hold.shape))


def spot_again(
    placer: Placer, policy: HoldPolicy, who: Applicant, row: Row, scope: Scope
) -> Spot | None:
    """Return the spot for a recorded hold on its node, if the node takes it again.

    Pods on other nodes have no say about a node that is only ordered, nor where the policy gives
    them none. Holds that were spread evenly would otherwise not come back node by node.
    """
    attempt = partial(_spot_again, placer, policy, who, row, scope._replace(minds_ahead=False))
    if (spot := attempt()) is not None or not who.shape.wants_devices:
        return spot
    # Its own pod may have left a claim on its devices, by ending or by not being bound.
    with placer.devices.claims.later():
        return attempt() or (attempt() if placer.devices.make_way(who, row) else None)


def _spot_again(
    placer: Placer, policy: HoldPolicy, who: Applicant, row: Row, scope: Scope
) -> Spot | None:
    try:
        if row.presence is Presence.ORDERED:
            scope = scope._replace(with_ordered=True)
        elif policy.recheck != "filters of the node":
            return placer.find_on(who, row, scope)
        elif not placer.ledger.nodes.ready[row.index]:
            return None
        return None if placer.misfits(who, row, scope) else placer.spot_on(who, row, scope)
    except PluginFailed:
        return None


def still_fits(placer: Placer, hold: Hold, scope: Scope = ANYWHERE) -> bool:
    """Whether a hold would get its node again, with the pods that are leaving gone."""
    row, who = hold.row, Applicant(hold.pod, hold.shape)
    devices = hold.amounts.keys() - hold.shape.amounts.keys()
    if any(row.soon[name] > row.capacity.get(name, 0) for name in devices):
        return False
    if hold.pods > 1 and overdrawn(hold, View.SOON):
        return False
    if hold.allocation.claims and placer.devices.is_in_doubt(hold):
        return False
    inside, is_overdrawn = hold.inside, bool(overdrawn(hold, View.SOON))
    with placer.ledger.transaction():
        placer.ledger.remove(hold)
        try:
            spot = placer.find_on(who, row, scope._replace(view=View.SOON, among=None))
        except PluginFailed:
            return False
    # Room in a Reservation is of no use to a hold that stays outside it.
    return spot is not None and not (is_overdrawn and spot.inside not in (None, inside))


def overdrawn(hold: Hold, view: View) -> list[str]:
    """Return the resources of the hold's idle part that its node has promised beyond capacity."""
    row = hold.row
    idle, used = (hold.charged.now, row.now) if view is View.BOTH else (hold.charged.soon, row.soon)
    scored = hold.shape.amounts.keys() - hold.shape.requests.keys()
    return [
        name
        for name, amount in idle.items()
        if amount and name not in scored and used[name] > row.capacity.get(name, 0)
    ]
