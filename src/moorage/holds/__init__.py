"""The one life of every hold."""
