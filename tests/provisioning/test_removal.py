"""Rollback, scale-down, and nodes that arrive in an unexpected state."""

import pytest

from moorage.kube.cluster_api import DELETE_MACHINE, Machine
from moorage.kube.node import Node
from moorage.kube.writes import Outcome, Patch, Result
from moorage.simulation.cloud.machine_types import MachineType
from tests.provisioning.objects import (
    consumer,
    daemon_set,
    group,
    member,
    pod_template,
    request,
    settings,
    timed,
)
from tests.provisioning.world import World, at
from tests.support.builders import deployment, node, pod, taint

NOT_FOUND, PROVISIONED = ("False", "CapacityIsNotFound"), ("True", "CapacityIsProvisioned")
OPTION = "cluster.x-k8s.io/autoscaling-options-"
THREE = pod_template(cpu=3), request(worker=3)


def test_after_a_rollback_the_request_waits_its_backoff_and_tries_another_group():
    world = World(group("cheap", cpu=3, stock=1), group("dear", cpu=5), *THREE)

    state = world.at("15m30s")
    assert (state.replicas("cheap"), state.replicas("dear"), state.node_names()) == (0, 0, [])
    assert state.says("Provisioned") == NOT_FOUND and "did not arrive in 15m" in state.why()
    state = world.at("18m")
    assert (state.replicas("dear"), state.says("Provisioned")) == (3, PROVISIONED)


def test_a_rollback_covers_every_group_and_rests_only_the_one_that_failed():
    groups = group("a", labels="pool=a"), group("b", labels="pool=b", stock=0)
    templates = [pod_template(name, cpu=3, nodeSelector={"pool": name}) for name in "ab"]
    later = pod("x", cpu=3, nodeSelector={"pool": "a"}, arrives_after="16m")
    world = World(*groups, *templates, request(a=2, b=1), later)

    assert world.at("15m30s").node_names() == []
    assert world.at("18m").node("x")


def test_waiting_pods_do_not_land_on_nodes_that_a_rollback_removes():
    pushy = pod("pushy", cpu=3, priority=-100, tolerations=[{"operator": "Exists"}])

    state = at("18m", group(stock=2), *THREE, pushy)

    assert state.pending("pushy") and (state.replicas(), state.node_names()) == (0, [])


def test_a_rollback_spares_a_node_that_has_found_other_use():
    state = at("18m", group(stock=2), *THREE, pod("lodger", cpu=1, arrives_after="5m"))

    assert (state.replicas(), state.node_names()) == (1, [state.node("lodger")])


def test_a_failing_group_rests_for_twice_as_long_each_time_up_to_a_limit():
    brief = group(stock=0, annotations={f"{OPTION}maxnodeprovisiontime": "1m"})

    state = at("1h45m", brief, pod("x", cpu=3))

    rests = [each["message"].split()[-1] for each in state.events("ScaleUpFailed")]
    assert rests == ["5m", "10m", "20m", "30m", "30m", "30m"]


def test_old_failures_are_forgotten():
    pods = timed(pod("x", cpu=3), deleted="16m"), pod("y", cpu=3, arrives_after="4h")

    state = at("4h16m", group(stock=0), *pods)

    assert [each["message"].split()[-1] for each in state.events("ScaleUpFailed")] == ["5m", "5m"]


def test_ordinary_pods_keep_the_nodes_that_did_arrive_and_try_elsewhere_for_the_rest():
    groups = group("cheap", cpu=3, stock=1), group("dear", cpu=5)

    state = at("18m", *groups, deployment("web", replicas=3, cpu=3))

    assert (state.replicas("cheap"), state.replicas("dear"), state.bound()) == (1, 2, 3)


def test_deleting_a_request_undoes_its_increase_without_a_backoff():
    doomed = timed(request(worker=3), deleted="1m")
    world = World(group(), pod_template(cpu=3), doomed, pod("x", cpu=3, arrives_after="90s"))

    assert world.at("4m").node("x")
    assert world.sizes == [3, 0, 1]


def test_deleting_a_request_spares_a_coming_node_that_another_waits_for():
    doomed = timed(request("doomed", worker=3), deleted="1m")

    state = at("3m", group(), pod_template(cpu=2), doomed, request(worker=1))

    assert (state.replicas(), state.says("Provisioned")) == (1, PROVISIONED)


def test_deleting_a_provisioned_request_leaves_its_nodes_to_scale_down():
    world = World(group(), pod_template(cpu=3), timed(request(worker=2), deleted="3m"))

    assert [world.at(time).replicas() for time in ("12m", "14m")] == [2, 0]


def test_a_rollback_undoes_a_difference_and_not_a_remembered_size():
    world = World(group(stock=1), *THREE)
    world.at("1m")
    world.scale(5)

    assert world.at("17m").replicas() == 2


def test_a_size_that_someone_else_lowers_is_not_fought_over():
    world = World(group(), *THREE)
    world.at("1m")
    world.scale(1)

    state = world.at("1m30s")

    assert (world.sizes, state.says("Provisioned")) == ([3, 1, 0], NOT_FOUND)
    assert "someone else lowered" in state.why()
    assert world.at("5m").says("Provisioned") == PROVISIONED


@pytest.fixture
def spoil_nodes(monkeypatch):
    def spoil(change):
        make = MachineType.node
        monkeypatch.setattr(MachineType, "node", lambda *args: change(make(*args)))

    return spoil


def with_room(body, **room):
    allocatable = {k: v for k, v in (body["status"]["allocatable"] | room).items() if v}
    return body | {"status": {"allocatable": allocatable}}


