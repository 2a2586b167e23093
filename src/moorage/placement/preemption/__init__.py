"""Whom to evict so that a unit fits. Nothing here evicts, or leaves the ledger changed."""
