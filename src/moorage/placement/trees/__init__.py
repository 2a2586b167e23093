"""Places a unit's pods in a tree of domains, for `placing.place_unit`.

`room` says how many pods each node seems to take, and `counting` shares them out by arithmetic.
`seating` holds that against every filter, and counts again where a domain takes fewer.
"""
