"""Karpenter as a provider: a node group is one shape of a NodePool, and a node is one NodeClaim.

Start at `provider`. `shapes` reads what a pool offers, `inventory` keeps each pool's claims and
Nodes, `claims` makes and deletes claims, and `observed` works shapes out from a pool's nodes.
"""
