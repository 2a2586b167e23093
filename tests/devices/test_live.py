"""Claims against the real API server and claim controller, with moorage under its shipped role."""

import re

import pytest

from moorage.sandbox import nvidia
from moorage.sandbox.admin import Refused
from tests.live.helpers import ALONE, scheduled
from tests.live.mock import cut
from tests.live.proxy import Proxy
from tests.simulation.test_resource_claims import REFUSED_STATUSES
from tests.support import builders as b
from tests.support import devices as d
from tests.support import gangs as g
from tests.support.auditor import audit
from tests.support.cluster import wait_until
from tests.support.devices.audit import leaks

FLAGS = (*ALONE, "--scheduler-name=default-scheduler")
AMPERE = "device.attributes['gpu.nvidia.com'].architecture == 'Ampere'"


def equip(cluster, **gpus):
    cluster.start_controllers()
    cluster.create(*nvidia.device_classes())
    for name, count in gpus.items():
        cluster.create(b.node(name), *nvidia.slices_of(name, count))
    for count in (1, 2):
        request = d.request(count, of=nvidia.DRIVER, where=AMPERE)
        cluster.create(d.claim_template(f"gpus-{count}", request))


def findings(cluster):
    kinds = ("Node", "Pod", "DeviceClass", "ResourceSlice", "ResourceClaim")
    objects = [each | {"kind": kind} for kind in kinds for each in cluster.list(kind)]
    objects += cluster.list(f"{g.API_VERSIONS['plugins']}/PodGroup")
    return [*audit(objects), *leaks(objects)]


def gang(name, size):
    shape = g.joining(name) | d.from_template("gpus-2")
    return [g.group(name, size), *(b.pod(f"{name}-{n}", **shape) for n in range(size))]


def test_a_gang_gets_all_its_devices_or_none_and_a_shared_claim_is_freed_by_its_last_pod(cluster):
    equip(cluster, a=2, b=3)
    cluster.create(d.claim("common", d.request(of=nvidia.DRIVER)), *gang("wide", 3))
    cluster.run_moorage(*FLAGS)
    wait_until(lambda: "cannot allocate all claims" in scheduled(cluster, "wide-0")["message"])
    assert not d.in_use(cluster.list("ResourceClaim"))

    cluster.create(*gang("pair", 2))
    wait_until(lambda: len(cluster.placements()) == 2)
    cluster.create(*(b.pod(name, **d.sharing("common")) for name in ("first", "second")))
    wait_until(lambda: len(cluster.placements()) == 4)
    assert cluster.placements()["first"] == cluster.placements()["second"] == "b"
    assert len(d.in_use(cluster.list("ResourceClaim"))) == 5 and not findings(cluster)

    cluster.create(b.pod("late", **d.from_template("gpus-1")))
    wait_until(lambda: "cannot allocate all claims" in scheduled(cluster, "late")["message"])
    cluster.delete("Pod", "first")
    wait_until(lambda: len(cluster.get("ResourceClaim", "common")["status"]["reservedFor"]) == 1)
    assert "late" not in cluster.placements()
    cluster.delete("Pod", "second")
    wait_until(lambda: cluster.placements()["late"] == "b")
    wait_until(lambda: not cluster.get("ResourceClaim", "common")["metadata"].get("finalizers"))
    assert not findings(cluster)


def test_a_kill_between_allocating_and_binding_gives_no_device_twice_and_leaks_none(cluster):
    equip(cluster, a=3, b=2)
    pinned = {"nodeSelector": {"keep": "yes"}, **d.from_template("gpus-1")}
    cluster.patch("Node", "a", {"metadata": {"labels": {"keep": "yes"}}})
    cluster.create(*gang("pair", 2), b.pod("stranded", **pinned))

    with Proxy(cluster.plane, "moorage").running() as proxy:

        async def lose_bindings(request):
            return await (cut if request.path.endswith("/binding") else proxy.forward)(request)

        proxy.meddle = lose_bindings
        command = "-m", "moorage", "run", "--kubeconfig", proxy.kubeconfig, *FLAGS
        doomed = cluster.start("moorage", *command)
        wait_until(lambda: len(d.in_use(cluster.list("ResourceClaim"))) == 5)
        wait_until(lambda: proxy.count("POST", "/binding"))
        doomed.kill()
    assert not cluster.placements()

    # One pod can now go nowhere, and a rival can start only on the device that it was given.
    cluster.patch("Node", "a", {"metadata": {"labels": {"keep": None}}})
    cluster.create(b.pod("rival", **d.from_template("gpus-1")))
    cluster.run_moorage(*FLAGS)

    wait_until(lambda: cluster.placements().keys() == {"pair-0", "pair-1", "rival"})
    assert len(set(d.in_use(cluster.list("ResourceClaim")))) == 5
    assert not findings(cluster)


def test_the_real_server_refuses_what_the_simulated_one_does(cluster):
    cluster.create(d.allocated(d.claim("c"), "a", "gpu-0", to={"p": "1"}))

    for status, complaint in REFUSED_STATUSES:
        with pytest.raises(Refused) as refused:
            cluster.patch("ResourceClaim", "c", {"status": status}, "status")
        assert refused.value.code == 422 and re.search(complaint, str(refused.value))
