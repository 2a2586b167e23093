from dataclasses import replace

import pytest

from moorage.kube.encode import to_json
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

NEWER_FIELDS = ("retryCount", "requeueAfterSeconds")
VENDOR = "queued-provisioning.example.com"
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"


def answer(world, state, **fields):
    answers = [{"name": "budget", "state": state, "message": "", **fields}]
    world.change("Workload", "j", {"status": {"admissionChecks": answers}})


def decide(world, type_, **status):
    (request,) = world.items("ProvisioningRequest")
    conditions = [{"type": type_, "status": "True", "reason": type_, "message": "so it is"}]
    name = request["metadata"]["name"]
    world.change("ProvisioningRequest", name, {"status": {"conditions": conditions, **status}})
    return name


@pytest.fixture
def checked():
    return World(k.check(), k.queue(cpu=4, **k.checked_by("budget")), k.job("j"), until="1m")


def from_vendor(*work, **config):
    return World(
        k.provisioning_check(VENDOR, **config),
        k.flavor("cloud", nodeLabels={"pool": "cloud"}),
        k.queue(groups=[k.group(cloud=20)], **k.checked_by("capacity")),
        *(work or [k.job("j", parallelism=2)]),
        nodes=[],
        until="1m",
    )


def test_a_ready_check_admits_and_its_updates_reach_the_pods(checked):
    answer(checked, "Ready", podSetUpdates=[{"name": "main", "labels": {"paid": "yes"}}])
    assert checked.run("2m").bound("paid=yes") == 1


def test_retry_evicts_and_queues_again_after_the_pause(checked):
    answer(checked, "Retry", requeueAfterSeconds=120)
    assert checked.run("2m").says("j", "Evicted") == ("True", "AdmissionCheck")
    assert (checked.given("j"), checked.holds()) == (None, [])
    assert checked.run("4m").says("j") == ("True", "QuotaReserved")
    (state,) = checked.field("j", "status", "admissionChecks")
    assert (state["state"], state["retryCount"]) == ("Pending", 1)


def test_rejected_deactivates(checked):
    answer(checked, "Rejected")
    assert checked.run("2m").field("j", "spec", "active") is False
    assert (checked.says("j", "Evicted"), checked.given("j")) == (("True", "Deactivated"), None)


def test_a_check_applies_only_to_its_flavors():
    world = World(
        k.check(), k.queue(cpu=4, **k.checked_by("budget", onFlavors=["spot"])), k.job("j")
    )
    assert world.admitted() == ["j"]


def test_a_provisioning_check_with_no_config_is_inactive():
    world = World(k.provisioning_check(VENDOR)[1])
    assert world.reason("AdmissionCheck", "capacity", "Active") == "BadParametersRef"


def test_a_vendors_class_gets_a_request_on_quota_alone():
    job = k.job("j", parallelism=2)
    job["metadata"]["annotations"]["provreq.kueue.x-k8s.io/maxRunDurationSeconds"] = "600"
    updates = {"nodeSelector": [{"key": "batch", "valueFromProvisioningClassDetail": "id"}]}
    world = from_vendor(job, parameters={"zone": "a"}, podSetUpdates=updates)
    (request,), (template,) = world.items("ProvisioningRequest"), world.items("PodTemplate")
    name = f"{world.of('j')}-capacity-1"
    assert request["spec"] == {
        "provisioningClassName": VENDOR,
        "podSets": [{"podTemplateRef": {"name": f"ppt-{name}-main"}, "count": 2}],
        "parameters": {"zone": "a", "maxRunDurationSeconds": "600"},
    }
    assert template["template"]["spec"]["nodeSelector"] == {"pool": "cloud"}

    decide(world, "Provisioned", provisioningClassDetails={"id": "7"})
    pod = world.run("2m").items("Pod")[0]
    assert pod["metadata"]["annotations"][CONSUMES] == name
    assert pod["spec"]["nodeSelector"] == {"pool": "cloud", "batch": "7"}

    decide(world, "BookingExpired")
    assert world.run("3m").admitted() == ["j"]
    decide(world, "CapacityRevoked")
    assert world.run("4m").field("j", "spec", "active") is False
    assert world.items("ProvisioningRequest") == world.items("PodTemplate") == []


def test_failed_requests_are_retried_with_doubling_pauses_and_then_rejected():
    world = from_vendor(retryStrategy={"backoffLimitCount": 2})
    assert decide(world, "Failed").endswith("-1")
    assert world.run("119s").items("ProvisioningRequest") == []
    world.restart()
    assert decide(world.run("2m"), "BookingExpired").endswith("-2")
    assert world.run("239s").items("ProvisioningRequest") == []
    assert decide(world.run("4m"), "Failed").endswith("-3")
    assert world.run("5m").field("j", "spec", "active") is False


