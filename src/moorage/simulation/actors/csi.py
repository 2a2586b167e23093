"""Play what CSI drivers report: a new node's registration, and the storage that each node has."""

from moorage.kube.encode import to_json
from moorage.kube.node import Node, own_label_keys
from moorage.kube.quantity import format_amount
from moorage.kube.selectors import LabelSelector
from moorage.kube.storage import CsiNode, CsiStorageCapacity, PersistentVolume
from moorage.placement.volumes.capacity import is_own
from moorage.simulation.server import IMPLIED, ApiServer


def install_drivers(server: ApiServer, name: str, *, like: Node) -> None:
    """Give a new node the drivers of a node of its group, and that node's storage when empty."""
    if (registered := server[CsiNode].get(like.metadata.name)) and not server[CsiNode].get(name):
        server.create(registered.body | {"metadata": {"name": name}}, IMPLIED)
    for report in list(server[CsiStorageCapacity]):
        view, topology = report.view, report.view.node_topology
        if topology is None or not is_own(topology.compiled(), like):
            continue
        own = own_label_keys(like)
        labels = {
            each.key: name if each.key in own else like.metadata.labels[each.key]
            for each in topology.compiled().requirements
            if each.operator == "In"
        }
        namespace = view.metadata.namespace
        free_name = server.free_name(CsiStorageCapacity.KIND, namespace, "csisc-")
        body = report.body | {
            "metadata": {"name": free_name, "namespace": namespace},
            "nodeTopology": to_json(LabelSelector(match_labels=labels)),
        }
        if view.capacity is not None:
            volumes = (each.view for each in server[PersistentVolume])
            local = (each for each in volumes if each.is_local_to(like))
            used = sum(e.size_bytes for e in local if e.class_name == view.storage_class_name)
            body["capacity"] = format_amount("storage", view.free_bytes + used)
        server.create(body, IMPLIED)


def count_against_capacity(server: ApiServer, volume: PersistentVolume, sign: int) -> None:
    """Take a volume's size from the report for its node or zone, or with `sign` 1 give it back."""
    labels = {each.key: each.values[0] for each in volume.requirements if each.values}
    for report in server[CsiStorageCapacity]:
        view = report.view
        if (
            view.storage_class_name == volume.class_name
            and view.capacity is not None
            and view.node_topology is not None
            and view.node_topology.compiled().matches(labels)
        ):
            left = max(0, view.free_bytes + sign * volume.size_bytes)
            server.patch(report, {"capacity": format_amount("storage", left)})
            return
