"""Who wants room, and where it may be looked for."""

from typing import NamedTuple

from moorage.kube.pod import Pod
from moorage.ledger.arrays import Mask
from moorage.ledger.columns import View
from moorage.ledger.hold_policy import HoldPolicy
from moorage.ledger.shape import Shape


class Applicant(NamedTuple):
    """A pod or stand-in with its shape, as placement is asked about it."""

    pod: Pod
    shape: Shape
    is_stand_in: bool = False
    """Made from a template. Its `nodeName` pins it, and its ephemeral volumes do not exist yet."""

    @property
    def priority(self) -> int:
        return self.pod.spec.priority or 0


class Scope(NamedTuple):
    """Which nodes a search may use, and how it sees them."""

    view: View = View.BOTH
    among: Mask | None = None
    """Only these nodes. A mask is good until the ledger gains a row."""
    outside: str = "node(s) were outside the allowed set"
    """The reason given for the others."""
    with_ordered: bool = False
    """Also nodes that have not arrived, which take only holds."""
    takes: frozenset[HoldPolicy] | None = None
    """The kinds of hold that may be taken; `None` means all. With none, the pod is a stranger."""
    spares_daemons: bool = True
    """False for room that is granted already, which a DaemonSet's coming pod does not bar."""
    is_granted: bool = False
    """True to check room that was granted already, for which storage is not asked for again."""
    minds_ahead: bool = True
    """False for room that was granted already, which those who come later have counted on."""


ANYWHERE = Scope()
AS_STRANGER = Scope(takes=frozenset())
