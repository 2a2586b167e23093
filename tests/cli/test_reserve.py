import pytest

import moorage as api
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.cluster import wait_until

BOOK = ("reserve", "launch", "--from", "2030-01-01T02:00:00Z", "--for", "8h", "--owner", "for=it")


def node(name, rack="r1", **more):
    return b.node(name, gpus=8, labels={"rack": rack}, **more)


def gpu_pod(name, metadata=None, **spec):
    container = {"name": "c", "image": "x", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    spec |= {"terminationGracePeriodSeconds": 0, "containers": [container]}
    metadata = {"name": name, **(metadata or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def test_the_printed_booking_keeps_its_nodes_for_the_owners(moorage):
    nodes = [node("a"), node("b")]
    ran = moorage(*BOOK, "--nodes", 2, "--gpus", 8, "-o", "json", "-f", nodes)
    assert "could honour launch from 2030-01-01T02:00:00Z to 2030-01-01T10:00:00Z" in ran.err
    late = {"labels": {"for": "it"}, "annotations": {"moorage.dev/arrives-after": "3h"}}
    early = {"annotations": {"moorage.dev/arrives-after": "1m"}}
    pods = [gpu_pod("stranger", early), gpu_pod("one", late), gpu_pod("two", late)]
    result = api.simulate(nodes, ran.json()["items"], pods, until="4h")
    assert sorted(result.placed) == ["default/one", "default/two"]


def test_a_booking_without_room_is_told_from_when_there_is_some(moorage):
    cluster = [node("a"), node("b"), gpu_pod("busy", nodeName="b", activeDeadlineSeconds=5 * 3600)]
    asked = (*BOOK, "--nodes", 2, "--gpus", 8, "-f", cluster)
    ran = moorage(*asked)
    assert (ran.code, ran.out.count("kind: Reservation")) == (0, 2)
    assert "could not honour" in ran.err
    assert "room from 2030-01-01T05:00:00Z" in ran.err
    assert moorage(*asked, "--fail-on-pending")[:2] == (1, "")


def test_parts_of_nodes_are_booked_on_as_many_nodes(moorage):
    assert "could not" in moorage(*BOOK, "--nodes", 2, "--gpus", 1, "-f", [node("a")]).err


def test_a_topology_level_finds_the_domain_that_takes_all(moorage):
    nodes = [node("a", "r1"), node("b", "r2"), node("c", "r2")]
    asked = (*BOOK, "--gpus", 8, "--topology", "rack", "-f", nodes)
    assert moorage(*asked, "--nodes", 2).err.endswith("on b, c\n")
    assert "could not" in moorage(*asked, "--nodes", 3).err


def test_selectors_and_tolerations_choose_the_nodes(moorage):
    nodes = [node("a"), node("b", "r2", taints=[{"key": "gpu", "effect": "NoSchedule"}])]
    asked = (*BOOK, "--cpu", 2, "--node-selector", "rack!=r1", "-f", nodes)
    assert "could not" in moorage(*asked).err
    assert moorage(*asked, "--tolerate", "gpu").err.endswith("on b\n")


def test_a_booking_in_a_queue_needs_its_quota_too(moorage):
    asked = (*BOOK, "--queue", "team", "-f", [node("a"), k.flavor(), *k.queue(cpu=2)])
    assert "could honour" in moorage(*asked, "--cpu", 2).err
    assert "quota" in moorage(*asked, "--cpu", 3).err


def test_a_name_that_is_taken_is_refused(moorage):
    made = moorage(*BOOK, "--gpus", 1, "-o", "json", "-f", [node("a")]).json()["items"]
    assert "launch-0 exists already" in moorage(*BOOK, "--gpus", 1, "-f", [node("a"), *made]).err


@pytest.mark.parametrize(
    ("flag", "value", "told"),
    [
        ("--from", "Thursday", "is not a time"),
        ("--from", "2020-01-01T00:00:00Z", "has passed"),
        ("--for", "2d", "is not a duration"),
        ("--for", "0s", "no time at all"),
        ("--owner", "team", "is not a label"),
        ("--memory", "lots", "lots"),
        ("--node-selector", "a b", "is not a label selector"),
        ("--topology", "rack=r1", "is not a key"),
        ("--namespace", "Team", "is not a name"),
    ],
)
def test_a_bad_flag_is_named(moorage, flag, value, told):
    ran = moorage(*BOOK, "--gpus", 8, flag, value, "-f", [node("a")])
    assert (ran.code, ran.out) == (2, "")
    assert flag in ran.err
    assert told in ran.err


def test_an_api_server_takes_the_manifests_and_the_answer_holds(moorage, cluster):
    cluster.create(node("a", "r1"), node("b", "r2"), node("c", "r2"))
    asked = (*BOOK, "--from", "2200-01-01T00:00:00Z", "--nodes", 2, "--gpus", 8, "-o", "json")
    ran = moorage(*asked, "--topology", "rack", "--kubeconfig", cluster.kubeconfig)
    assert ran.err.endswith("on b, c\n")
    assert not cluster.list("Reservation")

    cluster.create(*ran.json()["items"])
    cluster.run_moorage("--no-leader-elect", "--listen=127.0.0.1:0")

    def booked():
        return {each.get("status", {}).get("nodeName") for each in cluster.list("Reservation")}

    wait_until(lambda: booked() == {"b", "c"})
