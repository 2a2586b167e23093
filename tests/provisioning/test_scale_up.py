"""Which nodes are added, and for whom."""

import pytest

from moorage.kube.errors import InputError
from tests.provisioning.objects import (
    CAPACITY,
    CHECK,
    GROUP_LABEL,
    SIZE,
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
from tests.support.builders import (
    HOSTNAME,
    ZONE,
    affinity,
    anti_affinity,
    deployment,
    manifest,
    node,
    pod,
    spread,
    taint,
)

PROVISIONED = ("True", "CapacityIsProvisioned")
WEB = {"app": "web"}


def test_pods_are_packed_largest_first_and_start_where_they_were_packed():
    sizes = [1, 1, 1, 2, 2, 3, 3, 3]
    pods = [pod(f"p{n}", cpu=cpu) for n, cpu in enumerate(sizes)]
    world = World(group(), *pods)

    state = world.at("2m")

    assert (world.sizes, state.bound()) == ([4], 8)
    assert "default/pool 0->4" in state.events("TriggeredScaleUp", "p0")[0]["message"]


def test_a_later_pod_uses_what_is_left_of_a_node_that_is_coming():
    later = pod("fits", cpu=1, arrives_after="30s"), pod("does-not", cpu=2, arrives_after="40s")
    world = World(group(), pod("first", cpu=3), *later)

    state = world.at("3m")

    assert world.sizes == [1, 2] and state.node("fits") == state.node("first")


def test_nodes_that_someone_else_ordered_are_counted():
    world = World(group(replicas=2), deployment("web", replicas=3, cpu=3))

    assert (world.at("3m").bound(), world.sizes) == (3, [3])


def test_check_capacity_does_not_count_nodes_that_are_coming():
    world = World(group(replicas=1), pod_template(cpu=3), request("batch", CHECK, worker=1))

    assert world.at("1m").says("Provisioned") == ("False", "CapacityIsNotFound")
    assert world.at("2m").says("Provisioned") == ("True", "CapacityIsFound")


def test_one_requests_share_of_a_coming_node_is_not_offered_again():
    requests = request("one", worker=1), request("two", worker=1), request("three", worker=1)

    state = at("3m", group(), pod_template(cpu=2), *requests, pod("x", cpu=3))

    assert state.replicas() == 3 and state.node("x")
    assert {state.says("Provisioned", name) for name in ("one", "two", "three")} == {PROVISIONED}


def test_daemon_set_room_is_deducted_and_kept():
    older_stranger = pod("stranger", cpu=2, priority=-100)
    elsewhere = daemon_set("elsewhere", cpu=1, nodeSelector={"pool": "other"})
    objects = group(cpu=8), older_stranger, daemon_set(cpu=2), elsewhere

    state = at("3m", *objects, pod_template(cpu=2), request(worker=6))

    assert (state.replicas(), state.says("Provisioned")) == (2, PROVISIONED)
    assert state.bound("daemon=agent") == 2 and state.pending("stranger")


def test_a_daemon_sets_host_port_rules_a_group_out():
    state = at("3m", group(), daemon_set(host_port=80), pod("web", host_port=80))

    assert state.replicas() == 0
    assert "free ports" in state.events("NotTriggerScaleUp", "web")[0]["message"]


def test_a_healthy_member_is_the_template():
    bare = group(replicas=1, cpu=None, memory=None)
    busy = member("a", cpu=8, labels={"disk": "ssd"}), pod("resident", cpu=8, on="a")

    state = at(
        "3m", bare, *busy, deployment("web", replicas=4, cpu=4, nodeSelector={"disk": "ssd"})
    )

    assert (state.replicas(), state.bound("app=web")) == (3, 4)


def test_the_infrastructure_template_fills_in_what_annotations_leave_out():
    status = {"capacity": {"cpu": "2", "memory": "8Gi"}, "nodeInfo": {"architecture": "arm64"}}
    template = manifest(
        "infrastructure.cluster.x-k8s.io/v1beta1", "DockerMachineTemplate", "pool", status=status
    )
    on_arm = pod("x", cpu=6, nodeSelector={"kubernetes.io/arch": "arm64"})

    state = at("3m", group(cpu=8, memory=None), template, on_arm)

    assert state.get("Node", state.node("x"), "status", "allocatable", "memory") == "8Gi"


def test_a_machine_pool_grows_and_shrinks():
    world = World(group(kind="MachinePool"), pod("x", cpu=3, runs_for="1m"))

    assert world.at("2m").replicas(kind="MachinePool") == 1
    assert (world.at("14m").replicas(kind="MachinePool"), world.at("14m").node_names()) == (0, [])


@pytest.mark.parametrize(
    ("capacity", "wants", "nodes"),
    [
        ({"maxPods": 2}, {"cpu": "100m"}, 3),
        ({"ephemeral_disk": "100Gi"}, {"resources": {"ephemeral-storage": "40Gi"}}, 3),
        ({}, {"resources": {"ephemeral-storage": "1Gi"}}, 0),
        ({}, {"affinity": anti_affinity(WEB)}, 5),
        ({}, {"host_port": 80}, 5),
        ({"taints": "a=b:NoSchedule"}, {"cpu": 1}, 0),
        ({"taints": "a:PreferNoSchedule"}, {"cpu": 1}, 2),
    ],
)
def test_the_estimate_obeys_every_filter(capacity, wants, nodes):
    state = at("3m", group(**capacity), deployment("web", replicas=5, **wants))

    assert (state.replicas(), state.bound()) == (nodes, 5 if nodes else 0)


def test_a_spread_request_grows_the_zone_that_is_short():
    zones = [group(name, replicas=1, labels=f"{ZONE}={name}") for name in "ab"]
    members = member("a1", "a", cpu=16, zone="a"), member("b1", "b", zone="b")
    even = pod_template(cpu=4, labels=WEB, topologySpreadConstraints=[spread(WEB)])

    state = at("3m", *zones, *members, even, request(worker=6))

    assert (state.replicas("a"), state.replicas("b"), state.says("Provisioned")) == (
        1,
        3,
        PROVISIONED,
    )


def test_existing_room_is_passed_over_if_it_ties_the_request_to_a_zone_that_cannot_grow():
    together = pod_template(cpu=3, labels=WEB, affinity=affinity(WEB, ZONE))

    state = at("3m", node("a", zone="a"), group(labels=f"{ZONE}=b"), together, request(worker=2))

    assert (state.replicas(), state.says("Provisioned")) == (2, PROVISIONED)


def test_a_request_prefers_the_group_that_takes_it_whole():
    groups = group("snug", cpu=3, most=2), group("loose", cpu=5)

    state = at("3m", *groups, pod_template(cpu=3), request(worker=3))

    assert (state.replicas("snug"), state.replicas("loose")) == (0, 3)


def test_a_pod_set_does_not_take_the_only_group_that_suits_another():
    groups = group("rare", cpu=3, most=1, labels="disk=ssd"), group("common", cpu=5, most=1)
    templates = (
        pod_template("any", cpu=3),
        pod_template("picky", cpu=2, nodeSelector={"disk": "ssd"}),
    )

    state = at("3m", *groups, *templates, request(any=1, picky=1))

    assert state.says("Provisioned") == PROVISIONED


def test_one_pod_set_that_cannot_fit_stops_the_whole_request():
    templates = pod_template("small", cpu=1), pod_template("huge", cpu=64)

    state = at("3m", group(), *templates, request(small=2, huge=1))

    assert state.replicas() == 0
    assert (
        "pod set huge is short" in state.why() and "default/pool: Insufficient cpu" in state.why()
    )


def test_a_raised_maximum_is_acted_on_before_the_backoff_ends():
    groups = group(most=1), timed(group(most=2), arrives="8m")

    assert at("8m", *groups, pod_template(cpu=3), request(worker=2)).replicas() == 2


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ({"maxNodesTotal": 3}, "maxNodesTotal"),
        ({"maxResourcesTotal": {"cpu": 14}}, "limits cpu"),
        ({"maxResourcesTotal": {"memory": "48Gi"}}, "limits memory"),
        ({"maxResourcesTotal": {"nvidia.com/gpu": 5}}, "limits nvidia.com/gpu"),
    ],
)
def test_total_limits_cap_pods_and_refuse_requests(limit, name):
    gpus = group(gpu_type="nvidia.com/gpu", gpu_count=2)
    common = settings(**limit), gpus, node("other", taints=[taint("kept")])

    assert at("3m", *common, deployment("web", replicas=5, cpu=3)).replicas() == 2
    refused = at("3m", *common, pod_template(cpu=3), request(worker=3))
    assert refused.replicas() == 0 and name in refused.why()


