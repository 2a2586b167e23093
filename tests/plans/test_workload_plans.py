"""Plans for Workloads: who gets one, who may pass, and when it moves."""

import pytest

from moorage.kube.document import Document
from moorage.report.queues import queues_json, queues_lines, survey
from moorage.simulation.snapshot import as_it_stands
from tests.support import builders as b
from tests.support import gangs, kueue
from tests.support.bookings import time_at, under_maintenance
from tests.support.plans import delays, job, planned, played, protection, started

NODE = b.node("a", cpu=8)
CLASSES = [kueue.priority_class("high", 10), kueue.priority_class("low", -10)]
BLOCKED = [job("first", 4, 60), job("wide", 8, 30, at=1)]


def cluster(quota=8, *, after="0s", nodes=(NODE,), **spec):
    return [protection(after), *nodes, kueue.flavor(), *kueue.queue(cpu=quota, **spec), *CLASSES]


@pytest.mark.slow_after(3)
@pytest.mark.parametrize("quota", [8, 100])
@pytest.mark.parametrize(
    ("limit", "grace", "passes"), [(58, 0, True), (58, 1, False), (59, 0, False), (None, 0, False)]
)
def test_only_what_ends_by_the_planned_start_passes(quota, limit, grace, passes):
    state = played([*cluster(quota), *BLOCKED, job("other", 4, limit, at=2, grace=grace)], 3)

    assert planned(state, "wide") == time_at(60)
    assert started(state, "other") == (time_at(2) if passes else None)
    told = state.message("Workload", state.workload("other"), "QuotaReserved")
    assert (f"planned for Workload {state.workload('wide')} at {time_at(60)}" in told) != passes


@pytest.mark.parametrize(("minutes", "start"), [(10, None), (11, time_at(60))])
def test_a_plan_comes_once_the_wait_is_long_enough(minutes, start):
    assert planned(played([*cluster(after="10m"), *BLOCKED], minutes), "wide") == start


def test_the_annotation_goes_when_the_workload_starts():
    state = played([*cluster(), *BLOCKED], 61)

    assert (started(state, "wide"), planned(state, "wide")) == (time_at(59), None)
    assert (len(state.events("Planned")), delays(state)) == (1, [])


def test_the_shorter_limit_goes_first_among_those_with_no_plan():
    jobs = [job("first", 8, 10), job("long", 8, 50, at=1), job("short", 8, 20, at=2)]
    state = played([*cluster(after="1h"), *jobs], 15)

    assert (started(state, "short"), started(state, "long")) == (time_at(9), None)


def test_the_next_in_line_has_its_plan_before_anybody_else_passes():
    jobs = [job("first", 8, 10), job("half", 4, 30, at=1), job("wide", 8, 30, at=2)]
    state = played([*cluster(), *jobs, job("long", 4, 90, at=3)], 10)

    assert (planned(state, "wide"), started(state, "long")) == (time_at(39), None)


def test_strict_fifo_lets_only_short_jobs_pass_its_head():
    others = [job("long", 4, 90, at=2), job("short", 4, 10, at=3)]
    state = played([*cluster(after="24h", queueingStrategy="StrictFIFO"), *BLOCKED, *others], 30)

    assert (started(state, "short"), started(state, "long")) == (time_at(3), None)


@pytest.mark.parametrize("quota", [8, 100])
def test_an_unknown_start_keeps_what_frees_from_everybody(quota):
    jobs = [job("first", 4, runs=20), job("wide", 8, at=1), job("short", 1, 2, at=2)]

    waiting = played([*cluster(quota), *jobs], 10)
    assert (planned(waiting, "wide"), started(waiting, "short")) == ("unknown", None)
    assert started(played([*cluster(quota), *jobs], 21), "wide") == time_at(20)


@pytest.mark.parametrize("wide", [8, 9])
def test_what_could_never_start_gets_no_plan_and_delays_nobody(wide):
    jobs = [b.deployment("web", cpu=1), job("wide", wide, at=1), job("other", 4, at=2)]
    state = played([*cluster(100), *jobs], 5)

    assert (planned(state, "wide"), started(state, "other")) == (None, time_at(2))


