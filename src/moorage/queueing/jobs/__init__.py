"""Makes a Workload for each Job, pod or pod group, and starts and stops their pods."""
