"""What a played Cluster API or Karpenter makes. The simulator and the sandbox share it."""
