"""The rows of Alibaba's 2023 GPU cluster trace, and of any table with its columns."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from moorage.kube.errors import BadValue, shown
from moorage.reading import spreadsheets
from moorage.reading.faults import BadText
from moorage.reading.folders import has_manifest_keys

WHOLE_MILLI = 1000

_NODE_COLUMNS = ("sn", "cpu_milli", "memory_mib", "gpu")
_POD_COLUMNS = ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
_TIMES = ("creation_time", "scheduled_time", "deletion_time")
_COLUMNS = {
    spreadsheets.column_name(name): name
    for name in (*_NODE_COLUMNS, "model", *_POD_COLUMNS, "gpu_spec", *_TIMES)
}
_COUNTS = ("cpu_milli", "memory_mib", "gpu_milli", "num_gpu", "gpu")
_ABSENT = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none", "-", "\\n"))
_TOTALS = frozenset(("total", "totals", "grandtotal", "subtotal", "sum"))
_HEAD_BYTES = 8192


class NodeRow(NamedTuple):
    """One node of a trace."""

    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    model: str


class PodRow(NamedTuple):
    """One pod of a trace."""

    name: str
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int
    """Of each GPU. Below 1000 is a share of one device."""
    models: tuple[str, ...]
    """The GPU models that it may use; any, if there are none."""
    arrives_after_seconds: float | None
    runs_for_seconds: float | None


def is_trace(data: bytes) -> bool:
    return _header_of(data) is not None


def trace_rows(data: bytes) -> Iterator[tuple[NodeRow | PodRow, int]]:
    """Each row with its line. A further header starts a new table. Raises `BadText`."""
    header = _header_of(data)
    if header is None:
        raise BadText(
            f"this is not a trace; give it the columns {', '.join(_NODE_COLUMNS)} for nodes, or "
            f"{', '.join(_POD_COLUMNS)} for pods"
        )
    tables: list[_Table] = []
    for line, cells in spreadsheets.rows_of(data.decode(), *header):
        if not tables or (not any(map(str.isdigit, cells)) and _is_header(cells)):
            tables.append(_Table(cells, line, separator=header[1]))
        elif not cells[0].startswith("#"):
            tables[-1].rows.append((line, cells))
    if not data.endswith(b"\n"):
        tables[-1].check_last_row()
    for table in tables:
        yield from table.read()


def _header_of(data: bytes) -> tuple[int, str] | None:
    head = data[:_HEAD_BYTES]
    # A ConfigMap may hold a trace.
    if b"milli" not in head.lower() or has_manifest_keys(head):
        return None
    return spreadsheets.find_header(head.decode(errors="replace"), _is_header)


def _is_header(cells: list[str]) -> bool:
    known = {_COLUMNS.get(spreadsheets.column_name(cell)) for cell in cells} - {None}
    return len(known) >= 3


def _is_total(cell: str) -> bool:
    """A spreadsheet's `Total` row. In lower case it is a valid name, and may be a pod."""
    return not cell.islower() and spreadsheets.column_name(cell) in _TOTALS


