"""Where a pod's volumes let it run, and which volumes its unbound claims get.

Start at `filters`.
"""
