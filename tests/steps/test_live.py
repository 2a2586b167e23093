"""Against a real API server: other pods bind, and the leader stays, whatever one object asks."""

from benchmarks import long_inputs
from tests.support import builders as b
from tests.support.cluster import wait_until


def says(body, type_):
    return next((c for c in body["status"]["conditions"] if c["type"] == type_), {})


def test_demanding_objects_hold_up_no_other_pod(cluster):
    cluster.create(*(b.node(f"n{n}", pods=20_000) for n in range(20)))
    moorage = cluster.run_moorage("--listen=127.0.0.1:0", "--enable=queueing,provisioning")
    given = [long_inputs.job(149_999), long_inputs.request(), long_inputs.terms(4000, 2)]
    for number, (before, culprit) in enumerate(given):
        cluster.create(*before, culprit, long_inputs.pod(name := f"other-{number}"))
        wait_until(lambda name=name: name in cluster.placements())

    wait_until(lambda: not cluster.get("Job", "wide")["spec"]["suspend"])
    [assignment] = cluster.list("Workload")[0]["status"]["admission"]["podSetAssignments"]
    [places] = assignment["topologyAssignment"]["slices"]
    assert sum(places["podCounts"]["individual"]) == 149_999
    wait_until(
        lambda: says(cluster.get("ProvisioningRequest", "wide"), "Provisioned")["status"] == "True"
    )
    why = wait_until(lambda: says(cluster.get("Pod", "wide"), "PodScheduled")["message"])
    assert "the limit is 100" in why
    assert moorage.poll() is None
