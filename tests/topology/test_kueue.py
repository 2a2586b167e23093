"""Kueue's levels, slices, groups and ranks, from a request to bound pods."""

import json

import pytest

from moorage.queueing.workloads.topology import recorded_domains, recorded_hosts
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support import topology as t
from tests.support.auditor import audit

ELASTIC = {"elastic-job": "true"}
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def record(world, name):
    return recorded_hosts(world.given(name)["topologyAssignment"])


@pytest.mark.parametrize(
    ("asked", "counts"),
    [(t.asking("rack"), {0: 3, 1: 3, 3: 1}), (None, {0: 3, 1: 1, 2: 2, 3: 1})],
)
def test_a_level_is_filled_by_best_fit_and_no_request_fills_gaps(asked, counts):
    world = World(t.team(), t.indexed("j", 7, asked), nodes=t.racks(b_r=[3, 3, 2, 1]))
    assert record(world, "j") == [(f"b-r-{n}", count) for n, count in counts.items()]


def test_a_preferred_level_gives_way_to_the_one_above():
    nodes = t.racks(a_r=[3], b_r=[2], b_s=[2], c_r=[3], c_s=[3])
    world = World(t.team(), t.indexed("j", 4, t.asking(preferred="rack")), nodes=nodes)
    assert t.by_rank(world, "j") == ["b-r-0", "b-r-0", "b-s-0", "b-s-0"]


def test_a_refusal_names_the_level_and_the_nearest_domain_and_ends_with_new_room():
    nodes = [*t.racks(a_r=[2], b_r=[3]), k.at("10m", t.racks(a_r=[0, 2])[1])]
    world = World(t.team(), t.indexed("j", 4, t.asking("rack")), nodes=nodes)
    assert world.why("j").endswith("only 3 out of 4 pod(s) in one rack; the nearest is b/r")
    assert t.by_rank(world.run("11m"), "j") == ["a-r-0", "a-r-0", "a-r-1", "a-r-1"]


def test_inner_slices_are_not_split():
    layers = json.dumps([{"topology": "rack", "size": 4}, {"topology": b.HOSTNAME, "size": 2}])
    asked = t.asking("block", slice_required_topology_constraints=layers)
    world = World(t.team(), t.indexed("j", 4, asked), nodes=t.racks(b_r=[3, 1], b_s=[3, 3]))
    assert record(world, "j") == [("b-s-0", 2), ("b-s-1", 2)]


def test_a_domain_that_only_seems_large_enough_is_passed_over():
    nodes = t.racks(b_r=[1, 1], b_s=[2, 2])
    for node, zone in zip(nodes, "xxyz", strict=True):
        node["metadata"]["labels"][b.ZONE] = zone
    job = t.indexed("j", 2, t.asking("rack"), affinity=b.anti_affinity({"app": "j"}, b.ZONE))
    assert t.by_rank(World(t.team(), job, nodes=nodes), "j") == ["b-s-0", "b-s-1"]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        (t.asking("rack", "block"), "more than one of required"),
        (t.asking(slices=("rack", 3)), "slices of 3 do not divide 2"),
        (t.asking(slices=("rack", "many")), "write a number"),
        (t.asking(slice_size="2"), "needs a level and a size"),
        (t.asking("rack", slices=("block", 2)), "is above the level rack"),
        (t.asking("row"), "does not contain the requested level row"),
        (t.asking("rack", group_name="g"), "needs two pod sets"),
    ],
)
def test_an_invalid_request_waits_with_its_cause_and_delays_nobody(asked, cause):
    jobs = [t.indexed("bad", 2, asked), t.indexed("good", 2, t.asking("rack"))]
    world = World(t.team(), jobs, nodes=t.racks(b_r=[9]))
    assert cause in world.why("bad")
    assert world.admitted() == ["good"]


def test_a_queue_is_inactive_until_its_topology_exists():
    tree, *rest = t.team()
    world = World(k.at("10m", tree), rest, t.indexed("j", 1), nodes=t.racks(b_r=[1]))
    assert world.reason("ClusterQueue", "team", "Active") == "TopologyNotFound"
    assert world.run("11m").admitted() == ["j"]


def test_a_lost_node_is_mended_in_its_slices_rack_after_a_restart():
    nodes = t.racks(b_r=[1, 1, 1], b_s=[1, 1, 1])
    world = World(t.team(), t.indexed("j", 4, t.asking("block", slices=("rack", 2))), nodes=nodes)
    assert t.by_rank(world, "j") == ["b-r-0", "b-r-1", "b-s-0", "b-s-1"]
    world.delete("Node", "b-s-0")
    world.restart()
    assert t.by_rank(world.run("15m"), "j") == ["b-r-0", "b-r-1", "b-s-2", "b-s-1"]
    assert world.says("j", "Evicted") == (None, None)
    assert record(world, "j") == [(each, 1) for each in ("b-r-0", "b-r-1", "b-s-1", "b-s-2")]


def test_a_workload_with_no_replacement_in_its_domain_starts_again_in_another():
    nodes = t.racks(b_r=[1, 1], b_s=[1, 1, 1])
    world = World(t.team(), t.indexed("j", 2, t.asking("rack")), nodes=nodes)
    world.delete("Node", "b-r-0")
    assert t.by_rank(world.run("15m"), "j") == ["b-s-0", "b-s-1"]
    assert "its place on a node was lost" in world.why("j", "Evicted")


