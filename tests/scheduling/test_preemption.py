import pytest

import moorage
from moorage.disruption.preemption.eviction import VictimEviction
from tests.scheduling.helpers import nodes, nominated, play, why
from tests.support.builders import anti_affinity, node, pod, taint
from tests.support.by_hand import ByHand
from tests.support.gangs import (
    budget,
    group,
    later,
    member,
    members,
    owned,
    priority_class,
    victims,
)


def urgent(name="urgent", **rest):
    return pod(name, **{"cpu": 4, "priority": 100, "arrives_after": "10s", **rest})


def running(name, cpu, priority=0, started="00", **rest):
    """On the node that its name starts with."""
    status = {"phase": "Running", "startTime": f"2029-12-31T{started}:00:00Z"}
    return pod(name, cpu=cpu, on=name[0], priority=priority, status=status, **rest)


@pytest.mark.parametrize(
    ("pods", "expected"),
    [
        ([("a1", 4, 5), ("b1", 2, 4), ("b2", 2, 4)], ["b1", "b2"]),
        ([("a1", 2, 5), ("a2", 2, 3), ("b1", 2, 5), ("b2", 2, 2)], ["b1", "b2"]),
        ([("a1", 2, -5), ("a2", 2, -9), ("b1", 4, -5)], ["b1"]),
        ([("a1", 4, 5, "01"), ("b1", 4, 5, "02")], ["b1"]),
        ([("b1", 4), ("a1", 4)], ["a1"]),
    ],
    ids=["top priority", "sum", "fewest", "latest start", "name"],
)
def test_which_node(pods, expected):
    assert victims(play(nodes("ba"), [running(*each) for each in pods], urgent())) == expected


def test_among_equals_the_pod_that_started_last_goes():
    pods = [running("a1", 2, started="02"), running("a2", 2, started="01")]

    assert victims(play(node("a"), pods, urgent(cpu=2))) == ["a1"]


@pytest.mark.parametrize(
    "clash",
    [
        ({"host_port": 80}, {"host_port": 80}),
        ({"labels": {"app": "x"}}, {"affinity": anti_affinity({"app": "x"})}),
        ({"affinity": anti_affinity({"app": "x"})}, {"labels": {"app": "x"}}),
    ],
)
def test_a_pod_that_clashes_is_evicted_though_there_is_room(clash):
    state = play(
        node("a"), running("a1", 1, 5, **clash[0]), running("a2", 1), urgent(cpu=1, **clash[1])
    )

    assert victims(state) == ["a1"] and state.node("urgent") == "a"


def test_a_gpu_share_evicts_from_one_device():
    shares = [running(f"a{n}", None, n, gpu_share=60) for n in (1, 2)]

    state = play(node("a", shared_gpus=2), shares, urgent(cpu=None, gpu_share=70))

    assert victims(state) == ["a1"] and state.node("urgent") == "a"


def test_the_message_says_why_preemption_does_not_help():
    cluster = [node("a", taints=[taint("x")]), *nodes("bc"), node("d", cpu=1)]
    pods = [running("a1", 4), running("b1", 4, 100), running("c1", 1), running("c2", 3, 100)]

    state = play(cluster, pods, urgent(), urgent("polite", preemptionPolicy="Never"))

    assert victims(state) == []
    assert why(state, "urgent").endswith(
        "untolerated taint(s), 3 Insufficient cpu. preemption: 0/4 nodes are available: "
        "1 Insufficient cpu, 1 No preemption victims found for incoming pod, "
        "2 Preemption is not helpful for scheduling."
    )
    assert why(state, "polite").endswith("preemption: not eligible due to preemptionPolicy=Never.")


