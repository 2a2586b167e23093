"""Names for the rows of nodes to come."""

from moorage.ledger.nodes import Nodes


class RowNames:
    """Gives names that no real node can have. Each is used again, so that estimates reuse rows."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._spare: list[str] = []
        self._made = 0

    def take(self) -> str:
        while self._spare:
            name = self._spare.pop()
            row = self._nodes.get(name)
            if row is None or not row.occupants:
                return name
        self._made += 1
        return f"(new node {self._made})"

    def give_back(self, name: str) -> None:
        self._spare.append(name)
