"""Places units with the help of the groups, and orders nodes for the units that are blocked."""
