"""A wide unit's room is held in blocks, which must keep every promise that single holds do."""

from collections import Counter

import pytest

from moorage.kube.limits import HOLDS
from moorage.kube.pod import Pod
from moorage.placement.fitting import blocks
from tests.provisioning import objects as p
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

CHECK = "check-capacity.autoscaling.x-k8s.io"


def nodes(count=4, **rest):
    return [b.node(f"n{n}", cpu=1000, pods=2000, **rest) for n in range(count)]


def held(world):
    """For how many pods each node keeps room."""
    counts = Counter()
    for each in world.simulation.engine.status().held_room():
        counts.update(each.nodes)
    return counts


def occupants(world):
    return sum(len(row.occupants) for row in world.simulation.engine.core.ledger.nodes)


@pytest.fixture
def narrow(monkeypatch):
    """Makes a unit of a few pods wide, so that real pods can take all of its room."""
    monkeypatch.setattr(blocks, "MOST_SINGLY", 4)


@pytest.mark.slow
def test_a_wide_workload_keeps_all_its_room_from_strangers_and_over_a_restart():
    late = b.pod("late", cpu=1, arrives_after="10s")
    world = World(k.queue(cpu=4000), k.workload("w", count=4000), late, nodes=nodes(), until="20s")
    assert held(world) == {f"n{n}": 1000 for n in range(4)}
    assert occupants(world) <= blocks.MOST_SINGLY
    world.restart()
    assert held(world.run("1m")) == {f"n{n}": 1000 for n in range(4)}
    assert occupants(world) == 4
    assert world.pending("late")
    world.delete("Workload", "w")
    assert world.run("2m").node("late")


def test_one_pod_too_many_is_not_admitted():
    world = World(k.queue(cpu=9000), k.workload("w", count=4001), nodes=nodes())
    assert not world.admitted()
    assert not occupants(world)


def test_partial_admission_stops_at_the_limit(narrow):
    wide = k.workload("w", sets=[k.pod_set(count=200_000, min_count=1)])
    world = World(k.queue(cpu=1), wide, nodes=[b.node("n", pods=10**6)])
    assert held(world) == {"n": 150_000}


def test_each_pod_takes_one_share_of_a_block(narrow):
    small = [b.node(f"n{n}", cpu=10) for n in range(4)]
    late = b.pod("late", cpu=1, arrives_after="10s")
    world = World(k.queue(cpu=40), k.job("j", parallelism=40), late, nodes=small)
    assert world.bound() == 40
    assert world.pending("late")
    assert (sum(held(world).values()), occupants(world)) == (40, 80)


def test_a_lost_block_moves_and_spares_the_rest(narrow):
    small = [b.node(f"n{n}", cpu=10) for n in range(4)]
    world = World(k.queue(cpu=40), k.workload("w", count=30), nodes=small)
    world.delete("Node", "n0")
    assert held(world.run("6m")) == {"n1": 10, "n2": 10, "n3": 10}


def test_a_stranger_that_is_bound_into_a_block_moves_only_what_it_must(narrow):
    small = [b.node(f"n{n}", cpu=10) for n in range(3)]
    stranger = b.pod("stranger", cpu=2, on="n0", arrives_after="10s")
    world = World(k.queue(cpu=40), k.workload("w", count=28), stranger, nodes=small)
    assert held(world) == {"n0": 8, "n1": 10, "n2": 10}


def test_a_wide_preemptor_waits_until_all_its_room_is_free(narrow):
    queue = k.queue(cpu=20, preemption={"withinClusterQueue": "LowerPriority"})
    low, high = (
        k.job("low", parallelism=20),
        k.job("high", parallelism=20, priority="high", after="1m"),
    )
    small = [b.node(f"n{n}", cpu=10) for n in range(2)]
    world = World(queue, k.priority_class("high", 10), low, high, nodes=small)
    assert world.bound("job-name=high") == 20
    assert not world.bound("job-name=low")


@pytest.mark.parametrize("class_name", [CHECK, p.ATOMIC])
def test_consumers_use_up_a_block_one_by_one(narrow, class_name):
    supply = [b.node(f"n{n}", cpu=10) for n in range(2)]
    consumers = [p.consumer(f"c{n}", cpu=1, arrives_after="10s") for n in range(7)]
    for each in consumers:
        each["metadata"]["annotations"]["autoscaling.x-k8s.io/provisioning-class-name"] = class_name
    asked = [p.pod_template("t", cpu=1), p.request("batch", class_name, t=20)]
    world = World(asked, consumers, b.pod("late", cpu=1, arrives_after="10s"), nodes=supply)
    assert (world.bound(), sum(held(world).values())) == (7, 13)
    world.restart()
    assert sum(held(world.run("6m")).values()) == 13
    assert world.pending("late")


