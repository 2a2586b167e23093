"""Brings pods that already run under quota, without restarting them."""
