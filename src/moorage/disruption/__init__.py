"""Ends running pods, so that others get their room."""
