"""Small cases of what generated clusters once found wrong."""

import moorage
from tests.support.builders import container, manifest, node, pod, scheduler_configuration
from tests.support.manifests import REQUIRED


def scores(plugin, *objects):
    [explained] = moorage.explain(objects)
    return {each["name"]: each["scores"][plugin] for each in explained["nodes"] if each["fits"]}


def test_a_pod_being_resized_scores_like_one_that_has_its_new_size():
    def running(name, cpu, **fields):
        containers = [container("main", cpu=cpu), container("asks-nothing")]
        return pod(name, on=name, containers=containers, **fields)

    still_large = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
    pods = running("a", 1, status=still_large), running("b", 2), pod("new")

    found = scores("NodeResourcesFit", node("a"), node("b"), *pods)

    assert found["a"] == found["b"]


def test_explain_counts_a_pod_that_is_stuck_terminating():
    stuck, new = pod("stuck", on="a", cpu=4), pod("new", cpu=1)
    stuck["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    new["metadata"]["creationTimestamp"] = "2030-01-01T01:00:00Z"

    [explained] = moorage.explain(node("a"), stuck, new)

    assert explained["message"] == "0/1 nodes are available: 1 Insufficient cpu."


def test_a_pod_over_the_volume_limit_follows_another_that_attached_its_volume():
    driver = {"name": "disk.example.com", "nodeID": "a", "allocatable": {"count": 0}}
    limit = manifest("storage.k8s.io/v1", "CSINode", "a", spec={"drivers": [driver]})
    csi = {"driver": "disk.example.com", "volumeHandle": "h"}
    volume = manifest("v1", "PersistentVolume", "pv", spec={"csi": csi})
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    spec = {"volumeName": "pv"}
    claim = manifest("v1", "PersistentVolumeClaim", "data", annotations=bound, spec=spec)
    mounts = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    objects = [node("a"), limit, volume, claim, pod("waits", volumes=mounts)]
    foreign = pod("foreign", on="a", volumes=mounts, arrives_after="10s")

    assert "max volume count" in moorage.simulate(objects).pending["default/waits"]
    assert moorage.simulate(objects, foreign).placed["default/waits"] == "a"


def test_a_pod_pinned_by_name_stays_pinned_with_only_the_affinity_filter_off():
    config = scheduler_configuration(
        {}, plugins={"filter": {"disabled": [{"name": "NodeAffinity"}]}}
    )
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b"]}]}
    pinned = pod("daemon", affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}})

    assert scores("ImageLocality", config, node("a"), node("b"), pinned).keys() == {"b"}
