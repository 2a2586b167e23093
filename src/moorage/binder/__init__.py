"""Gödel's plugin pipeline: the one gate by which a proposal becomes a commitment."""