def test_a_tree_that_stops_above_the_nodes_is_recorded_by_domain_and_restored():
    wish = k.pod_set(count=3, cpu=1) | {"topologyRequest": {"required": "rack"}}
    nodes = t.racks(a_r=[2], b_r=[2, 1])
    world = World(t.team(("block", "rack")), k.workload("w", sets=[wish]), nodes=nodes)
    world.restart()
    recorded = world.run("10m").given("w")["topologyAssignment"]
    assert recorded_domains(recorded) == [({"block": "b", "rack": "r"}, 3)]
    assert world.holds() == ["b-r-0", "b-r-0", "b-r-1"]


def test_an_elastic_job_grows_inside_its_domain():
    job = k.job("j", parallelism=2, completions=9, annotations=t.asking("rack"), notes=ELASTIC)
    nodes = [*t.racks(b_r=[2, 2]), k.at("1m", t.racks(b_s=[1])[0])]
    world = World(t.team(), job, nodes=nodes)
    world.change("Job", "j", {"spec": {"parallelism": 3}})
    assert world.run("10m").nodes("app=j") == ["b-r-0", "b-r-0", "b-r-1"]


def test_a_pod_groups_ranks_follow_its_index_label():
    def member(name, index):
        pod = k.member(name, total=2, notes={"podset-required-topology": "rack"})
        pod["metadata"]["labels"][f"{k.K}pod-group-pod-index"] = str(index)
        return pod

    world = World(t.team(), member("a", 1), member("b", 0), nodes=t.racks(b_r=[1, 1]))
    assert [world.get("Pod", each, "spec", "nodeName") for each in "ab"] == ["b-r-1", "b-r-0"]


def test_preemption_clears_the_domain_that_loses_least_work():
    def resident(name, rack, count, after):
        return t.indexed(name, count, t.asking("rack"), nodeSelector={"rack": rack}, after=after)

    world = World(
        t.team(**PREEMPTS),
        k.priority_class("high", 9),
        [resident("small", "r", 1, None), resident("wide", "s", 4, "10s")],
        t.indexed("urgent", 4, t.asking("rack"), priority="high", after="2m"),
        nodes=t.racks(b_r=[2, 2], b_s=[2, 2]),
    )
    assert world.admitted() == ["urgent", "wide"]


def test_the_auditor_sees_a_pod_set_in_two_racks():
    notes = t.asking("rack") | {f"{k.K}workload": "w"}
    pods = [b.pod(f"p-{e}", on=f"b-{e}-0", annotations=notes) for e in "rs"]
    [finding] = audit([*t.racks(b_r=[1], b_s=[1]), *pods])
    assert "must be in one rack" in finding


@pytest.mark.parametrize("asked", [t.asking("row"), t.asking("rack", slices=("block", 2))])
def test_a_request_that_no_flavor_suits_does_not_block_a_strict_queue(asked):
    jobs = [t.indexed("bad", 2, asked), t.indexed("good", 2, t.asking("rack"), after="10s")]
    world = World(t.team(queueingStrategy="StrictFIFO"), jobs, nodes=t.racks(b_r=[9]))
    assert "no flavor suits pod set main" in world.why("bad")
    assert world.admitted() == ["good"]


def test_a_request_enters_a_strict_queue_once_the_topology_has_its_level():
    team = t.team(("block",), queueingStrategy="StrictFIFO")
    world = World(team, t.indexed("j", 2, t.asking("rack")), nodes=t.racks(b_r=[9]))
    assert world.admitted() == []
    world.change("Topology", "dc", {"spec": t.tree()["spec"]})
    assert world.run("6m").admitted() == ["j"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_place_is_not_found_just_anywhere_once_the_topology_is_gone(restarts):
    nodes = t.racks(b_r=[1, 1], b_s=[1, 1, 1])
    world = World(t.team(), t.indexed("j", 2, t.asking("rack")), nodes=nodes)
    world.delete("Topology", "dc")
    if restarts:
        world.restart()
    world.run("6m").delete("Node", "b-r-0")
    assert t.by_rank(world.run("15m"), "j") == []
    assert "the Topology of pod set main is gone" in world.why("j", "Evicted")
    world.simulation.server.create(t.tree(), 0)
    assert t.by_rank(world.run("25m"), "j") == ["b-s-0", "b-s-1"]


@pytest.mark.parametrize(
    "team",
    [
        [*t.team(**k.checked_by("capacity")), *k.provisioning_check("queued.example.com")],
        [
            t.tree(),
            k.flavor("racked", {"moorage.dev/elastic": "true"}, topologyName="dc"),
            *k.queue(groups=[k.group(racked=9)]),
        ],
    ],
)
def test_a_required_level_is_never_admitted_on_quota_alone(team):
    jobs = [t.indexed("must", 2, t.asking("rack")), t.indexed("may", 2, t.asking(preferred="rack"))]
    world = World(team, jobs, nodes=t.racks(b_r=[1], b_s=[1], b_t=[1], b_u=[1]))
    assert "unsupported: a required topology" in world.why("must")
    assert world.says("may")[0] == "True"


def test_unhealthy_nodes_that_kueue_left_are_replaced_and_cleared():
    job = t.indexed("j", 2, t.asking("rack"))
    world = World(t.team(), job, nodes=t.racks(b_r=[1, 1, 1]))
    world.change("Workload", "j", {"status": {"unhealthyNodes": [{"name": "b-r-0"}]}})
    world.delete("Node", "b-r-0")
    world.restart()
    assert world.run("15m").holds() == ["b-r-1", "b-r-2"]
    assert "unhealthyNodes" not in world.field("j", "status")
