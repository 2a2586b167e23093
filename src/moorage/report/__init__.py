"""What a simulation or an explanation came to, for people and for programs."""
