"""A unit whose binds are always refused does not go on evicting."""

import itertools

import pytest

from moorage.kube.writes import Bind, Delete, Outcome, Result
from tests.faults.test_regressions import play
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k

CLUSTER = [b.node("a", cpu=4), b.deployment("filler", cpu=4)]
POD = b.pod("barred", cpu=4, priority=9, arrives_after="10s")
GANG = [g.group("barred", 2), *g.members("barred", 2, cpu=2, priority=9, arrives_after="10s")]


def refusing(*objects, answer, times=1000):
    """Return the end state, and how many pods were deleted on the way."""

    def is_refused(write):
        deletions.append(isinstance(write, Delete))
        return isinstance(write, Bind) and write.target.name.startswith("barred")

    def refuse(_, write):
        return answer(write) if next(count) < times else None

    count, deletions = itertools.count(), []
    state = play(*CLUSTER, *objects, when=is_refused, then=refuse, times=None, until="20m")
    return state, sum(deletions)


def denied(write):
    return Outcome(Result.REFUSED, f"pod {write.target.name} on {write.node} is denied", 403)


@pytest.mark.parametrize("unit", [[POD], GANG], ids=["pod", "gang"])
def test_it_evicts_nobody_after_two_refusals(unit):
    state, victims = refusing(*unit, answer=denied)

    assert victims == 2 and state.bound("app=filler") == 1
    assert "refused twice" in state.message("Pod", unit[-1]["metadata"]["name"], "PodScheduled")


def test_an_id_in_the_refusal_does_not_make_it_another():
    ids = itertools.count(10**9)

    _, victims = refusing(POD, answer=lambda _: Outcome(Result.REFUSED, f"no ({next(ids):x})", 403))

    assert victims == 2


def test_an_edit_lets_it_preempt_again():
    edited = k.at("10m", b.pod("barred", cpu=4, priority=9, labels={"mended": "yes"}))

    assert refusing(POD, edited, answer=denied, times=2)[0].node("barred") == "a"


def test_binds_that_are_only_lost_do_not_count():
    lost = Outcome(Result.REFUSED, "the connection failed")

    assert refusing(POD, answer=lambda _: lost, times=35)[0].node("barred") == "a"
