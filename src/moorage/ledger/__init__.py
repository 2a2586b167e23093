"""Who occupies what. Start at `occupants`, then `ledger`.

row        one node. Each resource is a column, with a number for every row.
occupant      a pod on a row, or a hold that keeps room there for pods to come
allocation what an occupant has beyond amounts: particular GPUs and volumes
standing   how an occupant counts: now, soon (once the leaving pods are gone), and inside which hold
shape      the part of a pod that decides where it can go, shared by all like pods
term     one pod affinity or anti-affinity term of a shape; its peers are the pods it selects
mark       what an occupant carries that others may clash with: a host port, a disk, a term
pod_counts     the counts of occupants by selector or mark, for each node and topology domain
"""
