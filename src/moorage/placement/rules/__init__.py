"""kube-scheduler's filters and scores, each worked out for all nodes at once.

Start at `contracts`. `placement.profile` gives them their plugin names.
"""
