"""Lets a DaemonSet's pod, which has only one node, take the room of holds that can move."""

from moorage.kube.controllers import daemon_set_of, node_of_daemon
from moorage.ledger.nodes import Nodes
from moorage.ledger.occupants import Hold
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant


class DaemonAccess:
    """Hides from such a pod the idle holds on its node whose policy is to move when lost.

    If the pod then takes their room, `upkeep` finds them lost and places them anew.
    """

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def access(self, who: Applicant) -> Access | None:
        pod = who.pod
        if not pod.metadata.owner_references or who.is_stand_in or not daemon_set_of(pod):
            return None
        row = self._nodes.get(node_of_daemon(pod))
        holds = [each for each in (row.occupants if row else ()) if isinstance(each, Hold)]
        movable = [each for each in holds if each.policy.when_lost == "moves" and not each.members]
        return Access(ignores=movable) if movable else None
