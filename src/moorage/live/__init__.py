"""The driver for a real cluster: client, watches, writer, lease and metrics."""
