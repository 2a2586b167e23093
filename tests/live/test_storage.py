"""Shared claims and VolumeAttachments against a real API server."""

from tests.live.helpers import ALONE, pod, scheduled
from tests.support import gangs as g
from tests.support import storage as s
from tests.support.builders import node
from tests.support.cluster import wait_until


def in_default(obj):
    return obj | {"metadata": obj["metadata"] | {"namespace": "default"}}


def test_a_gang_waits_for_one_volume_in_the_zone_that_takes_it(cluster):
    cluster.start_controllers()
    cluster.create(node("a", zone="east"), node("b", zone="west"), node("c", zone="west"))
    cluster.create(s.storage_class(), in_default(s.claim(mode="ReadWriteMany")))
    cluster.create(in_default(g.group("train", 2)))
    member = {"cpu": 3, "volumes": s.mounts("data"), **g.joining("train")}
    cluster.create(pod("train-0", **member), pod("train-1", **member))
    cluster.run_moorage(*ALONE)

    def claim():
        return cluster.get("PersistentVolumeClaim", "data")["metadata"]

    selected = wait_until(lambda: claim()["annotations"]["volume.kubernetes.io/selected-node"])
    assert selected in ("b", "c")
    assert not cluster.placements()
    owner = {"namespace": "default", "name": "data", "uid": claim()["uid"]}
    cluster.create(s.volume("made", zone="west", claimRef=owner))
    wait_until(lambda: sorted(cluster.placements().values()) == ["b", "c"])


def test_a_pod_is_bound_once_a_volume_is_detached(cluster):
    [claim, volume], attachment = s.bound("data"), s.attachment("old", "a")
    cluster.create(node("a"), s.csi_node("a", limit=1), s.volume("old"), attachment)
    cluster.create(in_default(claim), volume, pod("p", volumes=s.mounts("data")))
    cluster.run_moorage(*ALONE)

    assert "exceed max volume count" in wait_until(lambda: scheduled(cluster, "p"))["message"]
    cluster.delete("VolumeAttachment", "old-on-a")
    assert wait_until(lambda: cluster.placements()["p"]) == "a"


def test_a_role_that_may_not_read_attachments_or_devices_still_binds(cluster):
    role = "rbac.authorization.k8s.io/v1/ClusterRole"
    rules, newer = cluster.get(role, "moorage")["rules"], {"volumeattachments", "devices"}
    assert newer <= {resource for each in rules for resource in each["resources"]}
    older = [each | {"resources": sorted(set(each["resources"]) - newer)} for each in rules]
    cluster.patch(role, "moorage", {"rules": [each for each in older if each["resources"]]})
    try:
        cluster.create(node("a"), pod("p"))
        moorage = cluster.run_moorage(*ALONE)
        assert wait_until(lambda: cluster.placements()["p"]) == "a"
        assert "volumeattachments" in moorage.log
    finally:
        cluster.patch(role, "moorage", {"rules": rules})
