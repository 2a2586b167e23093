"""Offers pods to the real kube-scheduler one at a time, and reads its reasoning from its log."""

import json
import re
from collections import defaultdict

from moorage.sandbox import binaries
from tests.support import manifests as m
from tests.support.cluster import wait_until

_STORAGE = ("CSINode", "StorageClass", "PersistentVolume", "PersistentVolumeClaim")
_SELECTING = ("Service", "ReplicaSet", "StatefulSet", "ReplicationController")
_KINDS = ("Namespace", "Node", *_STORAGE, *_SELECTING, "Pod")
# An offer must leave no trace, so nobody is preempted and no volume is bound.
_NO_SIDE_EFFECTS = {
    "postFilter": {"disabled": [{"name": "*"}]},
    "reserve": {"disabled": [{"name": "VolumeBinding"}]},
    "preBind": {"disabled": [{"name": "VolumeBinding"}]},
}


def install(cluster, objects):
    """Create the objects, those that are being deleted too. Returns all that is then stored."""
    for obj in objects:
        metadata = dict(obj["metadata"])
        if is_leaving := metadata.pop("deletionTimestamp", None):
            metadata["finalizers"] = ["example.com/stay"]
        cluster.create(obj | {"metadata": metadata})
        if is_leaving:
            cluster.delete(obj["kind"], m.key_of(obj), grace_seconds=3600)
    return [
        cluster.get(kind, f"{each['metadata'].get('namespace', '')}/{m.name_of(each)}")
        for kind in _KINDS
        for each in cluster.list(kind)
    ]


class KubeScheduler:
    def __init__(self, cluster, config):
        self._cluster = cluster
        [profile] = config["profiles"]
        plugins = profile.get("plugins", {}) | _NO_SIDE_EFFECTS
        config = config | {"profiles": [profile | {"plugins": plugins}]}
        kubeconfig = str(cluster.plane.kubeconfig("kube-scheduler"))
        config["clientConnection"] = {"kubeconfig": kubeconfig, "qps": 1000, "burst": 1000}
        config["leaderElection"] = {"leaderElect": False}
        path = cluster.plane.folder / "verbose-kube-scheduler.json"
        path.write_text(json.dumps(config))
        flags = f"--config={path}", "--secure-port=0", "--vmodule=schedule_one=10,eventhandlers=3"
        program = binaries.server("kube-scheduler")
        self.process = cluster.plane.family.start("kube-scheduler", program, *flags)
        cluster.processes.append(self.process)

    def offer(self, pod):
        """The pod as it was stored, and the answer in the form of the recordings."""
        stored, key = self._cluster.create(pod), m.key_of(pod)
        decided = wait_until(lambda: self._decided(key))
        self._cluster.delete("Pod", key)
        if not m.node_of(decided):
            return stored, {"fits": [], "message": decided["status"]["conditions"][0]["message"]}
        wait_until(lambda: f'"Delete event for scheduled pod" pod="{key}"' in self.process.log)
        scores = defaultdict(dict)
        line = rf'"Plugin scored node for pod" pod="{key}" plugin="(\w+)" node="(.*?)" score=(\d+)'
        for plugin, node, score in re.findall(line, self.process.log):
            scores[node][plugin] = int(score)
        # A node that alone fits is not scored.
        answer = {"fits": sorted(scores), "scores": scores} if scores else {}
        return stored, answer or {"fits": [m.node_of(decided)]}

    def _decided(self, key):
        self.process.check()
        pod = self._cluster.get("Pod", key)
        return pod if pod["status"].get("conditions") else None
