"""A simulation as one HTML page. Only names, amounts and the engine's own messages go into it."""
