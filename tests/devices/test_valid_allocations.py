"""The auditor on the recorded clusters: kube-scheduler's allocations pass, and so do moorage's."""

import gzip
import json

import pytest

from tests.faults.facts import by_kind
from tests.oracle.test_device_recordings import RECORDINGS
from tests.support import manifests as m
from tests.support.acceptance import play
from tests.support.devices import results_of
from tests.support.devices.audit import Inventory, claim_names

pytestmark = pytest.mark.slow


@pytest.fixture(params=RECORDINGS, ids=lambda path: path.name.partition(".")[0])
def recording(request):
    return json.loads(gzip.decompress(request.param.read_bytes()))


def test_the_auditor_accepts_kube_schedulers_allocations(recording):
    inventory, judged = Inventory(by_kind(recording["objects"])), 0
    given = inventory.claims
    for pod, answer in recording["answers"].items():
        namespace = pod.partition("/")[0]
        fresh = {
            key: given[key] | {"status": {"allocation": allocation}}
            for name, allocation in answer.get("allocations", {}).items()
            if (key := f"{namespace}/{name}") in given and not results_of(given[key])
        }
        inventory.claims = given | fresh
        for claim in fresh.values():
            assert not list(inventory.faults_of(claim, inventory.nodes[answer["node"]])), pod
        assert not list(inventory.overuse(fresh)), pod
        judged += len(fresh)
    assert judged > 20


def test_moorages_allocations_are_valid(recording):
    """The pods take turns of one second, so that each meets the cluster as it was recorded."""
    fitting = [key for key, answer in recording["answers"].items() if answer["fits"]]
    objects = []
    for each in recording["objects"]:
        if (key := m.key_of(each)) in fitting and each["kind"] == "Pod":
            turn = {"moorage.dev/arrives-after": f"{2 * fitting.index(key)}s"}
            notes = each["metadata"].get("annotations", {}) | turn | {"moorage.dev/runs-for": "1s"}
            objects.append(each | {"metadata": each["metadata"] | {"annotations": notes}})
        elif each["kind"] != "Pod" or m.node_of(each):
            objects.append(each)

    state = play(objects, f"{2 * len(fitting)}s")

    assert not state.findings
    assert [key for key in fitting if not state.node(key)] == []
    assert sum(bool(claim_names(state.get("Pod", key))) for key in fitting) > 20
