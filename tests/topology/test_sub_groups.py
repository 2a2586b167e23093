"""Requests for a part of a job: a subgroup, a partition or a JobSet's step."""

import copy

import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as jobs
from tests.support import kueue as k
from tests.support import topology as t
from tests.topology.test_dialects import EXCLUSIVE, hyper_node

IN_A_LEAF = {"highestTierAllowed": 1}


def cluster(**hosts):
    """Nodes, with a HyperNode of tier 1 for each rack and one of tier 2 for each block."""
    leaves = [
        hyper_node(name, 1, [f"{name.replace('_', '-')}-{n}" for n in range(len(cpus))])
        for name, cpus in hosts.items()
    ]
    blocks = [
        hyper_node(block, 2, children=[each for each in hosts if each[0] == block])
        for block in dict.fromkeys(each[0] for each in hosts)
    ]
    return {"tree": [*leaves, *blocks], "nodes": t.racks(**hosts)}


def world_of(*objects, tree, nodes):
    return World(tree, *objects, nodes=nodes)


def group(minimum, least=0, **spec):
    policy = {"name": "pair", "matchLabelKeys": ["part"], "subGroupSize": 2}
    policy |= {"minSubGroups": least, "networkTopology": IN_A_LEAF}
    return g.group("g", minimum, "volcano", subGroupPolicy=[policy], **spec)


def members(parts, first=0, **rest):
    """One pod for each letter, which is its subgroup; a dot is in none."""
    return [
        g.member(f"g-{n}", "volcano", cpu=1, labels={} if e == "." else {"part": e}, **rest)
        for n, e in enumerate(parts, first)
    ]


def racks_of(state, app):
    """The rack of each pod, in the order of their names; empty for one that waits."""
    pods = sorted(state.items("Pod", f"app={app}"), key=lambda each: each["metadata"]["name"])
    return [each["spec"].get("nodeName", "")[:3] for each in pods]


def test_each_subgroup_is_in_one_leaf_and_the_gang_in_one_block():
    gang = group(4, networkTopology={"highestTierAllowed": 2})
    nodes = cluster(a_r=[3], a_s=[1], b_r=[1, 1], b_s=[3])
    world = world_of(gang, members("xyxy"), **nodes)
    assert racks_of(world.run("1m"), "g") == ["b-r", "b-s", "b-r", "b-s"]


def test_a_subgroup_past_the_minimum_starts_whole_or_not_at_all():
    world = world_of(group(2), members("xxyyzz."), **cluster(a_r=[2], a_s=[2], a_t=[1], a_u=[1]))
    found = racks_of(world.run("1m"), "g")
    assert found[0] == found[1] != ""
    assert found[4:6] == ["", ""]
    assert found[6]
    assert "in one tier 1" in world.message("Pod", "g-4", "PodScheduled")


def test_later_subgroups_start_in_turn():
    world = world_of(group(2), members("xyzxyz"), **cluster(a_r=[2], a_s=[2], a_t=[1, 1]))
    assert racks_of(world.run("1m"), "g") == ["a-r", "a-s", "a-t"] * 2


def test_a_gang_waits_for_its_least_number_of_subgroups():
    late = k.at("8m", *members("y", first=3))
    world = world_of(group(1, least=2), members("xxy"), late, **cluster(a_r=[9]))
    assert racks_of(world.run("6m"), "g") == [""] * 3
    assert "2 subgroup(s) pair of 2 pod(s)" in world.message("Pod", "g-0", "PodScheduled")
    assert racks_of(world.run("10m"), "g") == ["a-r"] * 4


def test_a_replacement_joins_its_subgroup():
    bound = [*members("xx", on="a-r-0"), *members("y", first=2, on="a-s-0")]
    world = world_of(group(2), bound, members("y", first=3), **cluster(a_r=[3], a_s=[1, 9]))
    assert racks_of(world.run("1m"), "g") == ["a-r", "a-r", "a-s", "a-s"]


