"""Nodes with holds or gangs carry the annotation that their autoscaler honours."""

import pytest

from moorage.engine import Engine, Settings
from moorage.kube.decode import from_dict
from moorage.kube.node import Node
from moorage.kube.writes import Patch
from tests.clouds.objects import GUARD, KEEP, gang, machine, node_pool
from tests.provisioning import objects as p
from tests.provisioning.world import World, at
from tests.support import builders as b
from tests.support import gangs as g
from tests.support import kueue as k
from tests.support.bookings import booking, under_maintenance
from tests.support.reservations import reservation

DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
GUARDED = {KEEP: "true", GUARD: KEEP}
THEIRS = machine("a", ours=False)


def notes(state, name="a"):
    return state.get("Node", name, "metadata", "annotations") or {}


@pytest.mark.parametrize(
    "work",
    [
        gang(cpu=1, runs_for="3m"),
        (p.pod_template(cpu=1), p.timed(p.request(class_name=p.CHECK, worker=1), deleted="3m")),
        (k.flavor(), *k.queue(cpu=4), k.job("j", runs_for="3m")),
        (booking("later", 3, ttl="1m"),),
    ],
    ids=["gang", "slot", "place", "booking"],
)
def test_a_guard_lasts_as_long_as_its_cause_and_outlives_a_restart(work):
    world = World(*THEIRS, *work)
    assert notes(world.at("1m")) == GUARDED
    version = world.server[Node].get("a").view.metadata.resource_version

    world.restart()

    assert world.at("2m").get("Node", "a", "metadata", "resourceVersion") == version
    assert notes(world.at("5m")) == {}


def test_a_plain_pod_and_a_maintenance_window_need_no_guard():
    state = at("1m", THEIRS[0], under_maintenance(THEIRS[1], 60), b.pod("x", on="a"))

    assert KEEP not in notes(state)


@pytest.mark.parametrize("value", ["true", "false"])
def test_an_annotation_that_someone_else_set_is_never_touched(value):
    world = World(*machine("a", ours=False, annotations={KEEP: value}), reservation("r", ttl="2m"))

    assert notes(world.at("1m")) == notes(world.at("5m")) == {KEEP: value}


def test_a_forged_record_removes_no_other_annotation():
    forged = {GUARD: "example.com/precious", "example.com/precious": "true"}

    assert notes(at("1m", b.node("a", annotations=forged))) == {"example.com/precious": "true"}


@pytest.mark.parametrize("is_on", [True, False])
def test_cluster_autoscaler_is_told_only_on_request_and_only_of_nodes_in_no_group(is_on):
    nodes = b.node("a"), p.group(replicas=1), p.member("grouped"), node_pool(), *machine("ours")
    members = g.group("g", 3), *g.members("g", 3, on=["a", "grouped", "ours"])

    state = at("1m", p.settings(guardForClusterAutoscaler=is_on), *nodes, *members)

    assert notes(state) == ({DISABLED: "true", GUARD: DISABLED} if is_on else {})
    assert notes(state, "grouped") == notes(state, "ours") == {}


@pytest.mark.parametrize(("features", "patches"), [({"guards"}, 1), (set(), 0)])
def test_guards_can_be_had_without_provisioning(features, patches):
    engine = Engine(Settings(features=frozenset(features)), 0)
    engine.observe(from_dict(Node, b.node("a", annotations=GUARDED)))

    assert sum(isinstance(each, Patch) for each in engine.step()) == patches
