"""ProvisioningRequests and node groups: capacity is checked, bought and kept. Start at `feature`.

requests     a request from its first attempt to its deletion, and its slots
scale_up     placing a unit with the groups' help; new nodes for blocked pods
scale_down   empty nodes, draining, and guards against other autoscalers
groups       the groups, and a ledger row for each node to come until it arrives
providers    Cluster API and Karpenter
"""
