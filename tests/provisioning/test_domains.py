"""Pods that must share a zone, a rack or a node get one that takes them all, whoever asks."""

import pytest

from tests.provisioning.objects import ATOMIC, CHECK, consumer, group, pod_template, request, timed
from tests.provisioning.test_together import GANG, gang, queued
from tests.provisioning.world import World, at
from tests.support import gangs as g
from tests.support.builders import HOSTNAME, ZONE, affinity, node

TRAIN = {"app": "train"}


def near(key=ZONE, cpu=3):
    return {"cpu": cpu, "labels": TRAIN, "affinity": affinity(TRAIN, key)}


def zoned(zone, most):
    return group(zone, most=most, labels=f"{ZONE}={zone}")


def by_request(class_name, **pod):
    consumers = [consumer(f"c{n}", arrives_after="4m", **pod) for n in range(3)]
    return pod_template(**pod), request("batch", class_name, worker=3), *consumers


def by_job(class_name, *, labels, affinity, cpu):
    *queue, train = queued(class_name)
    template = train["spec"]["template"]
    template.setdefault("metadata", {}).setdefault("labels", {}).update(labels)
    template["spec"]["affinity"] = affinity
    template["spec"]["containers"][0]["resources"] = {"requests": {"cpu": str(cpu)}}
    return *queue, train


def by_gang(_, **pod):
    return g.group("g", 3), *g.members("g", 3, **pod)


ASKERS = [by_request, by_job, by_gang]


def labels_of_used_nodes(state, key):
    used = [each["spec"].get("nodeName") for each in state.items("Pod")]
    return [state.get("Node", name, "metadata", "labels", key) for name in used if name]


@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
@pytest.mark.parametrize("asker", ASKERS)
def test_a_zone_with_room_is_found_and_no_node_is_bought_for_another(asker, class_name):
    west = [node(f"w{n}", zone="west") for n in range(3)]
    east = node("e0", cpu=5, zone="east"), zoned("east", 5)
    world = World(*east, *west, *asker(class_name, **near()))

    assert labels_of_used_nodes(world.at("5m"), ZONE) == ["west"] * 3
    assert world.sizes == []


@pytest.mark.parametrize("asker", ASKERS)
def test_nodes_are_bought_in_the_zone_that_can_take_all(asker):
    state = at("5m", zoned("a", 2), zoned("b", 3), zoned("c", 1), *asker(ATOMIC, **near()))

    assert [state.replicas(zone) for zone in "abc"] == [0, 3, 0]
    assert labels_of_used_nodes(state, ZONE) == ["b"] * 3


@pytest.mark.parametrize("asker", ASKERS)
def test_the_zone_that_needs_the_fewest_new_nodes_is_grown(asker):
    old = node("a0", cpu=5, zone="a"), node("b0", zone="b"), node("b1", zone="b")

    state = at("5m", *old, zoned("a", 5), zoned("b", 5), *asker(ATOMIC, **near()))

    assert (state.replicas("a"), state.replicas("b"), state.bound()) == (0, 1, 3)


@pytest.mark.parametrize("asker", ASKERS)
def test_no_node_is_bought_if_no_one_zone_can_take_all(asker):
    world = World(zoned("a", 2), zoned("b", 2), *asker(ATOMIC, **near()))

    assert (world.at("5m").bound(), world.sizes) == (0, [])


@pytest.mark.parametrize("asker", ASKERS)
def test_pods_that_must_share_a_node_get_one_of_the_group_that_is_large_enough(asker):
    groups = group("snug", cpu=3), group("large", cpu=16)

    state = at("5m", node("old"), *groups, *asker(ATOMIC, **near(HOSTNAME)))

    assert (state.replicas("snug"), state.replicas("large"), state.bound()) == (0, 1, 3)


def queued_gang(within):
    *queue, train = queued()
    train["spec"]["template"].setdefault("metadata", {})["annotations"] = {GANG: "ring"}
    return *queue, gang(3, within=within)[0], train


def test_a_queued_gang_gets_its_nodes_in_one_rack():
    racks = [group(name, most=most, labels=f"rack={name}") for name, most in (("a", 2), ("b", 3))]

    state = at("5m", *racks, *queued_gang("rack"))

    assert (state.replicas("a"), labels_of_used_nodes(state, "rack")) == (0, ["b"] * 3)


def test_a_queued_gang_that_loses_a_node_while_others_boot_gets_another_in_the_same_rack():
    lost = timed(node("old", labels={"rack": "b"}), deleted="1m")
    racks = group("a", cpu=3, labels="rack=a"), group("b", labels="rack=b")

    state = at("10m", lost, *racks, *queued_gang("rack"))

    assert (state.replicas("a"), labels_of_used_nodes(state, "rack")) == (0, ["b"] * 3)


@pytest.mark.parametrize("class_name", [CHECK, ATOMIC])
def test_a_lost_slot_moves_within_the_zone_of_the_others(class_name):
    west = timed(node("w0", zone="west"), deleted="1m"), *(node(n, zone="west") for n in "xy")
    later = node("east", cpu=32, zone="east"), node("w3", zone="west")

    state = at(
        "5m", *west, *(timed(n, arrives="30s") for n in later), *by_request(class_name, **near())
    )

    assert labels_of_used_nodes(state, ZONE) == ["west"] * 3
