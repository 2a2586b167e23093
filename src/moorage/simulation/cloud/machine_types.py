"""The Machines and Nodes that a played cloud makes, in a simulation and in the sandbox."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

from moorage.cluster.node_groups import (
    DEFAULT_PODS,
    PLATFORM,
    Outline,
    annotated,
    outline_of,
    whole_number,
)
from moorage.kube.cluster_api import (
    DEPLOYMENT_NAME,
    MACHINE_OF_NODE,
    NAMESPACE_OF_NODE,
    POOL_NAME,
    SET_NAME,
    Infrastructure,
    Machine,
    MachinePool,
    MachineSet,
    Scalable,
)
from moorage.kube.conditions import Condition, condition_json
from moorage.kube.device_slices import ResourceSlice, pool_on
from moorage.kube.encode import to_json
from moorage.kube.errors import BadValue
from moorage.kube.meta import ApiObject, Json, Ref
from moorage.kube.node import HOSTNAME
from moorage.kube.quantity import PODS, format_amounts
from moorage.kube.times import parse_duration
from moorage.simulation.annotations import ATTACH_TIME
from moorage.simulation.limits import MOST_NODES
from moorage.simulation.merging import dig

BOOT_TIME = "moorage.dev/boot-time"
STOCK = "moorage.dev/stock"

DEFAULT_BOOT_SECONDS = 120


class MachineType(NamedTuple):
    """The nodes that one group makes: what they are like, their boot time and their stock."""

    outline: Outline
    boot_seconds: float
    stock: float
    """How many nodes the group can ever deliver."""

    @classmethod
    def of(cls, group: Scalable, infrastructure: Infrastructure | None) -> Self:
        """Read a group's machine type from its objects. Raises `BadValue`."""
        annotations = group.metadata.annotations
        boot = annotated(annotations, BOOT_TIME, parse_duration)
        stock = annotated(annotations, STOCK, whole_number)
        return cls(
            outline_of(group, infrastructure),
            DEFAULT_BOOT_SECONDS if boot is None else boot,
            math.inf if stock is None else stock,
        )

    def node(self, machine: Ref, now: float) -> Json:
        """A Ready Node, named after its Machine."""
        capacity, labels, taints, *_ = self.outline
        room = format_amounts({PODS: DEFAULT_PODS, **capacity})
        ready = Condition(type="Ready", status="True", reason="KubeletReady")
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": machine.name,
                "labels": {**PLATFORM, **labels, HOSTNAME: machine.name},
                "annotations": {
                    MACHINE_OF_NODE: machine.name,
                    NAMESPACE_OF_NODE: machine.namespace,
                },
            },
            "spec": {"taints": to_json(taints)} if taints else {},
            "status": {
                "capacity": room,
                "allocatable": room,
                "conditions": [condition_json((), ready, now)],
            },
        }

    def slices(self, node: Json, models: Sequence[Json] = ()) -> list[Json]:
        """Return a stored Node's ResourceSlices: copies of a sibling's, and the rest promised."""
        specs = msgspec.json.decode(msgspec.json.encode(self.outline.slices))
        drivers = {each["spec"]["driver"] for each in models}
        promised = ({"spec": each} for each in specs if each["driver"] not in drivers)
        return [copy_of_slice(each, node) for each in (*models, *promised)]


def copy_of_slice(model: Json, node: Json) -> Json:
    """Make a new Node's ResourceSlice after another node's. The Node owns it, as in a cluster."""
    spec, name = model["spec"], node["metadata"]["name"]
    pool = pool_on(name, spec["pool"]["name"], like=spec["nodeName"])
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]}
    meta: Json = {
        "generateName": f"{name}-{spec['driver']}-",
        "ownerReferences": [owner | {"controller": True}],
    }
    if attach_time := dig(model, "metadata", "annotations", ATTACH_TIME):
        meta["annotations"] = {ATTACH_TIME: attach_time}
    whole_pool = {"generation": 0, "resourceSliceCount": 1, **spec["pool"], "name": pool}
    return {
        "apiVersion": ResourceSlice.KIND.api_version(),
        "kind": ResourceSlice.KIND.name,
        "metadata": meta,
        "spec": spec | {"nodeName": name, "pool": whole_pool},
    }


def owner_json(owner: ApiObject) -> Json:
    meta, version = owner.metadata, owner.api_version or owner.KIND.api_version()
    named = {"apiVersion": version, "kind": owner.KIND.name, "name": meta.name, "uid": meta.uid}
    return named | {"controller": True}


def machine_manifest(group: Scalable, name: str, machine_set: MachineSet | None) -> Json:
    """Make a Machine of a MachineDeployment's set, or of a pool, which has no sets."""
    meta = group.metadata
    labels = {POOL_NAME if isinstance(group, MachinePool) else DEPLOYMENT_NAME: meta.name}
    return {
        "apiVersion": group.api_version or group.KIND.api_version(),
        "kind": "Machine",
        "metadata": {
            "name": name,
            "namespace": meta.namespace,
            "labels": labels | ({SET_NAME: machine_set.metadata.name} if machine_set else {}),
            "ownerReferences": [owner_json(machine_set or group)],
        },
        "spec": {
            "clusterName": group.spec.cluster_name,
            "bootstrap": {"dataSecretName": "none"},
            "infrastructureRef": to_json(group.spec.template.spec.infrastructure_ref),
        },
    }


def group_of(machine: Machine | MachineSet) -> tuple[str, str]:
    """The namespace and name of its group, by the labels that Cluster API gives every Machine."""
    labels = machine.metadata.labels
    return machine.metadata.namespace, labels.get(DEPLOYMENT_NAME) or labels.get(POOL_NAME, "")


def check_group(group: Scalable) -> None:
    """Raise `BadValue` for what only a played cloud reads. The engine reports on the rest."""
    annotated(group.metadata.annotations, BOOT_TIME, parse_duration)
    annotated(group.metadata.annotations, STOCK, whole_number)
    if not 0 <= (group.spec.replicas or 0) <= MOST_NODES:
        raise BadValue(
            f"a simulated group has 0 to {MOST_NODES:,} nodes; change it", "spec.replicas"
        )
