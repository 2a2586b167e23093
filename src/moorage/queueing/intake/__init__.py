"""Which work is queued, in which queue, and by which moorage."""
