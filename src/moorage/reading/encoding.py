"""From a stream of bytes, however it was saved, to UTF-8 with plain line ends."""

import codecs
import gzip
import io
import zlib
from typing import BinaryIO

from moorage.reading import limits
from moorage.reading.faults import BadText, NotText

_CHUNK_BYTES = 1024**2
_GZIP = b"\x1f\x8b"
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(stream: BinaryIO) -> bytes:
    """Raises `NotText` after a look at the start alone, and `BadText` past the size limit."""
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
    encoding = _encoding_of(head)
    data = _whole(head, rest)
    if encoding != "utf-8":
        try:
            data = data.decode(encoding).encode()
        except UnicodeDecodeError:
            raise BadText(
                f"the {encoding.upper()} text is cut off or damaged; save it again as UTF-8"
            ) from None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data.isascii():
        # Files joined with `cat` have a mark at each joint.
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        data = _repaired(data)
    return data


def _encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    sample = head[:4096]
    if b"\0" not in sample:
        return "utf-8"
    # Manifests are mostly ASCII, which in UTF-16 leaves every second byte zero.
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 3 and min(even, odd) <= len(sample) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    raise NotText("this is not a text file; give YAML, JSON or a trace's CSV")


def _repaired(data: bytes) -> bytes:
    """Read what is not UTF-8 as Windows' Western code page, the usual other case."""
    try:
        data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace").encode()
    return data


def _whole(head: bytes, rest: BinaryIO | gzip.GzipFile) -> bytes:
    whole = io.BytesIO()
    chunk = head
    while chunk:
        whole.write(chunk)
        check_size(whole.tell())
        chunk = rest.read(_CHUNK_BYTES)
    return whole.getvalue()
