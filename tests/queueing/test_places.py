import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

CHECKED = [k.check(), *k.queue(cpu=20, **k.checked_by("budget"))]


def hosts(world, name):
    (part,) = world.given(name)["topologyAssignment"]["slices"]
    return part["valuesPerLevel"][0]["individual"]["roots"]


@pytest.mark.parametrize(
    "loss",
    [
        k.until("1m", b.node("a")),
        [b.node("a"), k.at("1m", b.node("a", unschedulable=True))],
        [b.node("a"), b.pod("foreign", cpu=3, on="a", arrives_after="1m")],
    ],
)
def test_a_place_that_is_lost_moves_or_else_its_workload_is_evicted(loss):
    moved = World(CHECKED, loss, k.job("j", 3), nodes=[k.at("30s", b.node("b"))])
    assert moved.holds() == hosts(moved, "j") == ["b"]
    assert moved.says("j", "Evicted") == (None, None)

    evicted = World(CHECKED, loss, k.job("j", 3), nodes=[])
    assert (evicted.says("j", "Evicted"), evicted.holds()) == (("True", "NodeFailures"), [])


def test_a_running_job_that_loses_a_node_keeps_its_quota_and_gets_the_next_room():
    world = World(
        k.queue(cpu=8),
        k.job("j", 3, parallelism=2),
        b.pod("stranger", cpu=3, arrives_after="10s"),
        nodes=[b.node("a"), k.until("1m", b.node("b")), k.at("10m", b.node("c"))],
    )
    assert world.admitted() == ["j"]
    assert world.run("11m").nodes("app=j") == ["a", "c"]
    assert world.pending("stranger")


@pytest.mark.parametrize("version", [k.V1, k.V2])
def test_places_come_back_on_their_nodes_after_a_restart(version):
    # Placed afresh in the order of their age, the small one would take the only large node.
    world = World(
        k.queue(cpu=20, version=version),
        k.job("small", 2, schedulingGates=[{"name": "wait"}]),
        k.job("large", 7, schedulingGates=[{"name": "wait"}], after="2m"),
        b.pod("stranger", cpu=2, arrives_after="3m"),
        nodes=[b.node("a", cpu=2), k.at("1m", b.node("b", cpu=8))],
    )
    world.restart()
    assert world.run("10m").holds() == ["a", "b"]
    assert world.pending("stranger")


def test_a_pod_that_another_scheduler_binds_takes_a_place_with_it():
    world = World(
        k.queue(cpu=4),
        k.job("j", 3, schedulingGates=[{"name": "wait"}]),
        nodes=[b.node("a"), b.node("b")],
    )
    assert world.holds() == ["a"]
    (pod,) = world.items("Pod")
    world.change(
        "Pod", pod["metadata"]["name"], {"spec": {"nodeName": "b", "schedulingGates": None}}
    )
    assert world.run("10m").holds() == ["b"]


def test_pods_that_name_a_bare_workload_run_in_its_places():
    named = b.pod("p", cpu=3, annotations={f"{k.K}workload": "w"}, arrives_after="1m")
    world = World(k.queue(cpu=4), k.workload("w", 3), named, nodes=[b.node("n")])
    assert world.node("p") == "n"


def test_a_place_follows_a_pod_that_is_moved():
    world = World(
        k.queue(cpu=4),
        k.job("j", 3),
        k.at("1m", b.node("a", taints=[b.taint("repair")])),
        {
            "apiVersion": "descheduler/v1alpha2",
            "kind": "DeschedulerPolicy",
            "profiles": [
                {
                    "name": "p",
                    "plugins": {"deschedule": {"enabled": ["RemovePodsViolatingNodeTaints"]}},
                }
            ],
        },
        nodes=[b.node("a"), k.at("30s", b.node("b"))],
    )
    assert world.holds() == world.nodes("app=j") == ["b"]


def test_admission_comes_before_a_pod_that_arrives_with_the_job():
    world = World(b.pod("stranger", cpu=3), k.queue(cpu=4), k.job("j", 3), nodes=[b.node("n")])
    assert (world.nodes("app=j"), world.node("stranger")) == (["n"], None)


def test_a_preempted_pods_place_goes_to_the_preemptor_and_the_workload_keeps_its_quota():
    urgent = b.pod("urgent", cpu=3, priority=9, arrives_after="1m", runs_for="9m")
    world = World(k.queue(cpu=4), k.job("j", 3), urgent, nodes=[b.node("n")])
    assert (world.node("urgent"), world.bound("app=j"), world.admitted()) == ("n", 0, ["j"])
    assert world.run("11m").holds() == world.nodes("app=j") == ["n"]


def test_an_idle_place_is_not_displaced_by_a_pod_of_higher_priority():
    urgent = b.pod("urgent", cpu=3, priority=9, arrives_after="1m")
    world = World(k.queue(cpu=4), k.workload("w", 3), urgent, nodes=[b.node("n")])
    assert world.pending("urgent")


def test_a_vast_count_is_refused_by_arithmetic():
    world = World(k.queue(cpu="1e9"), k.workload("w", "1m", count=2**31 - 1))
    assert world.why("w").endswith("room for at most 110 of 2147483647 pods")
