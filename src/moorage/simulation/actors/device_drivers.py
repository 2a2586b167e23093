"""Play what DRA drivers publish: the ResourceSlices of a new node."""

from collections.abc import Iterable

from moorage.kube.device_slices import ResourceSlice
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.simulation.cloud.machine_types import MachineType
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


def publish_slices(
    server: ApiServer, node: Stored[Node], type_: MachineType, *, siblings: Iterable[str]
) -> None:
    """Give a new node the slices of the first sibling that has any, and the rest of its type's."""
    slices = server[ResourceSlice]
    models: dict[str, list[Json]] = {each: [] for each in siblings if each} if slices else {}
    for each in slices:
        models.get(each.view.spec.node_name, []).append(each.body)
    for body in type_.slices(node.body, next(filter(None, models.values()), [])):
        server.create(body, node.rank)
