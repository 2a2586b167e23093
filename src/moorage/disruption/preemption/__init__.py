"""Whom to evict so that a unit fits. Nothing here evicts, or leaves the ledger changed.

Start at `planner`. `search` takes nodes in the order of their `estimate`, and `victims` works out
each one's exact cost. `binder.eviction` carries a plan out.
"""
