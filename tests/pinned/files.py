"""Reads and writes the recordings, which are gzipped JSON."""

import gzip
import json

SUFFIX = ".json.gz"


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def save(path, value):
    """Equal values give equal bytes, so that git sees only real changes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(json.dumps(value, separators=(",", ":")).encode(), mtime=0))


def names_in(folder):
    paths = sorted(folder.rglob(f"*{SUFFIX}"))
    return [path.relative_to(folder).as_posix().removesuffix(SUFFIX) for path in paths]
