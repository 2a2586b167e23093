"""The controllers that make pods: Deployment, Job and the rest, with what they share."""
