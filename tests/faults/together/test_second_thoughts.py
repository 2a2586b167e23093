"""Room that was granted is neither given up at once and sought again, nor used when it is stale."""

from moorage.kube.node import Node
from tests.devices.scenes import ONE, Scene, having
from tests.faults import facts
from tests.faults.outcomes.test_mix_regressions import HIGH, cluster
from tests.faults.plans.stories import protection
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.bookings import booking


def test_a_preemptor_waits_for_a_victim_that_is_only_in_the_way_of_a_booking():
    """Both jobs fit now. From the booking's start on, only one of them does."""
    world = World(
        [
            k.priority_class("high", 9),
            *k.queue(cpu=9, preemption={"withinClusterQueue": "LowerPriority"}),
        ],
        booking("later", 10, cpu=2),
        k.job("victim", 2, after="5s"),
        k.job("urgent", 2, priority="high", after="10s"),
        nodes=[b.node("n", cpu=4)],
        until="2m",
    )

    assert (world.bound("app=urgent"), world.bound("app=victim")) == (1, 0)


def test_a_nomination_is_not_lost_to_an_equal_whose_plan_has_no_time():
    objects = [
        *cluster("a"),
        protection(),
        b.pod("victim", cpu=4, on="n0"),
        b.pod("first", cpu=4, arrives_after="5s", **HIGH),
        b.pod("second", cpu=4, arrives_after="10s", **HIGH),
    ]
    world = World(*objects, nodes=[], until="15s")

    world.change("Node", "n0", {"metadata": {"labels": {"touched": "yes"}}})
    world.run("20s")
    assert world.get("Pod", "first", "status").get("nominatedNodeName") == "n0"

    world.run("60s")
    assert world.node("first") == "n0"


def test_a_member_is_not_bound_alone_if_its_gang_goes_while_its_devices_attach():
    host, pool = having(a=1)
    pool["metadata"]["annotations"] = {"moorage.dev/attach-time": "20s"}
    for device in pool["spec"]["devices"]:
        device |= {"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]}
    late = b.pod("late", arrives_after="5s", **g.joining("g"), **ONE)
    mates = [b.pod(name, **g.joining("g")) for name in ("one", "two")]
    scene = Scene([host, pool], g.group("g", 2), mates, late, until="10s")
    assert scene.node("one") == scene.node("two") == "a"

    scene.delete("Pod", "one")
    scene.delete("Pod", "two")
    scene.run("2m")

    assert scene.node("late") is None


def test_a_pod_has_its_place_again_when_its_node_registers_again():
    job = k.job("pair", 4, parallelism=2)
    world = World(k.queue(cpu=8), job, nodes=[b.node(n, cpu=4) for n in "ab"], until="10s")
    engine, node = world.simulation.engine, next(iter(world.simulation.server[Node])).view

    # The watch of Nodes lags, so that the pod is one that was bound after the node came back.
    engine.forget(node.ref)
    world.run("11s")
    assert facts.recorded_places(world.given("pair")) == {"b": 1}
    engine.observe(node)
    world.run("20s")

    assert facts.recorded_places(world.given("pair")) == {"a": 1, "b": 1}


def test_a_unit_whose_start_has_come_leaves_a_later_plan_its_room():
    """Both are planned for the moment when both nodes are free. The first would rather have `a`."""
    shape = {"cpu": 4, "restartPolicy": "Never", "terminationGracePeriodSeconds": 0}
    nodes = [b.node("b", cpu=4), b.node("a", cpu=6)]
    world = World(
        [protection(), *k.queue(cpu=99)],
        [b.pod(f"on-{each}", on=each, activeDeadlineSeconds=100, **shape) for each in "ab"],
        k.job("older", 4, after="5s"),
        b.pod("bound-to-a", arrives_after="10s", nodeSelector={b.HOSTNAME: "a"}, **shape),
        nodes=nodes,
        until="103s",
    )

    assert (world.nodes("app=older"), world.node("bound-to-a")) == (["b"], "a")
