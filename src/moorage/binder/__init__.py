"""Gödel's plugin pipeline: the one gate by which a proposal becomes a commitment.

Start at `gate`, which takes each pod through `stages`. `contracts` has the extension points.
`preemption` has plugins check a plan's victims, and `eviction` deletes them.
"""
