"""Reservations under `moorage run`, against a real API server with either set of CRDs."""

from datetime import UTC, datetime, timedelta

from tests.live.helpers import ALONE, events, pod, scheduled
from tests.live.mock import failure
from tests.live.proxy import Proxy
from tests.support.auditor import audit
from tests.support.bookings import STARTS_AT
from tests.support.builders import node
from tests.support.cluster import CRD, wait_until
from tests.support.reservations import K, joined, reservation

R = f"{K}v1alpha1/Reservation"
WEB = {"app": "web"}


def ours(name, **rest):
    return reservation(name, schedulerName="moorage", **rest)


def status(cluster, name):
    return cluster.get(R, name).get("status", {})


def wait_for_phase(cluster, name, phase):
    wait_until(lambda: status(cluster, name)["phase"] == phase)


def members(cluster, name):
    return [each["name"] for each in status(cluster, name).get("currentOwners", ())]


def test_the_lifecycle(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    cluster.create(node("a"), node("b", cpu=1), ours("pool", cpu=3), ours("huge", cpu=9))
    cluster.create(reservation("theirs", cpu=1, app="db"), ours("bad", cpu="lots"))
    cluster.create(ours("ticket", cpu=1, app="job", once=True, on="b"), pod("stranger", cpu=2))
    cluster.run_moorage(*ALONE)

    wait_for_phase(cluster, "pool", "Available")
    wait_for_phase(cluster, "ticket", "Available")
    assert status(cluster, "pool")["allocatable"] == {"cpu": "3"}
    wait_until(lambda: "Insufficient cpu" in scheduled(cluster, "stranger")["message"])
    wait_until(lambda: "Insufficient cpu" in status(cluster, "huge")["conditions"][0]["message"])
    wait_until(lambda: "not a quantity" in status(cluster, "bad")["conditions"][0]["message"])
    wait_until(lambda: [each["reason"] for each in events(cluster, "pool")] == ["Scheduled"])
    version = cluster.get(CRD, "reservations.scheduling.koordinator.sh")["spec"]["versions"][0]
    columns = {each["name"] for each in version["additionalPrinterColumns"]}
    assert columns >= {"Phase", "Node", "TTL", "Age"}

    cluster.create(pod("owner", cpu=2, labels=WEB), pod("job", cpu=1, labels={"app": "job"}))
    wait_for_phase(cluster, "ticket", "Succeeded")
    wait_until(lambda: members(cluster, "pool") == ["owner"])
    assert joined(cluster.get("Pod", "owner"), "uid") == cluster.get(R, "pool")["metadata"]["uid"]
    cluster.delete("Pod", "owner")
    wait_until(lambda: not members(cluster, "pool"))
    assert "allocated" not in status(cluster, "pool")
    assert "stranger" not in cluster.placements()

    cluster.patch(R, "pool", {"spec": {"ttl": "1s"}})
    wait_for_phase(cluster, "pool", "Failed")
    wait_until(lambda: cluster.placements()["stranger"] == "a")

    adopter = ours(
        "wrap",
        cpu=3,
        owners=[{"labelSelector": {}}],
        on="a",
        preAllocation=True,
        allocatePolicy="Restricted",
    )
    cluster.create(adopter)
    wait_until(lambda: members(cluster, "wrap") == ["stranger"])
    assert joined(cluster.get("Pod", "stranger")) == "wrap"
    cluster.delete("Node", "a")
    wait_for_phase(cluster, "wrap", "Failed")
    assert "conditions" not in status(cluster, "theirs")


def test_a_failed_bind_gives_its_share_back(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    cluster.create(node("a"), ours("ticket", cpu=4, once=True), pod("doomed", cpu=3, labels=WEB))

    async def refuse_the_doomed(request):
        if request.path.endswith("/doomed/binding"):
            return await failure(403, "denied by policy")(request)
        return await proxy.forward(request)

    with Proxy(cluster.plane, "moorage").running() as proxy:
        proxy.meddle = refuse_the_doomed
        moorage = cluster.run_moorage(*ALONE, "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: "denied by policy" in scheduled(cluster, "doomed")["message"])
        cluster.create(pod("stranger", cpu=2))
        wait_until(lambda: scheduled(cluster, "stranger")["status"] == "False")
        assert (status(cluster, "ticket")["phase"], members(cluster, "ticket")) == ("Available", [])

        cluster.create(pod("second", cpu=4, labels=WEB))
        wait_for_phase(cluster, "ticket", "Succeeded")
        moorage.kill()
    assert (members(cluster, "ticket"), cluster.placements()) == (["second"], {"second": "a"})
    assert joined(cluster.get("Pod", "doomed")) is None


def test_after_kill_9_a_stranger_still_cannot_take_the_room(cluster_with_either_crds):
    cluster = cluster_with_either_crds
    cluster.create(node("a", shared_gpus=1), ours("pool", cpu=3, gpu_share=60))
    cluster.create(pod("first", cpu=1, labels=WEB))
    moorage = cluster.run_moorage(*ALONE)
    wait_until(lambda: members(cluster, "pool") == ["first"])

    moorage.kill()
    cluster.create(pod("stranger", cpu=2), pod("gpu-stranger", gpu_share=50), pod("filler", cpu=1))
    cluster.run_moorage(*ALONE)

    wait_until(
        lambda: all(scheduled(cluster, each) for each in ("stranger", "gpu-stranger", "filler"))
    )
    cluster.create(pod("second", cpu=2, gpu_share=60, labels=WEB))
    wait_until(lambda: len(members(cluster, "pool")) == 2)
    assert cluster.placements().keys() == {"first", "filler", "second"}
    kinds = {"Node": "Node", "Pod": "Pod", "Reservation": R}
    assert not audit(
        [each | {"kind": kind} for kind, of in kinds.items() for each in cluster.list(of)]
    )


def test_after_kill_9_a_booking_keeps_its_room_and_starts(cluster):
    def starting_in(seconds):
        start = datetime.now(UTC) + timedelta(seconds=seconds)
        return {STARTS_AT: start.isoformat(timespec="seconds")}

    cluster.create(node("a"), ours("later", cpu=4, annotations=starting_in(3600)))
    moorage = cluster.run_moorage(*ALONE)
    wait_until(lambda: status(cluster, "later").get("phase") == "Waiting")
    assert status(cluster, "later")["nodeName"] == "a"

    moorage.kill()
    cluster.create(pod("endless", cpu=1), pod("brief", cpu=1, activeDeadlineSeconds=600))
    cluster.run_moorage(*ALONE)
    wait_until(lambda: "booked for Reservation later" in scheduled(cluster, "endless")["message"])
    wait_until(lambda: cluster.placements().keys() == {"brief"})

    cluster.create(ours("soon", cpu=2, ttl="10m", annotations=starting_in(3)))
    wait_until(lambda: status(cluster, "soon").get("phase") == "Available")
