"""The auditor is only worth having if each of its checks can fail."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.auditor import DEVICE_ALLOCATED, audit, audit_history
from tests.support.builders import ZONE, anti_affinity, container, node, pod, taint

WEB = {"app": "web"}
SIDECAR = container("side", cpu=2, restartPolicy="Always")


def on_device(name, minor, share):
    recorded = {DEVICE_ALLOCATED: json.dumps({"gpu": [{"minor": minor}]})}
    return pod(name, on="a", gpu_share=share, annotations=recorded)


BROKEN = {
    "holds 4001 of cpu": [node("a"), pod("x", on="a", cpu=4), pod("y", on="a", cpu="1m")],
    "holds 5000 of cpu": [node("a"), pod("x", on="a", cpu=3, initContainers=[SIDECAR])],
    "holds 6000 of cpu": [node("a"), pod("x", on="a", initContainers=[SIDECAR, container(cpu=4)])],
    "holds 4100 of cpu": [node("a"), pod("x", on="a", cpu=4, overhead={"cpu": "100m"})],
    "holds 2 of pods": [node("a", pods=1), pod("x", on="a"), pod("y", on="a")],
    "holds 1 of nvidia.com/gpu": [node("a"), pod("x", on="a", gpus=1)],
    "is 120% used": [node("a", shared_gpus=2), on_device("x", 0, 60), on_device("y", 0, 60)],
    "records [2]": [node("a", shared_gpus=2), on_device("x", 2, 60)],
    "records []": [node("a", shared_gpus=2), pod("x", on="a", gpu_share=60)],
    "2 are in use": [node("a", shared_gpus=1), on_device("x", 0, 1), pod("y", on="a", gpus=1)],
    "host port": [node("a"), pod("x", on="a", host_port=80), pod("y", on="a", host_port=80)],
    "does not select": [node("a"), pod("x", on="a", nodeSelector={"disk": "ssd"})],
    "does not tolerate": [node("a", taints=[taint("spot")]), pod("x", on="a")],
    "cordoned": [node("a", unschedulable=True), pod("x", on="a")],
    "scheduling gate": [node("a"), pod("x", on="a", schedulingGates=[{"name": "wait"}])],
    "repels default/y": [
        node("a", zone="1"),
        node("b", zone="1"),
        pod("x", on="a", affinity=anti_affinity(WEB, ZONE)),
        pod("y", on="b", labels=WEB),
    ],
}


@pytest.mark.parametrize("finding", BROKEN)
def test_each_broken_promise_is_found(finding):
    [found] = audit(BROKEN[finding])
    assert finding in found


@pytest.mark.parametrize("finding", BROKEN)
def test_what_others_bound_is_not_held_against_moorage(finding):
    assert audit(BROKEN[finding], foreign=["default/x", "default/y"]) == []


def test_a_cluster_that_is_exactly_full_is_in_order():
    objects = [
        node("a", shared_gpus=2),
        pod("x", on="a", cpu=4, gpus=1, host_port=80, labels=WEB, affinity=anti_affinity(WEB)),
        on_device("y", 1, 40),
        on_device("z", 1, 60),
        pod("done", on="a", cpu=4, status={"phase": "Succeeded"}),
        pod("pending", cpu=4),
    ]
    assert audit(objects) == []


@pytest.mark.parametrize(("second_starts", "findings"), [("00:59", 1), ("01:00", 0)])
def test_history_shows_an_overlap_that_the_final_state_hides(second_starts, findings):
    def ran(name, start):
        status = {"phase": "Succeeded", "startTime": f"2030-01-01T00:{start}Z"}
        return pod(name, on="a", cpu=3, runs_for="1m", status=status)

    objects = [node("a"), ran("first", "00:00"), ran("second", second_starts)]

    assert audit(objects) == []
    assert len(audit_history(objects)) == findings


def test_the_auditor_shares_no_code_with_moorage():
    script = "import sys, tests.support.auditor; sys.exit('moorage' in sys.modules)"
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode
        == 0
    )
