"""Which Reservations a pod may use, best first. Start at `access`."""
