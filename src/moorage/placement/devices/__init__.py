"""Dynamic Resource Allocation: which devices a pod's ResourceClaims can get, and giving them.

inventory   the pools and devices that reach each node
needs       a claim's spec, parsed once, and the devices of a node that suit each request
selectors   CEL expressions; `cel_library` has Kubernetes' functions, and `cel_cost` the limits
demand      the claims of one applicant: those to allocate, and those that are fixed
extended    the claim for extended resources that a class stands behind
claims      what allocated claims take; `usage` adds the ledger's pods and holds
search      devices for all of a pod's requests on one node; `packing` says which to try first
filters     every node's answer, kept until the node changes; `causes` says why one refuses
ahead       the devices that plans and bookings keep from a later time
allocator   keeps the choices with pods and holds, and is what the rest of the engine talks to
gpus        which devices are GPUs, and how much of each is taken
news        wakes those who wait when a class, slice, claim or template changes
writer      allocates, reserves and gives back claims; `results` has the JSON
attaching   waits for the binding conditions of allocated devices
"""
