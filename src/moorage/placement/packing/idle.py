"""The GPU capacity that nothing has claimed, in percent of a device."""

from typing import NamedTuple

import numpy as np

from moorage.kube.gpu import FULL, WHOLE_GPU
from moorage.ledger.arrays import Ints
from moorage.ledger.gpus import device_columns
from moorage.ledger.ledger import Ledger


class IdleGpus(NamedTuple):
    """Each node's untouched GPUs, and what is left of those that are partly taken."""

    whole: Ints
    """By node: how many devices are untouched."""
    parts: Ints
    """By device and node: what is left of each device that is partly taken, else 0."""

    @property
    def total(self) -> Ints:
        total: Ints = self.whole * FULL + self.parts.sum(axis=0)
        return total


def idle_gpus(ledger: Ledger, rows: slice | Ints) -> IdleGpus:
    columns, sharing = ledger.columns, ledger.nodes.shares_gpus[rows]
    left: list[Ints] = []
    while (names := device_columns(len(left)))[0] in columns:
        left.append(np.minimum(columns[names[0]].free[rows], columns[names[1]].free[rows]))
    devices = np.array(left, np.int64).reshape(len(left), len(sharing))
    untouched = devices == FULL
    whole = np.where(sharing, untouched.sum(axis=0), columns[WHOLE_GPU].free[rows])
    return IdleGpus(np.maximum(whole, 0), np.where(untouched, 0, np.maximum(devices, 0)))
