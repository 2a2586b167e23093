import pytest

from tests.descheduling.helpers import (
    AFFINITY,
    ANTI_AFFINITY,
    PREFERRED,
    REQUIRED,
    RESTARTS,
    SPREAD,
    TAINTS,
    at,
    evicted,
    later,
    node_metric,
    play,
    pod,
    pods,
    policy,
    prefers,
    profile,
    requires,
    tainted,
)
from tests.support.builders import HOSTNAME, ZONE, anti_affinity, node, spread, taint


def ended(reason, code=1):
    return [{"name": "main", "state": {"terminated": {"reason": reason, "exitCode": code}}}]


def waiting(reason, restarts=0):
    return [{"name": "main", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}]


def sick(name, phase, age="2h", kind="ReplicaSet", **status):
    return pod(name, "a", age=age, kind=kind, cpu=None, status={"phase": phase, **status})


UNREADY = [{"type": "Ready", "status": "False", "lastTransitionTime": at("-5m")}]
WARD = [
    node("a"),
    sick("hour-0", "Running", age="1h"),
    sick("ancient-0", "Running", age="9h", conditions=UNREADY),
    sick("batch-0", "Failed", kind="Job", containerStatuses=ended("Error", 2)),
    sick("oom-0", "Failed", age="1h", containerStatuses=ended("OOMKilled", 137)),
    sick("fresh-0", "Failed", age="59m", reason="NodeAffinity"),
    sick("init-0", "Failed", initContainerStatuses=ended("Error", 2)),
    sick("loop-0", "Running", age="1m", containerStatuses=waiting("CrashLoopBackOff", 5)),
    sick("boot-0", "Pending", age="1m", initContainerStatuses=waiting("CrashLoopBackOff", 9)),
    sick("debug-0", "Running", age="1m", ephemeralContainerStatuses=waiting("ErrImagePull")),
]
WITH_INIT = {"includingInitContainers": True}


@pytest.mark.parametrize(
    ("plugin", "args", "apps"),
    [
        ("PodLifeTime", {"maxPodLifeTimeSeconds": 3600}, "ancient batch init"),
        ("PodLifeTime", {"maxPodLifeTimeSeconds": 3600, "states": ["Running"]}, "ancient"),
        (
            "PodLifeTime",
            {"states": ["NodeAffinity", "OOMKilled", "CrashLoopBackOff"]},
            "oom fresh loop",
        ),
        ("PodLifeTime", {"states": ["ErrImagePull"]}, ""),
        (
            "PodLifeTime",
            {"states": ["ErrImagePull"], "includingEphemeralContainers": True},
            "debug",
        ),
        ("PodLifeTime", {"exitCodes": [2], **WITH_INIT}, "batch init"),
        ("PodLifeTime", {"states": ["Failed"], "ownerKinds": {"include": ["Job"]}}, "batch"),
        ("PodLifeTime", {"exitCodes": [2], "ownerKinds": {"exclude": ["Job"]}}, ""),
        (
            "PodLifeTime",
            {"conditions": [{"status": "False", "minTimeSinceLastTransitionSeconds": 300}]},
            "ancient",
        ),
        (
            "PodLifeTime",
            {"conditions": [{"status": "False", "minTimeSinceLastTransitionSeconds": 301}]},
            "",
        ),
        ("PodLifeTime", {"states": ["Running"], "namespaces": {"exclude": ["default"]}}, ""),
        ("RemoveFailedPods", {}, "batch oom init"),
        ("RemoveFailedPods", {"excludeOwnerKinds": ["Job"], "exitCodes": [2, 137]}, "oom"),
        ("RemoveFailedPods", {"reasons": ["Error"], **WITH_INIT}, "batch init"),
        ("RemoveFailedPods", {"reasons": ["NodeAffinity"], "minPodLifetimeSeconds": 0}, "fresh"),
        (RESTARTS, {"podRestartThreshold": 5, **WITH_INIT}, "boot loop"),
        (RESTARTS, {"podRestartThreshold": 5, "states": ["Running"], **WITH_INIT}, "loop"),
        (RESTARTS, {"podRestartThreshold": 6}, ""),
    ],
)
def test_removals_choose_these_pods_in_this_order(plugin, args, apps):
    state = play(policy({plugin: args}), *WARD, until="1s")

    assert [name[:-2] for name in evicted(state)] == apps.split()


@pytest.mark.parametrize(
    ("args", "sources"),
    [
        ({}, "ad"),
        ({"includePreferNoSchedule": True}, "abd"),
        ({"includedTaints": ["hard=1"]}, "a"),
        ({"includedTaints": ["hard=2"]}, ""),
        ({"excludedTaints": ["node.kubernetes.io/unschedulable"]}, "a"),
    ],
)
def test_which_taints_count(args, sources):
    nodes = [
        node("a", taints=[taint("hard", "1")]),
        node("b", cpu=64, taints=[taint("soft", effect="PreferNoSchedule")]),
        node("c", taints=[taint("fatal", effect="NoExecute")]),
        node("d", unschedulable=True, taints=[taint("node.kubernetes.io/unschedulable")]),
        node("e"),
    ]

    state = play(policy({TAINTS: args}), *nodes, *(pod(f"{each}-0", each) for each in "abcd"))

    assert "".join(name[0] for name in evicted(state)) == sources
    assert state.nodes().count("e") == len(sources)


