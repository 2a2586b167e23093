"""A real Kubernetes control plane on loopback, with fake nodes and kubelets.

Start at `session`, which runs the servers of `plane` and the fake machines of `actors`.
"""
