"""kube-scheduler's filters and scores, each worked out for all nodes at once."""
