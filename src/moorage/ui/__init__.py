"""`moorage ui`: a live, read-only page of a cluster, served on loopback."""
