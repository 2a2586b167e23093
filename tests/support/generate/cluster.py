"""Whole generated objects, and a cluster of them."""

import itertools

from tests.support import builders
from tests.support.builders import manifest
from tests.support.generate import dice as words
from tests.support.generate import pods, storage
from tests.support.generate.dice import Dice, present

CONTROLLERS = {"ReplicaSet": "apps/v1", "StatefulSet": "apps/v1", "ReplicationController": "v1"}


class Generator:
    def __init__(self, seed, without=()):
        self.dice = Dice(seed, without)
        self.node_names = [f"node-{index}" for index in range(self.dice.randint(2, 9))]
        self._serial = itertools.count()

    def cluster(self):
        """Everything but pending pods. The running pods were put down with no regard to fit."""
        dice = self.dice
        overhead = {"handler": "kata", "overhead": {"podFixed": pods.OVERHEAD}}
        return [
            *(self.namespace(name) for name in ("red", "blue")),
            manifest("node.k8s.io/v1", "RuntimeClass", "sandboxed", **overhead),
            *map(self.node, self.node_names),
            *(storage.csi_node(dice, name) for name in self.node_names if dice.chance(0.7)),
            *storage.storage_classes(dice),
            *(each for i in range(storage.CLAIMS) for each in storage.claim_and_volume(dice, i)),
            *(self.service(f"service-{index}") for index in range(3) if dice.uses("services", 0.7)),
            *map(self.controller, CONTROLLERS),
            *(self.running_pod() for _ in range(dice.randint(0, 3 * len(self.node_names)))),
        ]

    def namespace(self, name):
        team = self.dice.labels({"team": words.NAMESPACE_LABELS["team"]}, 0.8)
        return builders.namespace(name, team | {"kubernetes.io/metadata.name": name})

    def node(self, name):
        dice = self.dice
        rare = {
            "ephemeral-storage": "10G",
            "example.com/fpga": 3,
            "nvidia.com/gpu": 4,
            "hugepages-2Mi": "128Mi",
        }
        node = builders.node(
            name,
            cpu=dice.pick("3900m", 8, 16, 16, 64),
            memory=dice.pick("8Gi", "15000M", "62Gi", "1Ti"),
            pods=dice.pick(3, 110, 110, 110, 110),
            resources={key: size for key, size in rare.items() if dice.chance(0.7)},
            labels=dice.labels(words.NODE_LABELS, 0.85),
            **present(
                taints=dice.uses("taints", 0.5) and self._taints(),
                unschedulable=dice.uses("cordons", 0.15),
            ),
        )
        if dice.uses("nameless hosts", 0.1):
            del node["metadata"]["labels"][builders.HOSTNAME]
        elif dice.uses("shared host names", 0.15):
            node["metadata"]["labels"][builders.HOSTNAME] = "twin"
        node["status"]["images"] = [
            {"names": [image], "sizeBytes": size}
            for image, size in words.IMAGE_BYTES.items()
            if dice.uses("images", 0.4)
        ]
        return node

    def _taints(self):
        dice = self.dice
        return [
            builders.taint(key, dice.pick("a", "b", ""), dice.choice(words.EFFECTS))
            for key in dice.subset(words.TAINT_KEYS)
        ]

    def service(self, name):
        vocabulary = {key: words.POD_LABELS[key] for key in ("app", "rev")}
        spec = {"clusterIP": "None", "selector": self.dice.labels(vocabulary, 0.4)}
        return manifest(
            "v1", "Service", name, namespace=self.dice.pick("default", "red"), spec=spec
        )

    def controller(self, kind):
        # Not by a Service's labels: no real pod has a controller that contradicts its Service.
        labels = {"tier": self.dice.choice(words.POD_LABELS["tier"])}
        either = {"key": "tier", "operator": "In", "values": [labels["tier"], "back"]}
        selector = self.dice.pick({"matchLabels": labels}, {"matchExpressions": [either]})
        spec = {
            "replicas": 0,
            "selector": labels if kind == "ReplicationController" else selector,
            "template": builders.template(labels=labels),
        }
        return manifest(CONTROLLERS[kind], kind, "owner", namespace="default", spec=spec)

    def pod(self):
        dice = self.dice
        namespace = dice.choice(words.NAMESPACES)
        labels = dice.labels(words.POD_LABELS, 0.75)
        pod = manifest("v1", "Pod", f"pod-{next(self._serial)}", namespace=namespace, labels=labels)
        pod["spec"] = pods.pod_spec(dice, self.node_names)
        pod["spec"]["volumes"] = storage.pod_volumes(dice, namespace)
        if dice.uses("owners", 0.4):
            kind = dice.choice(list(CONTROLLERS))
            owner = {"apiVersion": CONTROLLERS[kind], "kind": kind, "name": "owner", "uid": kind}
            pod["metadata"]["ownerReferences"] = [owner | {"controller": dice.chance(0.9)}]
        return pod

    def running_pod(self):
        dice, pod = self.dice, self.pod()
        pod["spec"]["nodeName"] = dice.choice(self.node_names)
        pod["status"] = {"phase": dice.pick(*["Running"] * 8, "Pending", "Succeeded", "Failed")}
        if pod["status"]["phase"] == "Running" and dice.uses("terminating", 0.2):
            pod["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
        if dice.uses("resizes", 0.2):
            pod["status"] |= self.resizing()
        return pod

    def resizing(self):
        dice = self.dice
        state = present(
            name="c0",
            resources={"requests": {"cpu": dice.pick("50m", "2")}},
            allocatedResources=dice.chance(0.5) and {"cpu": dice.pick("1", "2500m")},
        )
        reason = dice.pick("Deferred", "Infeasible")
        waiting = {"type": "PodResizePending", "status": "True", "reason": reason}
        return {"containerStatuses": [state], "conditions": [waiting]}

    def strategy(self):
        """A `scoringStrategy` for NodeResourcesFit; half of the time, the default."""
        dice = self.dice
        if dice.chance(0.5):
            return {"type": "LeastAllocated"}
        names = dice.subset(("cpu", "memory", "ephemeral-storage", "example.com/fpga"), 4)
        strategy = {
            "type": dice.pick("LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"),
            "resources": [{"name": name, "weight": dice.randint(1, 5)} for name in names],
        }
        if strategy["type"] == "RequestedToCapacityRatio":
            steps = sorted(dice.subset((0, 7, 30, 60, 100), 4))
            shape = [{"utilization": step, "score": dice.randint(0, 10)} for step in steps]
            strategy["requestedToCapacityRatio"] = {"shape": shape}
        return strategy
