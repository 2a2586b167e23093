"""A generated cluster that changes: each change is a method, listed in `CHANGES`."""

import copy
import itertools

from tests.support import manifests as m
from tests.support.generate import dice as words
from tests.support.generate import storage
from tests.support.generate.cluster import CONTROLLERS, Generator


class History:
    """`watcher` hears of each change through its `put(obj)` and `drop(obj)`."""

    def __init__(self, seed, watcher):
        # Binding a volume takes a controller, and none runs here.
        self._generator = Generator(seed, without=["unbound claims"])
        self._dice = self._generator.dice
        self._watcher = watcher
        self._versions = itertools.count(1)
        self.objects = {}
        # Few templates make many pods, so that what is cached for one is used for the next.
        self.templates = [self._generator.pod() for _ in range(6)]
        for obj in [self._generator.namespace("default"), *self._generator.cluster()]:
            self.put(obj)

    def put(self, obj):
        version = str(next(self._versions))
        old = self.objects.get(_key(obj))
        uid = old["metadata"]["uid"] if old else f"uid-{version}"
        stored = obj | {"metadata": obj["metadata"] | {"uid": uid, "resourceVersion": version}}
        self.objects[_key(obj)] = stored
        self._watcher.put(stored)

    def drop(self, obj):
        if stored := self.objects.pop(_key(obj), None):
            self._watcher.drop(stored)

    def pod(self, namespace, name):
        return self.objects.get(("Pod", namespace, name))

    def change(self, name, seed):
        """Its own seed lets a change mean much the same when those before it are left out."""
        self._dice.seed(seed)
        getattr(self, name)()

    def pods_arrive(self):
        template = self._dice.choice(self.templates)
        for _ in range(self._dice.pick(1, 1, 2, 5)):
            self.put(self._copy_of(template))

    def a_stranger_arrives(self):
        self.put(self._generator.pod())

    def another_scheduler_binds(self):
        for pod in self._any("Pod", lambda pod: not m.node_of(pod)):
            pod["spec"]["nodeName"] = self._node_name()
            self.put(pod)

    def a_bound_pod_appears(self):
        pod = self._copy_of(self._dice.choice(self.templates))
        pod["spec"]["nodeName"] = self._node_name()
        self.put(self._dice.pick(pod, self._generator.running_pod()))

    def a_pod_is_deleted(self):
        for pod in self._any("Pod"):
            self.drop(pod)

    def a_pod_finishes(self):
        for pod in self._any("Pod", m.node_of):
            self.put(pod | {"status": {"phase": "Succeeded"}})

    def a_pod_starts_to_leave(self):
        for pod in self._any("Pod", m.node_of):
            pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
            self.put(pod)

    def a_pod_is_relabelled(self):
        for pod in self._any("Pod"):
            pod["metadata"]["labels"] = self._dice.labels(words.POD_LABELS, 0.75)
            self.put(pod)

    def a_pod_is_resized(self):
        for pod in self._any("Pod", lambda pod: m.node_of(pod) and not m.is_finished(pod)):
            self.put(pod | {"status": {"phase": "Running"} | self._generator.resizing()})

    def a_pod_tolerates_more(self):
        for pod in self._any("Pod", lambda pod: not m.node_of(pod)):
            pod["spec"]["tolerations"] = [
                *pod["spec"].get("tolerations", []),
                {"operator": "Exists"},
            ]
            self.put(pod)

    def a_node_is_put(self):
        self.put(self._generator.node(self._node_name()))

    def a_node_changes_a_little(self):
        for node in self._any("Node"):
            part = self._dice.pick("metadata", "spec", "status")
            self.put(node | {part: self._generator.node(m.name_of(node))[part]})

    def a_node_is_deleted(self):
        for node in self._any("Node"):
            self.drop(node)

    def a_namespace_is_relabelled(self):
        self.put(self._generator.namespace(self._dice.choice(words.NAMESPACES)))

    def a_service_or_controller_changes(self):
        service = self._generator.service(f"service-{self._dice.randrange(3)}")
        controller = self._generator.controller(self._dice.choice(list(CONTROLLERS)))
        self._put_or_drop(self._dice.pick(service, controller))

    def a_volume_limit_changes(self):
        self._put_or_drop(storage.csi_node(self._dice, self._node_name()))

    def a_claim_or_volume_changes(self):
        pair = storage.claim_and_volume(self._dice, self._dice.randrange(storage.CLAIMS))
        self._put_or_drop(self._dice.choice(pair))

    def _put_or_drop(self, obj):
        (self.put if self._dice.chance(0.75) else self.drop)(obj)

    def _any(self, kind, is_wanted=bool):
        """A copy of one such object, in a list that is empty if there is none."""
        found = [obj for obj in self.objects.values() if obj["kind"] == kind and is_wanted(obj)]
        return [copy.deepcopy(self._dice.choice(found))] if found else []

    def _copy_of(self, template):
        pod = copy.deepcopy(template)
        pod["metadata"]["name"] = f"copy-{next(self._versions)}"
        return pod

    def _node_name(self):
        return self._dice.pick(*self._generator.node_names, "late-1", "late-2")


_NOT_CHANGES = ("put", "drop", "pod", "change")
CHANGES = [name for name in vars(History) if name[0] != "_" and name not in _NOT_CHANGES]


def _key(obj):
    return obj["kind"], m.namespace_of(obj), m.name_of(obj)
