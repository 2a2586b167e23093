"""Why one object waits, what would start it, and when it would start.

subjects ──► trail ──► remedies ──► trials: a copy of the cluster is changed and played forward
               └── nearest
"""
