"""Who occupies what. Start at `claims`, then `ledger`.

row        one node. Each resource is a column, with a number for every row.
claim      a pod on a row, or a hold that keeps room there for pods to come
standing   how a claim counts: now, soon (once the leaving pods are gone), and inside which hold
shape      the part of a pod that decides where it can go, shared by all like pods
stance     one pod affinity or anti-affinity term of a shape; its peers are the pods it selects
mark       what a claim carries that others may clash with: a host port, a disk, a stance
census     the counts of claims by selector or mark, for each node and topology domain
"""
