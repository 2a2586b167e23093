"""Scores a node by how much of its GPUs' worth a pod would destroy there."""

import numpy as np

from moorage.kube.gpu import FULL, GpuNeed
from moorage.kube.quantity import CPU, MEMORY
from moorage.ledger.arrays import Floats, Ints, Rows, Values
from moorage.ledger.columns import View
from moorage.ledger.gpus import device_room, pick_devices
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.shape import Shape
from moorage.placement.packing.idle import IdleGpus, idle_gpus
from moorage.placement.packing.mix import Mix
from moorage.placement.packing.worth import Worth
from moorage.placement.rules.contracts import TOP_SCORE, NodeScore
from moorage.placement.rules.memo import NodeMemo

# Among equal losses the node with the fewest idle GPUs wins, and then the fullest.
_PER_IDLE_PERCENT = 1e-6
_PER_FULLNESS_POINT = 1e-9


class Packing:
    """The score of `--scoring pack`, and its choice of devices on a node."""

    def __init__(self, ledger: Ledger, mix: Mix, fullness: NodeScore) -> None:
        self._ledger = ledger
        self._mix = mix
        self._fullness = fullness
        self._worth = NodeMemo[None, Worth](ledger.nodes, lambda _: Worth(ledger.nodes, mix.counts))
        mix.listeners.append(self._worth.clear)

    def scores(self, shape: Shape, rows: Rows) -> Values | None:
        fullness = self._fullness.scores(shape, rows)
        if not self._mix.counts:
            return fullness
        some = np.array([rows]) if isinstance(rows, int) else rows
        idle = idle_gpus(self._ledger, some)
        loss = self._loss(shape, some, idle) + _PER_IDLE_PERCENT * idle.total
        if fullness is not None:
            loss -= _PER_FULLNESS_POINT * fullness
        scores = TOP_SCORE / 2 * (1 - loss / (np.abs(loss) + FULL))
        return scores[0] if isinstance(rows, int) else scores

    def devices(self, row: Row, need: GpuNeed, view: View) -> tuple[int, ...]:
        share = need.share
        if share == FULL or not self._mix.counts:
            return pick_devices(row, need, view)
        worth = self._worth[None]
        room = np.array([max(0, min(each)) for each in device_room(row, view)])
        classes = worth.class_of_row[[row.index]]
        parts, whole = np.where(room == FULL, 0, room), np.array([np.count_nonzero(room == FULL)])
        of_parts, of_whole = _share_losses(worth, classes, IdleGpus(whole, parts[:, None]), share)
        losses = np.where(room == FULL, of_whole, of_parts[:, 0])
        return pick_devices(row, need, view, preferred=(int(np.lexsort((room, losses))[0]),))

    def _loss(self, shape: Shape, rows: slice | Ints, idle: IdleGpus) -> Floats:
        worth, gpu = self._worth[None], shape.gpu
        classes = worth.class_of_row[rows]
        share = gpu.share if gpu else 0
        before, taken = idle.total, gpu.devices * share if gpu else 0
        cpu, memory = (np.maximum(self._ledger.columns[n].left[rows], 0) for n in (CPU, MEMORY))
        cpu_after = np.maximum(cpu - shape.requests.get(CPU, 0), 0)
        memory_after = np.maximum(memory - shape.requests.get(MEMORY, 0), 0)
        loss = worth.stranded(before - taken, cpu_after, memory_after)
        loss -= worth.stranded(before, cpu, memory)
        if gpu and share == FULL:
            loss += worth.of_whole(classes, idle.whole)
            loss -= worth.of_whole(classes, idle.whole - gpu.devices)
        elif gpu:
            of_parts, of_whole = _share_losses(worth, classes, idle, share)
            # A node that is being freed for this pod may have no such device yet.
            loss += np.minimum(of_parts.min(axis=0, initial=2 * FULL), of_whole)
        return loss


def _share_losses(worth: Worth, classes: Ints, idle: IdleGpus, share: int) -> tuple[Floats, Floats]:
    """The worth lost by putting the share on each partly taken device, and on an untouched one."""
    after = idle.parts - share
    of_parts = worth.of_part(classes, idle.parts) - worth.of_part(classes, np.maximum(after, 0))
    of_whole = worth.of_whole(classes, idle.whole) - worth.of_whole(classes, idle.whole - 1)
    of_whole -= worth.of_part(classes, FULL - share)
    return np.where(after < 0, np.inf, of_parts), np.where(idle.whole > 0, of_whole, np.inf)
