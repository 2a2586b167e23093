"""Folders of etcd's data. Each is made once, and every fresh control plane starts from a copy."""

import base64
import json
import ssl
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import uvloop

from benchmarks import loads
from benchmarks.live_http import PODS, post_all
from moorage.kube import crds
from moorage.kube.meta import Json
from moorage.sandbox.plane import ControlPlane

_MODEL_KEY = b"/registry/pods/default/run-000000"
_PUTS_PER_TRANSACTION = 100
_TIME = "2030-01-01T00:00:00Z"


def seed_nodes(data: Path, count: int) -> Path:
    with ControlPlane() as plane:
        plane.install_crds(crds.definitions(with_foreign=True))
        requests = (("/api/v1/nodes", node) for node in loads.nodes(count))
        uvloop.run(post_all(plane.kubeconfig(), requests))
        plane.save(data)
    return data


def seed_backlog(data: Path, nodes: Path, pods: Iterable[Json]) -> Path:
    with ControlPlane(nodes) as plane:
        uvloop.run(post_all(plane.kubeconfig(), ((PODS, pod) for pod in pods)))
        plane.save(data)
    return data


def seed_running(data: Path, nodes: Path, node_count: int, count: int) -> Path:
    """Running pods in apps of 100, and one pending pod.

    Two requests a pod would take minutes. So one pod goes through the API server, and the rest
    are its stored bytes with other names of the same length, which keeps the protobuf valid.
    """
    with ControlPlane(nodes) as plane:
        plane.admin.create(loads.identical(1)[0])
        uid = plane.admin.create(realistic_pod(), fieldManager="controller")["metadata"]["uid"]
        plane.admin.request(
            "PATCH",
            f"{PODS}/run-000000/status",
            {"status": running_status()},
            "application/merge-patch+json",
            fieldManager="kubelet",
        )
        plane.kill_api_server()
        [stored] = _ask_etcd(plane, "range", {"key": _encoded(_MODEL_KEY)})["kvs"]
        model = base64.b64decode(stored["value"])

        def put(index: int) -> Json:
            key, value = _MODEL_KEY, model
            for old, new in (
                ("run-000000", f"run-{index:06}"),
                ("app-0000", f"app-{index // loads.PODS_PER_APP:04}"),
                ("node-00000", f"node-{index % node_count:05}"),
                (uid, f"{uid[:-6]}{index:06}"),
            ):
                key, value = (each.replace(old.encode(), new.encode()) for each in (key, value))
            return {"requestPut": {"key": _encoded(key), "value": _encoded(value)}}

        for start in range(0, count, _PUTS_PER_TRANSACTION):
            indices = range(count)[start : start + _PUTS_PER_TRANSACTION]
            _ask_etcd(plane, "txn", {"success": [*map(put, indices)]})
        plane.save(data)
    return data


def _ask_etcd(plane: ControlPlane, operation: str, body: Json) -> Any:
    tls = ssl.create_default_context(cafile=plane.folder / "ca.crt")
    tls.load_cert_chain(plane.folder / "server.crt", plane.folder / "server.key")
    direct = urllib.request.ProxyHandler({})
    opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=tls))
    with opener.open(f"{plane.etcd_url}/v3/kv/{operation}", json.dumps(body).encode()) as reply:
        return json.load(reply)


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def realistic_pod() -> Json:
    """A Deployment's pod with a sidecar, probes, environment and the usual token volume."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app-0000", "controller": True}
    token = [
        {"serviceAccountToken": {"path": "token", "expirationSeconds": 3607}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "run-000000",
            "labels": {"app": "app-0000", "pod-template-hash": "7d4b9c6f58", "team": "research"},
            "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
            "ownerReferences": [{**owner, "uid": "app-0000-0000-4000-8000-000000000000"}],
        },
        "spec": {
            "nodeName": "node-00000",
            "serviceAccountName": "default",
            "containers": [_container("main", "500m", 8080), _container("proxy", "100m", 8443)],
            "volumes": [
                {"name": "token", "projected": {"sources": token}},
                {"name": "settings", "configMap": {"name": "app-0000"}},
            ],
        },
    }


def _container(name: str, cpu: str, port: int) -> Json:
    probe = {"httpGet": {"path": "/healthz", "port": port}}
    return {
        "name": name,
        "image": f"research/{name}:1.24.3",
        "args": [f"--port={port}", "--settings=/run/settings/settings.yaml"],
        "env": [{"name": f"SETTING_{index}", "value": f"value-{index}"} for index in range(8)],
        "ports": [{"containerPort": port}],
        "resources": {"requests": {"cpu": cpu, "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
        "livenessProbe": probe,
        "readinessProbe": probe,
        "volumeMounts": [{"name": it, "mountPath": f"/run/{it}"} for it in ("token", "settings")],
    }


def running_status() -> Json:
    passed = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")
    return {
        "phase": "Running",
        "startTime": _TIME,
        "hostIP": "10.0.0.1",
        "podIP": "10.128.0.1",
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": _TIME}
            for each in (*passed, "PodScheduled")
        ],
        "containerStatuses": [
            {
                "name": name,
                "image": f"research/{name}:1.24.3",
                "imageID": f"research/{name}@sha256:{'5a' * 32}",
                "containerID": f"containerd://{'c3' * 32}",
                "ready": True,
                "started": True,
                "state": {"running": {"startedAt": _TIME}},
            }
            for name in ("main", "proxy")
        ],
    }
