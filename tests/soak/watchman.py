"""Reads the whole cluster at one revision, and has the auditor judge the pods bound since."""

from collections import Counter

from tests.support import manifests as m
from tests.support.auditor import audit

KINDS = {
    "v1": ("Node", "Pod", "PodTemplate"),
    "batch/v1": ("Job",),
    "jobset.x-k8s.io/v1alpha2": ("JobSet",),
    "resource.k8s.io/v1": ("DeviceClass", "ResourceSlice", "ResourceClaim"),
    "scheduling.x-k8s.io/v1alpha1": ("PodGroup",),
    "scheduling.koordinator.sh/v1alpha1": ("Reservation",),
    "autoscaling.x-k8s.io/v1": ("ProvisioningRequest",),
    "kueue.x-k8s.io/v1beta2": ("ClusterQueue", "LocalQueue", "Workload"),
}


class Watchman:
    def __init__(self, cluster):
        self._cluster = cluster
        self._bound = set()
        self._partial_gangs = []
        self.objects = []
        self.tally = Counter()

    def of_kind(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def look(self, *, is_calm):
        """What is wrong. Only a fault may keep a gang's binds apart from one look to the next."""
        self._read()
        bound = {each["metadata"]["uid"]: each for each in self.of_kind("Pod") if m.node_of(each)}
        judged = {uid for uid in bound if uid in self._bound}
        earlier, self._partial_gangs = self._partial_gangs, []
        again = {uid for uid in judged if m.labels_of(bound[uid]).get("app") in earlier}
        foreign = {m.key_of(bound[uid]) for uid in judged - again}
        self.tally["pods bound and audited"] += len(bound) - len(judged)
        self.tally["looks"] += 1
        self._bound = set(bound)
        for finding in audit(self.objects, foreign):
            gang = finding.split()[1] if finding.startswith("gang ") else None
            if gang is None or (is_calm and gang in earlier):
                yield finding
            else:
                self._partial_gangs.append(gang)

    def _read(self):
        revision = self._cluster.request("GET", "/api/v1/namespaces")["metadata"]["resourceVersion"]
        exact = {"resourceVersion": revision, "resourceVersionMatch": "Exact"}
        self.objects = [
            {**each, "apiVersion": version, "kind": kind}
            for version, kinds in KINDS.items()
            for kind in kinds
            for each in self._cluster.list(f"{version}/{kind}", **exact)
        ]
