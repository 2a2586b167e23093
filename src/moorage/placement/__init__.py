"""Where a unit can go: filters, scores, the search for room, and refusals."""
