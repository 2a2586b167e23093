"""What one pass would do."""

from typing import NamedTuple

from moorage.descheduling.descheduler import Descheduler
from moorage.descheduling.framework.area import Area
from moorage.descheduling.framework.occupancy import Occupancy
from moorage.descheduling.framework.tally import PassedOver
from moorage.disruption.moves.move import Move
from moorage.kube.gpu import WHOLE_GPU
from moorage.kube.quantity import CPU, MEMORY, PODS

Balance = dict[str, dict[str, float]]
"""Requests as a percentage of allocatable, by resource and then by node."""


class PassPlan(NamedTuple):
    """The moves of one dry pass, the pods passed over, and the balance before and after."""

    moves: list[Move]
    passed_over: list[PassedOver]
    before: Balance
    after: Balance
    error: str


def plan_pass(descheduler: Descheduler) -> PassPlan:
    """Run one dry pass, and return what it would do.

    The moves stay on the ledger, so the engine is good for nothing else afterwards.
    """
    descheduler.state.is_planning = True
    for profile in descheduler.profiles:
        profile.evictor.is_dry_run = True
    before = _balance(descheduler)
    dry_run = descheduler.begin_pass()
    dry_run.finish()
    moves = list(dry_run.tally.moves)
    moved = {move.uid for move in moves}
    staying = [each for (uid, _), each in dry_run.tally.passed_over.items() if uid not in moved]
    return PassPlan(moves, staying, before, _balance(descheduler), dry_run.status.error)


def _balance(descheduler: Descheduler) -> Balance:
    ledger, mover = descheduler.core.ledger, descheduler.mover
    occupancy = Occupancy(ledger, mover.moves, mover.effort)
    balance: Balance = {}
    for row in Area.ready(ledger.nodes, descheduler.state.policy.node_selector).rows:
        requested = occupancy.requested_on(row)
        for name in (CPU, MEMORY, PODS, WHOLE_GPU):
            if capacity := row.capacity.get(name):
                balance.setdefault(name, {})[row.name] = 100 * requested.get(name, 0) / capacity
    return balance
