"""Annotations that hold JSON are written by others too, so they may hold anything."""

import pytest

from moorage.kube.migration import MOVE
from tests.descheduling.helpers import TAINTS, evicted, node_metric, play, pod, policy, tainted
from tests.support.builders import node
from tests.support.reservations import reservation

UNREADABLE = pytest.mark.parametrize(
    "text",
    ["", "{", "[1]", '{"x":' * 5000 + "1" + "}" * 5000],
    ids=["empty", "cut", "list", "deep"],
)


@UNREADABLE
def test_an_unreadable_record_of_a_move_does_not_stop_descheduling(text):
    stray = reservation("stray", cpu=1)
    stray["metadata"]["annotations"] = {MOVE: text}

    state = play(policy({TAINTS: {}}), tainted("a"), node("b"), pod("web-0", "a"), stray)

    assert evicted(state) == ["web-0"]


@UNREADABLE
def test_an_unreadable_raw_allocatable_leaves_the_nodes_own(text):
    args = {
        "lowThresholds": {"cpu": 25},
        "highThresholds": {"cpu": 70},
        "anomalyCondition": {"consecutiveAbnormalities": 1},
    }
    hot = node("a", cpu=10, annotations={"node.koordinator.sh/raw-allocatable": text})
    metrics = node_metric("a", 5, {"web-0": 3}), node_metric("b", 0)

    state = play(policy({"LowNodeLoad": args}), hot, node("b", cpu=20), pod("web-0", "a"), *metrics)

    assert evicted(state) == ["web-0"]