def test_pods_take_several_scale_ups_where_a_request_is_refused():
    small = settings(maxNodesPerScaleUp=2)
    world = World(small, group(), deployment("web", replicas=5, cpu=3))

    assert (world.at("3m").bound(), world.sizes) == (5, [2, 4, 5])
    assert at("3m", small, group(), pod_template(cpu=3), request(worker=3)).replicas() == 0


def priorities(text, namespace="kube-system"):
    name = "cluster-autoscaler-priority-expander"
    return manifest("v1", "ConfigMap", name, namespace=namespace, data={"priorities": text})


@pytest.mark.parametrize(
    ("expanders", "more", "chosen"),
    [
        (["least-waste"], [], "exact"),
        (["least-nodes"], [], "capped"),
        (["most-pods", "least-nodes"], [], "large"),
        (["priority"], [priorities("1: ['.*']\n50: ['^MachineDeployment/default/lar']")], "large"),
        (["priority", "least-waste"], [priorities("50: [large]", "default")], "exact"),
        (["priority", "least-waste"], [priorities("50: ['(']")], "exact"),
    ],
)
def test_the_expanders_pick_the_first_group_to_grow(expanders, more, chosen):
    groups = (
        group("capped", cpu=7, most=1),
        group("exact", cpu=3),
        group("large", cpu=8, memory="64Gi"),
    )

    state = at(
        "0", settings(expanders=expanders), *more, *groups, deployment("web", replicas=4, cpu=3)
    )

    assert state.events("ScaledUpGroup")[0]["involvedObject"]["name"] == chosen
    assert bool(state.events("PriorityConfigMapInvalid")) == ("'('" in str(more))


