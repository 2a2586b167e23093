"""Koordinator's GPUs: its Device objects, requests in bytes, and devices that fail."""

import json

import pytest

from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.acceptance import play
from tests.support.reservations import joined, reservation

CORE, RATIO, BYTES, SHARED = (
    f"koordinator.sh/gpu{each}" for each in ("-core", "-memory-ratio", "-memory", ".shared")
)
ALLOCATED = "scheduling.koordinator.sh/device-allocated"


def node(name="a", gpus=2, memory="160Gi"):
    return b.node(name, shared_gpus=gpus, resources={BYTES: memory})


def listed(*sizes, failed=()):
    """The size of each GPU by minor, with `None` for a minor that is not there."""
    devices = [
        {
            "type": "gpu",
            "minor": minor,
            "health": minor not in failed,
            "resources": {CORE: "100", RATIO: "100", BYTES: size},
        }
        for minor, size in enumerate(sizes)
        if size
    ]
    return {"spec": {"devices": devices}}


def device(*sizes, name="a", failed=()):
    version = "scheduling.koordinator.sh/v1alpha1"
    return b.manifest(version, "Device", name, **listed(*sizes, failed=failed))


def given(state, name, kind="Pod"):
    recorded = json.loads(state.get(kind, name, "metadata", "annotations", ALLOCATED))
    return {each["minor"]: each["resources"] for each in recorded["gpu"]}


def test_a_share_is_divided_over_as_many_devices_as_gpu_shared_says():
    state = play([node(), b.pod("p", resources={CORE: 60, RATIO: 100, SHARED: 2})])
    each = {CORE: "30", RATIO: "50", BYTES: "40Gi"}
    assert given(state, "p") == {0: each, 1: each}
    assert not state.findings


@pytest.mark.parametrize(
    ("asked", "why"),
    [
        ({RATIO: 101, SHARED: 2}, "does not divide into equal parts"),
        ({RATIO: 200, SHARED: 1}, "does not divide into equal parts"),
        ({SHARED: 1}, "gpu.shared alone"),
        ({RATIO: 50, BYTES: "1Gi"}, "ask for one or the other"),
    ],
)
def test_what_koordinator_would_refuse_stays_pending_and_says_why(asked, why):
    assert why in play([node(), b.pod("p", resources=asked)]).message("Pod", "p", "PodScheduled")


@pytest.mark.parametrize("scoring", ["spread", "pack"])
def test_bytes_fill_a_device_exactly(scoring):
    pods = [b.pod(f"p{n}", resources={BYTES: "10Gi"}) for n in range(9)]
    state = play([node(gpus=1, memory="200Gi"), device("80Gi"), *pods], scoring=scoring)
    assert state.bound() == 8
    assert given(state, "p0") == {0: {CORE: "0", RATIO: "12", BYTES: "10Gi"}}


def test_a_share_in_percent_does_not_get_what_rounding_seems_to_leave():
    pods = [b.pod(f"p{n}", resources={BYTES: "10Gi"}) for n in range(7)]
    late = [b.pod(f"r{n}", resources={RATIO: n}, arrives_after=f"{20 - n}s") for n in (13, 12)]
    state = play([node(gpus=1, memory="200Gi"), device("80Gi"), *pods, *late])
    assert (state.node("r13"), state.node("r12")) == (None, "a")


def test_bytes_go_to_a_device_that_is_large_enough_whatever_its_minor():
    pod = b.pod("p", resources={BYTES: "40Gi"})
    state = play([node(memory="96Gi"), device("16Gi", None, None, "80Gi"), pod])
    assert given(state, "p") == {3: {CORE: "0", RATIO: "50", BYTES: "40Gi"}}


def test_a_node_whose_gpus_have_all_failed_gets_no_pod_until_one_recovers():
    gpus = device("80Gi", "80Gi", failed=(0, 1))
    world = World(gpus, b.pod("p", gpus=1), nodes=[node()], until="1m")
    assert world.pending("p")
    world.change("Device", "a", listed("80Gi", "80Gi", failed=(0,)))
    assert list(given(world.run("2m"), "p")) == [1]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_reservation_on_a_gpu_that_fails_takes_another(restarts):
    pods = [
        b.pod("stranger", resources={RATIO: 60}, arrives_after="2m"),
        b.pod("owner", resources={RATIO: 60}, labels={"app": "web"}, arrives_after="3m"),
    ]
    booked = reservation("r", resources={RATIO: 60})
    world = World(device("80Gi", "80Gi"), booked, pods, nodes=[node()], until="1m")
    assert list(given(world, "r", "Reservation")) == [0]
    world.change("Device", "a", listed("80Gi", "80Gi", failed=(0,)))
    if restarts:
        world.restart()
    world.run("4m")
    assert list(given(world, "r", "Reservation")) == list(given(world, "owner")) == [1]
    assert joined(world.get("Pod", "owner")) == "r"
    assert world.pending("stranger")


@pytest.mark.parametrize(("failed", "held_on"), [((0,), "a"), ((0, 1), "b")])
def test_a_place_on_a_gpu_that_fails_takes_another_there_or_elsewhere(failed, held_on):
    queue = k.queue(groups=[k.group(std=9), k.group("nvidia.com/gpu", gpu=9)])
    job = k.job("j", gpus=1, schedulingGates=[{"name": "wait"}])
    nodes = [node(), k.at("30s", node("b"))]
    world = World(k.flavor("gpu"), queue, device("80Gi", "80Gi"), job, nodes=nodes, until="1m")
    world.change("Device", "a", listed("80Gi", "80Gi", failed=failed))
    assert world.run("2m").holds() == [held_on]
    [hold] = world.simulation.engine.core.ledger.row(held_on).occupants
    assert hold.minors == ((1,) if held_on == "a" else (0,))


def test_a_pod_that_runs_on_a_failed_gpu_does_not_take_a_healthy_one():
    on_last = {ALLOCATED: json.dumps({"gpu": [{"minor": 1}]})}
    pods = [b.pod("old", gpus=1, on="a", annotations=on_last), b.pod("new", gpus=1)]
    assert list(given(play([node(), device("80Gi", "80Gi", failed=(1,)), *pods]), "new")) == [0]
