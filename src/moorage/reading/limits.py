"""How much input moorage takes. The manual states these figures."""

MOST_BYTES = 2 * 1024**3
"""In one file or stream, after decompression."""

MOST_DEPTH = 128
"""Mappings and lists inside one another, in one document."""

MOST_REPEATED_VALUES = 1_000_000
REPEATED_VALUES_PER_BYTE = 10
"""Aliases may repeat so many values in a file, and so many more for each byte of it."""

MOST_REPEATED_CHARACTERS = 256 * 1024**2
"""Of text that aliases repeat in a file."""

TOO_DEEP = f"values are nested more than {MOST_DEPTH} deep, which is the limit; flatten them"

MOST_LOGGED_NODES = 50_000
"""That a batch log implies, or that one of its jobs takes."""

MOST_LOGGED_SECONDS = 2**31 - 1
"""Of a logged job's run time or limit, as for a Workload's `maximumExecutionTimeSeconds`."""
