"""Holds leave room for DaemonSets' pods, and those that can move give way to them."""

import pytest

from tests.provisioning import objects as p
from tests.scheduling.helpers import nominated, play
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.reservations import reservation

NODE = b.node("a", cpu=8)
QUEUE = [k.flavor(), *k.queue(cpu=16)]


def daemons(revision="one", cpu=1, critical=True):
    rest = {"priorityClassName": "system-node-critical"} if critical else {}
    template = b.template(labels={"app": "agent", "revision": revision}, cpu=cpu, **rest)
    spec = {"selector": {"matchLabels": {"app": "agent"}}, "template": template}
    return b.manifest("apps/v1", "DaemonSet", "agent", spec=spec)


WHOLE_NODE = {
    "place": [*QUEUE, k.job("whole", 8)],
    "Reservation": [reservation("whole", cpu=8, ttl="0s")],
    "slot": [p.pod_template("whole", cpu=8), p.request("whole", p.CHECK, whole=1)],
}


@pytest.mark.parametrize("critical", [True, False])
@pytest.mark.parametrize("kind", WHOLE_NODE)
def test_no_hold_is_made_in_the_gap_of_a_rollout(kind, critical):
    rollout = daemons(critical=critical), k.at("1m", daemons("two", critical=critical))

    state = play(NODE, *rollout, WHOLE_NODE[kind], until="5m")

    assert state.nodes("revision=two") == ["a"]
    assert state.bound("job-name=whole") == 0 and not state.events("Preempted")
    assert state.get("Reservation", "whole", "status", "phase") != "Available"
    assert state.cond("ProvisioningRequest", "whole", "Provisioned") != "True"


def test_the_room_of_a_deleted_daemon_set_is_given_out():
    state = play(NODE, k.until("1m", daemons()), WHOLE_NODE["place"], until="5m")

    assert state.nodes("job-name=whole") == ["a"]


def test_a_daemon_that_the_node_can_never_hold_bars_nobody():
    state = play(NODE, daemons(cpu=9), WHOLE_NODE["place"])

    assert state.nodes("job-name=whole") == ["a"]


def test_nobody_is_preempted_for_room_that_a_critical_daemon_comes_back_to():
    rollout = daemons(), k.at("1m", daemons("two"))
    pods = b.pod("low", cpu=4, on="a"), b.pod("urgent", cpu=8, priority=9, arrives_after="70s")

    state = play(NODE, *rollout, *pods, until="5m")

    assert state.node("low") == "a" and not nominated(state, "urgent")


def test_a_slot_moves_for_a_daemon_set_that_comes_later():
    other = k.at("10s", b.node("b", cpu=16))

    state = play(NODE, other, WHOLE_NODE["slot"], k.at("20s", daemons()), until="1m")

    assert state.nodes("app=agent") == ["a", "b"]
    assert state.cond("ProvisioningRequest", "whole", "Provisioned") == "True"
