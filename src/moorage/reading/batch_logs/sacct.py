"""Slurm's accounting records, as `sacct --parsable2` prints them."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import TypeVar

from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.times import parse_time
from moorage.reading import limits, spreadsheets
from moorage.reading.batch_logs.log import (
    BatchLog,
    LoggedJob,
    Size,
    checked_seconds,
    implied_machines,
    object_name,
)
from moorage.reading.faults import BadText
from moorage.reading.folders import has_manifest_keys

_T = TypeVar("_T")

_COMMAND = (
    "sacct -aX --parsable2 -o JobID,User,Account,Submit,Start,Elapsed,Timelimit,AllocTRES,NodeList"
)
_IDS = ("JobID", "JobIDRaw")
_RUN_TIMES = ("ElapsedRaw", "Elapsed", "End")
_TRES = ("AllocTRES", "ReqTRES")
_NODES = ("NNodes", "AllocNodes", "ReqNodes")
_CPUS = ("NCPUS", "AllocCPUS", "ReqCPUS")
_OTHERS = ("Submit", "Eligible", "Start", "Timelimit", "TimelimitRaw", "User", "Account")
_COLUMNS = {
    name.lower(): name
    for name in (*_IDS, *_RUN_TIMES, *_TRES, *_NODES, *_CPUS, *_OTHERS, "NodeList", "State")
}
_ABSENT = frozenset(("", "unknown", "none", "none assigned", "unlimited", "partition_limit"))
_HEAD_BYTES = 8192
_DURATION = re.compile(r"(?:(?:(\d{1,9})-)?(\d{1,9}):)?(\d{1,9}):([0-5]\d)(?:\.\d+)?", re.ASCII)
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d{1,2})?)([KMGTP]?)", re.ASCII | re.IGNORECASE)
_HOST = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])++")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?", re.ASCII)


def is_sacct(data: bytes) -> bool:
    return _header_of(data) is not None


def read(data: bytes) -> BatchLog:
    """Read the jobs, without their steps. Raises `BadText`."""
    jobs, idle = [], []
    seen: set[tuple[str, float, float | None]] = set()
    first_step = None
    for line, row in _rows(data):
        id_ = next(filter(None, map(row.get, _IDS)), "")
        if "." in id_:
            first_step = first_step or (id_, line)
            continue
        try:
            job = _job(id_, row, line)
        except BadValue as fault:
            raise BadText(f"job {shown(id_)}: {fault}", line) from None
        if job is None:
            idle.append(line)
        # Exports of two periods both hold the jobs that ran across their border.
        elif (key := (job.id, job.submitted, job.started)) not in seen:
            seen.add(key)
            jobs.append(job)
    if first_step and not (jobs or idle):
        problem = f"every JobID has a dot, as in {shown(first_step[0])}, and so is a job's step"
        raise BadText(f"{problem}; use {_COMMAND}", first_step[1])
    return BatchLog(jobs, implied_machines(jobs), idle)


def _header_of(data: bytes) -> tuple[int, str] | None:
    head = data[:_HEAD_BYTES]
    if b"job" not in head.lower() or has_manifest_keys(head):
        return None
    return spreadsheets.find_header(head.decode(errors="replace"), _is_header)


def _names(cells: list[str]) -> list[str]:
    return [_COLUMNS.get(spreadsheets.column_name(cell), "") for cell in cells]


def _is_header(cells: list[str]) -> bool:
    known = set(_names(cells)) - {""}
    return len(known) >= 3 and not known.isdisjoint(_IDS)


def _rows(data: bytes) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line and its cells that have a value. A further header starts anew."""
    found = _header_of(data)
    assert found is not None
    above, separator = found
    if separator == " ":
        raise BadText(f"this is sacct's output for people; use {_COMMAND}", above + 1)
    written = data.decode().split("\n")
    rows = spreadsheets.rows_of(data.decode(), above, separator)
    if separator == "|" and '"' not in written[above]:
        # sacct quotes nothing, so a quotation mark in a job's name is only a character.
        lines = itertools.islice(enumerate(written, 1), above, None)
        rows = ((line, [cell.strip() for cell in text.split("|")]) for line, text in lines)
    names: list[str] = []
    id_at = 0
    for line, cells in rows:
        if not any(cells) or cells[0].startswith("#"):
            continue
        if not (names and "".join(cells[id_at:][:1])[:1].isdigit()) and _is_header(cells):
            names = _checked(_names(cells), line)
            id_at = next(at for at, name in enumerate(names) if name in _IDS)
        elif len(cells) != len(names):
            raise BadText(
                f"the line has {len(cells)} fields, and the header {len(names)}; if a job's name "
                f"holds {shown(separator)}, leave JobName out, or else make the file again",
                line,
            )
        else:
            named = zip(names, cells, strict=True)
            yield line, {name: cell for name, cell in named if cell.lower() not in _ABSENT}


def _checked(names: list[str], line: int) -> list[str]:
    needs = [("Submit",), _RUN_TIMES, (*_TRES, *_NODES, *_CPUS)]
    if "Elapsed" not in names and "ElapsedRaw" not in names:
        needs.append(("Start",))
    for choices in needs:
        if set(choices).isdisjoint(names):
            raise BadText(f"there is no column {' or '.join(choices)}; use {_COMMAND}", line)
    return names


