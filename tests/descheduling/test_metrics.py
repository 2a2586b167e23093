import pytest

from moorage.descheduling.plugins.anomalies import Anomalies, Patience
from tests.descheduling.helpers import (
    at,
    evicted,
    later,
    node_metric,
    play,
    pod,
    pods,
    policy,
)
from tests.support.builders import manifest, node

AT_ONCE = {"anomalyCondition": {"consecutiveAbnormalities": 1}}
NODES = node("a", cpu=10), node("b", cpu=20)


def load(**args):
    usual = {"lowThresholds": {"cpu": 25}, "highThresholds": {"cpu": 70}, **AT_ONCE}
    return policy({"LowNodeLoad": usual | args})


def crowd(used):
    return [pod(name, "a") for name in used]


@pytest.mark.parametrize(
    ("used", "moved"),
    [
        ({"tiny-0": 1, "huge-0": 5, "enough-0": 3}, ["enough-0"]),
        (
            {
                "small-0": 1,
                "mid-0": 1.5,
                "large-0": 2,
                "rest-0": 1,
                "more-0": 1,
                "most-0": 1,
                "last-0": 1,
                "end-0": 1,
            },
            ["large-0", "mid-0"],
        ),
        ({"even-0": 7}, []),
    ],
)
def test_load_moves_the_smallest_pod_that_suffices_or_else_the_largest_first(used, moved):
    state = play(load(), *NODES, *crowd(used), node_metric("a", 0, used), node_metric("b", 0))

    assert evicted(state) == moved


def test_koordinators_class_and_costs_come_before_size():
    used = {"prod-0": 3, "batch-0": 1, "cheap-0": 1}
    members = [
        pod("prod-0", "a"),
        pod("batch-0", "a", labels={"koordinator.sh/priority-class": "koord-batch"}),
        pod("cheap-0", "a", annotations={"scheduling.koordinator.sh/eviction-cost": "-1"}),
    ]

    state = play(load(), *NODES, *members, node_metric("a", 4, used), node_metric("b", 0))

    assert evicted(state) == ["batch-0", "cheap-0"]


HOT, COOL = node_metric("a", 5, {"web-0": 3}), node_metric("b", 0)


@pytest.mark.parametrize(
    ("args", "metrics", "count"),
    [
        ({}, [HOT, COOL], 1),
        ({}, [HOT], 0),
        ({}, [HOT, node_metric("b", 0, time="-3m")], 0),
        ({}, [node_metric("a", 5, {"web-0": 3}, "-3m"), COOL], 0),
        ({}, [node_metric("a", 8), COOL], 0),
        ({}, [HOT, node_metric("b", 6)], 0),
        ({}, [node_metric("a", 0, {"web-0": 15}), COOL], 0),
        ({"paused": True}, [HOT, COOL], 0),
        ({"dryRun": True}, [HOT, COOL], 0),
        ({"numberOfNodes": 1}, [HOT, COOL], 0),
        ({"podSelectors": [{"selector": {"matchLabels": {"app": "db"}}}]}, [HOT, COOL], 0),
        ({"lowThresholds": {"memory": 25}}, [HOT, COOL], 0),
        (
            {
                "lowThresholds": {},
                "prodLowThresholds": {"cpu": 5},
                "prodHighThresholds": {"cpu": 20},
            },
            [HOT, node_metric("b", 9)],
            1,
        ),
        (
            {
                "lowThresholds": {},
                "prodLowThresholds": {"cpu": 5},
                "prodHighThresholds": {"cpu": 30},
            },
            [HOT, COOL],
            0,
        ),
        (
            {
                "useDeviationThresholds": True,
                "lowThresholds": {"cpu": 5},
                "highThresholds": {"cpu": 5},
            },
            [node_metric("a", 0, {"web-0": 3}), COOL],
            1,
        ),
    ],
)
def test_load_acts_only_on_fresh_figures_past_the_thresholds(args, metrics, count):
    assert len(evicted(play(load(**args), *NODES, pod("web-0", "a"), *metrics))) == count