@pytest.mark.parametrize(
    "idle",
    [
        pod("x", cpu=3, priority=-11),
        pod("x", cpu=3, schedulingGates=[{"name": "wait"}]),
        pod("x", cpu=3, nodeSelector={HOSTNAME: "gone"}),
        consumer("x", "expired-or-absent", cpu=3),
    ],
)
def test_some_pods_add_no_nodes(idle):
    assert at("3m", group(), idle).replicas() == 0


def test_a_daemon_sets_pod_adds_no_node():
    assert at("3m", group(), node("a", cpu=1), daemon_set(cpu=2)).replicas() == 0


def test_a_young_pod_waits_out_the_longer_of_the_two_delays():
    delay = {"cluster-autoscaler.kubernetes.io/pod-scale-up-delay": "3m"}
    pods = pod("usual", cpu=3), pod("patient", cpu=3, annotations=delay)
    world = World(settings(newPodScaleUpDelay="1m"), group(), *pods)

    assert [world.at(time).replicas() for time in ("59s", "61s", "179s", "181s")] == [0, 1, 1, 2]


def test_the_last_node_goes_to_the_higher_priority():
    high = pod("high", cpu=3, priority=10, preemptionPolicy="Never", arrives_after="1m")

    state = at("3m", group(most=1), pod("low", cpu=3), high)

    assert state.node("high") and state.pending("low")


def test_a_pod_that_finds_room_elsewhere_gives_up_its_share():
    busy = node("a"), pod("resident", cpu=3, on="a", runs_for="30s")
    world = World(group(), *busy, pod("first", cpu=3), pod("second", cpu=3, arrives_after="1m"))

    state = world.at("3m")

    assert (world.sizes, state.node("first")) == ([1], "a") and state.node("second")


def test_a_group_is_raised_to_its_minimum_only_when_asked():
    assert at("1m", group(least=2)).replicas() == 0
    assert at("1m", group(least=2), settings(enforceNodeGroupMinSize=True)).replicas() == 2


@pytest.mark.parametrize(
    ("key", "value"),
    [
        (f"{SIZE}max-size", "ten"),
        (f"{SIZE}min-size", "-1"),
        (f"{CAPACITY}memory", "lots"),
        (f"{CAPACITY}labels", "pool"),
        (f"{CAPACITY}taints", "a=b:Sometimes"),
        ("cluster.x-k8s.io/autoscaling-options-maxnodeprovisiontime", "soon"),
    ],
)
def test_a_malformed_group_is_named_once_and_the_others_go_on(key, value):
    state = at("3m", group("broken", annotations={key: value}), group("sound"), pod("x", cpu=3))

    [event] = state.events("InvalidNodeGroup", "broken")
    assert key in event["message"] and value.rpartition(":")[2] in event["message"]
    assert state.get("Node", state.node("x"), "metadata", "labels", GROUP_LABEL) == "sound"


@pytest.mark.parametrize("bounds", [{"most": 0}, {"most": None}, {"least": 3, "most": 2}])
def test_a_group_without_sound_bounds_is_not_managed(bounds):
    state = at("30m", group(replicas=1, **bounds), member("a", cpu=1), pod("x", cpu=3))

    assert (state.replicas(), state.node_names()) == (1, ["a"])


def test_groups_of_several_clusters_are_scaled_only_once_ours_is_named():
    objects = group("ours"), group("a-strangers", cluster="other"), pod("x", cpu=3)

    assert at("3m", *objects).pending("x")
    state = at("3m", settings(clusterName="main"), *objects)
    assert (state.replicas("ours"), state.replicas("a-strangers")) == (1, 0)


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        (settings(expanders=["price"]), "expanders: 'price' is not supported"),
        (settings(maxNodeProvisionTime="soon"), "maxNodeProvisionTime: 'soon' is not a duration"),
        (settings(requestInitialBackoffTime="0"), "too short"),
        (settings(cloudProvider="externalgrpc"), "cloudProvider is not a known field"),
        (group(boot="slow"), "moorage.dev/boot-time"),
        (group(replicas=10**9), "spec.replicas"),
    ],
)
def test_bad_input_names_its_field(wrong, told):
    with pytest.raises(InputError, match=told):
        World(wrong)
