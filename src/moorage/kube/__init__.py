"""Kubernetes' own vocabulary: typed objects, quantities, selectors, conditions and writes."""
