from tests.support.cluster import wait_until


def pod(name, runs_for=None, node="a", **metadata):
    annotations = {"moorage.dev/runs-for": runs_for} if runs_for else {}
    container = {"image": "app"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations, **metadata},
        "spec": {
            "nodeName": node,
            "containers": [{"name": "main", **container}],
            "initContainers": [
                {"name": "setup", **container},
                {"name": "sidecar", "restartPolicy": "Always", **container},
            ],
        },
    }


def phases(cluster):
    return {each["metadata"]["name"]: each["status"]["phase"] for each in cluster.list("Pod")}


def test_bound_pods_run_for_as_long_as_they_ask(cluster):
    cluster.create(pod("unbound", node=""), pod("forever"), pod("long", "1h"))
    cluster.create(pod("garbled", "soon"), pod("short", "1s"))

    kubelets = cluster.start_kubelets()

    wait_until(lambda: phases(cluster)["short"] == "Succeeded")
    running = dict.fromkeys(["forever", "long", "garbled"], "Running")
    assert phases(cluster) == {"unbound": "Pending", "short": "Succeeded", **running}
    conditions = cluster.get("Pod", "forever")["status"]["conditions"]
    assert ("Ready", "True") in [(each["type"], each["status"]) for each in conditions]
    assert "default/garbled keeps running: moorage.dev/runs-for: 'soon'" in kubelets.log


def test_deleted_pods_finish_terminating(cluster):
    cluster.create(pod("plain"), pod("tracked", finalizers=["example.com/tracking"]))
    cluster.start_kubelets()
    wait_until(lambda: set(phases(cluster).values()) == {"Running"})

    for name in "plain", "tracked":
        cluster.delete("Pod", name, grace_seconds=3600)

    wait_until(lambda: phases(cluster) == {"tracked": "Failed"})
    cluster.patch("Pod", "tracked", {"metadata": {"finalizers": None}})
    wait_until(lambda: not phases(cluster))
