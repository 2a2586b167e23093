"""ProvisioningRequests and node groups: capacity is checked, bought and kept. Start at `feature`.

requests, request, booking   a request from its first attempt to its deletion, and its slots
scale_up, shares             new nodes for blocked pods, and their holds on those nodes
supply, placing, estimates   placing a unit with the groups' help, and choosing among groups
fleet, pools, arrivals       the groups, and a ledger row for each node to come until it arrives
scale_down, removal          empty nodes
cluster_api                  the provider
"""
