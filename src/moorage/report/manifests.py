"""Objects as a `v1` `List`, written piece by piece so that a large one needs little memory."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from moorage.kube.meta import Json
from moorage.kube.text import printable_json

_BATCH = 1000


def json_list(objects: Iterable[Json]) -> Iterator[bytes]:
    yield b'{"apiVersion":"v1","kind":"List","items":'
    yield from json_array(objects)
    yield b"}\n"


def json_array(items: Iterable[object], batch: int = _BATCH) -> Iterator[bytes]:
    """Write a JSON array, one item to a line."""
    encode, lead = msgspec.json.Encoder().encode, b"\n"
    yield b"["
    for some in _batches(items, batch):
        yield lead + printable_json(b",\n".join(map(encode, some)))
        lead = b",\n"
    yield b"\n]"


def yaml_list(objects: Iterable[Json]) -> Iterator[bytes]:
    import yaml

    yield b"apiVersion: v1\nkind: List\nitems:"
    lead, dumper = b"\n", _yaml_dumper()
    for some in _batches(objects, _BATCH):
        yield lead + yaml.dump(some, Dumper=dumper, sort_keys=False, width=2**30).encode()
        lead = b""
    if lead:
        yield b" []\n"


def _yaml_dumper() -> Any:
    import yaml

    base: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    dumper: Any = type("Dumper", (base,), {"ignore_aliases": lambda *_: True})
    # kubectl reads these as numbers and booleans, so they need the quotes that PyYAML would omit.
    number = re.compile(r"[-+]?(?:[\d_]*\.?[\d_]+\.?(?:[eE][-+]?\d+)?|0[xXoObB][\da-fA-F_]+)$")
    dumper.add_implicit_resolver("tag:yaml.org,2002:float", number, list("+-.0123456789"))
    dumper.add_implicit_resolver("tag:yaml.org,2002:bool", re.compile("[yYnN]$"), list("yYnN"))
    return dumper


def _batches(items: Iterable[Any], size: int) -> Iterator[list[Any]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