def test_a_class_can_protect_its_pods_and_a_pod_can_overrule_that():
    key = "godel.bytedance.com/can-be-preempted"
    pods = [
        pod("a1", cpu=4, on="a", priorityClassName="safe"),
        running("b1", 4, annotations={"volcano.sh/preemptable": "false"}),
        pod("c1", cpu=4, on="c", priorityClassName="safe", annotations={key: "true"}),
    ]

    state = play(nodes("abc"), priority_class("safe", 1, {key: "false"}), pods, urgent())

    assert victims(state) == ["c1"]


def test_the_end_of_a_protection_window_wakes_the_preemptor():
    window = {"godel.bytedance.com/protection-duration-from-preemption": "90"}
    objects = [node("a"), pod("fresh", cpu=4, on="a", annotations=window), urgent()]

    assert victims(play(objects, until="89s")) == []
    assert play(objects, until="121s").node("urgent") == "a"


def test_a_pod_that_gives_up_its_protection_wakes_the_preemptor():
    safe = pod("low", cpu=4, on="a", annotations={"volcano.sh/preemptable": "false"})

    state = play(node("a"), safe, pod("low", cpu=4, on="a", arrives_after="1m"), urgent())

    assert state.node("urgent") == "a"


def test_a_pod_that_had_nobody_to_evict_evicts_one_that_came_later():
    peers = [
        pod(n, cpu=2, on="a", priority=100, runs_for=t) for n, t in (("p", "20s"), ("q", "1m"))
    ]

    state = play(node("a"), peers, urgent(), pod("filler", cpu=2, arrives_after="30s"))

    assert victims(state) == ["filler"] and state.node("urgent") == "a"


def test_on_a_node_a_pod_under_a_budget_is_put_back_first():
    pods = [running("a1", 2, 1, labels={"app": "db"}), running("a2", 2, 9)]

    assert victims(play(node("a"), budget("db", minAvailable=1), pods, urgent(cpu=2))) == ["a2"]


def test_a_budget_is_broken_as_a_last_resort():
    guarded = running("a1", 4, labels={"app": "db"})

    assert victims(play(node("a"), budget("db", minAvailable=1), guarded, urgent())) == ["a1"]


@pytest.mark.parametrize(
    "preemptors",
    [[urgent("u1"), urgent("u2")], [group("g", 2), *members("g", 2, cpu=4, priority=100)]],
    ids=["two pods at once", "one gang"],
)
def test_one_allowance_is_spent_once(preemptors):
    pods = [running(name, 4, labels={"app": "db"}) for name in ("a1", "b1")]

    state = play(nodes("abc"), budget("db", minAvailable=1), pods, running("c1", 4, 9), preemptors)

    assert victims(state) == ["a1", "c1"]


def test_a_terminating_pod_costs_nothing_and_is_not_evicted_again():
    leaving = running("b1", 4, 9)
    leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:01:00Z"
    objects = [*nodes("ab"), running("a1", 4), leaving, urgent()]

    waiting, done = play(objects, until="30s"), play(objects)

    assert waiting.pending("urgent") and nominated(waiting, "urgent") == "b"
    assert victims(done) == [] and done.node("urgent") == "b"


def test_never_on_one_member_stops_the_whole_gang_evicting():
    gang = [
        member("g-0", cpu=2, priority=9),
        member("g-1", cpu=2, priority=9, preemptionPolicy="Never"),
    ]

    assert victims(play(node("a"), running("a1", 4), group("g", 2), gang)) == []


def test_a_groups_priority_overrides_its_pods_as_victim_and_as_preemptor():
    top = [priority_class("top", 200), group("g", 1, "godel", priorityClassName="top")]

    assert victims(play(node("a"), top, member("g-0", "godel", cpu=4, on="a"), urgent())) == []
    assert victims(play(node("a"), top, member("g-0", "godel", cpu=4), running("a1", 4, 100))) == [
        "a1"
    ]


def test_a_gang_spares_a_victim_that_a_later_members_victim_made_needless():
    pods = [running("a1", 2, 1), running("a2", 4, 2)]

    state = play(node("a", cpu=6), pods, group("g", 2), members("g", 2, cpu=2, priority=9))

    assert victims(state) == ["a2"] and state.bound("app=g") == 2


