"""The annotations that book room for a later time."""

STARTS_AT = "moorage.dev/starts-at"
"""On a Reservation: the RFC 3339 time from which it keeps its room."""
MAINTENANCE_FROM = "moorage.dev/maintenance-from"
"""On a Node: the RFC 3339 time by which whatever is placed there must have ended."""
MAINTENANCE_UNTIL = "moorage.dev/maintenance-until"

WAITING = "Waiting"
"""The phase of a Reservation that has its node, and has yet to start."""
