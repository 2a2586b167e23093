"""Tables as people and spreadsheets save them: any separator, title rows, formatted numbers."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal

from moorage.kube.errors import BadValue, shown
from moorage.reading.faults import FENCE, BadText

_SEPARATORS = ",;\t| "
_MOST_TITLE_LINES = 30
_NOT_A_WORD = re.compile(r"[^a-z0-9]+")
_SPACED_GROUP = re.compile(r"(?<=\d)[\s'\u2019_](?=\d{3}(?!\d))")
_EITHER_WAY = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_NUMBERS = {
    decimal: re.compile(
        rf"[+-]?(?:\d{{1,18}}|[1-9]\d{{0,2}}(?:[{group}]\d{{2,3}}){{0,5}}[{group}]\d{{3}})"
        rf"(?:[{decimal}]\d{{0,20}})?(?:[eE][+-]?\d{{1,2}})?",
        re.ASCII,
    )
    for decimal, group in (".,", ",.")
}


def column_name(cell: str) -> str:
    """`CPU Milli`, `cpuMilli` and `cpu_milli` are all `cpumilli`."""
    return _NOT_A_WORD.sub("", cell.lower())


def find_header(head: str, is_header: Callable[[list[str]], bool]) -> tuple[int, str] | None:
    """The number of lines above the header, and the separator."""
    for above, line in enumerate(head.split("\n")[:_MOST_TITLE_LINES]):
        for separator in _SEPARATORS:
            if is_header(next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])):
                return above, separator
    return None


def rows_of(text: str, above: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and trimmed cells, without blank rows."""
    below = io.StringIO(text.split("\n", above)[-1])
    reader = csv.reader(below, delimiter=separator, skipinitialspace=True)
    # An open quotation would swallow the rows below it without a word.
    has_odd_quotes = text.count('"') % 2
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if cells and cells[0].startswith("```"):
                raise BadText(FENCE, above + reader.line_num)
            if row and "\n" in row[-1] and has_odd_quotes:
                first = above + reader.line_num - row[-1].removesuffix("\n").count("\n")
                raise BadText("a quotation is never closed; close it", first)
            if any(cells):
                yield above + reader.line_num, cells
    except csv.Error as error:
        raise BadText(
            f"this is not CSV ({error}); check its quotes", above + reader.line_num
        ) from None


def decimal_mark(whole_numbers: Iterable[str], separator: str) -> str | None:
    """Whether a table writes 1,000.0 or 1.000,0, judged by cells that must be whole numbers."""
    for cell in whole_numbers:
        if not cell.isdigit():
            readings = {mark: _reading(cell, mark) for mark in _NUMBERS}
            marks = [
                mark for mark, each in readings.items() if each is not None and each == int(each)
            ]
            if len(marks) == 1:
                return marks[0]
    # Where the comma is the decimal mark, spreadsheets do not separate with it.
    return "." if separator == "," else None


def parse_number(cell: str, mark: str | None) -> Decimal:
    if mark is None and _EITHER_WAY.fullmatch(cell):
        raise BadValue(f"{shown(cell)} may have decimals or thousands; write it with digits alone")
    for each in mark or _NUMBERS:
        if (number := _reading(cell, each)) is not None:
            return number
    raise BadValue(f"{shown(cell)} is not a number; write it with digits alone")


def _reading(cell: str, mark: str) -> Decimal | None:
    bare = _SPACED_GROUP.sub("", cell.removeprefix("=").strip("\"'"))
    if not _NUMBERS[mark].fullmatch(bare):
        return None
    return Decimal(bare.replace("," if mark == "." else ".", "").replace(mark, "."))
