"""Volumes are part of every hold: of places, slots, Reservations, nominations and new nodes."""

import pytest
from msgspec.structs import replace

from tests.descheduling import helpers as d
from tests.provisioning import objects as p
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support import storage as s
from tests.support.reservations import reservation

WAIT = [{"name": "wait"}]
SHARED = [s.storage_class(), s.claim(mode="ReadWriteMany")]
LOCAL = s.storage_class("local", s.NO_PROVISIONER)
restarts = pytest.mark.parametrize("restarts", [False, True])


def in_zones(**zones):
    return [b.node(name, zone=zone) for name, zone in zones.items()]


def gang(size, **rest):
    marks = g.joining("train", labels={"app": "train"})
    return [g.group("train", size), b.job("train", parallelism=size, cpu=3, **marks, **rest)]


def queued(size, **rest):
    return [*k.queue(cpu=99), k.job("train", 3, parallelism=size, **rest)]


def replicas(world, group="pool"):
    return world.get("MachineDeployment", group, "spec", "replicas")


@pytest.mark.parametrize("work", [gang, queued])
@pytest.mark.parametrize("mode", ["ReadWriteMany", "ReadWriteOnce"])
def test_a_shared_claim_is_made_in_the_zone_that_takes_every_member(work, mode):
    objects = [s.storage_class(), s.claim(mode=mode), *work(2, volumes=s.mounts("data"))]
    world = World(objects, nodes=in_zones(a="east", b="west", c="west"))
    assert world.nodes("app=train") == ["b", "c"]


@pytest.mark.parametrize("work", [gang, queued])
def test_nothing_is_made_for_members_that_no_zone_takes(work):
    world = World(SHARED, work(2, volumes=s.mounts("data")), nodes=in_zones(a="east", b="west"))
    assert not world.nodes()
    assert not world.items("PersistentVolume")
    assert not world.admitted()


def test_a_class_whose_volumes_reach_every_node_lets_members_span_zones():
    earlier = s.bound("earlier", annotations={"pv.kubernetes.io/provisioned-by": s.DRIVER})
    nodes = in_zones(a="east", b="west")
    world = World(SHARED, earlier, gang(2, volumes=s.mounts("data")), nodes=nodes)
    assert world.nodes("app=train") == ["a", "b"]


def test_the_drivers_own_topology_key_decides_who_can_share():
    racks = {"a": "1", "b": "2", "c": "2"}
    nodes = [b.node(name, zone="east", labels={"rack": rack}) for name, rack in racks.items()]
    drivers = [s.csi_node(name, keys=["rack"]) for name in racks]
    world = World(SHARED, drivers, gang(2, volumes=s.mounts("data")), nodes=nodes)
    assert world.nodes("app=train") == ["b", "c"]


def test_pods_that_share_a_single_node_claim_stay_together_if_they_fit():
    pods = [b.pod(f"p{n}", cpu=1, volumes=s.mounts("data")) for n in range(2)]
    world = World(s.storage_class(), s.claim(), pods, nodes=in_zones(a="east", b="east"))
    assert world.nodes() == ["a", "a"]


@restarts
def test_a_gang_that_shares_a_claim_buys_its_nodes_once_and_in_one_zone(restarts):
    groups = [
        p.group(zone, labels=f"{b.ZONE}={zone}", most=most)
        for zone, most in (("east", 2), ("west", 5))
    ]
    world = World(groups, SHARED, gang(3, volumes=s.mounts("data")), nodes=[], until="1m")
    if restarts:
        world.restart()
    assert world.run("30m").bound("app=train") == 3
    assert (replicas(world, "east"), replicas(world, "west")) == (0, 3)
    assert len(world.events("ScaledUpGroup")) == 1


@restarts
def test_a_gang_that_shares_a_claim_preempts_in_one_zone(restarts):
    nodes = in_zones(a="east", b="west", c="west")
    low = [b.pod(f"low-{name}", cpu=3, on=name, terminationGracePeriodSeconds=90) for name in "abc"]
    work = gang(2, volumes=s.mounts("data"), priorityClassName="high")
    world = World(SHARED, g.priority_class("high", 9), low, work, nodes=nodes, until="1m")
    if restarts:
        world.restart()
    assert world.run("1m10s").holds() == ["b", "c"]
    assert world.run("5m").nodes("app=train") == ["b", "c"]
    assert g.victims(world) == ["low-b", "low-c"]


