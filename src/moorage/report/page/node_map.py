"""Every node and GPU at some moments of the run: running, held, stranded or free."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from moorage.kube.gpu import FULL
from moorage.kube.meta import Json
from moorage.kube.quantity import CPU, MEMORY
from moorage.kube.text import printable
from moorage.report.page.series import scaled, unit_of
from moorage.report.page.waits import Waits
from moorage.report.stranded import CAUSES, USABLE, Stranded, stranded
from moorage.simulation.driver import Simulation
from moorage.status.loads import NodeLoad, NodeLoads, NodeUse

_MOST_FRAMES = 16
_MOST_TILES = 60_000
"""In all frames together, so a larger cluster gets fewer of them."""


class Gpus(NamedTuple):
    """Neighbouring devices that are alike. What is left of each is stranded by `cause`, or free."""

    number: int
    running: int
    held: int
    cause: int


class _Frame(NamedTuple):
    """Every node's load at one moment."""

    seconds: float
    nodes: list[NodeLoad]
    stranded: Stranded


class NodeMap:
    """Takes frames of every node as a simulation runs.

    The end is not known beforehand, so frames are taken at a pace that halves as they add up.
    """

    def __init__(self, simulation: Simulation, loads: NodeLoads, waits: Waits) -> None:
        self._simulation = simulation
        self._loads = loads
        self._waits = waits
        self._frames: list[_Frame] = []
        self._news_per_frame = 1
        self._news_in_frames = 0
        self._changes_seen = 0
        self._pending_seen = 0
        simulation.moment_listeners.append(self._note)

    def json(self) -> Json:
        last = self._frame()
        frames = [*(each for each in self._frames if each.seconds < last.seconds), last]
        names: dict[str, int] = {}
        tiles: dict[tuple[object, ...], int] = {}
        listed = []
        for frame in frames:
            nodes = sorted(frame.nodes)
            drawn = (_tile(node, frame.stranded) for node in nodes)
            listed.append(
                {
                    "seconds": frame.seconds,
                    "isForWaiting": frame.stranded.is_for_waiting,
                    "names": [names.setdefault(node.name, len(names)) for node in nodes],
                    "tiles": [tiles.setdefault(tile, len(tiles)) for tile in drawn],
                }
            )
        return {
            "causes": CAUSES,
            "names": [printable(name) for name in names],
            "domains": self._domains(names),
            "tiles": list(tiles),
            "frames": listed,
        }

    def _domains(self, names: Iterable[str]) -> list[str]:
        """Name each node's lowest domain at the end, in the first tree that has it; else none."""
        core = self._simulation.engine.core
        indexes = [core.ledger.trees.of(each) for each in core.cluster.gangs.trees.all()]
        found = []
        for row in map(core.ledger.nodes.get, names):
            having = (each for each in indexes if row and each.position[row.index] >= 0)
            index, name = next(having, None), ""
            if index and row and index.depth > 1:
                depth = index.depth - 1
                name = index.name(depth, int(index.of_node[depth][index.position[row.index]]))
            found.append(printable(name))
        return found if any(found) else []

    def _note(self) -> None:
        loads, pending = self._loads, self._waits.pending_pods
        # What waits decides what is stranded, so it changes the map too.
        news = loads.changes - self._changes_seen + abs(pending - self._pending_seen)
        if news < self._news_per_frame:
            return
        self._changes_seen, self._pending_seen = loads.changes, pending
        # The first frame takes in the whole cluster, which says nothing of the pace.
        self._news_in_frames += news if self._frames else 0
        self._frames.append(self._frame())
        if len(self._frames) > min(_MOST_FRAMES, _MOST_TILES // (len(loads.by_node) + 1)):
            self._frames = self._frames[::2]
            self._news_per_frame = max(1, self._news_in_frames // len(self._frames))

    def _frame(self) -> _Frame:
        simulation = self._simulation
        self._loads.refresh()
        nodes = list(self._loads.by_node.values())
        return _Frame(simulation.now - simulation.start, nodes, stranded(simulation.engine))


def gpus_of(node: NodeLoad, found: Stranded) -> Iterator[Gpus]:
    minor = 0
    for number, running, held in node.devices:
        if node.is_ordered or running + held == FULL:
            cause = USABLE
        else:
            # Devices with as much left share their fate, so the first speaks for the rest.
            is_piece = running + held and not node.has_slices
            cause = int(found.cause[minor if is_piece else -1, node.row_index])
        yield Gpus(number, running, held, cause)
        minor += number


def _tile(node: NodeLoad, found: Stranded) -> tuple[object, ...]:
    cpu, memory = _scaled(node.cpu, CPU), _scaled(node.memory, MEMORY)
    return printable(node.model), node.is_ordered, tuple(gpus_of(node, found)), cpu, memory


def _scaled(load: NodeUse, resource: str) -> tuple[float, ...]:
    _, divisor = unit_of(resource)
    return tuple(scaled(amount, divisor) for amount in load)
