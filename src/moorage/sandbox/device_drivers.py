"""Plays what DRA drivers publish: the ResourceSlices of a new node."""

from collections.abc import Iterable

from moorage.kube.device_slices import ResourceSlice
from moorage.kube.meta import Json
from moorage.kube.node import Node
from moorage.live.client import Client
from moorage.live.resources import path_of
from moorage.sandbox.acting import write
from moorage.simulation.cloud.machine_types import MachineType


async def publish_slices(
    client: Client, name: str, type_: MachineType, siblings: Iterable[str]
) -> None:
    """Give a new node the slices of the first sibling that has any, and the rest of its type's."""
    models: list[Json] = []
    for sibling in siblings:
        models = models or await _slices_of(client, sibling)
    if not (models or type_.outline.slices) or await _slices_of(client, name):
        return
    code, node = await client.request("GET", path_of(Node.KIND, name=name))
    for each in type_.slices(node, models) if code == 200 else ():
        await write(client, "POST", path_of(ResourceSlice.KIND), each)


async def _slices_of(client: Client, node: str) -> list[Json]:
    path = f"{path_of(ResourceSlice.KIND)}?fieldSelector=spec.nodeName%3D{node}"
    code, listed = await client.request("GET", path)
    return listed["items"] if code == 200 else []
