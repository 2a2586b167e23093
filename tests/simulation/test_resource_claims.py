"""The simulated claim controller and API server, with claims that arrive allocated."""

import re

import pytest

from moorage.kube.device_claims import ResourceClaim
from moorage.kube.errors import InputError
from moorage.kube.writes import Patch, Result
from moorage.simulation.connection import Connection
from moorage.simulation.server import ApiServer
from tests.support import builders as b
from tests.support import devices as d
from tests.support.acceptance import play

GATED = {"schedulingGates": [{"name": "example.com/wait"}]}


def annotated(manifest, **annotations):
    given = {f"moorage.dev/{key.replace('_', '-')}": each for key, each in annotations.items()}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": given}}


def test_a_gated_pod_gets_its_claim_once_the_template_is_there():
    template = d.claim_template("one", d.request(count=None))
    template["spec"]["metadata"] = {"labels": {"a": "b"}, "annotations": {"c": "d"}}
    objects = [
        b.pod("p", **d.from_template("one"), **GATED),
        annotated(template, arrives_after="1m"),
    ]

    assert not play(objects, "30s").items("ResourceClaim")
    state = play(objects, "2m")
    (claim,) = state.items("ResourceClaim", "a=b")
    meta = claim["metadata"]
    assert meta["name"][:-5] == "p-gpu-"
    assert meta["annotations"] == {"c": "d", "resource.kubernetes.io/pod-claim-name": "gpu"}
    assert meta["ownerReferences"][0]["uid"] == state.get("Pod", "p", "metadata", "uid")
    assert claim["spec"]["devices"]["requests"] == [d.request(1, allocationMode="ExactCount")]
    assert state.get("Pod", "p", "status", "resourceClaimStatuses") == [
        {"name": "gpu", "resourceClaimName": meta["name"]}
    ]


def test_a_generated_claim_goes_with_its_pod_and_outlasts_its_updates():
    gone = annotated(b.pod("gone", **d.from_template("one"), **GATED), deleted_after="1m")
    done = b.pod("done", on="a", runs_for="1m", **d.from_template("one"))
    kept = b.pod("kept", **d.from_template("one"), **GATED)
    update = annotated(kept | {"status": {"phase": "Pending"}}, arrives_after="1m")
    objects = [b.node("a"), d.claim_template("one"), gone, done, kept, update]

    before, after = (play(objects, each).items("ResourceClaim") for each in ("30s", "2m"))

    assert len(before) == 3 and after == before[2:]


def test_a_shared_claim_is_freed_when_its_last_pod_is_done():
    objects = [
        b.node("a"),
        d.allocated(d.claim("c"), "a", "gpu-0", to={"first": "1", "unlisted": "2"}),
        d.allocated(d.claim("idle"), "a", "gpu-1"),
        b.pod("first", on="a", runs_for="1m", **d.sharing("c")),
        b.pod("second", on="a", runs_for="2m", **d.sharing("c")),
    ]

    def consumers(until):
        listed = play(objects, until).get("ResourceClaim", "c", "status", "reservedFor")
        return [each["name"] for each in listed]

    assert consumers("30s") == ["first", "second"]
    assert consumers("90s") == ["second"]
    state = play(objects, "3m")
    assert d.in_use(state.items("ResourceClaim")) == [("a", "gpu-1")]
    assert not state.get("ResourceClaim", "c", "metadata", "finalizers")


def test_a_driver_reports_binding_conditions_after_the_attach_time():
    claim = d.allocated(d.claim("c"), "a", "gpu-0")
    d.results_of(claim)[0]["bindingConditions"] = ["Attached"]
    objects = [annotated(d.resource_slice("a", 1), attach_time="1m"), claim]

    assert not play(objects, "50s").get("ResourceClaim", "c", "status", "devices")
    (report,) = play(objects, "1m").get("ResourceClaim", "c", "status", "devices")
    assert [(each["type"], each["status"]) for each in report["conditions"]] == [
        ("Attached", "True")
    ]
    with pytest.raises(InputError, match="attach-time"):
        play([annotated(objects[0], attach_time="soon")])


def test_objects_of_v1beta1_are_converted_and_older_ones_refused():
    old = {"apiVersion": "resource.k8s.io/v1beta1"}
    claim = d.claim("c", {"name": "gpu", "deviceClassName": "gpu", "count": 2}) | old
    devices = [{"name": "gpu-0", "basic": {"attributes": {"id": {"int": 1}}}}]

    state = play([claim, d.resource_slice("a", devices) | old], "1s")

    requests = state.get("ResourceClaim", "c", "spec", "devices", "requests")
    assert requests == [d.request(2, allocationMode="ExactCount")]
    assert state.items("ResourceSlice")[0]["spec"]["devices"] == [d.device("gpu-0", {"id": 1})]
    with pytest.raises(InputError, match="apiVersion: no cluster"):
        play([claim | {"apiVersion": "resource.k8s.io/v1alpha2"}])


def status_of(device, **pods):
    return d.allocated(d.claim("c"), "a", device, to=pods)["status"]


REFUSED_STATUSES = [
    (status_of("gpu-1"), "immutable"),
    ({"allocation": None}, "may not be specified"),
    (status_of("gpu-0", p="1", q="1"), "[Dd]uplicate"),
    (status_of("gpu-0", **{f"p{each}": str(each) for each in range(257)}), "at most 256"),
]
"""Each is a write to the status of a claim that has `gpu-0` for the pod `p`."""


@pytest.mark.parametrize(("status", "complaint"), REFUSED_STATUSES)
def test_the_server_refuses_a_status_that_a_cluster_would(status, complaint):
    server = ApiServer(0)
    claim = server.create(d.allocated(d.claim("c"), "a", "gpu-0", to={"p": "1"}))

    outcome = Connection(server).carry_out(Patch(claim.ref, {"status": status}, "status"))

    assert outcome.result is Result.REFUSED
    assert re.search(complaint, outcome.message)
    assert server[ResourceClaim].get("c", "default") is claim
