"""Chooses running pods to move, by plugins and by PodMigrationJobs. Start at `descheduler`.

framework         the configuration, a pass over the cluster, and the gate between wish and move
plugins, usage    the plugins that choose pods, and how full the nodes are
migration         PodMigrationJobs: their arbitration and their status
defragmentation   the moves that make room for a waiting unit
registry          builds each profile's plugins
plan, advice      what a pass would do; which moves would start a unit

`disruption.moves` carries the moves out. `docs/descheduling.md` has the rules.
"""
