"""The objects of one moment, sorted for look-up."""

from collections import defaultdict

from tests.support import manifests as m


class Refused(Exception):
    """The pod fits nowhere, for a reason that is about no node in particular."""


class Cluster:
    def __init__(self, objects):
        self._named = defaultdict(dict)
        for obj in objects:
            self._named[obj["kind"]][m.namespace_of(obj), m.name_of(obj)] = obj
        self.nodes = self.all("Node")
        self.namespaces = {m.name_of(ns): m.labels_of(ns) for ns in self.all("Namespace")}
        unfinished = [pod for pod in self.all("Pod") if not m.is_finished(pod)]
        self.pending = [pod for pod in unfinished if not m.node_of(pod)]
        self.bound = [pod for pod in unfinished if m.node_of(pod)]
        self._pods_on = defaultdict(list)
        for pod in self.bound:
            self._pods_on[m.node_of(pod)].append(pod)

    def all(self, kind):
        return list(self._named[kind].values())

    def get(self, kind, name, namespace="default"):
        return self._named[kind].get((namespace, name))

    def pods_on(self, node):
        return self._pods_on[m.name_of(node)]

    def placed(self):
        """Every running pod, with its node."""
        return [(pod, node) for node in self.nodes for pod in self.pods_on(node)]
