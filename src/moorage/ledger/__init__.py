"""Who occupies what: node columns, GPU devices, claims and transactions."""
