"""Shares of new nodes are on record before those are ordered, so a restart orders no more."""

import pytest

from moorage.kube.pod import SHARE
from moorage.kube.writes import Outcome, Patch, Result
from tests.provisioning.objects import group, pod_template, request, timed
from tests.provisioning.test_faults import at_every_crash_point
from tests.provisioning.world import World
from tests.support import gangs as g
from tests.support.builders import anti_affinity, deployment, pod
from tests.support.reservations import reservation

LARGE = [pod(f"large{n}", cpu=3) for n in range(2)]
URGENT = {"cpu": 1, "priority": 9, "preemptionPolicy": "Never", "arrives_after": "10s"}
SMALL = {
    "pods": [pod(f"small{n}", **URGENT) for n in range(2)],
    "gang": [g.group("g", 2), *g.members("g", 2, **URGENT)],
    "reservations": [reservation(f"r{n}", **URGENT) for n in range(2)],
}
"""They fill the gaps beside the large pods. Packed first, they would spoil a node for those."""


def records(state):
    pods = (each["metadata"] for each in state.items("Pod"))
    return {meta["name"]: meta.get("annotations", {}).get(SHARE) for meta in pods}


@pytest.mark.parametrize("seconds_down", [0, 120])
@pytest.mark.parametrize("small", SMALL)
def test_after_a_restart_the_new_nodes_are_packed_as_before(small, seconds_down):
    world = World(group(), *LARGE, *SMALL[small])
    world.at("1m")
    world.server.clock.now += seconds_down
    world.server.clock.run_due()
    world.restart()

    state = world.at("4m")

    assert world.sizes == [2]
    assert state.bound() == len(state.items("Pod"))
    assert all(each["status"]["phase"] == "Available" for each in state.items("Reservation"))


@pytest.mark.slow
def test_a_crash_after_any_write_of_a_scale_up_for_a_gang_orders_once():
    for world, state in at_every_crash_point((group(), *LARGE, *SMALL["gang"]), "4m"):
        assert (world.sizes, state.bound()) == ([2], 4)


def test_requests_and_pods_find_again_the_nodes_that_they_shared():
    world = World(
        *(group(), pod_template(cpu=1), request("first", worker=1), pod("beside-first", cpu=3)),
        *(
            timed(request("second", worker=1), arrives="10s"),
            pod("late", cpu=3, arrives_after="20s"),
        ),
    )
    world.at("1m")
    world.restart()

    assert (world.at("4m").bound(), world.sizes) == (2, [1, 2])


def test_a_share_is_not_restored_on_an_older_node_that_repels_its_pod():
    apart = {"cpu": 1, "labels": {"app": "web"}, "affinity": anti_affinity({"app": "web"})}
    world = World(group(), deployment("web", **apart), pod("late", arrives_after="3m", **apart))
    before = records(world.at("4m"))
    world.restart()

    assert records(world.at("4m30s")) == before
    assert (world.at("6m").bound(), world.sizes) == (2, [1, 2])


def test_a_pod_that_cannot_be_written_to_gets_no_node_and_delays_the_others_only_a_little():
    def meddle(write, carry_out):
        if isinstance(write, Patch) and write.target.name == "large0" and SHARE in str(write.body):
            return Outcome(Result.REFUSED, "denied by a webhook", 403)
        return carry_out(write)

    world = World(group(), *LARGE)
    world.intercept(meddle)

    assert (world.at("20s").replicas(), world.at("40s").replicas()) == (0, 1)
    assert (world.at("10m").bound(), world.sizes) == (1, [1])


def test_a_share_that_is_displaced_loses_its_record():
    world = World(group(most=1), pod("low", cpu=4), pod("high", **URGENT))

    found = records(world.at("1m"))

    assert found["high"] and not found["low"]


@pytest.mark.parametrize("build", [pod, reservation])
def test_a_unit_whose_node_is_coming_does_not_take_the_share_of_another(build):
    gang = [g.group("g", 2), *g.members("g", 2, cpu=3)]
    slow = group("slow", boot="5m", labels="pool=slow")
    gang[2]["spec"]["nodeSelector"] = {"pool": "slow"}
    gang[1]["spec"]["nodeSelector"] = {"pool": "fast"}
    world = World(
        group(labels="pool=fast"),
        slow,
        *gang,
        build("urgent", **URGENT | {"cpu": 4, "arrives_after": "1m"}),
    )
    world.at("2m30s")
    world.restart()

    waiting, state = world.at("2m40s"), world.at("10m")

    assert not waiting.bound() and "Available" not in str(waiting.items("Reservation"))
    assert (state.bound("app=g"), world.sizes) == (2, [1, 1, 2])
