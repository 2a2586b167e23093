"""ClusterQueues and cohorts: their quota, who uses it, and their statuses."""
