"""The driver for a real cluster. Start at `replica`, which is one process of `moorage run`.

API server ──► watches ──► driver (steps the engine) ──► writer, sender ──► API server

`client` carries every request, `lease` elects the leader, and `shadow` replaces the driver
under `--shadow`.
"""
