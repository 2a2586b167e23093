"""ProvisioningRequests, each from its first attempt to its deletion."""
