"""A simulation told in sentences: the demo, or any run with `--story`."""
