"""What a group's next node will offer once its DaemonSet pods are on it."""

from dataclasses import replace

from moorage.feature import Core
from moorage.kube.controllers import DaemonSet
from moorage.kube.node import PLANNED_IN, Node
from moorage.kube.quantity import Amounts
from moorage.placement.applicant import Applicant
from moorage.provisioning.groups.slices import expected_slices
from moorage.provisioning.groups.state import NodeGroupState, NodeModel
from moorage.provisioning.groups.templates import daemon_pods, template_of


def build_model(core: Core, group: NodeGroupState) -> NodeModel | None:
    """Work out the model, and tell the ledger which DaemonSet pods such a node will have."""
    store, shapes, outline = core.cluster.store, core.shapes, group.spec.outline
    if group.spec.shape:
        members = [group.spec.example] if group.spec.example else []
    else:
        members = [node for name in group.nodes if (node := store[Node].get(name))]
    whole = template_of(outline, members, trusts_members=group.has_delivered)
    if whole is None:
        return None
    room, marked, labels = dict(whole.allocatable), [], []
    for pod in daemon_pods(store[DaemonSet], whole.node("")).values():
        shape = shapes.of(pod)
        if all(amount <= room.get(name, 0) for name, amount in shape.requests.items()):
            room |= {name: room[name] - amount for name, amount in shape.requests.items()}
            labels.append(shape.identity)
            if shape.conflict_keys:
                weightless = replace(shape, requests={}, amounts={}, gpu=None)
                marked.append(Applicant(pod, weightless, is_stand_in=True))
    core.ledger.pod_counts.foreseen[group.key] = tuple(labels)
    free = whole._replace(allocatable=Amounts(room), labels={**whole.labels, PLANNED_IN: group.key})
    return NodeModel(
        whole,
        free,
        tuple(marked),
        expected_slices(core.devices.inventory, outline, members),
    )