def test_all_of_a_victim_gang_counts_in_the_choice_of_node():
    gang = [group("v", 3), *members("v", 3, on="abc", cpu=4)]

    state = play(nodes("abcd"), gang, running("d1", 2), running("d2", 2), urgent())

    assert victims(state) == ["d1", "d2"]


def test_a_lone_pod_goes_rather_than_a_gang_of_its_priority_on_the_same_node():
    gang = [group("v", 2), *members("v", 2, on="ab", cpu=2)]

    state = play(node("a"), node("b", cpu=2), gang, running("a1", 2), urgent(cpu=2))

    assert victims(state) == ["a1"]


@pytest.mark.parametrize(
    "shield", [{"priority": 100}, {"annotations": {"volcano.sh/preemptable": "false"}}]
)
def test_a_gang_with_a_member_that_may_not_go_is_not_broken(shield):
    gang = [group("v", 2), member("v-0", on="a", cpu=4), member("v-1", on="b", cpu=4, **shield)]

    assert victims(play(nodes("ab"), gang, urgent())) == []


def test_spare_members_are_counted_across_the_proposal_and_freed_room_is_used_first():
    elastic = [group("v", 3), *members("v", 4, on="abcd", cpu=4)]
    other = [group("w", 5), *members("w", 5, on="eeeff", cpu=1)]

    state = play(nodes("abcdef"), elastic, other, group("g", 3), members("g", 3, cpu=4, priority=9))

    assert victims(state) == ["v-0", "v-1", "v-2", "v-3"] and state.bound("app=g") == 3


def test_a_spare_member_is_not_one_that_a_role_needs():
    role = {"volcano.sh/task-spec": "ps"}
    gang = [member("v-0", "volcano", on="a", cpu=4, labels=role)]
    gang += [member(f"v-{name}", "volcano", on=name, cpu=4) for name in "bc"]

    state = play(nodes("abc"), group("v", 2, "volcano", minTaskMember={"ps": 1}), gang, urgent())

    assert victims(state) == ["v-b"]


def test_a_pod_group_that_is_spared_before_its_eviction_starts_is_not_told_that_it_goes():
    whole = group("v", 1, "kubernetes", disruptionMode="PodGroup")
    hand = ByHand(*nodes("a"), whole, member("v-0", "kubernetes", on="a", cpu=4))
    hand.run()
    core = hand.engine.core
    victim = core.ledger.pods["v-0"]
    gang = core.cluster.gangs.of(victim.pod)
    eviction = VictimEviction(core.cluster, core.holds, {victim: None}, [gang], print)

    eviction.cancel()
    eviction.start()

    assert not [each for each in hand.engine.step() if "DisruptionTarget" in str(each.body)]


def test_disruption_mode_pod_group_goes_whole_and_is_told_so():
    whole = group("v", 1, "kubernetes", disruptionMode="PodGroup")

    state = play(nodes("ab"), whole, members("v", 2, "kubernetes", on="ab", cpu=4), urgent())

    assert victims(state) == ["v-0", "v-1"]
    assert state.reason("PodGroup", "v", "DisruptionTarget") == "PreemptionByScheduler"


def test_the_replacements_of_a_godel_gang_that_went_whole_need_the_full_minimum():
    gang = [group("v", 2, "godel"), *map(owned, members("v", 2, "godel", on="ab", cpu=4))]

    state = play(nodes("ab"), gang, urgent())

    assert len(state.items("Pod", "app=v")) == 2 and state.bound("app=v") == 0


def test_a_preemptor_waits_for_all_of_a_victim_gang():
    quick, slow = (
        member(f"v-{name}", on=name, cpu=4, terminationGracePeriodSeconds=grace)
        for name, grace in (("a", 1), ("b", 100))
    )
    objects = [*nodes("ab"), group("v", 2), quick, slow, urgent()]

    assert play(objects, until="1m").pending("urgent")
    assert play(objects).node("urgent") == "a"


