"""A pod stays if its replacement would not take the place, and a spoiled place is made good."""

import pytest

from tests.descheduling import helpers as h
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import kueue as k

POLICY = h.policy({h.TAINTS: {}})


def queued_and_tainted(*others, until="5m"):
    web = b.deployment("web", cpu=2, labels={"app": "web", f"{k.K}queue-name": "team"})
    nodes = [b.node("a", labels={"pool": "x"}), k.at("1m", h.tainted("a", labels={"pool": "x"}))]
    return World(k.queue(cpu=2), web, POLICY, *others, nodes=nodes, until=until)


def test_a_pod_whose_template_names_its_node_is_not_evicted_again_and_again():
    state = h.play(h.tainted("a"), b.node("b"), b.deployment("web", cpu=1, on="a"), POLICY)
    assert h.evicted(state) == []


@pytest.mark.parametrize(
    ("others", "node"),
    [
        ([], "b"),
        ([k.job("waits", 2, after="40s")], "a"),
        ([k.job("never-fits", 3, after="40s")], "b"),
        ([k.at("40s", k.queue(cpu=1)[0])], "a"),
        ([k.at("40s", k.queue(cpu=2, stopPolicy="Hold")[0])], "a"),
    ],
)
def test_a_queued_pod_moves_only_if_its_replacement_would_get_its_quota(others, node):
    assert queued_and_tainted(k.at("30s", b.node("b")), others).nodes("app=web") == [node]


def test_a_pod_whose_flavor_was_never_written_into_it_moves_within_that_flavor():
    world = queued_and_tainted(
        k.at("10s", k.flavor(nodeLabels={"pool": "x"})),
        k.at("30s", b.node("roomy", cpu=64)),
    )
    assert (h.evicted(world), world.nodes("app=web")) == ([], ["a"])


def test_a_reservation_template_with_a_name_that_is_no_text_fails_only_its_job():
    options = {"template": {"metadata": {"name": ["a"]}}}
    job = h.job("m", "web-0", reservationOptions=options)
    state = h.play(b.node("a"), b.node("b"), *h.pods("web", "aa"), job)
    assert state.get(h.JOB, "m", "status", "reason") == "InvalidSpec"


@pytest.mark.parametrize(
    "loss",
    [
        [k.until("10s", b.node("b", cpu=8))],
        [b.node("b", cpu=8), k.at("10s", b.node("b", cpu=8, unschedulable=True))],
        [b.node("b", cpu=8), b.pod("foreign", cpu=8, on="b", arrives_after="10s")],
    ],
)
def test_a_place_that_is_spoiled_after_the_eviction_moves(loss):
    old = h.pod("db-0", "a", kind="StatefulSet", terminationGracePeriodSeconds=60)
    rival = b.pod("rival", cpu=4, arrives_after="20s")
    state = h.play(h.tainted("a"), *loss, b.node("c"), old, rival, POLICY, until="5m")
    assert (state.node("db-0"), h.evicted(state), h.held(state)) == ("c", ["db-0"], [])


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1)])
@pytest.mark.parametrize("kind", ["RayCluster", "StatefulSet"])
def test_unlike_pods_of_one_controller_each_take_their_own_place(kind, sizes):
    # The first to go is the last to be replaced, if its replacement has to wait for it.
    ray = [
        h.pod(
            f"ray-{index}", "a", kind=kind, cpu=cpu, terminationGracePeriodSeconds=20 - 10 * index
        )
        for index, cpu in enumerate(sizes)
    ]
    nodes = [b.node("a"), b.node("b", cpu=3), b.node("c", cpu=1)]

    state = h.play(h.policy({"Defragment": {}}), *nodes, *ray, b.pod("big", cpu=4))

    assert (state.node("big"), state.nodes("app=ray")) == ("a", ["b", "c"])