def test_required_affinity_moves_only_pods_that_have_it():
    objects = [
        *(node("a"), node("b", cpu=64), node("c", labels={"pool": "x"})),
        pod("wrong-0", "a", affinity=requires("x")),
        pod("selector-0", "a", nodeSelector={"pool": "x"}),
    ]

    state = play(policy({AFFINITY: {"nodeAffinityType": [REQUIRED]}}), *objects)

    assert (state.nodes("app=wrong"), state.node("selector-0")) == (["c"], "a")


def test_a_preference_takes_the_greatest_weight_among_the_places():
    nodes = [
        node("a"),
        *(
            node(name, cpu=cpu, labels={"pool": name})
            for name, cpu in (("best", 1), ("good", 2), ("fair", 64))
        ),
    ]
    picky = pod("web-0", "a", cpu=2, affinity=prefers(best=50, good=11, fair=10))

    state = play(policy({AFFINITY: {"nodeAffinityType": [PREFERRED]}}), *nodes, picky, until="9m")

    assert (state.nodes(), evicted(state)) == (["good"], ["web-0"])


def test_only_the_carrier_of_an_anti_affinity_term_moves_and_it_leaves_the_zone():
    nodes = (
        node("a", zone="1"),
        node("b", zone="1"),
        node("c", zone="1", cpu=64),
        node("d", zone="2"),
    )
    cat = pod("cat-0", "b", priority=9, affinity=anti_affinity({"app": "dog"}, ZONE))

    state = play(policy({ANTI_AFFINITY: {}}), *nodes, pod("dog-0", "a"), cat)

    assert (state.node("dog-0"), state.nodes("app=cat")) == ("a", ["d"])


def test_duplicates_are_grouped_by_image_over_the_nodes_that_they_may_use():
    nodes = [node(name, cpu=16, labels={"pool": "x" if name < "c" else "y"}) for name in "abcd"]
    objects = [
        *pods("tied", "aaaa", nodeSelector={"pool": "x"}),
        *pods("pinned", "aa", nodeSelector={HOSTNAME: "a"}),
        *pods("batch", "aa", kind="Job"),
        *(pod("mixed-0", "a", image="one"), pod("mixed-1", "a", image="two")),
    ]

    state = play(
        policy({"RemoveDuplicates": {"excludeOwnerKinds": ["Job"]}}), *nodes, *objects, until="5m"
    )

    assert evicted(state) == ["tied-0", "tied-1"]
    assert state.nodes("app=tied") == list("aabb")


def zones(**cpus):
    return [node(name, zone=name, cpu=cpu) for name, cpu in cpus.items()]


SOFT = {SPREAD: {"constraints": ["ScheduleAnyway"]}}


def spread_pods(on, max_skew=1, **rest):
    rule = spread({"app": "web"}, when="ScheduleAnyway", max_skew=max_skew, **rest)
    return pods("web", on, topologySpreadConstraints=[rule])


@pytest.mark.parametrize(
    ("cpus", "on", "max_skew", "result"),
    [
        ({"a": 8, "b": 8, "c": 8}, "aaaaaa", 1, "aabbcc"),
        ({"a": 8, "b": 64, "c": 8}, "aaaab", 3, "aaabc"),
        ({"a": 8, "b": 8, "c": "500m"}, "aaaa", 1, "aabb"),
        ({"a": 8, "b": 8, "c": 8}, "aabc", 1, "aabc"),
    ],
)
def test_spread_moves_no_more_than_needed_to_the_emptiest_domain(cpus, on, max_skew, result):
    state = play(policy(SOFT), *zones(**cpus), *spread_pods(on, max_skew), until="5m")

    assert "".join(state.nodes()) == result
    assert len(evicted(state)) == on.count("a") - result.count("a")


@pytest.mark.parametrize(("taints_policy", "moves"), [("Ignore", 1), ("Honor", 0)])
def test_an_empty_tainted_domain_counts_unless_taints_are_honoured(taints_policy, moves):
    members = spread_pods("aaab", 2, nodeTaintsPolicy=taints_policy)

    state = play(policy(SOFT), *zones(a=8, b=8), tainted("c", zone="c"), *members)

    assert len(evicted(state)) == moves


def test_spread_counts_protected_pods_and_moves_the_lowest_priority():
    members = spread_pods("aaa")
    members[0]["metadata"].pop("ownerReferences")
    members[1]["spec"]["priority"] = 5

    assert evicted(play(policy(SOFT), *zones(a=8, b=8), *members)) == ["web-2"]


