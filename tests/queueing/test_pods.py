import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

FAILED = {"status": {"phase": "Failed"}}
SPOT = b.taint("spot", "yes")


def test_a_pod_with_no_gate_gets_its_flavor_in_placement_only():
    tolerations = [{"key": "spot", "operator": "Exists"}]
    world = World(
        k.flavor("spot", nodeLabels={"pool": "spot"}, tolerations=tolerations),
        k.queue(groups=[k.group(spot=4)]),
        k.pod("p", gated=False),
        nodes=[b.node("plain", cpu=64), b.node("spot", labels={"pool": "spot"}, taints=[SPOT])],
    )
    assert world.node("p") == "spot"
    assert not {"nodeSelector", "tolerations"} & world.get("Pod", "p", "spec").keys()


def test_other_gates_and_tolerations_survive_admission():
    own = {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
    pod = k.pod("p", tolerations=[own])
    pod["spec"]["schedulingGates"] = [*k.GATE, {"name": "example.com/wait"}]
    world = World(
        k.flavor("spot", tolerations=[{"key": "spot", "operator": "Exists"}]),
        k.queue(groups=[k.group(spot=4)]),
        pod,
    )
    spec = world.get("Pod", "p", "spec")
    assert spec["schedulingGates"] == [{"name": "example.com/wait"}]
    assert spec["tolerations"] == [own, {"key": "spot", "operator": "Exists"}]


def test_a_running_pod_that_is_labelled_is_left_for_the_importer():
    world = World(k.queue(cpu=0), k.pod("p", gated=False, on="n"))
    assert (world.node("p"), world.items("Workload")) == ("n", [])


def test_the_pods_of_a_queued_job_get_no_workloads_of_their_own():
    world = World(k.queue(cpu=2), k.job("j", parallelism=2, labels={f"{k.K}queue-name": "team"}))
    assert (len(world.items("Workload")), world.bound()) == (1, 2)


def test_surplus_members_are_deleted_newest_first():
    world = World(
        k.queue(cpu=8), k.member("a"), k.member("b"), k.member("c"), k.member("d", after="1m")
    )
    assert [pod["metadata"]["name"] for pod in world.items("Pod")] == ["a", "b"]
    assert world.bound() == 2


def test_with_fast_admission_the_first_pod_stands_for_all():
    fast = {"total": 3, "notes": {"pod-group-fast-admission": "true"}}
    world = World(k.queue(cpu=8), k.member("a", **fast), k.member("b", after="10m", **fast))
    assert (world.given("group")["count"], world.holds(), world.bound()) == (3, ["n"] * 3, 1)
    assert (world.run("11m").bound(), world.holds()) == (2, ["n"] * 3)


def test_a_member_that_succeeds_frees_its_quota_and_the_last_ends_the_group():
    world = World(
        k.queue(cpu=2), k.member("a", runs_for="1m"), k.member("b", runs_for="10m"), k.pod("next")
    )
    assert world.node("next") == "n"
    assert world.run("11m").says("group", "Finished") == ("True", "Succeeded")


def test_a_failed_member_keeps_its_quota_for_a_replacement():
    world = World(
        k.queue(cpu=2), k.member("a"), k.member("b"), k.pod("next"), k.member("c", after="10m")
    )
    world.change("Pod", "b", FAILED)
    assert world.run("11m").node("c") == "n"
    assert world.pending("next")
    assert "c" in [each["name"] for each in world.field("group", "metadata", "ownerReferences")]


@pytest.mark.parametrize(
    ("notes", "ending"),
    [({"retriable-in-group": "false"}, ("True", "Failed")), ({}, (None, None))],
)
def test_a_group_that_may_not_retry_ends_when_none_runs(notes, ending):
    world = World(k.queue(cpu=2), k.member("a", runs_for="10m"), k.member("b", notes=notes))
    world.change("Pod", "b", FAILED)
    assert world.run("9m").says("group", "Finished") == (None, None)
    assert world.run("11m").says("group", "Finished") == ending


def test_a_serving_group_never_finishes():
    serving = {"notes": {"pod-group-serving": "true"}, "runs_for": "1m"}
    world = World(k.queue(cpu=2), k.member("a", **serving), k.member("b", **serving), k.pod("next"))
    assert world.says("group", "Finished") == (None, None)
    assert world.pending("next")


def test_a_preempted_group_is_replaced_once_and_queues_again():
    members = [k.member(name) for name in "ab"]
    owner = {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "name": "rs",
        "uid": "rs",
        "controller": True,
    }
    for each in members:
        each["metadata"]["ownerReferences"] = [owner]
    world = World(
        k.queue(cpu=2, preemption={"withinClusterQueue": "LowerPriority"}),
        members,
        k.until("10m", k.workload("high", 2, priority=1, after="1m")),
    )
    assert (world.admitted(), world.bound(), len(world.items("Pod"))) == (["high"], 0, 2)
    assert world.run("11m").bound() == 2


def test_members_that_disagree_on_the_count_are_told_so():
    world = World(k.queue(cpu=8), k.member("a"), k.member("b", total=3))
    assert world.items("Workload") == []
    assert "pod-group-total-count" in world.events("FailedCreateWorkload")[0]["message"]


def test_a_waiting_pod_that_loses_its_label_leaves_the_queue():
    world = World(k.queue(cpu=2), k.pod("p", 3, gated=False))
    world.change("Pod", "p", {"metadata": {"labels": None}})
    assert (world.run("6m").node("p"), world.items("Workload")) == ("n", [])


def test_a_deployment_queues_its_pods_with_or_without_the_label_in_its_template():
    label = {f"{k.K}queue-name": "team"}
    sets = [b.deployment("outside"), b.deployment("inside", labels=label)]
    for each in sets:
        each["metadata"]["labels"] = label
    world = World(k.queue(cpu=2), sets)
    assert [name.partition("-")[0] for name in world.admitted()] == ["inside", "outside"]


def test_a_group_may_be_named_by_annotation():
    notes = {"pod-group-name": "group", "pod-group-total-count": "2"}
    world = World(k.queue(cpu=4), [k.pod(name, 3, notes=notes) for name in "ab"])
    assert (world.says("group"), world.bound()) == (("False", "ExceedsMaxQuota"), 0)


def test_a_pod_that_waited_under_kueue_loses_both_of_its_gates():
    pod = k.pod("p")
    pod["spec"]["schedulingGates"] = [*k.GATE, {"name": f"{k.K}topology"}]
    assert World(k.queue(cpu=1), pod).node("p") == "n"