def test_preemption_leaves_no_half_of_a_subgroup():
    bound = members("xxyy", on="a-r-0")
    urgent = b.pod("urgent", cpu=1, priority=9, labels={"app": "urgent"})
    world = world_of(group(2), bound, urgent, **cluster(a_r=[4]))
    state = world.run("5m")
    assert racks_of(state, "urgent") == ["a-r"]
    assert racks_of(state, "g").count("a-r") in (0, 2)


def partitioned(queue=None, size=2, **spec):
    job = jobs.job("VolcanoJob", "v", queue=queue, **spec)
    policy = {"totalPartitions": 2, "partitionSize": size, "networkTopology": IN_A_LEAF}
    job["spec"]["tasks"][0] |= {"replicas": 4, "partitionPolicy": policy}
    return job


@pytest.mark.parametrize("queue", [None, "team"])
def test_each_partition_of_a_volcano_job_is_in_one_leaf(queue):
    job = partitioned(queue, networkTopology={"highestTierAllowed": 2})
    nodes = cluster(a_r=[3], a_s=[1], b_r=[1, 1], b_s=[3])
    found = racks_of(world_of(k.queue(cpu=99), job, **nodes).run("2m"), "v")
    assert sorted([found[:2], found[2:]]) == [["b-r", "b-r"], ["b-s", "b-s"]]


def test_a_queued_volcano_job_waits_for_its_tree_and_shuns_nodes_outside_it():
    tree = k.at("3m", hyper_node("s", 1, ["a-s-0"]))
    world = World(k.queue(cpu=99), partitioned("team"), tree, nodes=t.racks(a_r=[4], a_s=[9]))
    assert racks_of(world.run("10m"), "v") == ["a-s"] * 4


def test_an_exclusive_step_has_racks_to_itself_and_the_other_steps_go_anywhere():
    first, second = t.job_set("first", 2, 2), t.job_set("second", 2, 2)
    free = copy.deepcopy(first["spec"]["replicatedJobs"][0]) | {"name": "free", "replicas": 4}
    free["template"]["spec"]["template"]["metadata"]["labels"]["app"] = "free"
    for each in (first, second):
        each["spec"]["replicatedJobs"][0]["template"]["metadata"] = {"annotations": EXCLUSIVE}
    first["spec"]["replicatedJobs"].append(free)
    nodes = t.racks(b_r=[9], b_s=[9], b_t=[9])
    world = World(k.queue(cpu=99), first, k.at("1m", second), nodes=nodes)
    world.restart()
    state = world.run("6m")
    assert t.by_rank(state, "first") == ["b-r-0", "b-r-0", "b-s-0", "b-s-0"]
    assert len(t.by_rank(state, "free")) == 8
    assert t.by_rank(state, "second") == []
    assert "only 1 out of 2 slice(s)" in world.why("second")


@pytest.mark.parametrize(
    ("size", "type_", "together"),
    [(6, "LeaderWorker", "aabbcc"), (5, "LeaderWorker", "aaabb"), (5, "LeaderExcluded", ".aabb")],
)
def test_each_subgroup_of_a_leader_worker_set_has_a_rack_to_itself(size, type_, together):
    job = jobs.job("LeaderWorkerSet", "lws", queue="team")
    job["metadata"]["annotations"] = {
        "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology": "rack"
    }
    policy = {"subGroupSize": 2, "subGroupPolicyType": type_}
    job["spec"]["leaderWorkerTemplate"] |= {"size": size, "subGroupPolicy": policy}
    world = World(k.queue(cpu=99), job, nodes=t.racks(b_r=[9], b_s=[9], b_t=[9]))
    found = racks_of(world.run("2m"), "lws")
    assert all(found)
    pairs = {pair for pair in zip(together, found, strict=True) if pair[0] != "."}
    assert len(pairs) == len({rack for _, rack in pairs}) == len({*together} - {"."})


def test_queued_pods_with_subgroups_wait_with_the_remedy():
    job = k.job("g", parallelism=2, **g.joining("g", "volcano", labels={"part": "x"}))
    world = world_of(k.queue(cpu=9), group(2), job, **cluster(a_r=[9]))
    assert "unsupported: spec.subGroupPolicy for queued pods" in world.why("g")