@restarts
@pytest.mark.parametrize("by", ["request", "check"])
def test_nodes_that_are_ordered_for_a_shared_claim_come_in_one_zone(by, restarts):
    groups = [p.group(z, labels=f"{b.ZONE}={z}", most=most) for z, most in (("e", 2), ("w", 5))]
    spec = {"volumes": s.mounts("data")}
    if by == "check":
        queue = k.queue(cpu=99, **k.checked_by("capacity"))
        work = [*k.provisioning_check(p.ATOMIC), *queue, k.job("train", 3, parallelism=3, **spec)]
    else:
        consumers = [p.consumer(f"c{n}", cpu=3, arrives_after="4m", **spec) for n in range(3)]
        work = [p.pod_template(cpu=3, **spec), p.request(worker=3), *consumers]
    world = World(groups, SHARED, work, nodes=[], until="1m")
    if restarts:
        world.restart()
    assert world.run("8m").bound() == 3
    assert (replicas(world, "e"), replicas(world, "w")) == (0, 3)


@restarts
@pytest.mark.parametrize("has_disk", [False, True])
def test_a_pod_is_moved_only_to_where_a_fresh_claim_gets_a_disk(has_disk, restarts):
    disks = [s.volume(f"v{n}", "local", on=on) for n, on in enumerate("aac"[: 2 + has_disk])]
    web = b.deployment("web", replicas=2, cpu=1, volumes=s.ephemeral("local"))
    web["kind"] = "StatefulSet"
    nodes = [b.node("a"), k.at("5s", b.node("b")), k.at("5s", b.node("c"))]
    world = World(LOCAL, disks, web, k.at("1m", d.job("move", "web-0")), nodes=nodes, until="61s")
    if restarts:
        world.restart()
    assert world.run("4m").node("web-0") == ("c" if has_disk else "a")


def test_places_follow_a_claim_that_somebody_else_has_bound_in_another_zone():
    job = queued(2, volumes=s.mounts("data"), schedulingGates=WAIT)
    world = World(SHARED, job, nodes=in_zones(a="east", b="east", c="west", d="west"), until="1m")
    assert world.holds() == ["a", "b"]
    selected = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "d"}}}
    world.change("PersistentVolumeClaim", "data", selected)
    assert world.run("2m").holds() == ["c", "d"]


HOLDERS = {
    "place": lambda **spec: queued(1, schedulingGates=WAIT, **spec),
    "Reservation": lambda **spec: [reservation("r", cpu=3, **spec)],
    "slot": lambda **spec: [p.pod_template(cpu=3, **spec), p.request("r", p.CHECK, worker=1)],
}


@pytest.mark.slow_after(5)
@restarts
@pytest.mark.parametrize("volumes", [s.mounts("data"), s.ephemeral("local")], ids=["named", "own"])
@pytest.mark.parametrize("kind", HOLDERS)
def test_a_stranger_does_not_get_the_only_disk_of_a_hold(kind, volumes, restarts):
    storage = [LOCAL, s.volume("only", "local", on="n"), s.claim("data", "local")]
    stranger = b.pod("stranger", volumes=s.mounts("theirs"), arrives_after="2m")
    held = [k.at("5s", each) for each in HOLDERS[kind](volumes=volumes)]
    world = World(storage, s.claim("theirs", "local"), held, stranger, until="1m")
    if restarts:
        world.restart()
    assert world.run("4m").holds() == ["n"]
    assert "didn't find available persistent volumes" in world.message(
        "Pod", "stranger", "PodScheduled"
    )


def test_an_owner_gets_the_disk_of_its_reservation():
    storage = [LOCAL, s.volume("only", "local", on="n")]
    spec = {"cpu": 1, "volumes": s.ephemeral("local")}
    owner = b.pod("owner", labels={"app": "web"}, arrives_after="1m", **spec)
    world = World(storage, reservation("r", **spec), owner)
    assert world.get("PersistentVolumeClaim", "owner-scratch", "spec", "volumeName") == "only"
    assert world.node("owner") == "n"


