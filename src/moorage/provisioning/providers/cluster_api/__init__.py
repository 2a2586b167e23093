"""Cluster API as the provider: a node group is a MachineDeployment or a MachinePool.

Start at `provider`. `members` matches Nodes to Machines, and `resizing` changes `replicas`.
"""
