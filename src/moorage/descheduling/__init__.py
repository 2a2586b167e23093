"""Moves running pods, with the destination held first. `docs/descheduling.md` has the rules."""
