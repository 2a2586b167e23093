"""Wide gangs, large preemptions, and units whose pods get no blocks."""

from collections import Counter

import pytest

from moorage import simulate
from moorage.kube import limits
from moorage.kube.reservation import AFFINITY
from moorage.placement.fitting import blocks
from moorage.placement.placer import Placer
from tests.provisioning import objects as p
from tests.queueing.world import World
from tests.steps.encoded import reservation
from tests.support import builders as b
from tests.support import gangs, storage
from tests.support import kueue as k

SHUNNING = {"labels": {"app": "a"}, "affinity": b.anti_affinity({"app": "a"})}


@pytest.fixture
def searches(monkeypatch):
    """The names of the pods for which the nodes were searched."""
    names, find = [], Placer.find

    def counted(placer, who, *scope):
        names.append(who.pod.metadata.name)
        return find(placer, who, *scope)

    monkeypatch.setattr(Placer, "find", counted)
    return names


@pytest.fixture
def in_runs(monkeypatch):
    """Makes a gang of a few members wide, with runs as long as half of it."""
    monkeypatch.setattr(blocks, "MOST_SINGLY", 4)
    monkeypatch.setattr(blocks, "_MOST_RUNS", 2)


def lower(monkeypatch, name, most, *modules):
    limit = getattr(limits, name)._replace(most=most)
    for module in modules:
        monkeypatch.setattr(f"moorage.{module}.{name}", limit)
    return limit


def indexed(count, **rest):
    return [gangs.member(f"g-{n}", cpu=1, labels={"index": str(n)}, **rest) for n in range(count)]


@pytest.mark.parametrize(
    ("limit", "template"),
    [
        (limits.ALLOCATIONS, {"gpu_share": 1}),
        (limits.ALLOCATIONS, {"volumes": storage.ephemeral()}),
        (limits.HOLDS, {"host_port": 80}),
        (limits.HOLDS, SHUNNING),
        (limits.HOLDS, {"annotations": {AFFINITY: "{}"}}),
    ],
    ids=["GPU shares", "ephemeral volumes", "host ports", "anti-affinity", "Reservations"],
)
def test_too_many_pods_without_blocks_are_refused_before_any_is_tried(searches, limit, template):
    count, owners = limit.most + 1, [{"labelSelector": {}}]
    queue = k.queue(groups=[k.group(std=1), k.group("koordinator.sh/gpu", gpus=10**6)])
    wide = k.workload("w", sets=[k.pod_set(count=count, **template)])
    company = [k.flavor("gpus"), storage.storage_class(), reservation("r", owners=owners)]
    nodes = [b.node("n", pods=10**5, shared_gpus=100)]
    assert limit.excess(count) in World(queue, company, wide, nodes=nodes, until="5s").why("w")
    assert len(searches) < 5


@pytest.mark.parametrize(("count", "is_refused"), [(128, False), (129, True)])
def test_host_ports_count_over_all_pods(count, is_refused):
    ports = [{"containerPort": n, "hostPort": n} for n in range(1, 1025)]
    wide = k.workload("w", sets=[k.pod_set(count=count, containers=[b.container(ports=ports)])])
    why = World(k.queue(cpu=1), wide, nodes=[b.node("n", pods=200)], until="5s").why("w")
    assert (limits.HOST_PORTS.what in why) == is_refused


