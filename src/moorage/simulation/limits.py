"""How large a simulation may be. The manual states these figures."""

MOST_PODS = 500_000
"""That controllers make, in all."""

MOST_NODES = 50_000
"""That one node group is given as its `replicas`."""

MOST_AWAITED_EVICTIONS = 50
"""Of a pod and its replacements. Past it, a run with no end time no longer waits for them."""
