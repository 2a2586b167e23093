"""The other projects' ways to ask for a domain."""

import json

import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import job_kinds as jobs
from tests.support import kueue as k
from tests.support import topology as t

KAI_TREE = t.tree(api_version="kai.scheduler/v1alpha1")
IN_A_RACK = {"kai.scheduler/topology": "dc", "kai.scheduler/topology-required-placement": "rack"}
EXCLUSIVE = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}


def hyper_node(name, tier, nodes=(), children=()):
    members = [
        {"type": type_, "selector": {"exactMatch": {"name": each}}}
        for type_, names in (("Node", nodes), ("HyperNode", children))
        for each in names
    ]
    spec = {"tier": tier, "members": members}
    return b.manifest("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


def volcano_gang(size, **rest):
    group = g.group("g", size, "volcano", networkTopology={"highestTierAllowed": 1})
    return [group, *g.members("g", size, "volcano", cpu=1, **rest)]


@pytest.mark.parametrize(
    ("tree", "cause"),
    [
        ([], "there is no HyperNode of tier 1"),
        ([hyper_node("x", 1, children="y"), hyper_node("y", 1, children="x")], "break the cycle"),
        ([hyper_node(each, 1, ["b-r-0"]) for each in "xy"], "member of the HyperNodes x and y"),
    ],
)
def test_a_gang_waits_with_what_is_wrong_with_its_tree(tree, cause):
    world = World(tree, volcano_gang(2), b.pod("other", cpu=1), nodes=t.racks(b_r=[9]))
    assert cause in world.message("Pod", "g-0", "PodScheduled")
    assert world.bound() == 1


def test_a_gang_starts_once_its_tree_is_there():
    leaf = k.at("1m", hyper_node("x", 1, ["b-s-0"]))
    world = World(leaf, volcano_gang(2), nodes=t.racks(b_r=[2], b_s=[9]))
    assert world.nodes("app=g") == ["b-s-0"] * 2


def test_a_gang_evicts_in_the_domain_that_loses_least_work():
    tree = [hyper_node(each, 1, [f"b-{each}-0"]) for each in "rs"]
    residents = [b.pod(f"small-{n}", cpu=1, on="b-r-0") for n in range(2)]
    residents.append(b.pod("large", cpu=2, on="b-s-0"))
    world = World(tree, residents, volcano_gang(2, priority=9), nodes=t.racks(b_r=[2], b_s=[2]))
    assert world.nodes("app=g") == ["b-s-0"] * 2


@pytest.mark.parametrize(
    "work",
    [
        [g.group("j", 3), *g.members("j", 3, cpu=1, annotations=IN_A_RACK)],
        [*k.queue(cpu=9), k.job("j", parallelism=3, annotations=IN_A_RACK)],
    ],
)
def test_kais_annotations_keep_a_gang_or_a_queued_job_in_one_rack(work):
    world = World(KAI_TREE, work, nodes=t.racks(b_r=[2], b_s=[2, 1], b_t=[9]))
    assert world.nodes("app=j") == ["b-s-0", "b-s-0", "b-s-1"]


def koordinator_tree():
    layers = [
        {"topologyLayer": "Rack", "labelKey": ["rack"]},
        {"topologyLayer": "NodeTopologyLayer", "parentTopologyLayer": "Rack"},
    ]
    kind = ("scheduling.koordinator.sh/v1alpha1", "ClusterNetworkTopology", "default")
    return b.manifest(*kind, spec={"networkTopologySpec": layers})


def tied_gang(name, layer=None):
    must = json.dumps({"gatherStrategy": [{"layer": layer, "strategy": "MustGather"}]})
    asked = {"network_topology_spec": must} if layer else {}
    notes = g.annotated(2, groups='["default/a", "default/c"]', **asked)
    return g.members(name, 2, "koordinator", cpu=1, annotations=notes)


@pytest.mark.parametrize(("first", "second"), [("Rack", None), (None, "Rack")])
def test_the_request_of_either_tied_gang_covers_both(first, second):
    nodes = t.racks(b_r=[1], b_s=[1], b_t=[2, 2])
    world = World(koordinator_tree(), tied_gang("a", first), tied_gang("c", second), nodes=nodes)
    assert sorted(world.nodes("app=a") + world.nodes("app=c")) == ["b-t-0"] * 2 + ["b-t-1"] * 2


def test_tied_gangs_that_ask_for_different_topologies_wait():
    gangs = [*tied_gang("a", "Rack"), *tied_gang("c", "NodeTopologyLayer")]
    world = World(koordinator_tree(), gangs, nodes=t.racks(b_r=[2, 2]))
    assert "ask for different topologies" in world.message("Pod", "c-0", "PodScheduled")
    assert world.bound() == 0


def test_a_queued_gangs_lost_pod_comes_back_to_its_multiple():
    pairs = json.dumps({"gatherStrategy": [{"layer": "Rack", "podCountMultiple": 2}]})
    marks = g.joining("j", "koordinator", annotations=g.annotated(4, network_topology_spec=pairs))
    world = World(
        koordinator_tree(),
        k.queue(cpu=9),
        k.job("j", parallelism=4, **marks),
        nodes=t.racks(b_r=[1, 1, 1], b_s=[1, 1, 1]),
    )
    world.delete("Node", "b-s-0")
    running = world.run("15m").items("Pod", "app=j")
    nodes = sorted(e["spec"]["nodeName"] for e in running if e["status"]["phase"] == "Running")
    assert nodes == ["b-r-0", "b-r-1", "b-s-1", "b-s-2"]


def test_each_group_of_an_exclusive_leader_worker_set_has_a_rack_to_itself():
    job = jobs.job("LeaderWorkerSet", "lws", queue="team", replicas=2)
    job["metadata"]["annotations"] = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
    world = World(k.queue(cpu=99), job, nodes=t.racks(b_r=[9], b_s=[2], b_t=[9]))
    assert world.nodes("app=lws") == ["b-r-0"] * 3 + ["b-t-0"] * 3


def test_each_job_of_an_exclusive_jobset_has_a_rack_to_itself():
    first, second = (t.job_set(name, 2, 2, own=EXCLUSIVE) for name in ("first", "second"))
    nodes = t.racks(b_r=[9], b_s=[9], b_t=[9])
    world = World(k.queue(cpu=99), first, k.at("1m", second), nodes=nodes)
    world.restart()
    assert t.by_rank(world.run("6m"), "first") == ["b-r-0", "b-r-0", "b-s-0", "b-s-0"]
    assert "only 1 out of 2 slice(s)" in world.why("second")
    world.delete("JobSet", "first")
    assert world.run("10m").admitted() == ["second"]


@pytest.mark.parametrize("queue", [None, "team"])
def test_a_volcano_jobs_network_topology_keeps_it_in_one_hyper_node(queue):
    tree = [hyper_node("x", 1, ["b-r-0"]), hyper_node("y", 1, ["b-s-0", "b-s-1"])]
    job = jobs.job("VolcanoJob", "j", queue=queue, networkTopology={"highestTierAllowed": 1})
    world = World(tree, k.queue(cpu=9), job, nodes=t.racks(b_r=[2], b_s=[2, 1]))
    assert world.nodes("app=j") == ["b-s-0", "b-s-0", "b-s-1"]
