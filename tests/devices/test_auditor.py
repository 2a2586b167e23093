"""The auditor finds each kind of wrong allocation."""

import copy

import pytest

from tests.support import builders as b
from tests.support import devices as d
from tests.support.auditor import audit
from tests.support.devices.audit import leaks

CELL = [{"counterSet": "card", "counters": {"cell": {"value": "1"}}}]
DEVICES = [
    d.device("gpu-0", {"big": True, "bus": 0}, consumesCounters=CELL),
    d.device("gpu-1", {"big": True, "bus": 0}),
    d.device("small", {"big": False, "bus": 0}),
    d.device("far", {"big": True, "bus": 1}),
    d.device("sick", {"big": True, "bus": 0}, taints=[b.taint("ecc")]),
    d.device("part", {"big": True, "bus": 0}, consumesCounters=CELL),
    d.device("slow", {"big": True, "bus": 0}, bindingConditions=["Attached"]),
    d.device(
        "link",
        {"big": True, "bus": 0},
        allowMultipleAllocations=True,
        capacity={"speed": {"value": "10"}},
    ),
]


def cluster(*devices, on="a", to="1"):
    request = d.request(2, where=f"device.attributes['{d.DRIVER}'].big")
    claim = d.claim("c", request, constraints=[{"matchAttribute": f"{d.DRIVER}/bus"}])
    pod = b.pod("p", on=on, **d.sharing("c"))
    pod["metadata"]["uid"] = "1"
    counters = [{"name": "card", "counters": {"cell": {"value": "1"}}}]
    pool = d.resource_slice("a", copy.deepcopy(DEVICES), sharedCounters=counters)
    nodes = [b.node("a"), b.node("b")]
    return [*nodes, d.device_class(), pool, pod, d.allocated(claim, "a", *devices, to={"p": to})]


def test_a_valid_allocation_passes():
    objects = cluster("gpu-0", "gpu-1")

    assert not audit(objects) and not list(leaks(objects))


@pytest.mark.parametrize(
    ("objects", "finding"),
    [
        (cluster("gpu-0"), "it has 1 devices"),
        (cluster("gpu-0", "gpu-0"), "counts twice"),
        (cluster("gpu-0", "gpu-9"), "no slice lists"),
        (cluster("gpu-0", "small"), "small does not match"),
        (cluster("gpu-0", "far"), "constraint"),
        (cluster("gpu-0", "sick"), "taint"),
        (cluster("gpu-0", "part"), "overdrawn"),
        (cluster("gpu-0", "slow"), "not copied"),
        (cluster("gpu-0", "link"), "the share of link"),
        (cluster("gpu-0", "gpu-1", on="b"), "does not reach b"),
        (cluster("gpu-0", "gpu-1", to="2"), "not reserved for it"),
        (cluster("gpu-0", "gpu-1")[:-1], "is not allocated"),
        ([*cluster("gpu-0", "gpu-1"), d.allocated(d.claim("x"), "a", "gpu-1")], "is given to"),
    ],
)
def test_a_wrong_allocation_is_found(objects, finding):
    assert finding in "\n".join(audit(objects))


def test_devices_that_no_running_pod_has_are_a_leak():
    assert "does not run" in next(leaks(cluster("gpu-0", on=None)))
    assert "for nobody" in next(leaks([d.allocated(d.claim("x"), "a", "gpu-1")]))
