"""Every kind of hold. `ledger/hold_policy.py` says what each field means.

A test checks the table in `docs/architecture.md` against these.
"""

from moorage.ledger.hold_policy import HoldPolicy

RESERVATION = HoldPolicy(
    "Reservation",
    depth=10,
    after_use="returns",
    when_lost="stays",
    recheck="node and room",
    is_shared=True,
)
"""Room on one node for a Reservation's owners."""

BOOKING = HoldPolicy(
    "booking",
    depth=11,
    after_use="returns",
    when_lost="stays",
    recheck="presence",
    starts_later=True,
)
"""A Reservation's room, until the Reservation starts."""

MAINTENANCE = HoldPolicy(
    "maintenance",
    depth=12,
    after_use="returns",
    when_lost="stays",
    recheck="presence",
    starts_later=True,
)
"""All of a node, for nobody. Only its DaemonSets' pods get past."""

MOVE = HoldPolicy("move", depth=20, after_use="ends", when_lost="stays", recheck="presence")
"""The destination of a pod that is being moved, until a Reservation records it."""

SLOT = HoldPolicy(
    "slot", depth=30, after_use="ends", when_lost="moves", recheck="filters of the node"
)
"""Room for one consumer of a ProvisioningRequest."""

PLACE = HoldPolicy(
    "place",
    depth=40,
    after_use="returns",
    when_lost="moves",
    recheck="node and room",
    leaves_with_victim=True,
)
"""Room for one pod of a Workload that has quota."""

NEW_NODE = HoldPolicy(
    "share of a new node",
    depth=50,
    after_use="ends",
    when_lost="ends",
    recheck="presence",
    yields_to_priority=True,
    leaves_with_victim=True,
    precedes_limit=True,
)
"""Room on a node that was ordered for a pending pod or Reservation."""

NOMINATION = HoldPolicy(
    "nomination",
    depth=60,
    after_use="ends",
    when_lost="ends",
    recheck="all filters",
    yields_to_priority=True,
    leaves_with_victim=True,
    precedes_limit=True,
)
"""Room that pods have yet to leave, kept for the pending pod or Reservation that waits for it."""

CLOSED_NODE = HoldPolicy(
    "closed node", depth=70, after_use="returns", when_lost="stays", recheck="presence"
)
"""All of a node that is starting or being removed. Only its DaemonSets' pods get past."""

PLAN = HoldPolicy(
    "plan", depth=78, after_use="ends", when_lost="ends", recheck="presence", starts_later=True
)
"""Room that is kept from its planned start for a unit that has waited long."""

TRIAL = HoldPolicy("trial", depth=80, after_use="ends", when_lost="ends", recheck="presence")
"""Room taken only to see what else would fit. It is always undone, and has no holder."""
