"""Decides which Workloads get quota and room, and keeps that room."""
