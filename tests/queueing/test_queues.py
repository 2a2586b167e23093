import pytest

from moorage.kube.errors import InputError
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

INACTIVE_CHECK = k.check() | {"status": {}}


@pytest.mark.parametrize(
    ("objects", "reason", "text"),
    [
        (k.queue(groups=[k.group(std=4, typo=4)]), "FlavorNotFound", "ResourceFlavor typo"),
        (k.queue(cpu=4, **k.checked_by("budget")), "AdmissionCheckNotFound", "budget"),
        (
            [INACTIVE_CHECK, *k.queue(cpu=4, **k.checked_by("budget"))],
            "AdmissionCheckInactive",
            "budget",
        ),
        (
            [
                k.cohort("a", parentName="b"),
                k.cohort("b", parentName="a"),
                *k.queue(cpu=4, cohort="a"),
            ],
            "CohortHasCycle",
            "a -> b -> a",
        ),
    ],
)
def test_an_inactive_queue_names_the_cause_and_admits_nothing(objects, reason, text):
    world = World(objects, k.workload("w"))
    assert world.reason("ClusterQueue", "team", "Active") == reason
    assert text in world.message("ClusterQueue", "team", "Active")
    assert world.reason("LocalQueue", "team", "Active") == "ClusterQueueIsInactive"
    assert world.why("w") == "ClusterQueue team is inactive"
    assert world.get("ClusterQueue", "team", "status", "pendingWorkloads") == 1


def test_a_workload_waits_for_its_queues_and_flavor_in_any_order():
    cluster_queue, local_queue = k.queue(groups=[k.group(late=4)])
    world = World(
        k.workload("w"),
        k.at("1m", local_queue),
        k.at("2m", cluster_queue),
        k.at("3m", k.flavor("late")),
        until="30s",
    )
    assert world.why("w") == "LocalQueue team doesn't exist"
    assert world.run("90s").reason("LocalQueue", "team", "Active") == "ClusterQueueDoesNotExist"
    assert world.run("4m").admitted() == ["w"]


def test_a_local_queue_that_is_made_anew_waits_for_its_new_cluster_queue():
    late, _ = k.queue("late", cpu=4)
    _, anew = k.queue()
    anew["spec"]["clusterQueue"] = "late"
    world = World(
        k.queue(cpu=4), k.at("10m", anew), k.workload("w", after="11m"), k.at("20m", late)
    )
    world.delete("LocalQueue", "team")
    assert world.run("15m").admitted() == []
    assert world.run("21m").field("w", "status", "admission", "clusterQueue") == "late"


def test_labelling_a_namespace_lets_its_workloads_in():
    world = World(
        k.queue(cpu=4, namespaceSelector={"matchLabels": {"tier": "gold"}}),
        k.workload("w"),
        k.at("10m", b.namespace("default", {"tier": "gold"})),
    )
    assert world.why("w") == "workload namespace doesn't match ClusterQueue selector"
    assert world.run("11m").admitted() == ["w"]


def test_lowering_quota_evicts_nothing_and_raising_it_admits():
    world = World(
        k.queue(cpu=4),
        k.workload("first", 4),
        k.at("1m", k.queue(cpu=1)[0]),
        k.workload("second", after="2m"),
        k.at("10m", k.queue(cpu=5)[0]),
    )
    assert world.admitted() == ["first"]
    assert world.run("11m").admitted() == ["first", "second"]


def test_a_drained_local_queue_readmits_when_it_is_started_again():
    world = World(k.queue(cpu=4), k.job("j"))
    world.change("LocalQueue", "team", {"spec": {"stopPolicy": "HoldAndDrain"}})
    assert world.run("10m").says("j", "Evicted") == ("True", "LocalQueueStopped")
    assert (world.says("j"), world.bound()) == (("False", "Suspended"), 0)

    world.change("LocalQueue", "team", {"spec": {"stopPolicy": "None"}})
    assert world.run("15m").says("j", "Requeued") == ("True", "LocalQueueRestarted")
    assert world.bound("app=j") == 1


def test_hold_drops_a_reservation_that_is_not_yet_admitted():
    world = World(k.check(), k.queue(cpu=4, **k.checked_by("budget")), k.job("j"))
    assert world.holds() == ["n"]
    world.change("ClusterQueue", "team", {"spec": {"stopPolicy": "Hold"}})
    world.run("10m")
    assert (world.given("j"), world.holds(), world.says("j", "Evicted")) == (None, [], (None, None))


@pytest.mark.parametrize(
    ("bad", "text"),
    [
        (k.queue(cpu="lots"), "'lots' is not a quantity"),
        (k.queue(cpu=(4, 1)), "nobody to share with"),
        (
            k.queue(groups=[k.group(std=1), k.group("memory", std=1)]),
            "flavor 'std' is listed twice",
        ),
        (
            k.queue(cpu=1, preemption={"borrowWithinCohort": {"policy": "LowerPriority"}}),
            "needs reclaim",
        ),
        (k.workload("w", sets=[k.pod_set(min_count=2)]), r"podSets\[0\].minCount"),
        (
            k.configuration(resources={"quotaCheckStrategy": "IgnoreUndeclared"}),
            "quotaCheckStrategy: moorage does not support",
        ),
        (k.configuration(waitForPodsReady={"timeout": "soon"}), "waitForPodsReady.timeout"),
        (k.configuration(waitForPodsReady={"timeuot": "1m"}), "timeuot is not a known field"),
    ],
)
def test_bad_input_is_refused_by_name(bad, text):
    with pytest.raises(InputError, match=text):
        World(bad)


def test_excluded_resources_need_no_quota():
    world = World(
        k.configuration(
            "v1beta1", fairSharing={"enable": False}, resources={"excludeResourcePrefixes": ["mem"]}
        ),
        k.queue(cpu=4),
        k.job("j", memory="1Gi"),
    )
    assert world.given("j")["resourceUsage"] == {"cpu": "1"}


def test_kueues_finalizer_keeps_a_flavor_or_check_only_while_a_queue_uses_it():
    kept = [k.flavor("old"), k.check()]
    for each in kept:
        each["metadata"]["finalizers"] = [f"{k.K}resource-in-use"]
    world = World(kept, k.queue(groups=[k.group(old=1)], **k.checked_by("budget")))
    names = [("ResourceFlavor", "old"), ("AdmissionCheck", "budget")]
    for each in names:
        world.delete(*each)
    assert all(world.run("6m").exists(*each) for each in names)
    world.delete("ClusterQueue", "team")
    assert not any(world.run("7m").exists(*each) for each in names)
