"""Koordinator's Reservation: room on one node, kept for the pods that own it."""