def test_blocks_on_ordered_nodes_outlast_a_restart_and_come_to_the_real_ones(narrow):
    asked = [p.pod_template("t", cpu=1), p.request("batch", t=12)]
    world = World(p.group(), asked, nodes=[], until="5s")
    assert sum(held(world).values()) == 12
    world.restart()
    assert world.run("5m").cond("ProvisioningRequest", "batch", "Provisioned") == "True"
    assert held(world) == {each["metadata"]["name"]: 4 for each in world.items("Node")}


def test_pods_that_shun_one_another_get_no_block(narrow):
    apart = k.pod_set(count=5, labels={"app": "a"}, affinity=b.anti_affinity({"app": "a"}))
    world = World(k.queue(cpu=1), k.workload("w", sets=[apart]), nodes=nodes(5))
    assert held(world) == {f"n{n}": 1 for n in range(5)}


def test_very_many_holds_leave_over_several_steps(monkeypatch):
    monkeypatch.setattr("moorage.holds.holds._MOST_REMOVED", 4)
    world = World(k.queue(cpu=20), k.workload("w", count=20))
    left = []
    world.simulation.round_listeners.append(lambda: left.append(occupants(world)))
    world.delete("Workload", "w")
    world.run("6m")
    assert len(set(left)) > 3
    assert left[-1] == 0


@pytest.mark.parametrize("key", [b.ZONE, b.HOSTNAME])
def test_pods_that_must_stay_even_are_held_in_even_blocks_and_all_bind(narrow, key):
    zones = [b.node(f"n{n}", cpu=cpu, zone=f"z{n}") for n, cpu in enumerate((40, 20, 20))]
    rules = {"labels": {"app": "a"}, "topologySpreadConstraints": [b.spread({"app": "a"}, key)]}
    world = World(
        k.queue(cpu=99), k.workload("w", sets=[k.pod_set(count=61, cpu=1, **rules)]), nodes=zones
    )
    assert held(world) == {"n0": 21, "n1": 20, "n2": 20}
    assert occupants(world) < 20
    assert World(k.queue(cpu=99), k.job("j", parallelism=61, **rules), nodes=zones).bound() == 61
    assert not World(k.queue(cpu=99), k.job("j", parallelism=62, **rules), nodes=zones).admitted()


@pytest.mark.parametrize(("mode", "holds"), [("ReadWriteMany", 4), ("ReadWriteOncePod", 0)])
def test_pods_that_mount_one_claim_get_blocks_if_they_may_share_it(narrow, mode, holds):
    terms = {"accessModes": [mode], "storageClassName": ""}
    owner = {"claimRef": {"namespace": "default", "name": "data"}, "capacity": {"storage": "1Gi"}}
    volume = b.manifest("v1", "PersistentVolume", "pv", spec=terms | owner)
    claim = b.manifest(
        "v1",
        "PersistentVolumeClaim",
        "data",
        annotations={"pv.kubernetes.io/bind-completed": "yes"},
        spec=terms | {"volumeName": "pv"},
    )
    mounts = k.pod_set(
        count=40, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    )
    assert occupants(World(k.queue(cpu=1), volume, claim, k.workload("w", sets=[mounts]))) == holds


def test_too_many_pods_that_go_one_by_one_are_refused_by_name(narrow, monkeypatch):
    limit = HOLDS._replace(most=4)
    monkeypatch.setattr("moorage.placement.fitting.attempts.HOLDS", limit)
    ported = k.workload("w", sets=[k.pod_set(count=5, host_port=80)])
    assert f"the limit is 4 {HOLDS.what}" in World(k.queue(cpu=1), ported, nodes=nodes(5)).why("w")


def test_a_wide_gang_is_bound_a_window_at_a_time_and_others_go_between(monkeypatch):
    monkeypatch.setattr("moorage.binder.binder._MOST_SENT_AT_ONCE", 8)
    monkeypatch.setattr("moorage.binder.binder._WINDOW", 4)
    monkeypatch.setattr("moorage.scheduling.scheduler.WORK_PER_STEP", 4)
    gang = b.manifest("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 20})
    joins = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "priority": 9, "arrives_after": "9s"}
    members = [b.pod(f"g{n}", **joins) for n in range(20)]
    world, order = World(gang, members, b.pod("other", arrives_after="9s"), until="1s"), []
    world.simulation.server[Pod].listen(
        lambda _, new: new.view.spec.node_name and order.append(new.ref.name)
    )
    assert world.run("1m").bound() == 21
    assert 4 <= list(dict.fromkeys(order)).index("other") <= 8


def test_a_wide_job_evicts_only_the_unqueued_pods_that_it_needs(narrow):
    small = [b.node(f"n{n}", cpu=10) for n in range(3)]
    lesser = [b.pod(f"low-{n}", cpu=2, on=f"n{n % 3}", priority=-5) for n in range(6)]
    queue = k.queue(cpu=30, preemption={"withinClusterQueue": "LowerPriority"})
    world = World(queue, lesser, k.job("j", parallelism=22, after="1s"), nodes=small)
    assert world.bound("job-name=j") == 22
    assert world.bound() == 22 + 4
