"""A gang's `minResources`, held against the whole cluster."""

from typing import TYPE_CHECKING

import numpy as np

from moorage.cluster.gangs import Gang
from moorage.kube.quantity import Amounts
from moorage.ledger.claims import Claim
from moorage.placement.applicant import ANYWHERE
from moorage.scheduling.contender import Bid

if TYPE_CHECKING:
    from moorage.scheduling.scheduler import Scheduler

# Volcano's job controller writes each amount again under the names that a ResourceQuota uses.
_QUOTA_NAMES = ("count/", "limits.", "requests.")


def missing_resources(scheduler: "Scheduler", gang: Gang, bid: Bid) -> Amounts:
    """By how much what is free, what it could evict and what it has fall short."""
    wanted = {n: a for n, a in gang.rules.min_resources.items() if not n.startswith(_QUOTA_NAMES)}
    missing = Amounts()
    if not wanted:
        return missing
    core, remedies = scheduler.core, scheduler.remedies
    own = _own_claims(scheduler, gang, bid)
    may_evict = remedies.outranks_some(bid) and remedies.may_preempt(bid)
    for name, amount in wanted.items():
        if may_evict:
            room = core.preemption.planner.reclaimable(bid.preemptor, name)
        else:
            room = core.ledger.columns[name].free_soon.astype(np.float64)
        there = int(np.maximum(room, 0)[core.ledger.nodes.present].sum())
        there += sum(claim.charged.soon.get(name, 0) for claim in own)
        if there < amount:
            missing[name] = amount - there
    return missing


def _own_claims(scheduler: "Scheduler", gang: Gang, bid: Bid) -> set[Claim]:
    """Its running members, and the holds that the others may take."""
    core = scheduler.core
    own: set[Claim] = {claim for uid in gang.pods if (claim := core.ledger.pods.get(uid))}
    for who in {each.who.shape.row_key: each.who for each in bid.unit.pod_sets}.values():
        own.update(hold for terms in core.offers.to(who, ANYWHERE) for hold in terms.holds)
    return own
