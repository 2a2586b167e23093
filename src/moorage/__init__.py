"""A Kubernetes scheduler for shared batch and GPU clusters."""
