"""The HTML pages. Only names, amounts and the engine's own messages go into them."""
