"""Drafts the Reservations of a booking, and tries them on a copy of the cluster."""