def low(**args):
    usual = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
    return policy({"LowNodeUtilization": usual | args})


@pytest.mark.parametrize(
    ("args", "on", "result"),
    [
        ({}, "aaaaaaabb", "aaaaabbbb"),
        ({}, "aaaaabb", "aaaaabb"),
        ({}, "aaaaaaabbb", "aaaaaaabbb"),
        ({"numberOfNodes": 1}, "aaaaaaa", "aaaaaaa"),
        ({"evictionLimits": {"node": 1}}, "aaaaaaa", "aaaaaab"),
        ({"evictableNamespaces": {"exclude": ["default"]}}, "aaaaaaa", "aaaaaaa"),
        (
            {
                "useDeviationThresholds": True,
                "thresholds": {"cpu": 15},
                "targetThresholds": {"cpu": 10},
            },
            "aaaa",
            "aaab",
        ),
        ({"thresholds": {"pods": 10}, "targetThresholds": {"pods": 20}}, "aaaa", "aabb"),
    ],
)
def test_low_utilization(args, on, result):
    nodes = node("a", cpu=10, pods=10), node("b", cpu=10, pods=10)

    assert "".join(play(low(**args), *nodes, *pods("web", on)).nodes()) == result


def test_eviction_order_is_priority_then_qos_then_the_wish_to_stay():
    shy = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
    firm = pod("firm-0", "a")
    firm["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "1", "memory": "1Gi"}}
    crowd = [
        pod("dear-0", "a", cpu=None, priority=1),
        firm,
        pod("shy-0", "a", annotations=shy),
        pod("burst-0", "a"),
        pod("free-0", "a", cpu=None),
    ]
    document = low(thresholds={"pods": 0}, targetThresholds={"pods": 10})

    state = play(document, node("a", pods=10), node("b", pods=100), *crowd)

    assert evicted(state) == ["free-0", "burst-0", "shy-0", "firm-0"]


@pytest.mark.parametrize(
    ("args", "apps"),
    [
        ({}, ["idle-0", "web-0"]),
        ({"evictionModes": ["OnlyThresholdingResources"]}, ["web-0"]),
        ({"numberOfNodes": 1}, []),
        ({"thresholds": {"cpu": 90}}, []),
    ],
)
def test_high_utilization(args, apps):
    document = policy({"HighNodeUtilization": {"thresholds": {"cpu": 25}} | args})
    crowd = pod("web-0", "a"), pod("idle-0", "a", cpu=None), pod("big-0", "b", cpu=2)

    assert evicted(play(document, node("a"), node("b"), *crowd)) == apps


WANTS_X = {AFFINITY: {"nodeAffinityType": [PREFERRED]}}


@pytest.mark.parametrize(
    "rival",
    [
        {TAINTS: {"includePreferNoSchedule": True}},
        {"RemoveDuplicates": {}},
        SOFT,
        {"LowNodeUtilization": {"thresholds": {"cpu": 10}, "targetThresholds": {"cpu": 40}}},
        {"HighNodeUtilization": {"thresholds": {"cpu": 50}}},
        {"LowNodeLoad": {"lowThresholds": {"cpu": 10}, "highThresholds": {"cpu": 40}}},
    ],
    ids=lambda rival: next(iter(rival)),
)
def test_a_preference_does_not_break_a_rule_of_another_profile(rival):
    soft_taint = [taint("soft", effect="PreferNoSchedule")]
    rule = [spread({"app": "web"}, when="ScheduleAnyway")]
    objects = [
        node("a", zone="a", cpu=3),
        node("b", zone="b", labels={"pool": "x"}, taints=soft_taint),
        pod("web-0", "a", affinity=prefers(x=1), topologySpreadConstraints=rule),
        pod("web-1", "b", cpu=1, tolerations=[{"operator": "Exists"}], nodeSelector={"pool": "x"}),
        pod("rock-0", "a", kind=None),
        *(node_metric("a", 0, {"web-0": 1}), node_metric("b", 1)),
    ]
    if "RemoveDuplicates" in rival:
        objects[3]["spec"].pop("nodeSelector")
    both = policy({}, profiles=[profile(WANTS_X), profile(rival, "rival")])

    assert evicted(play(policy(WANTS_X), *objects)) == ["web-0"]
    assert evicted(play(both, *objects)) == []


def test_a_replacement_returns_to_a_node_for_a_soft_reason_only_after_an_hour():
    home = {"labels": {"pool": "x"}}
    objects = [
        policy({TAINTS: {}} | WANTS_X),
        tainted("a", **home),
        node("b"),
        later(node("a", **home), "3m"),
        pod("web-0", "a", affinity=prefers(x=1)),
    ]
    objects[3]["spec"]["taints"] = []

    assert play(*objects, until="59m").nodes() == ["b"]
    assert play(*objects, until="63m").nodes() == ["a"]
