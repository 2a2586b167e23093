"""ImageLocality: a node that has the pod's images already saves a download."""

import numpy as np

from moorage.ledger.arrays import Floats, Rows, Values
from moorage.ledger.nodes import Nodes
from moorage.ledger.shape import Shape
from moorage.placement.rules.contracts import TOP_SCORE
from moorage.placement.rules.memo import NodeMemo

_LEAST_BYTES = 23 * 1024**2
_MOST_BYTES_AN_IMAGE = 1000 * 1024**2


class Images:
    """Scores a node by the pod's images that it has."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._scores = NodeMemo(nodes, self._score, most=256)

    def scores(self, shape: Shape, rows: Rows) -> Values | None:
        scores = self._scores[shape.images] if self._nodes.images else None
        return None if scores is None else scores[rows]

    def _score(self, images: tuple[str, ...]) -> Floats | None:
        nodes = self._nodes
        found = [sizes for image in images if (sizes := nodes.images.get(_tagged(image)))]
        if not found:
            return None
        total, everywhere = np.zeros(nodes.size), np.count_nonzero(nodes.present) or 1
        for sizes in found:
            # A rare image counts for less, or its few nodes would draw all of its pods.
            share = len(sizes) / everywhere
            total[list(sizes)] += np.trunc(np.array(list(sizes.values()), np.float64) * share)
        most = _MOST_BYTES_AN_IMAGE * len(images)
        above = np.clip(total, _LEAST_BYTES, most) - _LEAST_BYTES
        scores: Floats = np.floor(TOP_SCORE * above / (most - _LEAST_BYTES))
        return scores


def _tagged(image: str) -> str:
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"