def test_a_hold_whose_disk_is_deleted_takes_another():
    disks = [s.volume(name, "local", on="n", size=f"{n}0Gi") for n, name in enumerate("xy", 1)]
    stranger = b.pod("stranger", volumes=s.ephemeral("local"), arrives_after="2m")
    world = World(
        LOCAL, disks, HOLDERS["place"](volumes=s.ephemeral("local")), stranger, until="1m"
    )
    world.delete("PersistentVolume", "x")
    assert world.run("4m").pending("stranger")
    assert world.holds() == ["n"]


@pytest.mark.parametrize(
    "storage",
    [
        [s.storage_class(provisioner=s.NO_PROVISIONER), *(s.volume(v, on="n") for v in "xy")],
        [s.storage_class(), s.csi_node("n", limit=2)],
        [s.storage_class(), s.reporting_driver(), s.capacity("n", "25Gi")],
    ],
    ids=["disks", "attach limit", "capacity"],
)
@pytest.mark.parametrize(("size", "running"), [(2, 2), (3, 0)])
def test_each_place_needs_an_ephemeral_volume_of_its_own(storage, size, running):
    world = World(storage, queued(size, volumes=s.ephemeral()))
    assert world.bound() == running
    assert bool(world.admitted()) == bool(running)


def test_a_fresh_claim_gets_the_default_class_and_its_topology():
    west = [{"matchLabelExpressions": [{"key": b.ZONE, "values": ["west"]}]}]
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    job = queued(1, volumes=s.ephemeral(of=None), schedulingGates=WAIT)
    storage_class = s.storage_class(allowedTopologies=west, annotations=default)
    assert World(storage_class, job, nodes=in_zones(a="east", b="west")).holds() == ["b"]


def members(**rest):
    return [k.member(f"m{n}", 3, volumes=s.mounts(f"d{n}"), **rest) for n in range(2)]


def test_a_group_is_not_admitted_while_one_members_disk_is_out_of_reach():
    disks = [*s.bound("d0", zone="east"), *s.bound("d1", zone="north")]
    world = World(k.queue(cpu=99), disks, members(), nodes=in_zones(a="east", b="east"))
    assert not world.admitted()
    assert not world.nodes()


@restarts
def test_each_member_of_a_group_has_its_place_by_its_own_disk(restarts):
    disks = [*s.bound("d0", on="c"), *s.bound("d1", on="a")]
    queue = [k.check(), *k.queue(cpu=99, **k.checked_by("budget"))]
    world = World(queue, disks, members(), nodes=[b.node(name) for name in "abc"], until="1m")
    if restarts:
        world.restart()
    assert world.run("2m").holds() == ["a", "c"]


@restarts
def test_a_failed_members_place_is_kept_for_a_replacement_with_another_disk(restarts):
    disks = [*s.bound("d0", on="a"), *s.bound("d1", on="b"), *s.bound("d2", on="b")]
    replacement = k.member("m2", 3, volumes=s.mounts("d2"), after="3m")
    stranger = b.pod("stranger", cpu=3, arrives_after="2m")
    nodes = [b.node("a"), b.node("b")]
    world = World(k.queue(cpu=99), disks, members(), replacement, stranger, nodes=nodes, until="1m")
    world.change("Pod", "m1", {"status": {"phase": "Failed"}})
    world.run("90s")
    if restarts:
        world.restart()
    assert (world.run("5m").node("m2"), world.node("stranger")) == ("b", None)


def test_a_group_that_preempts_frees_the_nodes_of_its_members_disks():
    disks = [*s.bound("d0", on="c"), *s.bound("d1", on="a")]
    queue = k.queue(cpu=99, preemption={"withinClusterQueue": "LowerPriority"})
    low = [k.job(name, 3, nodeSelector={b.HOSTNAME: name}) for name in "abc"]
    high = members(priorityClassName="high", after="1m")
    nodes = [b.node(name) for name in "abc"]
    world = World(queue, g.priority_class("high", 9), disks, low, high, nodes=nodes)
    assert (world.node("m0"), world.node("m1"), world.nodes("app=b")) == ("c", "a", ["b"])


def test_an_attachment_of_the_pods_own_volume_counts_once():
    storage = [s.csi_node("n", limit=1), *s.bound("data"), s.attachment("data", "n")]
    assert World(storage, b.pod("p", volumes=s.mounts("data"))).node("p") == "n"