def test_no_request_is_made_for_pods_that_ask_for_no_managed_resource():
    world = World(
        k.provisioning_check(VENDOR, managedResources=["nvidia.com/gpu"]),
        k.queue(cpu=4, **k.checked_by("capacity")),
        k.job("j", 3),
        k.job("roomless", 1),
        nodes=[b.node("n", cpu=3)],
    )
    assert (world.admitted(), world.items("ProvisioningRequest")) == (["j"], [])


def test_like_pod_sets_can_share_a_template():
    sets = [k.pod_set("a", 2, cpu=1), k.pod_set("b", 3, cpu=1), k.pod_set("c", cpu=2)]
    world = from_vendor(k.workload("w", sets=sets), podSetMergePolicy="IdenticalPodTemplates")
    (request,) = world.items("ProvisioningRequest")
    assert [each["count"] for each in request["spec"]["podSets"]] == [5, 1]


def from_a_group(*more, stock=None):
    return World(
        k.burst_group(stock=stock),
        k.provisioning_check(k.ATOMIC),
        k.queue(cpu=20, **k.checked_by("capacity")),
        k.job("j", 3, parallelism=3),
        *more,
        nodes=[b.node("old")],
        until="1m",
    )


@pytest.mark.parametrize("restarts", [False, True])
def test_room_is_held_once_from_admission_through_the_boot_to_the_bind(restarts):
    stranger = b.pod("stranger", cpu=3, arrives_after="10s", nodeSelector={b.HOSTNAME: "old"})
    world = from_a_group(stranger)
    if restarts:
        world.restart()
    assert len(world.run("90s").holds()) == 3
    assert (world.says("j")[0], world.admitted()) == ("True", [])

    assert world.run("3m").bound("app=j") == 3
    assert world.holds() == world.nodes("app=j")
    assert world.get("MachineDeployment", "burst", "spec", "replicas") == 2
    assert world.pending("stranger")


def test_a_workload_beyond_the_groups_maximum_takes_no_quota_until_that_is_raised():
    world = from_a_group(k.job("large", 3, parallelism=3, after="1s"))
    assert world.says("large") == ("False", "WaitingForQuota")
    world.change("MachineDeployment", "burst", {"metadata": k.burst_group(most=5)["metadata"]})
    assert world.run("5m").bound("app=large") == 3


def test_nodes_that_never_come_give_the_quota_back():
    world = from_a_group(stock=1).run("17m")
    assert (world.given("j"), world.holds(), world.bound()) == (None, [], 0)


def test_check_capacity_admits_only_into_room_that_exists():
    world = World(
        k.burst_group(),
        k.provisioning_check("check-capacity.autoscaling.x-k8s.io"),
        k.queue(cpu=20, **k.checked_by("capacity")),
        k.job("fits", 3),
        k.job("waits", 3),
        nodes=[b.node("n")],
    )
    assert (world.nodes("app=fits"), world.given("waits")) == (["n"], None)


@pytest.mark.parametrize(
    ("class_name", "holds"), [(k.ATOMIC, []), ("check-capacity.autoscaling.x-k8s.io", ["n"])]
)
def test_with_provisioning_off_the_check_waits_for_another_controller(class_name, holds):
    world = World(
        k.provisioning_check(class_name),
        k.queue(cpu=4, **k.checked_by("capacity")),
        k.job("j", after="2m"),
        until="1m",
    )
    simulation = world.simulation
    simulation.settings = replace(simulation.settings, features=frozenset({"queueing"}))
    world.restart()
    assert (world.run("5m").says("j")[0], world.admitted(), world.holds()) == ("True", [], holds)
    decide(world, "Provisioned")
    assert world.run("6m").nodes("app=j") == ["n"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_running_job_gets_a_node_for_one_that_it_lost(restarts):
    world = from_a_group().run("20m")
    world.delete("Node", "old")
    if restarts:
        world.restart()

    assert world.run("25m").bound("app=j") == 3
    assert world.holds() == world.nodes("app=j")
    assert world.get("MachineDeployment", "burst", "spec", "replicas") == 3


def test_retries_pause_and_end_under_crds_that_prune_their_count(monkeypatch):
    def pruned(check):
        return {key: value for key, value in to_json(check).items() if key not in NEWER_FIELDS}

    monkeypatch.setattr("moorage.queueing.admission.status.to_json", pruned)
    world = World(
        k.provisioning_check(VENDOR, retryStrategy={"backoffLimitCount": 2}),
        k.queue(cpu=20, version=k.V1, **k.checked_by("capacity")),
        k.job("j"),
        until="1m",
    )
    assert decide(world, "Failed").endswith("-1")
    assert world.run("119s").items("ProvisioningRequest") == []
    world.restart()
    assert decide(world.run("2m"), "Failed").endswith("-2")
    assert world.run("239s").items("ProvisioningRequest") == []
    assert decide(world.run("4m"), "Failed").endswith("-3")
    assert world.run("5m").field("j", "spec", "active") is False
