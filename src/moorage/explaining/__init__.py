"""Why one object waits, what would start it, and when it would start.

directory ──► subjects ──► trail ──► remedies ──► trials: a changed copy is played forward
                             └── nearest └── changes
"""
