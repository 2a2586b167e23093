"""What the commands that run the engine offline share: warnings and printing."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterable

import typer

from moorage.kube.errors import InputError
from moorage.kube.text import printable, printable_json

_ALLOCATIONS_PER_COLLECTION = 3_000_000


def prepare_process() -> None:
    # A run makes millions of containers that live to its end, and few cycles.
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION, 100)
    # Freeing them one by one on the way out would take a tenth of the run.
    atexit.register(gc.freeze)
    show_warnings()


def show_warnings() -> None:
    log = logging.getLogger("moorage")
    if not log.handlers:
        log.addHandler(_Warnings(logging.WARNING))


def warn(message: str) -> None:
    typer.echo(f"moorage: {printable(message)}", err=True)


def print_lines(lines: Iterable[str]) -> None:
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print_bytes(f"{line}\n".encode(encoding, "backslashreplace") for line in lines)


def has_reader() -> bool:
    """Whether standard output still goes anywhere. `print_bytes` shuts a pipe that has broken."""
    return sys.stdout is not None and not os.path.samestat(
        os.fstat(sys.stdout.fileno()), os.stat(os.devnull)
    )


def print_json(value: object, *, on_one_line: bool = False) -> None:
    import msgspec

    encoded = msgspec.json.format(msgspec.json.encode(value), indent=-1 if on_one_line else 2)
    print_bytes([printable_json(encoded), b"\n"])


def print_bytes(pieces: Iterable[bytes]) -> None:
    if sys.stdout is None:
        return
    try:
        sys.stdout.buffer.writelines(pieces)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes once more on its way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise InputError(
                f"cannot write the output ({error.strerror}); check where it goes"
            ) from None


class _Warnings(logging.Handler):
    """Prints each warning once, though the input may be loaded many times."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._told: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._told:
            self._told.add(message)
            warn(message)
