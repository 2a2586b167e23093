"""Every node and GPU at some moments of the run: running, held, stranded or free."""

from typing import NamedTuple

from moorage.kube.meta import Json
from moorage.report.page.tiles import MapNode, NodeUser, Tile, Tiles
from moorage.report.page.waits import Waits
from moorage.report.stranded import CAUSES, stranded
from moorage.simulation.driver import Simulation
from moorage.status.loads import NodeLoads

_MOST_FRAMES = 48
_MOST_TILES = 60_000
"""In all frames together, so a larger cluster gets fewer of them."""


class _Frame(NamedTuple):
    """Every node at one moment."""

    seconds: float
    nodes: list[MapNode]
    is_for_waiting: bool


class NodeMap:
    """Takes frames of every node as a simulation runs.

    The end is not known beforehand, so frames are taken at a pace that halves as they add up.
    """

    def __init__(self, simulation: Simulation, loads: NodeLoads, waits: Waits) -> None:
        self._simulation = simulation
        self._loads = loads
        self._tiles = Tiles(simulation.engine.core, loads)
        self._waits = waits
        self._frames: list[_Frame] = []
        self._news_per_frame = 1
        self._news_in_frames = 0
        self._changes_seen = 0
        self._pending_seen = 0
        self._moments = 0
        """How often the map has changed, whether or not a frame was kept."""
        self._last_moment = (0, 0, -1.0)
        simulation.moment_listeners.append(self._note)

    def json(self) -> Json:
        last = self._frame()
        frames = [*(each for each in self._frames if each.seconds < last.seconds), last]
        names: dict[str, int] = {}
        tiles: dict[Tile, int] = {}
        users: dict[NodeUser, int] = {}
        casts: dict[tuple[NodeUser, ...], int] = {}
        listed = []
        for frame in frames:
            nodes = sorted(frame.nodes)
            listed.append(
                {
                    "seconds": frame.seconds,
                    "isForWaiting": frame.is_for_waiting,
                    "names": [names.setdefault(each.name, len(names)) for each in nodes],
                    "tiles": [tiles.setdefault(each.tile, len(tiles)) for each in nodes],
                    "casts": [casts.setdefault(each.users, len(casts)) for each in nodes],
                }
            )
        return {
            "causes": CAUSES,
            "names": list(names),
            "domains": self._tiles.domains(names),
            "tiles": list(tiles),
            # A cast is all the users of one node.
            "casts": [[users.setdefault(each, len(users)) for each in cast] for cast in casts],
            "users": list(users),
            "frames": listed,
            "moments": self._moments + (self._last_moment[2] < last.seconds),
        }

    def _note(self) -> None:
        loads, pending = self._loads, self._waits.pending_pods
        if (loads.changes, pending) != self._last_moment[:2]:
            self._moments += 1
            seconds = self._simulation.now - self._simulation.start
            self._last_moment = loads.changes, pending, seconds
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
        simulation, found = self._simulation, stranded(self._simulation.engine)
        seconds = simulation.now - simulation.start
        return _Frame(seconds, self._tiles.nodes(found), found.is_for_waiting)
