"""Finds the few moves that would let a waiting unit start."""
