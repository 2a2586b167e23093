"""What preemption would cost on many nodes at once, judging by resources alone."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from moorage.disruption.preemption.candidates import Candidates, Fact
from moorage.ledger.arrays import Floats, Ints, Mask
from moorage.ledger.ledger import Ledger

PRIORITY_OFFSET = 2**31
"""Makes every priority positive, so that one more victim never lowers the sum."""


class Estimates(NamedTuple):
    """The likely cost of preemption on each of several nodes."""

    rows: Ints
    """Those where evictions could free enough."""
    costs: list[Floats]
    """The parts of `victims.Cost`, each for all of those rows."""
    is_plain: Mask
    """No budget or gang has a say there."""


def estimate(
    ledger: Ledger,
    candidates: Candidates,
    asked: Mapping[str, int],
    evictable: Mask,
    rows: Ints,
    devices: Floats | None = None,
) -> Estimates:
    """Runs the rule of `victims.NodeSearch` on all these rows together.

    `devices` is how many each node lacks. Any victim's are taken to do, so the cost may be too low.
    """
    evictable = evictable.take(rows, axis=1)
    hopeful = evictable.sum(axis=0) > 0
    scarce: list[tuple[Floats, Floats]] = []
    for name, amount in asked.items():
        free = ledger.columns[name].free_soon[rows]
        if (free < amount).any():
            taken = candidates.requests(name).take(rows, axis=1) * evictable
            slack = taken.sum(axis=0) + free - float(amount)
            hopeful &= slack >= 0
            scarce.append((taken, slack))
    if devices is not None:
        taken = candidates.cells[Fact.DEVICES].take(rows, axis=1) * evictable
        scarce.append((taken, np.maximum(taken.sum(axis=0) - devices[rows], 0)))
    if not hopeful.all():
        rows, evictable = rows[hopeful], evictable[:, hopeful]
        scarce = [(taken[:, hopeful], slack[hopeful]) for taken, slack in scarce]
    budgets, gangs = (
        candidates.cells[fact].take(rows, axis=1).astype(np.intp)
        for fact in (Fact.BUDGET, Fact.GANG)
    )
    breaks = candidates.exhausted_budgets()[budgets] & evictable
    victims = _reprieve(breaks, scarce) | _reprieve(evictable > breaks, scarce)
    costs = _costs(candidates, rows, victims, candidates.gang_weights[gangs])
    is_plain = ~(evictable & (budgets + gangs > 0)).any(axis=0)
    return Estimates(rows, [(victims & breaks).sum(axis=0), *costs], is_plain)


def _reprieve(out: Mask, scarce: list[tuple[Floats, Floats]]) -> Mask:
    """Put back each pod that leaves room, and return those that stay out."""
    victims = out.copy()
    for place in np.flatnonzero(out.any(axis=1)):
        back = out[place]
        for taken, slack in scarce:
            back = back & (taken[place] <= slack)
        for taken, slack in scarce:
            slack -= taken[place] * back
        victims[place] &= ~back
    return victims


def _costs(candidates: Candidates, rows: Ints, victims: Mask, weights: Floats) -> list[Floats]:
    priorities, starts = (
        candidates.cells[fact].take(rows, axis=1) for fact in (Fact.PRIORITY, Fact.STARTED_AT)
    )
    top = np.where(victims, priorities, -PRIORITY_OFFSET).max(axis=0, initial=-PRIORITY_OFFSET)
    here = victims.sum(axis=0)
    count = np.maximum(here, (weights * victims).max(axis=0, initial=0))
    total = ((priorities + PRIORITY_OFFSET) * victims).sum(axis=0)
    total += (count - here) * (top + PRIORITY_OFFSET)
    earliest = np.where(victims & (priorities == top), starts, np.inf).min(axis=0, initial=np.inf)
    return [top, total, count, -earliest]
