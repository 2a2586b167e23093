"""PodMigrationJobs, and the plugin that files them."""