def test_a_request_for_too_many_such_pods_orders_nothing():
    count = limits.HOLDS.most + 1
    asked = [p.pod_template(name, host_port=80) for name in "abc"]
    asked += [p.request("batch", a=count // 3, b=count // 3, c=count // 3)]
    world = World(p.group(most=10**5), asked, nodes=[], until="1m")
    assert limits.HOLDS.excess(count) in str(world.get(p.REQUEST, "batch", "status"))
    assert not world.get("MachineDeployment", "pool", "spec", "replicas")


@pytest.mark.parametrize(("count", "nodes"), [(4, 4), (5, 0)])
def test_a_scale_up_stops_at_the_limit_where_arithmetic_cannot_tell(monkeypatch, count, nodes):
    lower(monkeypatch, "HOLDS", 4, "provisioning.scale_up.placing")
    asked = [p.pod_template("t", cpu=4), p.request("batch", t=count)]
    world = World(p.group(), asked, nodes=[], until="5s")
    assert world.get("MachineDeployment", "pool", "spec", "replicas") == nodes
    assert ("the limit is 4" in str(world.get(p.REQUEST, "batch", "status"))) == (not nodes)


def test_a_gang_past_the_limit_says_so_and_takes_no_quota():
    count = limits.HOLDS.most + 1
    result = simulate([b.node("n"), gangs.group("g", count), *gangs.members("g", 1)])
    assert limits.HOLDS.excess(count) in result.pending["default/g-0"]
    wide = k.workload("w", sets=[k.pod_set(count=count, **gangs.joining("g"))])
    world = World(k.queue(cpu=1), gangs.group("g", count), wide, nodes=[b.node("n", pods=10**5)])
    assert limits.HOLDS.excess(count) in world.why("w")


def test_members_beyond_the_limit_follow_a_minimum_that_is_within_it(monkeypatch):
    lower(monkeypatch, "HOLDS", 4, "scheduling.gangs")
    assert len(simulate([b.node("n", cpu=9), gangs.group("g", 4), *indexed(9)]).placed) == 9


@pytest.mark.parametrize(("count", "placed"), [(12, 12), (13, 0)])
def test_a_wide_gang_shares_searches_and_overfills_no_node(in_runs, searches, count, placed):
    nodes = [b.node(f"n{n}", cpu=4) for n in range(3)]
    world = World(gangs.group("g", count), indexed(count), nodes=nodes, until="5s")
    assert world.bound() == placed
    assert len(searches) <= 6


def test_a_member_that_a_running_pod_shuns_follows_no_run(in_runs):
    shy = b.pod("shy", on="big", affinity=b.anti_affinity({"index": "1"}))
    nodes = [b.node("big", cpu=100), b.node("small", cpu=1)]
    placed = simulate([*nodes, shy, gangs.group("g", 6), *indexed(6)]).placed
    assert placed["default/g-1"] == "small"


@pytest.mark.parametrize(
    "rules",
    [
        {"host_port": 80},
        {"affinity": b.anti_affinity({"app": "g"})},
        {"topologySpreadConstraints": [b.spread({"app": "g"}, b.HOSTNAME)]},
    ],
)
def test_members_that_keep_apart_make_no_run(in_runs, rules):
    nodes = [b.node(f"n{n}") for n in range(6)]
    placed = simulate([*nodes, gangs.group("g", 6), *gangs.members("g", 6, **rules)]).placed
    assert Counter(placed.values()) == {f"n{n}": 1 for n in range(6)}


def test_a_wide_gang_evicts_only_what_it_needs(in_runs):
    lesser = [b.pod(f"low-{n}", cpu=2, on=f"n{n % 3}") for n in range(6)]
    nodes = [b.node(f"n{n}", cpu=6) for n in range(3)]
    world = World(lesser, gangs.group("g", 10), indexed(10, priority=9), nodes=nodes)
    assert (world.bound("app=g"), len(gangs.victims(world))) == (10, 2)


@pytest.mark.parametrize(("count", "victims"), [(6, 4), (7, 0)])
def test_only_so_many_members_may_need_victims(monkeypatch, count, victims):
    limit = lower(monkeypatch, "PREEMPTORS", 4, "placement.fitting.excess")
    lesser = [b.pod(f"low-{n}", cpu=1, on="n") for n in range(8)]
    members = indexed(count, priority=9)
    world = World(lesser, gangs.group("g", count), members, nodes=[b.node("n", cpu=10)])
    assert len(gangs.victims(world)) == victims
    assert (limit.excess(5) in str(world.get("Pod", "g-0", "status"))) == (not victims)


def test_each_member_is_told_though_that_takes_several_steps(monkeypatch):
    monkeypatch.setattr("moorage.cluster.publisher._MOST_FLUSHED", 2)
    world = World(gangs.group("g", 9), indexed(9), nodes=[b.node("n")], until="1s")
    assert [world.cond("Pod", f"g-{n}", "PodScheduled") for n in range(9)] == ["False"] * 9
