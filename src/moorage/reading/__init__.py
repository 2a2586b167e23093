"""Users' files, folders, streams and dictionaries, as plain documents."""

from moorage.reading.objects import read_objects
from moorage.reading.paths import read_paths

__all__ = ["read_objects", "read_paths"]
