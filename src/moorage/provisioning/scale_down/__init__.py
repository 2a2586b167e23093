"""Finds empty nodes, and removes them."""
