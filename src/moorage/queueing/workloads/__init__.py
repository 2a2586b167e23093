"""What is known of each Workload, and what is written into its status."""