class _Table:
    def __init__(self, header: list[str], line: int, separator: str) -> None:
        self.rows: list[tuple[int, list[str]]] = []
        self._separator = separator
        self._width = max(at for at, cell in enumerate(header, 1) if cell)
        self._mark: str | None = None
        self._columns: dict[str, int] = {}
        for at, cell in enumerate(header):
            name = _COLUMNS.get(spreadsheets.column_name(cell))
            if name and self._columns.setdefault(name, at) != at:
                raise BadText(f"the column {name} is there twice; keep one", line)
        self._has_nodes = "sn" in self._columns or self._columns.keys().isdisjoint(
            ("name", "num_gpu", "gpu_milli")
        )
        needed = _NODE_COLUMNS if self._has_nodes else _POD_COLUMNS
        if missing := [name for name in needed if name not in self._columns]:
            raise BadText(
                f"the column {missing[0]} is missing; a list of "
                f"{'nodes' if self._has_nodes else 'pods'} needs {', '.join(needed)}",
                line,
            )

    def check_last_row(self) -> None:
        if self.rows and len(self.rows[-1][1]) < self._width:
            raise BadText("the last row is cut off; make the file again", self.rows[-1][0])

    def read(self) -> Iterator[tuple[NodeRow | PodRow, int]]:
        counts = [self._columns[name] for name in _COUNTS if name in self._columns]
        cells = (row[at] for _, row in self.rows for at in counts if at < len(row))
        self._mark = spreadsheets.decimal_mark(cells, self._separator)
        lines: dict[str, int] = {}
        for line, row in self.rows:
            if any(row[self._width :]):
                raise BadText("the row has more cells than the header; check its separators", line)
            named = {name: row[at] for name, at in self._columns.items() if at < len(row)}
            name = named.get("sn" if self._has_nodes else "name", "")
            if _is_total(name) or (not name and _is_total(row[0])):
                continue
            if not name:
                raise BadText("the row has no name; add one, or remove the row", line)
            if lines.setdefault(name, line) != line:
                raise BadText(f"{shown(name)} is also on line {lines[name]}; rename one", line)
            try:
                yield (self._node(name, named) if self._has_nodes else self._pod(name, named)), line
            except BadValue as fault:
                raise BadText(f"{shown(name)}: {fault}", line) from None

    def _node(self, name: str, row: dict[str, str]) -> NodeRow:
        cpu, memory = self._count(row, "cpu_milli"), self._count(row, "memory_mib")
        return NodeRow(name, cpu, memory, self._count(row, "gpu", 0), _text(row, "model"))

    def _pod(self, name: str, row: dict[str, str]) -> PodRow:
        cpu, memory = self._count(row, "cpu_milli"), self._count(row, "memory_mib")
        gpus, milli = self._count(row, "num_gpu", 0), self._count(row, "gpu_milli", 0)
        if gpus and not milli:
            milli = WHOLE_MILLI
        if milli > WHOLE_MILLI:
            raise BadValue(f"{milli} is more than one GPU; count devices in num_gpu", "gpu_milli")
        if 0 < milli < WHOLE_MILLI and gpus != 1:
            raise BadValue("a share lies on one device; set num_gpu to 1", "gpu_milli")
        models = dict.fromkeys(filter(None, map(str.strip, _text(row, "gpu_spec").split("|"))))
        created, scheduled, deleted = (self._number(row, column) for column in _TIMES)
        started = (created or 0) if scheduled is None else scheduled
        if deleted is not None and deleted < started:
            raise BadValue(
                f"{deleted} is before the start at {started}; correct it", "deletion_time"
            )
        arrives = None if created is None else float(created)
        runs = None if deleted is None else float(deleted - started)
        return PodRow(name, cpu, memory, gpus, milli if gpus else 0, tuple(models), arrives, runs)

    def _count(self, row: dict[str, str], column: str, if_absent: int | None = None) -> int:
        number = self._number(row, column)
        if number is None:
            if if_absent is None:
                raise BadValue("there is no value; write a number", column)
            return if_absent
        if number != int(number):
            raise BadValue(f"{shown(row[column])} is not a whole number; round it", column)
        return int(number)

    def _number(self, row: dict[str, str], column: str) -> int | Decimal | None:
        cell = row.get(column, "")
        if cell.isdecimal() and len(cell) < 19:
            return int(cell)
        if cell.lower() in _ABSENT:
            return None
        try:
            number = spreadsheets.parse_number(cell, self._mark)
        except BadValue as fault:
            raise fault.under(column) from None
        if number < 0:
            raise BadValue(f"{shown(cell)} is negative; use zero or more", column)
        return number


def _text(row: dict[str, str], column: str) -> str:
    cell = row.get(column, "")
    return "" if cell.lower() in _ABSENT else cell
