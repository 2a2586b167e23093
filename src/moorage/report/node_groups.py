"""How many nodes each group had, and for how long: what the workload would need."""

from collections.abc import Iterator
from dataclasses import dataclass

from moorage.kube.cluster_api import Machine, MachineDeployment, MachinePool
from moorage.kube.karpenter import NODE_POOL, SHAPES, NodeClaim, NodePool
from moorage.kube.node import Node
from moorage.report.text import table
from moorage.simulation.cloud.machine_types import group_of
from moorage.simulation.driver import Simulation
from moorage.simulation.shelf import Stored


@dataclass(slots=True)
class _Tally:
    """One group's counts so far."""

    nodes: int = 0
    peak: int = 0
    added: int = 0
    removed: int = 0
    node_seconds: float = 0.0
    counted_to: float = 0.0

    def change(self, by: int, now: float) -> None:
        self.node_seconds += self.nodes * (now - self.counted_to)
        self.nodes += by
        self.peak, self.counted_to = max(self.peak, self.nodes), now


class GroupUsage:
    """Follows the size of each node group. Make it before the simulation runs."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._tallies: dict[tuple[str, str], _Tally] = {}
        self._tally_of_node: dict[str, _Tally] = {}
        simulation.server[Machine].listen(self._on_machine)
        simulation.server[Node].listen(self._on_node)

    def lines(self) -> Iterator[str]:
        server = self._simulation.server
        rows: list[tuple[str, ...]] = [("", "nodes", "peak", "added", "removed", "node-hours")]
        pools = (each for each in server[NodePool] if SHAPES in each.view.metadata.annotations)
        keys = [*server[MachineDeployment].by_name, *server[MachinePool].by_name]
        for key in sorted([*keys, *(("", each.ref.name) for each in pools)]):
            tally = self._tallies.get(key, _Tally())
            tally.change(0, self._simulation.now)
            counts = (f"{each:,}" for each in (tally.nodes, tally.peak, tally.added, tally.removed))
            rows.append(("/".join(filter(None, key)), *counts, f"{tally.node_seconds / 3600:,.2f}"))
        yield from table(rows, "<>>>>>") if len(rows) > 1 else ()

    def _on_machine(self, old: Stored[Machine] | None, new: Stored[Machine] | None) -> None:
        node = new.view.status.node_ref.name if new else ""
        if new is not None and node and not (old and old.view.status.node_ref.name):
            tally = self._tally_of_node[node] = self._tallies.setdefault(
                group_of(new.view), _Tally()
            )
            tally.change(1, self._simulation.now)
            tally.added += old is not None

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        if old is None and new and (pool := new.view.metadata.labels.get(NODE_POOL)):
            name = new.view.metadata.name
            tally = self._tally_of_node[name] = self._tallies.setdefault(("", pool), _Tally())
            tally.change(1, self._simulation.now)
            claim = self._simulation.server[NodeClaim].get(name)
            tally.added += claim is not None and not claim.view.status.node_name
        elif (
            old and new is None and (gone := self._tally_of_node.pop(old.view.metadata.name, None))
        ):
            gone.change(-1, self._simulation.now)
            gone.removed += 1
