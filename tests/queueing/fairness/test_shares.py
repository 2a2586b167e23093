"""Fair sharing among the ClusterQueues of a cohort tree."""

import pytest

import moorage
from moorage.kube.errors import InputError
from moorage.report.queues import queues_json, queues_lines
from moorage.report.summary import not_modelled
from tests.queueing.fairness.objects import (
    FINAL,
    INITIAL,
    PAST,
    RECLAIMS,
    fair,
    owners,
    several,
    share,
    team,
)
from tests.queueing.test_intake import bound, gang, ten_cpus, volcano_queue
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k


@pytest.mark.parametrize(("configuration", "given"), [([fair()], "abbb"), ([], "aabb")])
def test_weights_divide_what_is_borrowed_only_if_fair_sharing_is_on(configuration, given):
    queues = [k.cohort("org", 16), *team("a"), *team("b", weight=3)]
    world = World(configuration, queues, several("a", 4, 4), several("b", 4, 4))
    assert owners(world) == given
    assert share(world, "a") == share(world, "b") == (250 if configuration else None)
    idle = [each for each in not_modelled(world.simulation) if "weight has no effect" in each]
    assert len(idle) == (0 if configuration else 1)


@pytest.mark.parametrize(
    ("weight", "lender", "expected"), [(2, 20, 75), (2, (20, None, 10), 100), (0, 20, 2**63 - 1)]
)
def test_a_share_is_what_is_borrowed_of_what_could_be_lent(weight, lender, expected):
    queues = [*team("a", 10, weight), *team("b", 10), *team("c", lender)]
    world = World(fair(), queues, several("a", 1, 16))
    assert (share(world, "a"), share(world, "b")) == (expected, 0)


def test_cohorts_compete_before_their_queues_do():
    cohorts = [k.cohort("org", 12), *(k.cohort(each, parentName="org") for each in "xy")]
    queues = [*team("a", cohort="x"), *team("b", cohort="x"), *team("c", cohort="y")]
    world = World(fair(), cohorts, queues, *(several(each, 6) for each in "abc"))
    assert owners(world) == "aaabbbcccccc"
    assert [share(world, each, "Cohort") for each in ("x", "y", "org")] == [500, 500, 0]


def contest(asked, configuration, nominal=0, **rest):
    queues = [k.cohort("org", 8 - nominal), *team("a"), *team("b", nominal, **RECLAIMS)]
    late = k.workload("b0", asked, queue="b", after="1m")
    return World(configuration, queues, several("a", 4, 2), late, **rest)


@pytest.mark.parametrize(
    ("asked", "strategies", "given"),
    [(4, [FINAL], "aab"), (5, [FINAL, INITIAL], "aaaa"), (3, [INITIAL], "aab")],
)
def test_preemption_stops_where_the_strategy_does(asked, strategies, given):
    world = contest(asked, fair(*strategies))
    assert owners(world) == given
    if "b" in given:
        assert world.says("a3", "Preempted") == ("True", "InCohortFairSharing")


def test_a_minimum_run_time_delays_preemption_for_a_share_even_across_a_restart():
    world = contest(4, fair(minimumRunTime="10m"))
    world.restart()
    assert owners(world.run("9m59s")) == "aaaa"
    assert owners(world.run("10m5s")) == "aab"


def test_a_minimum_run_time_does_not_delay_the_return_of_nominal_quota():
    world = contest(4, fair(minimumRunTime="10m"), nominal=4)
    assert world.says("a3", "Preempted") == ("True", "InCohortReclamation")


@pytest.mark.parametrize(("asked", "given"), [(4, "aab"), (6, "aaaa")])
def test_a_lack_of_room_alone_does_not_waive_the_test_of_shares(asked, given):
    queues = [k.cohort("org", 100), *team("a"), *team("b", **RECLAIMS)]
    late = k.workload("b0", asked, queue="b", after="1m")
    world = World(fair(), queues, several("a", 4, 2), late, nodes=[b.node("n", cpu=8)])
    assert owners(world) == given


def test_a_refused_workload_preempts_once_a_rivals_share_has_risen_above_its_own():
    queues = [k.cohort("org", 10), *team("a"), *team("b", **RECLAIMS), *team("c", 0, 10)]
    running = [k.workload("c0", 3, queue="c"), k.workload("a0", 4, queue="a")]
    late = [
        k.workload("b0", 4, queue="b", after="1m"),
        k.workload("a1", 3, queue="a", priority=1, after="2m"),
    ]
    world = World(fair(INITIAL), queues, running, late, until="90s")
    assert world.admitted() == ["a0", "c0"]
    assert world.run("3m").admitted() == ["a1", "b0", "c0"]


