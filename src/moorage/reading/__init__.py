"""Users' files, folders, streams and dictionaries, as plain documents.

paths ──► encoding ──► formats ──► YAML, JSON, a trace's table or a batch log ──► objects
"""

from moorage.reading.objects import read_objects
from moorage.reading.paths import read_paths, read_trace
from moorage.reading.trace_rows import NodeRow, PodRow
from moorage.reading.traces import manifest_of

__all__ = ["NodeRow", "PodRow", "manifest_of", "read_objects", "read_paths", "read_trace"]
