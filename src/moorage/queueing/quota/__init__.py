"""ClusterQueues and cohorts: their quota, who uses it, which are ours, and their statuses."""