def test_a_pod_waits_until_a_volume_is_detached():
    attachment = k.until("2m", s.attachment("old", "n"))
    storage = [s.csi_node("n", limit=1), *s.bound("old"), *s.bound("data"), attachment]
    world = World(storage, b.pod("p", volumes=s.mounts("data")), until="1m")
    assert world.pending("p")
    assert world.run("3m").node("p") == "n"


@pytest.mark.parametrize(("mounted", "victims"), [(["old"], ["low"]), ([], [])])
def test_a_victim_is_evicted_only_if_the_attachment_will_go_with_it(mounted, victims):
    attachment = k.until("3m", s.attachment("old", "n")) if mounted else s.attachment("old", "n")
    storage = [s.csi_node("n", limit=1), *s.bound("old"), *s.bound("data"), attachment]
    low = b.pod("low", cpu=100, on="n", volumes=s.mounts(*mounted))
    high = b.pod("high", cpu=1, priorityClassName="high", volumes=s.mounts("data"))
    world = World(storage, g.priority_class("high", 9), low, high)
    assert g.victims(world) == victims
    assert world.pending("high") == (not victims)


def busy_pool(**labels):
    return [p.group(replicas=1), p.member("a", labels=labels), b.pod("busy", cpu=4, on="a")]


@pytest.mark.slow_after(5)
@pytest.mark.parametrize("key", [b.HOSTNAME, "topology.topolvm.io/node"])
@pytest.mark.parametrize(("size", "new_nodes"), [("40Gi", 1), ("60Gi", 2), ("200Gi", 0)])
def test_new_nodes_have_as_much_storage_as_their_model(key, size, new_nodes):
    storage = [s.storage_class(), s.reporting_driver(), s.capacity("a", "100Gi", key)]
    storage.append(s.csi_node("a", keys=[key]))
    pods = [b.pod(f"p{n}", cpu=1, volumes=s.ephemeral(size=size)) for n in range(2)]
    world = World(busy_pool(**{key: "a"}), storage, pods, nodes=[], until="8m")
    assert replicas(world) == 1 + new_nodes
    assert world.bound() == (3 if new_nodes else 1)


def test_a_new_node_keeps_its_pod_while_its_driver_has_yet_to_report(monkeypatch):
    monkeypatch.setattr("moorage.simulation.actors.machines.install_drivers", lambda *_, like: None)
    storage = [s.storage_class(), s.reporting_driver(), s.capacity("a", "100Gi")]
    pod = b.pod("p", cpu=3, volumes=s.ephemeral())
    world = World(busy_pool(), storage, pod, nodes=[], until="8m")
    assert (replicas(world), world.node("p")) == (2, None)


def test_new_nodes_have_their_models_attach_limit():
    pods = [b.pod(f"p{n}", cpu=1, volumes=s.ephemeral()) for n in range(4)]
    world = World(busy_pool(), s.storage_class(), s.csi_node("a", limit=2), pods, nodes=[])
    assert (replicas(world), world.bound()) == (3, 5)
    assert len(world.events("ScaledUpGroup")) == 1


def test_no_node_is_bought_for_a_volume_that_a_label_ties_to_an_old_one():
    key, (claim, volume) = "topology.topolvm.io/node", s.bound("data", on="a")
    [term] = volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"]
    term["matchExpressions"][0]["key"] = key
    pod = b.pod("p", cpu=1, volumes=s.mounts("data"))
    assert replicas(World(busy_pool(**{key: "a"}), claim, volume, pod, nodes=[])) == 1


def test_an_empty_node_stays_for_as_long_as_its_local_volume_is_bound():
    nodes = [p.member("a", zone="east"), p.member("b", zone="west")]
    storage = [*s.bound("local", on="a"), *s.bound("zonal", zone="west")]
    world = World(p.group(replicas=2), storage, nodes=nodes, until="1h")
    assert (world.exists("Node", "a"), world.exists("Node", "b")) == (True, False)
    world.delete("PersistentVolumeClaim", "local")
    assert not world.run("2h").exists("Node", "a")


def test_in_hindsight_a_bound_pod_is_judged_by_the_claim_that_it_got():
    pod = b.pod("p", volumes=s.ephemeral("local"))
    engine = World(LOCAL, s.volume("only", "local", on="n"), pod).simulation.engine
    [placed] = engine.core.ledger.pods.values()
    pending = replace(placed.pod, spec=replace(placed.pod.spec, node_name=""))
    assert engine.explain(pending).node == "n"
