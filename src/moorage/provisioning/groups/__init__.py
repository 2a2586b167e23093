"""The node groups, and a ledger row for each node that they are still to deliver."""
