"""Gödel's plugin pipeline: the one way by which a proposal becomes a commitment.

Start at `binder`, which takes each pod through `stages`. `contracts` has the extension points, and
`victims` lets plugins check a preemption's victims.
"""
