"""Pending pods and gangs."""
