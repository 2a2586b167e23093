"""Plain text for a terminal. There is no markup, and users' text is made printable."""

from collections.abc import Iterator, Sequence

from moorage.kube.quantity import CPU, is_bytes
from moorage.kube.text import printable

_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")


def table(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """Indented columns. `align` has a `<` or `>` for each."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (f"{c:{side}{width}}" for c, side, width in zip(row, align, widths, strict=True))
        yield f"  {'  '.join(padded)}".rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def rounded_amount(resource: str, amount: int) -> str:
    if resource == CPU:
        return rounded_number(amount / 1000)
    if not is_bytes(resource):
        return f"{amount:,}"
    power = max(0, amount.bit_length() - 1) // 10
    power = min(power, len(_BINARY) - 1)
    return rounded_number(amount / 1024**power) + _BINARY[power]


def rounded_number(number: float) -> str:
    return f"{number:,.{2 if number < 10 else 1}f}".rstrip("0").rstrip(".")
