"""What a group's next node will offer once its DaemonSet pods are on it."""

from collections.abc import Iterable
from dataclasses import replace

from moorage.cluster.node_groups import GroupId
from moorage.feature import Core
from moorage.kube.controllers import DaemonSet
from moorage.kube.node import PLANNED_IN, Node
from moorage.kube.quantity import Amounts
from moorage.placement.applicant import Applicant
from moorage.provisioning.groups.slices import expected_slices
from moorage.provisioning.groups.state import NodeGroupState, NodeModel
from moorage.provisioning.groups.templates import daemon_pods, template_of


class Examples:
    """An index from a node to the groups whose models copy it, though it may be no member."""

    def __init__(self) -> None:
        self._by_node: dict[str, dict[GroupId, None]] = {}

    def shown_by(self, node: str) -> Iterable[GroupId]:
        return self._by_node.get(node, ())

    def replace(self, group: GroupId, old: Iterable[Node], new: Iterable[Node]) -> None:
        for name in (each.metadata.name for each in old):
            del self._by_node[name][group]
            if not self._by_node[name]:
                del self._by_node[name]
        for each in new:
            self._by_node.setdefault(each.metadata.name, {})[group] = None


def build_model(core: Core, group: NodeGroupState) -> NodeModel | None:
    """Work out the model, and tell the ledger which DaemonSet pods such a node will have."""
    store, shapes, outline = core.cluster.store, core.shapes, group.spec.outline
    if group.spec.shape:
        members = list(group.spec.examples)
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
    core.ledger.pod_counts.foresee(group.key, tuple(labels))
    free = whole._replace(allocatable=Amounts(room), labels={**whole.labels, PLANNED_IN: group.key})
    return NodeModel(
        whole,
        free,
        tuple(marked),
        expected_slices(core.devices.inventory, outline, members),
    )
