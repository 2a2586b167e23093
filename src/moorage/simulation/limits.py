"""How large a simulation may be. The manual states this figure."""

MOST_PODS = 500_000
"""That controllers make, in all."""
