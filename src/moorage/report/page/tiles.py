"""One node as the map draws it, at one moment: its devices, its domain, and who holds what."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorage.feature import Core
from moorage.kube.gpu import FULL, gpu_percent
from moorage.kube.quantity import CPU, MEMORY
from moorage.kube.text import printable
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.report.page.series import scaled, unit_of
from moorage.report.stranded import USABLE, Stranded
from moorage.status.loads import NodeLoad, NodeLoads, NodeUse
from moorage.status.naming import job_of, parentage_of
from moorage.status.sizes import size_of


class Gpus(NamedTuple):
    """Neighbouring devices that are alike. What is left of each is stranded by `cause`, or free."""

    number: int
    running: int
    held: int
    cause: int


class Tile(NamedTuple):
    """How a node looks. Nodes that look alike have equal tiles."""

    model: str
    is_ordered: bool
    gpus: tuple[Gpus, ...]
    cpu: tuple[float, ...]
    """Running, held and capacity, as is `memory`."""
    memory: tuple[float, ...]


class NodeUser(NamedTuple):
    """A job that runs on a node's GPUs, or for which room there is held."""

    name: str
    gpus: float
    hold: str
    """The kind of hold; empty for pods that run."""


class MapNode(NamedTuple):
    """All that the map shows of one node."""

    name: str
    tile: Tile
    users: tuple[NodeUser, ...]


class Tiles:
    """Makes the map's nodes, at the cost of those that have changed."""

    def __init__(self, core: Core, loads: NodeLoads) -> None:
        self._core = core
        self._loads = loads
        self._known: dict[str, tuple[NodeLoad, list[int], MapNode]] = {}

    def nodes(self, found: Stranded) -> list[MapNode]:
        """List every node, in no order. One that is as before is the same object as before."""
        self._loads.refresh()
        known, self._known = self._known, {}
        by_row: list[list[int]] = found.cause.T.tolist()
        for name, load in self._loads.by_node.items():
            causes = by_row[load.row_index]
            old_load, old_causes, node = known.get(name, (None, None, None))
            if node is None or load is not old_load:
                users = self._users_of(self._core.ledger.nodes[load.row_index])
                node = MapNode(printable(name), _tile(load, causes), users)
            elif causes != old_causes:
                node = node._replace(tile=_tile(load, causes))
            self._known[name] = load, causes, node
        return [node for _, _, node in self._known.values()]

    def domains(self, names: Iterable[str]) -> list[str]:
        """Name each node's lowest domain, in the first tree that has it; else none."""
        core = self._core
        indexes = [core.ledger.trees.of(each) for each in core.cluster.gangs.trees.all()]
        found = []
        for row in map(core.ledger.nodes.get, names) if indexes else ():
            having = (each for each in indexes if row and each.position[row.index] >= 0)
            index, name = next(having, None), ""
            if index and row and index.depth > 1:
                depth = index.depth - 1
                name = index.name(depth, int(index.of_node[depth][index.position[row.index]]))
            found.append(printable(name))
        return found if any(found) else []

    def _users_of(self, row: Row) -> tuple[NodeUser, ...]:
        core, percents = self._core, Counter[tuple[str, str]]()
        for each in row.occupants:
            if isinstance(each, Hold):
                if not each.members or any(map(_is_room, (each.charged.now, each.charged.soon))):
                    job = job_of(core, each.owner)
                    percents[str(job), each.policy.name] += self._percent_of(each)
            elif percent := self._percent_of(each):
                job = parentage_of(core, each.pod, each.pod.metadata.controller).name
                percents[str(job), ""] += percent
        return tuple(
            NodeUser(printable(name), scaled(percent, FULL), hold)
            for (name, hold), percent in percents.most_common()
        )

    def _percent_of(self, occupant: Occupant) -> int:
        if occupant.shape.gpu is not None:
            return max(gpu_percent(occupant.charged.now), gpu_percent(occupant.charged.soon))
        is_taken = isinstance(occupant, Hold) and bool(occupant.members)
        if is_taken or not (occupant.allocation.claims or occupant.pod.spec.resource_claims):
            return 0
        return size_of(self._core, occupant.pod).gpu_percent * occupant.pods


def _is_room(amounts: Mapping[str, int]) -> bool:
    return bool(amounts.get(CPU) or amounts.get(MEMORY) or gpu_percent(amounts))


def _tile(node: NodeLoad, causes: Sequence[int]) -> Tile:
    cpu, memory = _scaled(node.cpu, CPU), _scaled(node.memory, MEMORY)
    return Tile(printable(node.model), node.is_ordered, tuple(gpus_of(node, causes)), cpu, memory)


def gpus_of(node: NodeLoad, causes: Sequence[int]) -> Iterator[Gpus]:
    """Yield a node's devices. `causes` is the node's column of `Stranded.cause`."""
    minor = 0
    for number, running, held in node.devices:
        if node.is_ordered or running + held == FULL:
            cause = USABLE
        else:
            # Devices with as much left share their fate, so the first speaks for the rest.
            is_piece = running + held and not node.has_slices
            cause = causes[minor if is_piece else -1]
        yield Gpus(number, running, held, cause)
        minor += number


def _scaled(load: NodeUse, resource: str) -> tuple[float, ...]:
    _, divisor = unit_of(resource)
    return tuple(scaled(amount, divisor) for amount in load)