def test_a_hopeless_workload_gets_its_plan_when_a_node_comes():
    later = kueue.at("5m", b.node("b", cpu=8))
    jobs = [job("first", 4, 60), job("wide", 8, at=1, parallelism=2)]

    assert planned(played([*cluster(100), later, *jobs], 6), "wide") == time_at(60)


@pytest.mark.parametrize("quota", [8, 100])
def test_a_higher_priority_passes_and_an_event_tells_of_the_delay(quota):
    state = played([*cluster(quota), *BLOCKED, job("urgent", 4, 90, at=2, priority="high")], 3)

    assert (started(state, "urgent"), planned(state, "wide")) == (time_at(2), time_at(92))
    assert delays(state) == ["a higher priority"]


def test_plans_of_one_line_follow_one_another_by_priority():
    state = played([*cluster(), *BLOCKED, job("urgent", 8, 15, at=2, priority="high")], 3)

    assert (planned(state, "urgent"), planned(state, "wide")) == (time_at(60), time_at(75))


@pytest.mark.parametrize(
    "loss",
    [
        kueue.at("5m", b.node("a", cpu=8, unschedulable=True)),
        kueue.at("5m", under_maintenance(NODE, 70)),
    ],
)
def test_a_lost_node_moves_the_plan_later(loss):
    busy = b.pod("busy", cpu=8, on="b", activeDeadlineSeconds=7200, terminationGracePeriodSeconds=0)
    state = played([*cluster(100), b.node("b", cpu=8), busy, *BLOCKED, loss], 6)

    assert (planned(state, "wide"), delays(state)) == (time_at(120), ["a lost node"])


def test_a_lowered_quota_moves_the_plan_later():
    jobs = [job("first", 4, 60), job("second", 4, 90), job("wide", 8, at=1)]
    lowered = kueue.at("5m", kueue.queue(cpu=8)[0])
    state = played([*cluster(12, nodes=[b.node("a", cpu=64)]), *jobs, lowered], 6)

    assert (planned(state, "wide"), delays(state)) == (time_at(90), ["a lowered quota"])


@pytest.mark.parametrize("quota", [8, 100])
def test_what_the_plan_may_preempt_passes_and_is_gone_in_time(quota):
    objects = cluster(quota, preemption={"withinClusterQueue": "LowerPriority"})
    objects += [job("first", 4, 60, runs=90), job("wide", 8, 30, at=1)]
    objects += [job("filler", 4, at=2, grace=300, priority="low")]

    assert started(played(objects, 50), "filler") == time_at(2)
    state = played(objects, 61)
    assert (started(state, "wide"), delays(state)) == (time_at(60), [])


def test_a_plan_moves_to_other_places_to_let_a_job_in():
    nodes = [b.node(name, cpu=8, labels={"name": name}) for name in "ab"]
    first = [job(f"on-{n}", 4, 60, nodeSelector={"name": n}) for n in "ab"]
    for name in "ab":
        endless = job("endless", 4, at=2, nodeSelector={"name": name})
        state = played([*cluster(100, nodes=nodes), *first, job("wide", 8, at=1), endless], 3)

        assert (started(state, "endless"), planned(state, "wide")) == (time_at(2), time_at(60))


def test_a_plan_keeps_its_quota_from_borrowers_but_not_theirs_from_them():
    objects = [*cluster(cohort="c", nodes=[b.node("a", cpu=64)]), *kueue.queue("o", 4, cohort="c")]
    objects += [job("first", 6, 60), job("wide", 8, at=1), job("own", 4, at=2, queue="o")]
    state = played([*objects, job("borrower", 2, at=3, queue="o")], 4)

    assert (started(state, "own"), started(state, "borrower")) == (time_at(2), None)


def test_the_plans_of_two_queues_never_overlap():
    objects = [*cluster(), *kueue.queue("o", 8), *BLOCKED, job("other", 8, 10, at=2, queue="o")]

    state = played(objects, 3)
    assert (planned(state, "wide"), planned(state, "other")) == (time_at(60), time_at(90))
    state = played(objects, 100)
    assert (started(state, "wide"), started(state, "other")) == (time_at(59), time_at(88))


