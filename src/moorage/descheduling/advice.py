"""Answers "which moves would start this unit?" for `explain`."""

from collections.abc import Callable

from moorage.descheduling.defragmentation.plugin import Defragment
from moorage.descheduling.defragmentation.trials import Hop
from moorage.descheduling.descheduler import Descheduler
from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.policy import read_policy
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.placement.units import Unit

_DEFAULTS = {
    "apiVersion": "descheduler/v1alpha2",
    "kind": "DeschedulerPolicy",
    "profiles": [{"name": "default"}],
}


def moves_for(
    descheduler: Descheduler, is_meant: Callable[[Unit], bool], *, begin: bool = False
) -> list[Hop]:
    """Return the moves for the first waiting unit that is meant; none if none would do or help.

    Call it between passes. `Defragment` need not be enabled. Nothing changes, unless `begin`
    has the moves made, which is for a simulation that is thrown away afterwards.
    """
    core, profile = descheduler.core, _profile_of(descheduler)
    nodes = core.ledger.nodes
    whole = Area.ready(nodes, descheduler.state.policy.node_selector)
    profile.area = whole.part(nodes.matching(profile.node_selector))
    descheduler.state.renew_tally()
    plugin = Defragment({}, profile, core)
    for waiting in plugin.in_turn():
        if units := list(filter(is_meant, waiting.units())):
            search = plugin.propose(waiting, units)
            try:
                while True:
                    next(search)
            except StopIteration as stop:
                found = stop.value
            if found and begin:
                profile.evictor.is_dry_run = False
                unit, proposal = found
                plugin.begin(waiting, unit, proposal)
            return found[1].hops if found else []
    return []


def _profile_of(descheduler: Descheduler) -> DeschedulerProfile:
    """Return the profile whose protections apply."""
    profiles = descheduler.profiles
    enabled = (p for p in profiles if any(isinstance(each, Defragment) for each in p.balancers))
    if profile := next(enabled, None) or next(iter(profiles), None):
        return profile
    return descheduler.builder.build(read_policy(_DEFAULTS).profiles[0])
