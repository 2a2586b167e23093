"""Removes empty nodes, drains underused ones, and guards held ones from other autoscalers."""