def test_after_a_restart_the_plan_stands_before_anybody_is_admitted():
    objects = [*cluster(), *BLOCKED, job("long", 4, 90, at=2)]
    saved = [each for each in played(objects, 10).objects if each["kind"] != "Event"]
    state = played([protection("1h"), *saved], 1, start=time_at(10))

    assert (planned(state, "wide"), started(state, "long")) == (time_at(60), None)


def test_a_restart_with_protection_off_takes_the_promise_back():
    saved = [each for each in played([*cluster(), *BLOCKED], 10).objects if each["kind"] != "Event"]

    assert planned(played(saved, 1, start=time_at(10)), "wide") is None


def test_a_bad_duration_on_a_queue_is_reported_and_harms_no_job():
    queue, local = kueue.queue(cpu=8)
    queue["metadata"]["annotations"] = {"moorage.dev/protect-after": "soon"}
    state = played([NODE, kueue.flavor(), queue, local, *BLOCKED], 2)

    assert (started(state, "first"), planned(state, "wide")) == (time_at(0), None)
    assert any("moorage.dev/protect-after" in each["message"] for each in state.items("Event"))


def lending(nodes, **spec):
    """`wide` needs the quota of both queues, and waits for `first` until minute 60."""
    objects = [*cluster(4, cohort="c", nodes=nodes), *kueue.queue("o", 4, cohort="c", **spec)]
    return [*objects, *BLOCKED]


@pytest.mark.parametrize("nodes", [[NODE], [b.node("a", cpu=64)]], ids=["room", "quota"])
def test_a_lender_does_not_wait_for_the_plan_of_a_borrower(nodes):
    objects = [*lending(nodes), job("own", 3, 90, at=2, queue="o")]
    state = played(objects, 3)

    assert (started(state, "own"), planned(state, "wide")) == (time_at(2), time_at(92))
    assert delays(state) == ["a lowered quota, as a lender uses its own"]


def test_a_lender_with_a_later_plan_of_its_own_starts_as_soon_as_it_fits():
    own = [job("early", 2, 21, queue="o"), job("own", 4, 90, at=2, queue="o")]
    state = played([*lending([NODE]), *own], 21)

    assert (started(state, "own"), planned(state, "wide")) == (time_at(20), time_at(110))
    assert delays(state) == ["a lowered quota, as a lender uses its own"]


def test_a_borrower_that_a_lender_puts_off_delays_no_other_plan():
    others = [*kueue.queue("third", 8), job("next", 8, 30, at=2, queue="third")]
    state = played([*lending([NODE]), *others, job("own", 3, 80, at=3, queue="o")], 4)

    assert (planned(state, "next"), planned(state, "wide")) == (time_at(90), time_at(120))


def test_a_borrowers_plan_keeps_out_other_borrowers():
    objects = [*lending([NODE]), *kueue.queue("third", 0, cohort="c")]
    state = played([*objects, job("guest", 3, 90, at=2, queue="third")], 3)

    assert (started(state, "guest"), planned(state, "wide")) == (None, time_at(60))


def test_a_plan_within_its_nominal_quota_keeps_its_room_from_other_owners():
    objects = [*cluster(cohort="c"), *kueue.queue("o", 4, cohort="c"), *BLOCKED]
    state = played([*objects, job("own", 3, 90, at=2, queue="o")], 3)

    assert (started(state, "own"), planned(state, "wide")) == (None, time_at(60))


RECLAIMS = {"cohort": "c", "preemption": {"reclaimWithinCohort": "Any"}}
FILLERS = {
    "a borrower": (
        RECLAIMS,
        [*kueue.queue("o", 0, cohort="c"), job("filler", 4, at=2, grace=300, queue="o")],
    ),
    "a newer equal": (
        {"preemption": {"withinClusterQueue": "LowerOrNewerEqualPriority"}},
        [job("filler", 4, at=2, grace=300)],
    ),
    "a gang": (
        {"preemption": {"withinClusterQueue": "LowerPriority"}},
        [
            gangs.group("filler", 2),
            job(
                "filler",
                2,
                at=2,
                grace=300,
                priority="low",
                parallelism=2,
                **gangs.joining("filler"),
            ),
        ],
    ),
    "an unqueued pod": (
        {},
        [
            b.manifest("scheduling.k8s.io/v1", "PriorityClass", "spare", value=-5),
            b.pod(
                "filler",
                cpu=4,
                labels={"app": "filler"},
                arrives_after="2m",
                priorityClassName="spare",
                terminationGracePeriodSeconds=300,
            ),
        ],
    ),
}


