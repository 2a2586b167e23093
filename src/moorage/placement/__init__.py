"""Where a unit can go. Start at `placer` for one pod, then `placing` for several.

applicant   a pod with its shape. A stand-in is one made from a template, and is only in memory.
unit        pods that are placed together or not at all: a gang, a Workload, a request, or one pod
spot        a node, with the GPUs, volumes, devices and hold that a pod would get there
seat        to put an occupant on the ledger at a spot. Only the binder makes that a binding.
access      a holder's answer to an applicant: the holds that it may take, or why it must wait
stranger    a pod that may take no hold
cache       the fit and score of one shape on every node
verdict     every node's answer to one pod; a refusal sums it up

`rules` has the filters and scores, and `packing` the score that keeps GPUs usable. `volumes` and
`devices` choose those for a pod. `fitting` and `trees` share a unit out among domains. `waiting`
wakes the units that are blocked.
"""
