"""Requests that wait for ordered nodes, whose domains are unknown until they come."""

import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import topology as t


def ordering(level, *, nodes=(), **config):
    """Three pods that each need a node. All new nodes are in one `pool`."""
    return World(
        k.burst_group(),
        k.provisioning_check(k.ATOMIC, **config),
        t.team(("pool", b.HOSTNAME), **k.checked_by("capacity")),
        t.indexed("j", 3, t.asking(level), cpu=3),
        nodes=list(nodes),
        until="1m",
    )


def record(world):
    (assigned,) = world.field("j", "status", "admission", "podSetAssignments")
    return assigned.get("delayedTopologyRequest"), "topologyAssignment" in assigned


@pytest.mark.parametrize("restarts", [False, True])
def test_a_required_level_is_assigned_once_the_nodes_have_come(restarts):
    world = ordering("pool")
    if restarts:
        world.restart()
    assert (record(world.run("90s")), world.admitted()) == (("Pending", False), [])
    assert world.run("5m").bound("app=j") == 3
    if restarts:
        world.restart()
    assert record(world.run("6m")) == ("Ready", True)
    assert world.holds() == world.nodes("app=j")
    assert world.get("MachineDeployment", "burst", "spec", "replicas") == 3


def test_places_that_counted_on_a_node_of_another_domain_never_run():
    old = b.node("old", cpu=4, labels={"pool": "own"})
    world = ordering("pool", nodes=[old], retryStrategy={"backoffLimitCount": 0})
    assert record(world) == ("Pending", False)
    assert world.run("10m").bound("app=j") == 0
    assert world.field("j", "spec", "active") is False
    assert "only 2 out of 3 pod(s) in one pool" in world.why("j", "Evicted")


def test_nodes_are_bought_only_once_for_a_request_that_they_do_not_meet():
    world = ordering(b.HOSTNAME).run("8m")
    assert (world.bound("app=j"), world.given("j"), world.holds()) == (0, None, [])
    assert "only 1 out of 3 pod(s)" in world.why("j")
    assert world.get("MachineDeployment", "burst", "spec", "replicas") == 3


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("seconds", range(120, 128))
def test_a_restart_as_the_nodes_come_admits_nothing_without_its_domain(seconds):
    world = ordering(b.HOSTNAME).run(f"{seconds}s")
    world.restart()
    assert (world.run("4m").bound("app=j"), world.admitted()) == (0, [])
