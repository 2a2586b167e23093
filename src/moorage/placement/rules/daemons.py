"""The room that nodes owe to DaemonSet pods which are not on them just now."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from moorage.cluster import Cluster
from moorage.kube.controllers import daemon_set_of, node_of_daemon
from moorage.kube.pod import Pod
from moorage.ledger.arrays import Ints, Rows
from moorage.ledger.columns import View
from moorage.ledger.ledger import Ledger
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Occupant, PlacedPod, Standing
from moorage.ledger.shape import Shapes
from moorage.placement.applicant import Applicant, Scope
from moorage.placement.refusal import Reason, Subject, Veto

_REPLACEMENT_SECONDS = 30
"""How long after a DaemonSet's pod has gone its replacement is still expected."""
_OWED = Reason(
    "node(s) had room only where a DaemonSet's pod is due", Subject.ROOM, is_curable=True
)
_BELOW_ALL = -(2**32)


class DaemonRoom:
    """A filter that keeps new holds off the room of a DaemonSet's pod.

    That pod can go nowhere else, and comes back after every rollout, so a hold on its room would
    be a promise that cannot be kept. The room is owed while the pod is pending or terminating,
    and briefly after it has gone. The pods tell all this, so no DaemonSet is read.

    A pod that binds at once is not held back, as under kube-scheduler. A preemptor is, by the
    DaemonSets that outrank it, or it would evict in vain.
    """

    subject = Subject.TERMS
    tells_all = False

    def __init__(self, cluster: Cluster, ledger: Ledger, shapes: Shapes) -> None:
        self._clock = cluster.clock
        self._ledger = ledger
        self._shapes = shapes
        self._absent: dict[tuple[str, str], Pod] = {}
        """By node and DaemonSet, the pod that waits, is leaving or has just gone."""
        self._owed: dict[int, dict[str, Ints]] = {}
        """By the priority that they exceed, what those pods ask of each node. A cache."""
        self._nodes_version = -1
        cluster.store[Pod].listen(self._on_pod)
        ledger.listen_while(self._owed, self._on_occupant)

    def vetoes(self, who: Applicant, scope: Scope, rows: Rows) -> Iterator[Veto]:
        if not (self._absent and scope.spares_daemons) or daemon_set_of(who.pod):
            return
        if not who.is_stand_in and scope.view is View.BOTH:
            return
        owed, refused = self._owed_above(_BELOW_ALL if who.is_stand_in else who.priority), None
        for name, amount in who.shape.requests.items():
            if name in owed:
                free = self._ledger.columns[name].free_soon[rows]
                is_short = (owed[name][rows] > 0) & (free - owed[name][rows] < amount)
                refused = is_short if refused is None else refused | is_short
        if refused is not None:
            yield _OWED, refused

    def is_short(self, row: Row) -> bool:
        """Whether the node has less to spare than it owes."""
        owed, columns = self._owed_above(_BELOW_ALL) if self._absent else {}, self._ledger.columns
        return any(
            amounts[row.index] > max(0, columns[name].free_soon[row.index])
            for name, amounts in owed.items()
        )

    def _owed_above(self, priority: int) -> dict[str, Ints]:
        nodes = self._ledger.nodes
        if self._nodes_version != nodes.version:
            self._nodes_version = nodes.version
            self._owed.clear()
        if (owed := self._owed.get(priority)) is None:
            owed = self._owed[priority] = {}
            for (node, daemon_set), pod in self._absent.items():
                row = nodes.get(node)
                if row and (pod.spec.priority or 0) > priority and not _runs_on(row, daemon_set):
                    self._charge(owed, row, pod)
        return owed

    def _charge(self, owed: dict[str, Ints], row: Row, pod: Pod) -> None:
        asked = self._shapes.of(pod).requests
        if all(amount <= row.capacity.get(name, 0) for name, amount in asked.items()):
            for name, amount in asked.items():
                if name not in owed:
                    owed[name] = np.zeros(self._ledger.nodes.size, np.int64)
                owed[name][row.index] += amount

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        if pod is None or not pod.metadata.owner_references or not (owner := daemon_set_of(pod)):
            return
        key = (node_of_daemon(pod), owner)
        known = self._absent.get(key)
        is_known = known is not None and known.metadata.uid == pod.metadata.uid
        is_gone = new is None or new.is_finished
        if not (is_gone or pod.is_leaving) and (pod.spec.node_name or pod.spec.scheduling_gates):
            self._forget(key, known)
        elif known is None or is_known or not (is_gone or pod.is_leaving):
            self._absent[key] = pod
            self._owed.clear()
            if is_gone:
                forget = partial(self._forget, key, pod)
                self._clock.after(_REPLACEMENT_SECONDS, forget, awaited=True)

    def _forget(self, key: tuple[str, str], pod: Pod | None) -> None:
        if pod is None or self._absent.get(key) is not pod:
            return
        del self._absent[key]
        self._owed.clear()
        if (row := self._ledger.nodes.get(key[0])) is not None and not _runs_on(row, key[1]):
            self._ledger.announce(row)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        if type(occupant) is PlacedPod and daemon_set_of(occupant.pod):
            self._owed.clear()


def _runs_on(row: Row, daemon_set: str) -> bool:
    pods = (each.pod for each in row.occupants if type(each) is PlacedPod)
    return any(not pod.is_leaving and daemon_set_of(pod) == daemon_set for pod in pods)
