"""Who occupies what. Start at `occupants`, then `ledger`.

row            one node. Each resource is a column, with a number for every row.
occupant       a placed pod, or a hold that keeps room on a row for pods to come
allocation     what an occupant has beyond amounts: particular GPUs, volumes and devices
minor          the number of a GPU on its node, for shares; a ResourceClaim's device has a name
standing       how an occupant counts: now, soon (once leaving pods are gone), and in which hold
shape          the part of a pod that decides where it can go, shared by all like pods
identity       a shape's `PodLabels`: its namespace and labels, which are all that selectors see
peers          the `PodSelector` of an affinity term or a spread constraint
conflict key   what an occupant carries that others may clash with: a host port, a disk, a term
pod counts     the counts of occupants by selector or conflict key, for each node and domain
"""
