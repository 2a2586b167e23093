"""The greedy search for a good answer, and then the exact one for a better."""

from collections.abc import Generator

from moorage.descheduling.defragmentation.exact import Exact
from moorage.descheduling.defragmentation.greedy import Greedy
from moorage.descheduling.defragmentation.survey import Survey
from moorage.descheduling.defragmentation.trials import MoveTrials, Proposal

EXACT_EFFORT = 150_000
_MORE_DOMAINS_EFFORT = 100_000
"""Once one domain will do, how much may go into finding a cheaper one."""
_ALL_DOMAINS_EFFORT = 600_000


def search(trials: MoveTrials, exact_effort: int) -> Generator[None, None, Proposal | None]:
    """Find the fewest moves that seat the unit, and change nothing.

    A proposal with no moves means that the unit only has to wait.
    """
    if (as_it_is := trials.without_moves()) is not None:
        return as_it_is
    survey = Survey(trials)
    yield from survey.run()
    if survey.domains:
        trials.dependants.note_earlier_plans()
    best: Proposal | None = None
    until = trials.work + _ALL_DOMAINS_EFFORT
    for domain in survey.domains:
        if trials.work >= until or (best is not None and len(best.hops) <= domain.fewest):
            break
        found = yield from Greedy(trials, survey, domain.rows).run()
        if found is not None and (best is None or len(found.hops) < len(best.hops)):
            best, until = found, min(until, trials.work + _MORE_DOMAINS_EFFORT)
    if best is not None:
        # A later member's moves may have spoilt an earlier member's seat.
        with trials.trial() as moves:
            best = best if trials.replay(best, moves) is not None else None
    until = trials.work + exact_effort
    for domain in survey.domains:
        if trials.work >= until or (best is not None and len(best.hops) <= domain.fewest):
            break
        fewer_than = None if best is None else len(best.hops)
        best = (yield from Exact(trials, survey, domain, until).run(fewer_than)) or best
    return best