@pytest.mark.parametrize(("weight", "first"), [(0, "a0"), (1, "b0")])
def test_past_borrowing_ranks_cluster_queues_if_asked_and_survives_a_restart(weight, first):
    world = World(
        fair(past=PAST, pastUsageWeight=weight),
        [k.cohort("org", 4), *team("a"), *team("b")],
        k.until("10m", k.workload("earlier", 4, queue="a")),
        several("a", 1, 4, after="1m"),
        several("b", 1, 4, after="2m"),
        until="9m30s",
    )
    world.restart()
    assert world.run("11m").admitted() == [first]


def test_a_volcano_queues_weight_divides_what_nobody_deserves():
    queues = [volcano_queue("a", capability=10), volcano_queue("b", capability=10, weight=4)]
    world = ten_cpus(*queues, *(gang(f"{q}{n}", 1, q) for q in "ab" for n in range(10)))
    assert "".join(each[0] for each in bound(world)) == "aa" + "b" * 8


@pytest.mark.slow
def test_explain_and_queues_say_whose_share_is_ahead():
    objects = [
        *(fair(), b.node("n", cpu=100), k.flavor(), k.cohort("org", 8)),
        *(*team("a", weight=2), *team("b", **RECLAIMS), *several("a", 4, 2)),
        k.workload("b0", 5, queue="b", after="1m"),
    ]
    told = (
        "with it, b would have a share of 625 (weight 1) in cohort org; "
        "ahead of it: a with a share of 500 (weight 2)"
    )
    assert told in str(moorage.explain(objects, names="workload/b0"))
    quota = World([objects[0], *objects[3:]]).simulation.engine.status().quota
    shown = queues_json(quota.queues(), quota.waiting())
    assert shown["clusterQueues"][0]["shares"] == [{"name": "a", "weight": 2, "weightedShare": 500}]
    assert shown["waiting"][0]["standings"] == (told,)
    assert "  share of a: 500, at weight 2" in queues_lines(quota.queues(), [], in_full=True)


def transforming(*rules):
    return k.configuration(resources={"transformations": list(rules)})


@pytest.mark.parametrize(
    ("rule", "usage"),
    [
        ({"outputs": {"x.io/credits": 3}}, {"cpu": "3", "x.io/credits": "10"}),
        ({"outputs": {"x.io/credits": 2}, "strategy": "Replace"}, {"x.io/credits": "6"}),
        ({"outputs": {"cpu": -1}}, {"cpu": "3"}),
        ({"outputs": {"cpu": 1}, "multiplyBy": "cpu"}, {"cpu": "7500m"}),
    ],
)
def test_quota_sees_transformed_requests_and_pods_are_not_charged_again(rule, usage):
    groups = [k.group(std=10), k.group("x.io/credits", money=10)]
    world = World(
        transforming({"input": "cpu", **rule}),
        [k.flavor("money"), *k.queue(groups=groups)],
        k.job("j", "1500m", parallelism=2),
        nodes=[b.node("n", cpu=3)],
    )
    assert world.given("j")["resourceUsage"] == usage
    assert world.bound("app=j") == 2
    flavors = world.get("ClusterQueue", "team", "status", "flavorsUsage")
    totals = {each["name"]: each["total"] for it in flavors for each in it["resources"]}
    assert totals == {"cpu": "0", "x.io/credits": "0"} | usage


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        (fair(INITIAL, FINAL), "preemptionStrategies: list"),
        (fair(minimumRunTime="a while"), "fairSharing.minimumRunTime"),
        (fair(pastUsageWeight=1), "add admissionFairSharing"),
        (k.configuration(admissionFairSharing={"usageSamplingInterval": "1ms"}), "1s or more"),
        (k.configuration(admissionFairSharing={"resourceWeights": {"cpu": -1}}), "resourceWeights"),
        (team("a", weight=-1), "spec.fairSharing.weight"),
        (team("a", weight="1n"), "too small"),
        (transforming({"input": "cpu"}, {"input": "cpu"}), r"transformations\[1\].*twice"),
        (transforming({"input": "cpu", "outputs": {"x": "lots"}}), "not a quantity"),
    ],
)
def test_bad_input_is_refused_by_name(bad, text):
    with pytest.raises(InputError, match=text):
        World(bad)
