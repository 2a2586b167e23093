"""Groups as a real Cluster API lays them out, which the simulator does not."""

import pytest

from moorage.engine import Engine, Settings
from moorage.kube.writes import Patch
from moorage.simulation.connection import Connection, Watch
from moorage.simulation.server import ApiServer
from tests.provisioning.objects import group
from tests.support.builders import manifest, node, pod

VERSION = "cluster.x-k8s.io/v1beta2"


def owned(body, kind, name):
    body["metadata"]["ownerReferences"] = [{"kind": kind, "name": name, "controller": True}]
    return body


def machine(name, provider_id="", node_name="", **metadata):
    status = {"nodeRef": {"name": node_name}}
    built = manifest(VERSION, "Machine", name, spec={"providerID": provider_id}, status=status)
    built["metadata"] |= metadata
    return owned(built, "MachineSet", "set")


def deployment(replicas):
    return group(replicas=replicas), owned(
        manifest(VERSION, "MachineSet", "set"), "MachineDeployment", "pool"
    )


def changes_in_an_hour(*objects):
    """What moorage does to Cluster API's objects when no controller answers."""
    server = ApiServer(0)
    engine = Engine(Settings(features=frozenset({"provisioning"})), 0)
    watch, connection, changes = Watch(server, engine.types), Connection(server), []
    for body in objects:
        server.create(body)
    while server.clock.now < 3600:
        engine.advance(server.clock.now)
        for seen in watch.drain()[1]:
            engine.observe(seen)
        writes = engine.step()
        for write in writes:
            if isinstance(write, Patch) and write.target.kind.group == "cluster.x-k8s.io":
                changes.append(
                    (write.target.name, write.body.get("spec", {}).get("replicas", "mark"))
                )
            if (outcome := connection.carry_out(write)) is not None:
                engine.settle(write, outcome)
        if not writes and not engine.is_busy:
            server.clock.now = engine.wake_at or 3600
    return changes


@pytest.mark.parametrize(
    "idle",
    [
        node("idle", providerID="cloud://2"),
        node(
            "idle",
            annotations={
                "cluster.x-k8s.io/machine": "m2",
                "cluster.x-k8s.io/cluster-namespace": "default",
            },
        ),
    ],
)
def test_the_machine_is_marked_first_and_replicas_fall_once_however_long_it_stays(idle):
    machines = machine("m1", "cloud://1", "busy"), machine("m2", "cloud://2", "other-name")
    busy = node("busy", providerID="cloud://1"), pod("x", on="busy")

    changes = changes_in_an_hour(*deployment(2), *machines, *busy, idle)

    assert changes == [("m2", "mark"), ("pool", 1)]


def test_another_clusters_machine_with_our_nodes_name_is_left_alone():
    theirs = machine("m1", "cloud://theirs", "idle")

    assert changes_in_an_hour(*deployment(1), theirs, node("idle", providerID="cloud://ours")) == []


def test_a_machine_that_is_being_deleted_is_skipped():
    leaving = machine("m1", "cloud://1", "idle", deletionTimestamp="1970-01-01T00:00:00Z")

    assert changes_in_an_hour(*deployment(0), leaving, node("idle", providerID="cloud://1")) == []


def test_in_a_rolling_update_replicas_stay_above_the_busy_machines():
    machines = [machine(f"m{n}", f"cloud://{n}", f"n{n}") for n in range(3)]
    nodes = [node(f"n{n}", providerID=f"cloud://{n}") for n in range(3)]

    changes = changes_in_an_hour(
        *deployment(2), *machines, *nodes, pod("x", on="n0"), pod("y", on="n1")
    )

    assert changes == [("m2", "mark")]


@pytest.mark.parametrize(("pods", "changes"), [([pod("x", on="a")], []), ([], [("pool", 0)])])
def test_a_pool_without_machines_shrinks_only_when_all_of_it_is_empty(pods, changes):
    pool = group(replicas=2, kind="MachinePool")
    pool["spec"]["providerIDList"] = ["cloud://a", "cloud://b"]
    nodes = [node(name, providerID=f"cloud://{name}") for name in "ab"]

    assert changes_in_an_hour(pool, *nodes, *pods) == changes