def test_a_pool_is_balanced_within_itself_against_the_raw_allocatable():
    amplified = {"node.koordinator.sh/raw-allocatable": '{"cpu": "10"}'}
    nodes = (
        node("a", cpu=40, labels={"pool": "x"}, annotations=amplified),
        node("b", cpu=64),
        node("c", cpu=8, labels={"pool": "x"}),
    )
    pool = {"nodeSelector": {"matchLabels": {"pool": "x"}}, "lowThresholds": {"cpu": 25}}
    document = load(lowThresholds={}, nodePools=[pool])

    state = play(document, *nodes, pod("web-0", "a"), HOT, COOL, node_metric("c", 0))

    assert state.nodes() == ["c"]


@pytest.mark.parametrize(("until", "count"), [("9m", 0), ("11m", 1)])
def test_by_default_a_node_is_a_source_on_its_sixth_high_pass(until, count):
    document = load(anomalyCondition={}, nodeMetricExpirationSeconds=3600)

    assert len(evicted(play(document, *NODES, pod("web-0", "a"), HOT, COOL, until=until))) == count


@pytest.mark.parametrize(
    ("passes", "sources"),
    [("HH.HHH", ".....S"), ("HHH.H", "..S.S"), ("HHH..H", "..S..."), ("HHHHHHHHHH", "..SSSSS..S")],
)
def test_an_anomaly_begins_and_ends(passes, sources):
    anomalies = Anomalies(Patience(abnormalities=2, normalities=1, timeout_seconds=4))

    seen = [anomalies.confirm(["a"] * (each == "H"), now) for now, each in enumerate(passes)]

    assert "".join("S" if each else "." for each in seen) == sources


def test_a_moved_pods_use_counts_on_its_destination_until_the_metric_shows_it():
    used = {"web-0": 4, "api-0": 4, "db-0": 4}
    objects = [
        load(nodeMetricExpirationSeconds=3600),
        *(node("a", cpu=10), node("b", cpu=10), *crowd(used)),
        *(node_metric("a", 0, used), node_metric("b", 0), node_metric("b", 1, time="5m")),
    ]

    assert len(evicted(play(*objects, until="5m"))) == 1
    assert len(evicted(play(*objects, until="20m"))) == 2


def sample(name, cpu, time="0s"):
    usage = {"cpu": str(cpu)}
    fields = (
        {"usage": usage} if len(name) == 1 else {"containers": [{"name": "main", "usage": usage}]}
    )
    kind = "NodeMetrics" if len(name) == 1 else "PodMetrics"
    built = manifest("metrics.k8s.io/v1beta1", kind, name, timestamp=at(time), **fields)
    return built if time[0] in "-0" else later(built, time)


MEASURED = policy(
    {
        "LowNodeUtilization": {
            "thresholds": {"cpu": 25},
            "targetThresholds": {"cpu": 70},
            "metricsUtilization": {"source": "KubernetesMetrics"},
        }
    },
    metricsProviders=[{"source": "KubernetesMetrics"}],
)


@pytest.mark.parametrize(
    ("samples", "moved"),
    [
        ([sample("a", 9), sample("b", 1), sample("web-0", 3), sample("web-1", 3)], ["web-0"]),
        ([sample("a", 9), sample("b", 1), sample("web-1", 3)], ["web-1"]),
        ([sample("a", 9, "-3m"), sample("b", 1), sample("web-0", 3)], []),
        ([], []),
    ],
)
def test_low_utilization_by_measured_use_never_falls_back_to_requests(samples, moved):
    state = play(MEASURED, *NODES, *pods("web", "aa", cpu=4), *samples, until="3m")

    assert evicted(state) == moved


@pytest.mark.parametrize(("since", "count"), [("115s", 0), ("10s", 1)])
def test_a_spike_is_smoothed_away(since, count):
    samples = sample("a", 1), sample("a", 9, since), sample("b", 1), sample("web-0", 3)

    assert len(evicted(play(MEASURED, *NODES, pod("web-0", "a"), *samples, until="3m"))) == count
