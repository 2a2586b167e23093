"""ProvisioningRequests and node groups: capacity that is checked, bought and then kept."""
