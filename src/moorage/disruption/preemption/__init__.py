"""Chooses whom to evict so that a unit fits, and carries that out.

Start at `planner`. `search` takes nodes in the order of their `estimate`, and `victims` works out
each one's exact cost. None of them evicts, or leaves the ledger changed: `preemption` holds a
plan's room, and `eviction` ends its victims.
"""
