"""Changes that outdate a cache, and that a short run of generated histories seldom meets."""

import moorage
from tests.support.builders import anti_affinity, manifest, namespace, node, pod, template
from tests.support.manifests import REQUIRED

WEB = {"app": "web"}


def later(obj):
    annotations = {"moorage.dev/arrives-after": "10s"}
    return obj | {"metadata": obj["metadata"] | {"annotations": annotations}}


def test_relabelling_a_namespace_frees_a_pod_that_avoided_its_pods():
    avoiding = anti_affinity(WEB)
    avoiding["podAntiAffinity"][REQUIRED][0]["namespaceSelector"] = {"matchLabels": {"team": "red"}}
    theirs = namespace("shop", {"team": "red"}), pod("web", namespace="shop", labels=WEB, on="a")
    objects = [node("a"), *theirs, pod("shy", affinity=avoiding)]

    assert "default/shy" in moorage.simulate(objects).pending
    assert "default/shy" in moorage.simulate(objects, later(namespace("shop", {}))).placed


def test_raising_a_volume_limit_lets_a_pod_in():
    def limit(count):
        driver = {"name": "disk.example.com", "nodeID": "a", "allocatable": {"count": count}}
        return manifest("storage.k8s.io/v1", "CSINode", "a", spec={"drivers": [driver]})

    csi = {"driver": "disk.example.com", "volumeHandle": "h"}
    volume = manifest("v1", "PersistentVolume", "pv", spec={"csi": csi})
    bound, spec = {"pv.kubernetes.io/bind-completed": "yes"}, {"volumeName": "pv"}
    claim = manifest("v1", "PersistentVolumeClaim", "data", annotations=bound, spec=spec)
    mounts = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    objects = [node("a"), limit(0), volume, claim, pod("waits", volumes=mounts)]

    assert "default/waits" in moorage.simulate(objects).pending
    assert "default/waits" in moorage.simulate(objects, later(limit(1))).placed


def test_a_controller_seen_after_its_first_pod_spreads_the_rest():
    def owned(name, **fields):
        made = pod(name, cpu=1, labels=WEB, **fields)
        owner = {"apiVersion": "v1", "kind": "ReplicationController", "name": "web", "uid": "1"}
        made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
        return made

    spec = {"replicas": 2, "selector": WEB, "template": template(labels=WEB)}
    controller = manifest("v1", "ReplicationController", "web", namespace="default", spec=spec)
    objects = [node("large", cpu=64), node("small", cpu=8), owned("first")]
    objects.append(owned("second", arrives_after="20s"))

    assert moorage.simulate(objects).placed["default/second"] == "large"
    assert moorage.simulate(objects, later(controller)).placed["default/second"] == "small"
