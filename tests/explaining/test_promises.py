"""The promised start in `explain`, and the limit that lets a kept-out job run now."""

import pytest

from tests.explaining.answers import diagnose, lines, remedies
from tests.faults.plans.stories import limited_job, protection
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k

AT_ONE = "2030-01-01T01:00:00Z"
PROMPT = {"terminationGracePeriodSeconds": 0}


def queued(*others, limit=3600):
    first = limited_job("first", 4, limit, runs_for="20m", **PROMPT)
    cluster = [protection(), b.node("a", cpu=8), k.flavor(), *k.queue(cpu=8)]
    return [*cluster, first, k.job("wide", 8), *others]


def unqueued(*others):
    status = {"phase": "Running", "startTime": "2030-01-01T00:00:00Z"}
    first = b.pod("first", cpu=4, on="a", activeDeadlineSeconds=3600, status=status, **PROMPT)
    return [protection(), b.node("a", cpu=8), first, *others]


@pytest.mark.slow
def test_the_promise_stands_apart_from_the_estimate():
    assert lines("job/wide", queued())[-2:] == [
        f"Its promised start: no later than {AT_ONE}.",
        "When it would start: in about 20m, at 2030-01-01T00:20:00Z"
        " (an estimate, from declared times).",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "objects"),
    [
        ("job/wide", queued()),
        ("pod/wide", unqueued(b.pod("wide", cpu=8))),
        ("podgroup/wide", unqueued(g.group("wide", 2), *g.members("wide", 2, cpu=4))),
        ("pod/wide-1", unqueued(g.group("wide", 2), *g.members("wide", 2, cpu=4))),
    ],
)
def test_each_kind_of_unit_shows_its_promise(name, objects):
    assert diagnose(name, objects)["plannedStart"] == AT_ONE


@pytest.mark.slow
def test_a_plan_behind_work_with_no_limit_promises_no_time():
    assert diagnose("job/wide", queued(limit=None))["plannedStart"] == "unknown"
    assert lines("job/wide", queued(limit=None))[-2].startswith("Its promised start: no time yet")


def test_without_protection_nothing_is_promised():
    assert "plannedStart" not in diagnose("job/wide", queued()[1:])


@pytest.mark.parametrize(
    ("name", "objects", "field"),
    [
        ("job/late", queued(k.job("late", 4)), f"the label {k.K}max-exec-time-seconds"),
        ("pod/late", queued(k.pod("late", 4)), f"the label {k.K}max-exec-time-seconds"),
        (
            "pod/late",
            unqueued(b.pod("wide", cpu=8), b.pod("late", cpu=4)),
            "each pod's activeDeadlineSeconds",
        ),
    ],
)
def test_what_is_kept_out_learns_the_limit_that_would_start_it(name, objects, field):
    remedy = remedies(name, objects)["limit"]

    # Its grace period of 30 s must be over by the planned start too.
    assert remedy["message"] == f"Limit its run time to 59m: set {field} to 3540"
    assert (remedy["startsAfterSeconds"], remedy["evicts"]) == (0, [])


def test_a_limit_is_offered_before_a_maintenance_window():
    node = b.node("a", annotations={"moorage.dev/maintenance-from": AT_ONE})
    late = b.pod("late", cpu=1, **PROMPT)

    assert "to 1h:" in remedies("pod/late", [node, late])["limit"]["message"]


@pytest.mark.slow
def test_no_limit_is_offered_where_none_would_help():
    assert "limit" not in remedies("job/late", queued(k.job("late", 6)))
