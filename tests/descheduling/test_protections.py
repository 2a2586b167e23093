import pytest

from tests.descheduling.helpers import (
    EVICT,
    TAINTS,
    at,
    budget,
    evicted,
    play,
    pod,
    pods,
    policy,
    tainted,
)
from tests.support.builders import manifest, namespace, node

SHY = {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}
FAILED = {"phase": "Failed"}


def mounting(claim):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]


def claim(name, class_name):
    return manifest("v1", "PersistentVolumeClaim", name, spec={"storageClassName": class_name})


def lifted(*names):
    return {"podProtections": {"defaultDisabled": list(names)}}


def added(*names, **more):
    return {"podProtections": {"extraEnabled": list(names), **more}}


def old(name, **rest):
    return pod(name, "a", age="1h", cpu=None, **rest)


CROWD = [
    node("a"),
    namespace("open", {"evict": "yes"}),
    manifest("scheduling.k8s.io/v1", "PriorityClass", "mid", value=100),
    claim("fast", "fast"),
    claim("slow", "slow"),
    budget("pair", maxUnavailable=2),
    old("plain-0"),
    old("pair-0"),
    old("pair-1"),
    old("away-0", namespace="open"),
    old("mid-0", priority=100),
    old("shy-0", annotations=SHY),
    old("fast-0", volumes=mounting("fast")),
    old("slow-0", volumes=mounting("slow")),
    old("lost-0", volumes=mounting("lost")),
    old("dra-0", resourceClaims=[{"name": "gpu"}]),
    old("veteran-0", status={"phase": "Running", "startTime": at("-10m")}),
    old("scratch-0", volumes=[{"name": "host", "hostPath": {"path": "/tmp"}}]),
    old("daemon-0", kind="DaemonSet"),
    old("critical-0", priority=2_000_000_000),
    old("bare-0", kind=None),
    old("wreck-0", kind=None, status=FAILED),
    old("static-0", annotations={"kubernetes.io/config.source": "file"}),
]
USUAL = {"plain", "pair", "away", "mid", "shy", "fast", "slow", "lost", "dra", "veteran"}
FAST_ONLY = {"PodsWithPVC": {"protectedStorageClasses": [{"name": "fast"}]}}


@pytest.mark.parametrize(
    ("args", "apps"),
    [
        ({}, USUAL),
        (lifted("PodsWithLocalStorage", "DaemonSetPods"), USUAL | {"scratch", "daemon"}),
        ({"evictFailedBarePods": True}, USUAL | {"wreck"}),
        ({"priorityThreshold": {"value": 100}}, USUAL - {"mid"}),
        ({"priorityThreshold": {"name": "mid"}}, USUAL - {"mid"}),
        ({"priorityThreshold": {"name": "absent"}}, set()),
        (lifted("SystemCriticalPods") | {"priorityThreshold": {"value": 1}}, USUAL | {"critical"}),
        ({"ignorePvcPods": True}, USUAL - {"fast", "slow", "lost"}),
        (added("PodsWithPVC", config=FAST_ONLY), USUAL - {"fast", "lost"}),
        (added("PodsWithResourceClaims"), USUAL - {"dra"}),
        ({"ignorePodsWithoutPDB": True}, {"pair"}),
        ({"minReplicas": 2}, {"pair"}),
        ({"minPodAge": "10m"}, {"veteran"}),
        ({"noEvictionPolicy": "Mandatory"}, USUAL - {"shy"}),
        ({"labelSelector": {"matchLabels": {"app": "mid"}}}, {"mid"}),
        ({"namespaceLabelSelector": {"matchLabels": {"evict": "yes"}}}, {"away"}),
        ({"nodeFit": True, "evictFailedBarePods": True}, {"wreck"}),
    ],
)
def test_default_evictor(args, apps):
    document = policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}, "DefaultEvictor": args})

    assert {name[:-2] for name in evicted(play(document, *CROWD, until="1s"))} == apps


def test_the_evict_annotation_does_not_skip_the_pre_eviction_filter():
    args = {"namespaceLabelSelector": {"matchLabels": {"evict": "yes"}}}
    document = policy({TAINTS: {}, "DefaultEvictor": args})

    assert (
        evicted(play(document, tainted("a"), node("b"), pod("web-0", "a", annotations=EVICT))) == []
    )


def test_a_pod_with_no_controller_is_removed_without_a_place():
    state = play(
        policy({TAINTS: {}}), tainted("a"), pod("bare-0", "a", kind=None, annotations=EVICT)
    )

    assert (evicted(state), state.items("Pod")) == (["bare-0"], [])


def test_the_evictors_node_selector_narrows_the_destinations():
    document = policy({TAINTS: {}, "DefaultEvictor": {"nodeSelector": "pool=x"}})
    nodes = tainted("a"), node("b", cpu=64), node("c", labels={"pool": "x"})

    assert play(document, *nodes, pod("web-0", "a")).nodes() == ["c"]


def test_one_pass_counts_its_own_evictions_against_a_budget():
    objects = tainted("a"), node("b"), budget("web", minAvailable=2), *pods("web", "aaaa")

    assert len(evicted(play(policy({TAINTS: {}}), *objects))) == 2


def test_a_pod_under_two_budgets_stays_however_generous_they_are():
    budgets = budget("web", minAvailable=0), budget("web", "again", minAvailable=0)

    state = play(policy({TAINTS: {}}), tainted("a"), node("b"), *budgets, pod("web-0", "a"))

    assert evicted(state) == state.items("Reservation") == []


@pytest.mark.parametrize(("rule", "count"), [("IfHealthyBudget", 0), ("AlwaysAllow", 1)])
def test_an_unready_pod_under_a_broken_budget(rule, count):
    unready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    strict = budget("web", minAvailable=1, unhealthyPodEvictionPolicy=rule)

    state = play(
        policy({TAINTS: {}}), tainted("a"), node("b"), strict, pod("web-0", "a", status=unready)
    )

    assert len(evicted(state)) == count


def test_removals_spare_a_gangs_minimum_and_finished_members_do_not_count():
    group = manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 2})
    member = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": EVICT}
    done = pod("done-0", "a", status={"phase": "Succeeded"}, **member)
    document = policy({"PodLifeTime": {"maxPodLifeTimeSeconds": 60}})

    state = play(document, node("a"), group, done, *pods("ring", "aaa", age="1h", **member))

    assert evicted(state) == ["ring-0"]
