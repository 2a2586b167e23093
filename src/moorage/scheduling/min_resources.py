"""A gang's `minResources`, held against the whole cluster."""

from functools import partial
from typing import NamedTuple

from moorage.cluster.gangs import Gang
from moorage.cycle.quorum import in_cluster
from moorage.cycle.schedule import Rights
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.feature import Core
from moorage.kube.quantity import Amounts, format_amounts
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import ANYWHERE
from moorage.placement.thresholds import Threshold
from moorage.placement.units import Unit


class Deficit(NamedTuple):
    """What the cluster lacks, and when that is worth another look."""

    message: str
    threshold: Threshold | None
    """`None` if the gang may take holds, whose idle part could end the deficit too."""
    until: float | None
    """When the next pod that it could evict loses its protection."""


def deficit(core: Core, gang: Gang, unit: Unit, rights: Rights) -> Deficit | None:
    """Return what the cluster lacks of a gang's `minResources`, if anything.

    Free room counts, and so do the gang's own room and what it could evict.
    """
    if not (wanted := gang.rules.min_resources):
        return None
    cycle, room_in_all = core.cycle, partial(in_cluster, core.ledger, core.preemption.planner)
    own = _own_occupants(core, gang, unit)
    may_evict = rights.may_preempt and cycle.outranks_some(unit) and not cycle.awaits_nodes(unit)
    priority = unit.priority if may_evict else None
    missing, threshold = Amounts(), None
    for name, amount in wanted.items():
        beside_own = amount - sum(occupant.charged.soon.get(name, 0) for occupant in own)
        if (there := room_in_all(name, rights.preemptor(unit) if may_evict else None)) < beside_own:
            missing[name] = beside_own - there
            anybody = Preemptor(unit.priority) if may_evict else None
            measure = partial(room_in_all, name, anybody)
            threshold = Threshold((name, priority), measure, beside_own)
    if not missing:
        return None
    amounts = ", ".join(f"{amount} {name}" for name, amount in format_amounts(missing).items())
    return Deficit(
        f"gang {gang.key} waits for its minResources: the cluster lacks {amounts}.",
        threshold if core.holds.is_stranger(unit) else None,
        core.preemption.candidates.next_exposure(unit.priority) if may_evict else None,
    )


def _own_occupants(core: Core, gang: Gang, unit: Unit) -> set[Occupant]:
    """The gang's running members, and the holds that its other members may take."""
    own: set[Occupant] = {occupant for uid in gang.pods if (occupant := core.ledger.pods.get(uid))}
    for who in {each.who.shape.row_key: each.who for each in unit.pod_sets}.values():
        own.update(hold for access in core.access.to(who, ANYWHERE) for hold in access.holds)
    return own
