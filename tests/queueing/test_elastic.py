"""An elastic job grows by the difference, and its running pods stay."""

import pytest

from moorage.kube.node import Node
from moorage.kube.workload import Workload
from tests.queueing.test_job_kinds import queue, queued, uids, used
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

KINDS = ["Job", "RayCluster", "StatefulSet"]


def elastic(kind):
    [job] = [k.job("j", parallelism=3, completions=99)] if kind == "Job" else queued(kind)
    job["metadata"]["annotations"] = {f"{k.K}elastic-job": "true"}
    return job


def scale(world, kind, pods):
    spec = {"parallelism" if kind == "Job" else "replicas": pods}
    if kind == "RayCluster":
        [group] = world.get(kind, "j", "spec", "workerGroupSpecs")
        spec = {"workerGroupSpecs": [group | {"replicas": pods - 1}]}
    world.change(kind, "j", {"spec": spec})


def endings(world):
    names = (each["metadata"]["name"] for each in world.items("Workload"))
    return sorted(world.says(name, "Finished")[1] or "" for name in names)


@pytest.mark.parametrize("kind", KINDS)
def test_growing_needs_only_the_difference_in_quota_and_in_room(kind):
    world = World(queue(6), elastic(kind), nodes=[b.node("n", cpu=6)])
    before = uids(world)
    for pods in (4, 5, 6):
        scale(world, kind, pods)
        assert (world.run(f"{pods + 2}m").bound(), used(world)) == (pods, pods)
    assert before < uids(world) and len(world.holds()) == 6
    assert endings(world) == ["", "WorkloadSliceReplaced"]


@pytest.mark.parametrize("kind", KINDS)
def test_new_pods_wait_for_quota_while_the_old_run_on(kind):
    world = World(queue(5), elastic(kind), k.until("8m", k.workload("other", 2)))
    before = uids(world)
    scale(world, kind, 6)
    world.run("6m").restart()
    scale(world, kind, 5)
    assert (uids(world.run("7m")), used(world)) == (before, 5)
    assert before < uids(world.run("9m")) and (world.bound(), used(world)) == (5, 5)


@pytest.mark.parametrize("kind", KINDS)
def test_shrinking_frees_quota_in_place(kind):
    world = World(queue(3), elastic(kind), k.workload("next", after="1m"))
    name = world.of("j")
    scale(world, kind, 2)
    assert (world.run("7m").admitted(), world.of("j"), world.bound()) == (["j", "next"], name, 2)


def test_a_slice_keeps_the_flavor():
    world = World(k.flavor("spare"), k.queue(groups=[k.group(std=3, spare=9)]), elastic("Job"))
    scale(world, "Job", 4)
    assert (world.run("6m").bound(), endings(world)) == (3, ["", ""])
    scale(world, "Job", 3)
    assert endings(world.run("7m")) == [""]


def test_an_eviction_drops_the_slice_and_queues_the_whole_new_size():
    urgent = k.until("9m", k.workload("urgent", 3, priority=9, after="7m"))
    world = World(queue(4), elastic("Job"), k.until("9m", k.workload("other", priority=9)), urgent)
    scale(world, "Job", 4)
    assert world.run("8m").bound() == 0
    assert (world.run("11m").bound(), endings(world)) == (4, [""])


def test_a_restart_between_the_two_writes_loses_nothing():
    world = World(queue(5), elastic("Job"), nodes=[b.node("n", cpu=5)])
    before, simulation, restarts = uids(world), world.simulation, []

    def restart_once():
        admitted = [each for each in simulation.server[Workload] if each.view.has("Admitted")]
        if len(admitted) == 2 and not restarts:
            restarts.append(any(each.view.has("Finished") for each in admitted))
            world.restart()

    simulation.round_listeners.append(restart_once)
    scale(world, "Job", 5)
    assert before < uids(world.run("6m"))
    assert (restarts, world.bound(), used(world), len(world.holds())) == ([False], 5, 5, 5)


def test_a_stateful_set_at_zero_frees_its_quota():
    world = World(queue(3), queued("StatefulSet"))
    scale(world, "StatefulSet", 0)
    assert (world.run("7m").items("Workload"), used(world)) == ([], 0)
    scale(world, "StatefulSet", 2)
    assert world.run("8m").bound() == 2


def test_a_pod_whose_node_is_not_seen_for_a_while_leaves_its_place_to_no_new_pod():
    world = World(queue(3), elastic("Job"), nodes=[b.node("a", cpu=3), b.node("b", cpu=3)])
    before, simulation = uids(world), world.simulation
    simulation.engine.forget(next(iter(simulation.server[Node])).ref)
    scale(world, "Job", 4)
    assert uids(world.run("6m")) == before
