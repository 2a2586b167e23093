"""Which work is queued, and in which queue."""
