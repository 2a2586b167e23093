"""Waits and GPU-hours recounted from pods' manifests, with none of moorage's code."""

from collections import defaultdict
from datetime import datetime

QUEUE = "kueue.x-k8s.io/queue-name"


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


class Recount:
    """Give it every version of every Job and pod, with the time. Each Job's queue is its label."""

    def __init__(self):
        self.jobs, self.pods = {}, {}

    def see(self, body, now, *, is_gone=False):
        meta = body["metadata"]
        if body["kind"] == "Job":
            queue = meta.get("labels", {}).get(QUEUE, "")
            self.jobs[meta["name"]] = queue, seconds(meta["creationTimestamp"])
        elif body["kind"] == "Pod" and body["spec"].get("nodeName"):
            limits = body["spec"]["containers"][0].get("resources", {}).get("limits", {})
            job, gpus = meta["ownerReferences"][0]["name"], int(limits.get("nvidia.com/gpu", 0))
            pod = self.pods.setdefault(meta["uid"], {"job": job, "gpus": gpus, "from": now})
            phase = body["status"]["phase"]
            if is_gone or phase in ("Succeeded", "Failed"):
                pod.setdefault("to", now)
                pod.setdefault("lost", phase != "Succeeded")

    def queues(self, now):
        """By queue: the sorted waits, the GPU-seconds, and those of pods that did not succeed."""
        found = defaultdict(lambda: {"waits": [], "used": 0, "lost": 0})
        for name, (queue, submitted) in self.jobs.items():
            pods = [each for each in self.pods.values() if each["job"] == name]
            first = min((each["from"] for each in pods), default=now)
            found[queue]["waits"] = sorted([*found[queue]["waits"], first - submitted])
            for each in pods:
                used = each["gpus"] * (each.get("to", now) - each["from"])
                found[queue]["used"] += used
                found[queue]["lost"] += used * each.get("lost", False)
        return dict(found)
