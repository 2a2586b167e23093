import pytest

from moorage.kube.errors import InputError
from tests.descheduling.helpers import (
    AFFINITY,
    RESTARTS,
    TAINTS,
    evicted,
    koordinator,
    play,
    pod,
    pods,
    policy,
    profile,
    simulation,
    tainted,
)
from tests.support.builders import node

ARGS = "profiles[0].pluginConfig[0].args"
OLD = {"PodLifeTime": {"maxPodLifeTimeSeconds": 3600}}
DIRECT = {"disabled": [{"name": "*"}], "enabled": [{"name": "DefaultEvictor"}]}


def enabling(**points):
    return policy(
        {}, profiles=[{"name": "p", "plugins": {k: {"enabled": v} for k, v in points.items()}}]
    )


def low(**args):
    return policy(
        {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}} | args}
    )


def migration(**args):
    return koordinator({"MigrationController": args})


BAD = [
    (
        enabling(balance=["RemoveDuplicate"]),
        "profiles[0].plugins.balance.enabled[0]",
        "did you mean",
    ),
    (enabling(deschedule=["RemoveDuplicates"]), "deschedule.enabled[0]", "no DeschedulePlugin"),
    (enabling(deschedule=[TAINTS, TAINTS]), "deschedule.enabled[1]", "twice"),
    (enabling(balance=["CustomPriority"]), "balance.enabled[0]", "CustomPriority is not supported"),
    (enabling(deschedule=[RESTARTS]), "deschedule.enabled[0]", "podRestartThreshold is missing"),
    (policy({"Nonsense": {}}), "pluginConfig[0].name", "not a known plugin"),
    (policy({}, profiles=[{}]), "profiles[0].name", "no name"),
    (policy({}, profiles=[{"name": "a"}, {"name": "a"}]), "profiles[1].name", "twice"),
    (
        policy({}, profiles=[{"name": "a", "pluginConfig": [{"name": TAINTS}] * 2}]),
        "pluginConfig[1].name",
        "twice",
    ),
    (policy({}, apiVersion="descheduler/v1alpha1"), "apiVersion", "v1alpha2"),
    (policy({}, nodeSelector="a in b"), "nodeSelector", "not a label selector"),
    (policy({}, maxNoOfPodsToEvictTotal=-1), "maxNoOfPodsToEvictTotal", ">= 0"),
    (
        policy({}, metricsProviders=[{"source": "Prometheus"}]),
        "metricsProviders[0].source",
        "not supported",
    ),
    (policy({"PodLifeTime": {}}), ARGS, "maxPodLifeTimeSeconds"),
    (policy({"PodLifeTime": {"states": ["Asleep"]}}), f"{ARGS}.states[0]", "not an allowed value"),
    (policy({AFFINITY: {"nodeAffinityType": []}}), f"{ARGS}.nodeAffinityType", "length"),
    (policy({TAINTS: {"excludeTaints": ["a"]}}), ARGS, "excludeTaints is not a known field"),
    (
        policy({TAINTS: {"labelSelector": {"app": "web"}}}),
        f"{ARGS}.labelSelector",
        "not a known field",
    ),
    (
        policy({TAINTS: {"labelSelector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}}),
        f"{ARGS}.labelSelector.matchExpressions",
        "0 values",
    ),
    (
        policy({TAINTS: {"namespaces": {"include": ["a"], "exclude": ["b"]}}}),
        f"{ARGS}.namespaces",
        "keep one",
    ),
    (
        policy({"DefaultEvictor": {"priorityThreshold": {"name": "a", "value": 1}}}),
        f"{ARGS}.priorityThreshold",
        "keep one",
    ),
    (
        policy(
            {
                "DefaultEvictor": {
                    "ignorePvcPods": True,
                    "podProtections": {"extraEnabled": ["PodsWithoutPDB"]},
                }
            }
        ),
        f"{ARGS}.podProtections",
        "older",
    ),
    (low(thresholds={"cpu": 60}), f"{ARGS}.thresholds.cpu", "above the 50"),
    (low(targetThresholds={"cpu": 101}), f"{ARGS}.targetThresholds.cpu", "out of range"),
    (low(targetThresholds={"memory": 50}), f"{ARGS}.targetThresholds", "same resources"),
    (low(evictableNamespaces={"include": ["a"]}), f"{ARGS}.evictableNamespaces.include", "exclude"),
    (
        low(metricsUtilization={"source": "Prometheus"}),
        f"{ARGS}.metricsUtilization.source",
        "not supported",
    ),
    (
        koordinator(
            {
                "LowNodeLoad": {
                    "highThresholds": {"cpu": 5},
                    "nodePools": [{"lowThresholds": {"cpu": 9}}],
                }
            }
        ),
        f"{ARGS}.nodePools[0].lowThresholds.cpu",
        "above",
    ),
    (koordinator({}, deschedulingInterval="soon"), "deschedulingInterval", "not a duration"),
    (
        koordinator(
            {}, profiles=[{"plugins": {"evict": {"enabled": [{"name": "DefaultEvictor"}]}}}]
        ),
        "profiles[0].plugins.evict",
        "exactly one",
    ),
    (migration(evictionPolicy="SoftEviction"), f"{ARGS}.evictionPolicy", "not supported"),
    (migration(maxMigratingPerWorkload="ten"), f"{ARGS}.maxMigratingPerWorkload", "not a share"),
    (migration(evictQPS="0"), f"{ARGS}.evictQPS", "above 0"),
    (migration(skipEvictionGates=["All"]), f"{ARGS}.skipEvictionGates[0]", "not an allowed value"),
]


@pytest.mark.parametrize(("document", "field", "words"), BAD)
def test_a_bad_policy_is_refused_with_the_path_of_the_field(document, field, words):
    with pytest.raises(InputError) as refusal:
        simulation(document, node("a"))

    assert field in str(refusal.value)
    assert words in str(refusal.value)


def test_koordinators_process_settings_are_accepted_and_a_config_entry_enables_nothing():
    configs = [
        {"name": TAINTS},
        {
            "name": "MigrationController",
            "args": {"kind": "MigrationControllerArgs", "evictQPS": "10", "schedulerNames": ["x"]},
        },
    ]
    document = koordinator(
        {},
        profiles=[{"pluginConfig": configs}],
        leaderElection={"leaderElect": True},
        enableProfiling=True,
    )

    assert evicted(play(document, tainted("a"), node("b"), *pods("web", "aa"))) == []


@pytest.mark.parametrize(
    ("limit", "count"),
    [
        ({}, 4),
        ({"maxNoOfPodsToEvictTotal": 0}, 0),
        ({"maxNoOfPodsToEvictTotal": 3}, 3),
        ({"maxNoOfPodsToEvictPerNode": 1}, 2),
        ({"maxNoOfPodsToEvictPerNamespace": 2}, 3),
    ],
)
def test_limits_bound_one_pass(limit, count):
    old = [*pods("web", "aab", age="2h"), pod("db-0", "b", age="2h", namespace="other")]

    assert len(evicted(play(policy(OLD, **limit), node("a"), node("b"), *old))) == count


def test_selectors_narrow_the_sources_but_not_a_deschedule_plugins_destinations():
    first = profile({TAINTS: {}}, entry=lambda name: {"name": name})
    first["plugins"] |= {"evict": DIRECT, "filter": DIRECT}
    first["nodeSelector"] = {"matchLabels": {"rack": "1"}}
    document = koordinator({}, profiles=[first], nodeSelector={"matchLabels": {"pool": "x"}})
    nodes = [
        tainted("a", labels={"pool": "x", "rack": "1"}),
        tainted("b", labels={"pool": "x"}),
        tainted("c", labels={"rack": "1"}),
        node("d"),
    ]

    assert play(document, *nodes, *pods("web", "abc")).nodes() == ["b", "c", "d"]


@pytest.mark.parametrize(
    "document",
    [
        koordinator({TAINTS: {}}, dryRun=True),
        koordinator({TAINTS: {}, "MigrationController": {"dryRun": True}}),
    ],
)
def test_a_dry_run_selects_but_evicts_files_and_holds_nothing(document):
    late = pod("late-0", None, cpu=4, arrives_after="10s")
    run = simulation(document, tainted("a"), node("b"), *pods("web", "aaa"), late)
    run.run()

    assert run.engine.counters["evictions", "dry_run"] == 1
    state = play(document, tainted("a"), node("b"), *pods("web", "aaa"), late)
    assert (state.nodes("app=web"), state.node("late-0")) == (["a"] * 3, "b")
    assert state.items("PodMigrationJob") == state.items("Reservation") == evicted(state) == []


def test_swapping_the_evict_plugin_leaves_migration_controller_as_a_filter():
    document = koordinator({TAINTS: {}})
    document["profiles"][0]["plugins"]["evict"] = DIRECT

    state = play(document, tainted("a"), node("b"), pod("solo-0", "a"), *pods("web", "ab"))

    assert evicted(state) == ["web-0"]
    assert state.items("PodMigrationJob") == []