def _job(id_: str, row: dict[str, str], line: int) -> LoggedJob | None:
    if not id_[:1].isdigit():
        raise BadValue("this is not a job's number; correct the line, or remove it", "JobID")
    submitted, started = _value(row, _time, "Eligible", "Submit"), _value(row, _time, "Start")
    run = _run_seconds(row, started)
    tres = _value(row, _tres, *_TRES) or {}
    nodes = int(tres.get("node") or _value(row, _amount, *_NODES) or 0)
    cpus = tres.get("cpu") or _value(row, _amount, *_CPUS) or nodes
    if not run or not cpus:
        return None
    if submitted is None:
        raise BadValue("there is no time; write it like 2030-01-01T00:00:00", "Submit")
    hosts = _value(row, _hosts, "NodeList") or ()
    nodes = len(hosts) or nodes or 1
    minutes = _value(row, _amount, "TimelimitRaw")
    limit = _value(row, _duration, "Timelimit") if minutes is None else minutes * 60
    gpus = tres.get("gres/gpu") or sum(n for key, n in tres.items() if key.startswith("gres/gpu:"))
    return LoggedJob(
        id=id_,
        line=line,
        submitted=submitted,
        started=started,
        run_seconds=checked_seconds(run, "Elapsed"),
        limit_seconds=math.ceil(checked_seconds(limit, "Timelimit")) if limit else None,
        nodes=nodes,
        size=Size(
            cpu_milli=max(1, int(cpus * 1000 / nodes)),
            memory_mib=int(tres.get("mem", 0) / 1024**2 / nodes),
            gpus=math.ceil(gpus / nodes),
        ),
        user=row.get("User", ""),
        account=row.get("Account", ""),
        hosts=hosts,
    )


def _value(row: dict[str, str], parse: Callable[[str], _T], *columns: str) -> _T | None:
    """Parse the first of these columns that has a value."""
    for column in columns:
        if column in row:
            with in_field(column):
                return parse(row[column])
    return None


def _run_seconds(row: dict[str, str], started: float | None) -> float | None:
    if run := _value(row, _amount, "ElapsedRaw") or _value(row, _duration, "Elapsed"):
        return run
    ended = _value(row, _time, "End")
    if started is None or ended is None:
        return None
    if ended < started:
        raise BadValue("it is before Start; correct it, or add the column Elapsed", "End")
    return ended - started


def _time(text: str) -> float:
    """Read ISO 8601, or the seconds since 1970 that `SLURM_TIME_FORMAT=%s` gives."""
    return float(text) if text.isdecimal() and 9 <= len(text) <= 10 else parse_time(text)


def _duration(text: str) -> float:
    if not (found := _DURATION.fullmatch(text)):
        raise BadValue(f"{shown(text)} is not a duration; write it like 04:00:00 or 2-00:00:00")
    days, hours, minutes, seconds = (int(each or 0) for each in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _amount(text: str, bare_unit: str = "") -> float:
    if not (found := _AMOUNT.fullmatch(text)):
        raise BadValue(f"{shown(text)} is not a number; write it like 16 or 64G")
    return float(found[1]) * (1 << 10 * " KMGTP".index(found[2].upper() or bare_unit or " "))


def _tres(text: str) -> dict[str, float]:
    """Read the resources that matter from a list such as `cpu=8,mem=64G,node=1,gres/gpu=2`."""
    amounts = {}
    for part in text.lower().split(","):
        key, equals, value = map(str.strip, part.partition("="))
        if not equals:
            raise BadValue(f"{shown(text)} is no list of resources; write it like cpu=8,node=1")
        if key.partition(":")[0] in ("cpu", "mem", "node", "gres/gpu"):
            amounts[key] = _amount(value, bare_unit="M" if key == "mem" else "")
    return amounts


def _hosts(text: str) -> tuple[str, ...]:
    """Expand a list such as `gpu[01-03,07],login`."""
    groups = _HOST.findall(text)
    if ",".join(groups) != text:
        raise BadValue(f"{shown(text)} is no list of hosts; write it like gpu[01-04,07],big1")
    hosts: list[str] = []
    for group in groups:
        names = [""]
        for at, piece in enumerate(re.split(r"[\[\]]", group)):
            endings = _numbers(piece) if at % 2 else [piece]
            _check_hosts(len(hosts) + len(names) * len(endings))
            names = [name + ending for name in names for ending in endings]
        hosts += names
    return tuple(dict.fromkeys(object_name(host) or "node" for host in hosts))


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        found = _RANGE.fullmatch(part)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not found or not span:
            raise BadValue(f"{shown(part)} is no range of hosts; write it like 01-04")
        _check_hosts(len(numbers) + len(span))
        numbers += (str(number).zfill(len(found[1])) for number in span)
    return numbers


def _check_hosts(count: int) -> None:
    if count > limits.MOST_LOGGED_NODES:
        raise BadValue(f"it names over {limits.MOST_LOGGED_NODES:,} hosts, the limit; correct it")
