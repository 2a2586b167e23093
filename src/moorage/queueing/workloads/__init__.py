"""What is known of each Workload: its pod sets, its quota, and why it waits."""
