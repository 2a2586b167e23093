"""Where the page goes."""

import os
from pathlib import Path

from moorage.kube.errors import InputError, shown

_START = b"<!doctype html"


def check_destination(name: str) -> None:
    """Refuse a bad destination before the run, so a slip costs neither minutes nor a manifest."""
    path = Path(name)
    try:
        if name == "-" or path.is_dir():
            raise InputError(f"--report: {shown(name)} is no file; name one, such as report.html")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InputError(
                f"--report: cannot write {shown(name)}; check that its folder exists and is yours"
            )
        if path.is_file():
            with path.open("rb") as existing:
                if existing.read(len(_START)).lower() not in (b"", _START):
                    raise InputError(
                        f"--report: {shown(name)} exists and is no HTML page; name another file"
                    )
    except OSError as error:
        raise _unwritable(name, error) from None


def save(name: str, html: str) -> None:
    try:
        Path(name).write_bytes(html.encode())
    except OSError as error:
        raise _unwritable(name, error) from None


def _unwritable(name: str, error: OSError) -> InputError:
    return InputError(f"--report: cannot write {shown(name)} ({error.strerror}); name another file")
