"""Gives waiting units their turns, and says what a turn does. Start at `schedule`."""
