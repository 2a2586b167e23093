"""Moves running pods, with the destination held first. Start at `mover`.

move, moves     one move; all that are under way, and their part of the ledger
destinations    where a running pod could go
limits          whether disruption budgets and gang minimums let a pod go
immovable       the pods that stay by default; `safeguards` has those that would not survive
mover           the task that records a move, evicts its pod and awaits the replacement
records         the Reservation that records a move
holder          sends a replacement to the destination that is held for it
sponsor         the say that a plugin or a PodMigrationJob has in its move
sets            ties the moves that make room for a unit to that unit's holds
history         the nodes that a pod was moved off lately
"""
