"""From a stream of bytes, however it was saved, to UTF-8 with plain line ends."""

import codecs
import gzip
import io
import zlib
from typing import BinaryIO

from charset_normalizer import from_bytes

from moorage.reading import limits
from moorage.reading.faults import BadText, NotText

_CHUNK_BYTES = 1024**2
_START_BYTES = 4096
_GZIP = b"\x1f\x8b"
# Only with ascii in the list does charset-normalizer prefer valid UTF-8 to Windows-1252.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_MOST_MESS = 1.0
"""charset-normalizer's default, 0.2, is for prose, and refuses short files rich in symbols."""
_BINARY = "this is not a text file, as it holds NUL bytes; give YAML, JSON or a trace's CSV"


def read_text(stream: BinaryIO) -> bytes:
    """Read a stream to its end, unpacking gzip. Raises `NotText`, or another `BadText`."""
    head = stream.read(_CHUNK_BYTES)
    if not head.startswith(_GZIP):
        return _as_utf8(head, stream)
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(_whole(head, stream))) as unpacked:
            return _as_utf8(unpacked.read(_CHUNK_BYTES), unpacked)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadText("the gzip data is cut off or damaged; make the file again") from None


def check_size(size_bytes: int) -> None:
    if size_bytes > limits.MOST_BYTES:
        raise BadText(
            f"it holds more than {limits.MOST_BYTES / 1024**3:g} GiB, which is the limit for "
            "one file; split it, such as by namespace"
        )


def _as_utf8(head: bytes, rest: BinaryIO | gzip.GzipFile) -> bytes:
    # No text has such a run of zeros, so a large program or archive need not be read to its end.
    if bytes(8) in head[:_START_BYTES]:
        raise NotText(_BINARY)
    match = from_bytes(
        _whole(head, rest),
        cp_isolation=_ENCODINGS,
        threshold=_MOST_MESS,
        preemptive_behaviour=False,  # A "charset=" in a ConfigMap says nothing of its file.
    ).best()
    if match is None and head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadText("the UTF-16 text is cut off or damaged; save it again as UTF-8")
    if match is None:
        raise NotText("this is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    data = match.output()
    if b"\0" in data[:_START_BYTES]:
        raise NotText(_BINARY)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Files joined with `cat` have a mark at each joint.
    return data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")


def _whole(head: bytes, rest: BinaryIO | gzip.GzipFile) -> bytes:
    whole = io.BytesIO()
    chunk = head
    while chunk:
        whole.write(chunk)
        check_size(whole.tell())
        chunk = rest.read(_CHUNK_BYTES)
    return whole.getvalue()