@pytest.mark.parametrize("filler", FILLERS)
def test_every_sort_of_victim_fills_the_gap_and_is_gone_in_time(filler):
    spec, others = FILLERS[filler]
    objects = [*cluster(**spec), job("first", 4, 60, runs=90), job("wide", 8, 30, at=1), *others]

    state = played(objects, 50)
    assert (set(state.nodes("app=filler")), planned(state, "wide")) == ({"a"}, time_at(60))
    state = played(objects, 61)
    assert (started(state, "wide"), delays(state)) == (time_at(60), [])


def test_a_borrower_that_may_be_within_its_quota_by_then_stays_out():
    objects = [*cluster(**RECLAIMS), *kueue.queue("o", 4, cohort="c"), b.node("b", cpu=2)]
    objects += [*BLOCKED, job("early", 2, 10, queue="o"), job("filler", 3, at=2, queue="o")]

    assert started(played(objects, 30), "filler") is None


def test_no_later_job_makes_a_plan_borrow_that_counts_on_reclaiming():
    objects = [*cluster(**RECLAIMS), *kueue.queue("idle", 8, cohort="c"), *BLOCKED]
    objects += [*FILLERS["a borrower"][1], kueue.at("3m", b.node("b", cpu=2))]
    state = played([*objects, job("later", 2, at=4)], 61)

    assert state.get("Job", "later", "status", "startTime") != time_at(4)
    assert (started(state, "wide"), delays(state)) == (time_at(60), [])


@pytest.mark.parametrize("limit", [30, None])
@pytest.mark.parametrize("restarts", [False, True])
def test_no_plan_takes_the_room_of_a_preemptor_whose_victim_is_slow_to_leave(limit, restarts):
    objects = [*cluster(preemption={"withinClusterQueue": "LowerPriority"}), *kueue.queue("o", 8)]
    objects += [job("victim", 8, grace=300, priority="low"), job("preemptor", 8, limit, at=1)]
    objects += [job("other", 8, 30, at=1.5, queue="o")]
    if restarts:
        saved = [each for each in played(objects, 3).objects if each["kind"] != "Event"]
        state = played([protection(), *saved], 4, start=time_at(3))
    else:
        state = played(objects, 7)

    assert (started(state, "preemptor"), started(state, "other")) == (time_at(6), None)


@pytest.mark.parametrize(("limit", "passes"), [(50, True), (55, False)])
def test_a_preemptor_must_end_in_time_though_it_waits_for_its_victim(limit, passes):
    preempting = kueue.queue("o", 4, preemption={"withinClusterQueue": "LowerPriority"})
    objects = [*cluster(), *preempting, *BLOCKED, job("urgent", 4, limit, at=2, queue="o")]
    state = played([*objects, job("victim", 4, 50, grace=300, priority="low", queue="o")], 8)

    assert (started(state, "urgent") is not None, delays(state)) == (passes, [])
    assert bool(state.events("Preempted")) == passes


@pytest.mark.parametrize("quota", [8, 100])
@pytest.mark.parametrize(("cpu", "limit"), [(4, 49 * 60), (5, None)])
def test_queues_tells_the_limit_with_which_a_job_would_start_now(quota, cpu, limit):
    objects = [*cluster(quota), *BLOCKED, job("long", cpu, 90, at=10, grace=30)]
    saved = [protection(), *played(objects, 10).objects]

    queues, waiting = survey(as_it_stands(Document(each, "dump") for each in saved), [])

    assert [
        each.get("passingLimitSeconds") for each in queues_json(queues, waiting)["waiting"]
    ] == [
        None,
        limit,
    ]
    told = "\n".join(queues_lines(queues, waiting, in_full=True))
    assert ("it would start now with a time limit of 49m or less" in told) == bool(limit)
