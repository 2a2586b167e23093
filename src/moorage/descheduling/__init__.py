"""Moves running pods, with the destination held first. Start at `descheduler`.

policy, registry, profile   the configuration, and the plugins that it names
passes, plugins             one pass over the cluster, in which plugins choose pods
evictor, places             whether a chosen pod may go, and to which node
moves, mover, migration     a move on the ledger, carried out directly or by a PodMigrationJob
defragmentation, clearings  the moves that make room for a waiting unit

`world` is what they all share. `docs/descheduling.md` has the rules.
"""
