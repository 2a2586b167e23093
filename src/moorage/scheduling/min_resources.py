"""A gang's `minResources`, held against the whole cluster."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from moorage.cluster.gangs import Gang
from moorage.disruption.preemption.eligibility import Preemptor
from moorage.feature import Core
from moorage.kube.quantity import Amounts, format_amounts
from moorage.ledger.occupants import Occupant
from moorage.placement.applicant import ANYWHERE
from moorage.placement.thresholds import Threshold
from moorage.scheduling.pending import Bid

if TYPE_CHECKING:
    from moorage.scheduling.scheduler import Scheduler


class Deficit(NamedTuple):
    message: str
    threshold: Threshold | None
    """`None` if the gang may take holds, whose idle part could end the deficit too."""
    until: float | None
    """When the next pod that it could evict loses its protection."""


def deficit(scheduler: "Scheduler", gang: Gang, bid: Bid) -> Deficit | None:
    """Whether what is free, what it could evict and what it has fall short."""
    if not (wanted := gang.rules.min_resources):
        return None
    core, remedies = scheduler.core, scheduler.remedies
    own = _own_occupants(scheduler, gang, bid)
    may_evict = remedies.outranks_some(bid) and remedies.may_preempt(bid)
    priority = bid.preemptor.priority if may_evict else None
    missing, threshold = Amounts(), None
    for name, amount in wanted.items():
        beside_own = amount - sum(occupant.charged.soon.get(name, 0) for occupant in own)
        if (there := _in_all(core, name, bid.preemptor if may_evict else None)) < beside_own:
            missing[name] = beside_own - there
            anybody = Preemptor(bid.preemptor.priority) if may_evict else None
            measure = partial(_in_all, core, name, anybody)
            threshold = Threshold((name, priority), measure, beside_own)
    if not missing:
        return None
    amounts = ", ".join(f"{amount} {name}" for name, amount in format_amounts(missing).items())
    return Deficit(
        f"gang {gang.key} waits for its minResources: the cluster lacks {amounts}.",
        threshold if remedies.is_stranger(bid) else None,
        remedies.residents.next_exposure(bid.preemptor.priority) if may_evict else None,
    )


def _in_all(core: Core, name: str, preemptor: Preemptor | None) -> int:
    if preemptor is None:
        room = core.ledger.columns[name].left
    else:
        room = core.preemption.planner.reclaimable(preemptor, name)
    return int(np.maximum(room, 0)[core.ledger.nodes.present].sum())


def _own_occupants(scheduler: "Scheduler", gang: Gang, bid: Bid) -> set[Occupant]:
    """Its running members, and the holds that the others may take."""
    core = scheduler.core
    own: set[Occupant] = {occupant for uid in gang.pods if (occupant := core.ledger.pods.get(uid))}
    for who in {each.who.shape.row_key: each.who for each in bid.unit.pod_sets}.values():
        own.update(hold for terms in core.access.to(who, ANYWHERE) for hold in terms.holds)
    return own
