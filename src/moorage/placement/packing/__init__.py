"""`--scoring pack`: keeps the most GPU capacity usable by the pods that this cluster gets.

Start at `score`. `mix` counts those pods, and `worth` prices idle GPUs by them.
"""
