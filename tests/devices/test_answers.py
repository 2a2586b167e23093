"""What `explain`, the summary and the report say of claimed devices."""

import moorage
from moorage.reading import read_objects
from moorage.report.stranded import stranded
from moorage.report.usage import GPU_PERCENT, Usage
from moorage.sandbox import nvidia
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from tests.support import builders as b
from tests.support import devices as d
from tests.support.acceptance import START
from tests.support.reservations import reservation

H100 = "device.attributes[device.driver].productName.contains('H100')"
HALF = "device.attributes[device.driver].profile == '3g.20gb'"
CLUSTER = [
    *nvidia.device_classes(),
    *(b.node("a"), *nvidia.slices_of("a", 4)),
    *(b.node("mig"), *nvidia.slices_of("mig", 1, with_mig=True)),
    d.claim_template("two", d.request(2, of=nvidia.DRIVER)),
    d.claim_template("h100", d.request(of=nvidia.DRIVER, where=H100)),
    d.claim_template("half", d.request(of="mig.nvidia.com", where=HALF)),
    reservation("seat", cpu=1, **d.from_template("two")),
    b.pod("plain", gpus=1, nodeSelector={b.HOSTNAME: "a"}),
    b.pod("half", **d.from_template("half")),
]


def explained(pod):
    """The answer for a pod from a cluster's dump that the claim controller has not yet seen."""
    dump = moorage.simulate(CLUSTER, until="1m").objects
    seen = pod | {"metadata": pod["metadata"] | {"resourceVersion": "1", "uid": "1"}}
    (answer,) = moorage.explain([*dump, seen], names=["pod/p"])
    return answer["diagnosis"]


def test_explain_names_the_request_and_who_has_its_devices_and_finds_a_remedy():
    answer = explained(b.pod("p", **d.from_template("two")))

    nearest = answer["nearestNodes"][0]
    assert nearest["name"] == "a" and nearest["message"].startswith("request gpu of ")
    assert "pod default/plain" in nearest["message"] and "Reservation seat" in nearest["message"]
    assert "Add 1 node like a" in str(answer["remedies"])


def test_explain_names_the_selector_and_suggests_no_nodes_that_fail_it():
    answer = explained(b.pod("p", **d.from_template("h100")))

    assert [H100 in each["message"] for each in answer["nearestNodes"]] == [True, True]
    assert not answer["remedies"]


def test_claimed_devices_count_as_gpus_and_a_partition_as_its_part_of_one():
    waiting = b.pod("waiting", arrives_after="1s", **d.from_template("two"))
    simulation = Simulation(
        read_objects([*CLUSTER, waiting], "case"), options_from(START, "1h", "spread")
    )
    status, usage = simulation.engine.status(), Usage(simulation)
    record = status.keep_record(since=simulation.start)

    simulation.run()

    assert (usage.requested[GPU_PERCENT], usage.allocatable[GPU_PERCENT]) == (149, 500)
    status.nodes.refresh()
    loads = status.nodes.by_node
    assert (loads["a"].gpu, loads["mig"].gpu) == ((100, 200, 400), (49, 0, 100))
    assert loads["a"].model == "NVIDIA A100-SXM4-40GB"
    assert {each.name.name: (each.gpus, each.gpu_seconds) for each in record.jobs()} == {
        "plain": (1, 3600),
        "half": (0.49, 0.49 * 3600),
        "waiting": (2, 0),
    }
    assert stranded(simulation.engine).by_cause == {
        "in pieces too small": 100,
        "on nodes that such pods may not use": 51,
    }
