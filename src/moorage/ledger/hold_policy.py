"""The rules in which one kind of hold differs from another. `holds/policy.py` has the kinds."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True, eq=False)
class HoldPolicy:
    """How one kind of hold behaves."""

    name: str
    """As users are told it."""
    depth: int
    """A hold may lie inside one of smaller depth, as a place lies in a Reservation. So a pod is
    offered the deepest holds first, and a restart restores the shallowest first."""
    after_use: Literal["ends", "returns"]
    """What becomes of a hold once a pod has taken it: it ends, or returns when that pod ends."""
    when_lost: Literal["ends", "moves", "stays"]
    """What becomes of a hold that its node can no longer honour: its whole set ends, it moves to
    other room, or it stays and its holder is told."""
    recheck: Literal["all filters", "filters of the node", "node and room", "presence"]
    """What tells that a hold is lost. `holds/soundness.py` has each check."""
    yields_to_priority: bool = False
    """Whether a unit of higher priority may displace it."""
    leaves_with_victim: bool = False
    """Whether a pod that is preempted in it gives its room to the preemptor."""
    is_shared: bool = False
    """Whether it serves many pods, which only its other owners may preempt."""
    precedes_limit: bool = False
    """Whether its pod's time limit begins only once the pod takes it, which may be too late."""
    starts_later: bool = False
    """Whether its room is kept only from a start, so that it is on the ledger only in trials."""
