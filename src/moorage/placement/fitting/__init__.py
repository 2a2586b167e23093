"""The steps by which `placing.place_unit` fits a whole unit.

`domains` lists where the unit may go, `bounds` rules out the domains that are too small, and
`attempts` seats the pods in one of the rest.
"""