def test_a_victims_replacement_does_not_get_the_freed_room():
    state = play(node("a"), owned(running("a1", 4, labels={"app": "x"})), urgent())

    assert state.node("urgent") == "a" and len(victims(state)) == 1
    assert len(state.items("Pod", "app=x")) == 1 and state.bound("app=x") == 0


def test_a_hold_and_its_victim_are_not_counted_twice():
    small = pod("small", cpu=2, arrives_after="20s")

    state = play(node("a", cpu=8), running("a1", 5), urgent(), small, until="25s")

    assert state.node("small") == "a" and nominated(state, "urgent") == "a"


@pytest.mark.parametrize("policy", ["PreemptLowerPriority", "Never"])
def test_a_higher_priority_takes_the_room_and_the_loser_gives_up_all_of_its_hold(policy):
    gang = [group("g", 2), *members("g", 2, cpu=4, priority=10)]
    small = pod("small", cpu=1, arrives_after="50s")

    state = play(
        nodes("ab"),
        running("a1", 4),
        running("b1", 4),
        gang,
        urgent(preemptionPolicy=policy),
        small,
    )

    assert state.node("urgent") and state.node("small") and victims(state) == ["a1", "b1"]
    assert [nominated(state, name) for name in ("g-0", "g-1")] == [None, None]


def test_a_higher_priority_leaves_a_nomination_alone_if_both_fit():
    first = urgent("first", cpu=2, priority=10, arrives_after="1s")

    state = play(node("a"), running("a1", 4), first, urgent(cpu=2), until="20s")

    assert nominated(state, "first") == nominated(state, "urgent") == "a"


def test_the_hold_ends_with_its_preemptor():
    state = play(node("a"), running("a1", 4), later(urgent(), deleted="20s"), pod("next", cpu=4))

    assert state.node("next") == "a"


def test_a_preemptor_that_loses_its_node_looks_again():
    lost = later(node("a"), deleted="20s")

    state = play(lost, node("b"), running("a1", 4), running("b1", 4, 9), urgent())

    assert state.node("urgent") == "b"


def test_a_preemptor_takes_room_that_opens_elsewhere_and_frees_its_hold():
    slow = running("a1", 4, terminationGracePeriodSeconds=100)
    objects = [node("a"), later(node("b"), arrives="20s"), slow, urgent(), pod("next", cpu=4)]

    early = play(objects, until="21s")

    assert early.node("urgent") == "b" and nominated(early, "urgent") is None
    assert play(objects).node("next") == "a"


def test_explain_tells_how_many_fit_and_whom_the_gang_would_evict():
    objects = [*nodes("ab"), running("b1", 4), group("g", 2), *members("g", 2, cpu=4, priority=9)]

    first, second = moorage.explain(objects, names="podgroup/g")

    assert first["message"] == "1/2 nodes are available." and first["gang"] == second["gang"]
    assert (first["gang"]["fitting"], first["gang"]["needed"]) == (1, 2)
    assert "for g-1, 0/2 nodes are available: 2 Insufficient cpu." in first["gang"]["message"]
    assert (second["preemption"]["node"], second["preemption"]["victims"]) == ("b", ["default/b1"])


def test_explain_sees_past_a_pods_own_nomination_and_keeps_preemption_out_of_its_message():
    mine = urgent(status={"nominatedNodeName": "a"})

    [fits] = moorage.explain([node("a"), mine])
    [evicts] = moorage.explain([node("a"), running("a1", 4), urgent()])

    assert fits["node"] == "a" and "preemption" not in fits
    assert evicts["message"] == "0/1 nodes are available: 1 Insufficient cpu."
    assert evicts["preemption"]["victims"] == ["default/a1"]
