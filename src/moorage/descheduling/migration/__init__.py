"""PodMigrationJobs, and the plugin that files them.

Start at `controller`, then `migration` for one job's steps. `arbiter` limits how many run at once.
"""