def test_a_node_that_is_ready_before_its_gpus_is_waited_for_and_kept_free(spoil_nodes):
    spoil_nodes(lambda body: with_room(body, **{"nvidia.com/gpu": None}))
    gpus = group(gpu_type="nvidia.com/gpu", gpu_count=1, most=1)
    world = World(gpus, pod_template(cpu=3, gpus=1), request(worker=1), pod("stranger", cpu=3))

    state = world.at("3m")
    assert state.says("Provisioned") == ("False", "WaitingForNodes") and state.pending("stranger")
    world.patch(Node, state.node_names()[0], {"status": {"allocatable": {"nvidia.com/gpu": "1"}}})
    state = world.at("4m")
    assert state.says("Provisioned") == PROVISIONED and state.pending("stranger")


def test_a_node_that_never_starts_is_removed(spoil_nodes):
    spoil_nodes(
        lambda body: body | {"spec": {"taints": [taint("node.cluster.x-k8s.io/uninitialized")]}}
    )
    world = World(group(), pod("x", cpu=3))

    assert (world.at("16m").node_names(), world.sizes) == ([], [1, 0])


def test_nodes_smaller_than_their_annotations_are_topped_up_before_provisioned(spoil_nodes):
    spoil_nodes(lambda body: with_room(body, cpu="4"))
    pods = [consumer(f"c{n}", cpu=3, arrives_after="5m") for n in range(4)]
    world = World(group(cpu=8), pod_template(cpu=3), request(worker=4), *pods)

    assert world.at("3m").says("Provisioned") == ("False", "WaitingForNodes")
    assert (world.at("5m").bound(), world.sizes) == (4, [2, 4])


def test_a_group_whose_nodes_lack_the_promised_label_is_not_grown_again(spoil_nodes):
    def unlabelled(body):
        del body["metadata"]["labels"]["disk"]
        return body

    spoil_nodes(unlabelled)
    world = World(group(labels="disk=ssd"), pod("x", cpu=3, nodeSelector={"disk": "ssd"}))

    assert "suits none" in world.at("11m").events("ScaleUpFailed")[0]["message"]
    assert world.sizes == [1]


def test_only_daemon_set_mirror_and_finished_pods_leave_a_node_empty():
    names = "daemon-only", "mirror", "finished", "busy", "kept"
    disabled = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    nodes = [member(name, annotations=disabled if name == "kept" else None) for name in names]
    pods = (
        pod("static", on="mirror", annotations={"kubernetes.io/config.mirror": "x"}),
        pod("done", on="finished", status={"phase": "Succeeded"}),
        pod("idle", on="busy"),
    )
    world = World(group(replicas=5), *nodes, node("in-no-group"), daemon_set(), *pods)

    assert len(world.at("9m59s").node_names()) == 6
    state = world.at("11m")
    assert (state.replicas(), state.node_names()) == (2, ["busy", "in-no-group", "kept"])


def test_a_visit_restarts_the_idle_time():
    world = World(group(replicas=1), member("a"), pod("x", runs_for="1s", arrives_after="8m"))

    assert [world.at(time).replicas() for time in ("18m", "19m")] == [1, 0]


def test_no_node_goes_within_ten_minutes_of_any_scale_up():
    elsewhere = group("other", cpu=8), pod("x", cpu=8, arrives_after="8m")
    world = World(group(replicas=1), member("a"), *elsewhere)

    assert [world.at(time).replicas() for time in ("17m59s", "19m")] == [1, 0]


def test_the_idle_time_is_a_setting_that_a_group_may_override():
    quick = group("quick", replicas=1, annotations={f"{OPTION}scaledownunneededtime": "1m"})
    objects = group(replicas=1), member("a"), quick, member("b", "quick")
    world = World(settings(scaleDownUnneededTime="3m"), *objects)

    assert [world.at(time).node_names() for time in ("2m", "4m")] == [["a"], []]
    assert len(at("1h", settings(scaleDownEnabled=False), *objects).node_names()) == 2


def test_a_pod_that_slips_in_as_the_node_is_tainted_saves_it():
    own = [taint("kept", "yes") | {"timeAdded": "2029-01-01T00:00:00Z"}]
    slipped = pod("x", on="a", arrives_after="10m2s")
    world = World(group(replicas=1), member("a", taints=own), slipped)

    assert len(world.at("10m1s").get("Node", "a", "spec", "taints")) == 2
    state = world.at("30m")
    assert (state.replicas(), state.get("Node", "a", "spec", "taints")) == (1, own)


def test_if_replicas_cannot_be_lowered_the_mark_and_the_taint_come_off():
    world = World(group(replicas=1), member("a"))
    world.intercept(
        lambda write, carry_out: (
            Outcome(Result.REFUSED, "forbidden", 403)
            if isinstance(write, Patch) and write.subresource == "scale"
            else carry_out(write)
        )
    )

    state = world.at("11m")

    assert not state.get("Node", "a", "spec", "taints") and state.replicas() == 1
    assert not any(each.view.is_marked for each in world.server[Machine])
    assert "forbidden" in state.events("ScaleDownFailed")[0]["message"]


def test_replicas_are_not_lowered_while_someone_elses_mark_is_on_a_busy_machine():
    world = World(group(replicas=2), member("busy"), member("idle"), pod("x", on="busy"))
    world.at("1m")
    busy = next(each for each in world.server[Machine] if each.view.status.node_ref.name == "busy")
    world.server.patch(busy, {"metadata": {"annotations": {DELETE_MACHINE: "yes"}}})

    assert world.at("30m").node_names() == ["busy", "idle"]
