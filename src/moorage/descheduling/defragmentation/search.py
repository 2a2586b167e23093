"""The greedy search for a good answer, and then the exact one for a better."""

from collections.abc import Generator

from moorage.descheduling.defragmentation.exact import Exact
from moorage.descheduling.defragmentation.greedy import Greedy
from moorage.descheduling.defragmentation.stage import Proposal, Stage
from moorage.descheduling.defragmentation.survey import Survey

EXACT_EFFORT = 150_000
_MORE_DOMAINS_EFFORT = 100_000
"""Once one domain will do, how much may go into finding a cheaper one."""
_ALL_DOMAINS_EFFORT = 600_000


def search(stage: Stage, exact_effort: int) -> Generator[None, None, Proposal | None]:
    """Nothing changes. A proposal with no moves means that the unit only has to wait."""
    if (as_it_is := stage.without_moves()) is not None:
        return as_it_is
    survey = Survey(stage)
    yield from survey.run()
    if survey.domains:
        stage.dependants.note_earlier_plans()
    best: Proposal | None = None
    until = stage.work + _ALL_DOMAINS_EFFORT
    for domain in survey.domains:
        if stage.work >= until or (best is not None and len(best.hops) <= domain.fewest):
            break
        found = yield from Greedy(stage, survey, domain.rows).run()
        if found is not None and (best is None or len(found.hops) < len(best.hops)):
            best, until = found, min(until, stage.work + _MORE_DOMAINS_EFFORT)
    if best is not None:
        # A later member's moves may have spoilt an earlier member's seat.
        with stage.trial() as moves:
            best = best if stage.replay(best, moves) is not None else None
    until = stage.work + exact_effort
    for domain in survey.domains:
        if stage.work >= until or (best is not None and len(best.hops) <= domain.fewest):
            break
        fewer_than = None if best is None else len(best.hops)
        best = (yield from Exact(stage, survey, domain, until).run(fewer_than)) or best
    return best
