"""Answers about jobs: who waits, who used what, and what a change would do."""
