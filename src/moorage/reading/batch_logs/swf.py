"""The Standard Workload Format of the Parallel Workloads Archive."""

import math
import re

from moorage.kube.errors import BadValue, shown
from moorage.reading.batch_logs.log import (
    BatchLog,
    LoggedJob,
    Size,
    checked_seconds,
    implied_machines,
    like_machines,
)
from moorage.reading.faults import BadText

_FIELDS = (
    "job number",
    "submit time",
    "wait time",
    "run time",
    "allocated processors",
    "average CPU time",
    "used memory",
    "requested processors",
    "requested time",
    "requested memory",
    "status",
    "user",
    "group",
    "executable",
    "queue",
    "partition",
    "preceding job",
    "think time",
)
_PARTS = (2, 3, 4)
"""The statuses of a preempted job's stretches, which has a line for the whole besides."""
_HEAD_BYTES = 8192
_START = re.compile(
    rb"\s*+(?:;.*\s*+)*?;\s*(?:Version|Computer|MaxJobs|MaxNodes|MaxProcs)\s*:"
    rb"|\s*+(?:[;#].*+\s*+)*+(?:-?[\d.]++[ \t]++){8}",
    re.IGNORECASE,
)
_MACHINE = re.compile(r"^[ \t]*;[ \t]*Max(Nodes|Procs)[ \t]*:[ \t]*(\S*)", re.I | re.M)
_NUMBER = re.compile(r"[+-]?\d{1,15}(?:\.\d*)?", re.ASCII)


def is_swf(data: bytes) -> bool:
    return _START.match(data[:_HEAD_BYTES]) is not None


def read(data: bytes) -> BatchLog:
    """Read the jobs and the header's machine. Raises `BadText`."""
    text = data.decode()
    nodes, processors = _machine(text)
    cores = -(-processors // nodes) if nodes else 1
    jobs, idle = [], []
    for line, content in enumerate(text.split("\n"), 1):
        cells = content.partition(";")[0].split()
        if not cells or cells[0].startswith("#"):
            continue
        try:
            record = _record(cells)
            if record["status"] in _PARTS:
                continue
            if job := _job(record, line, cores):
                jobs.append(job)
            else:
                idle.append(line)
        except BadValue as fault:
            raise BadText(str(fault), line) from None
    machines = like_machines(nodes, Size(cores * 1000)) if nodes else implied_machines(jobs)
    return BatchLog(jobs, machines, idle)


def _machine(text: str) -> tuple[int, int]:
    """Return the header's counts of nodes and processors. Either stands in for the other."""
    counts = {}
    for found in _MACHINE.finditer(text):
        if not _NUMBER.fullmatch(found[2]):
            problem = f"Max{found[1]}: {shown(found[2])} is not a number; write digits alone"
            raise BadText(problem, text.count("\n", 0, found.start()) + 1)
        counts[found[1].lower()] = max(0, int(float(found[2])))
    nodes, processors = counts.get("nodes", 0), counts.get("procs", 0)
    return nodes or processors, processors or nodes


def _record(cells: list[str]) -> dict[str, float]:
    if len(cells) != len(_FIELDS):
        raise BadValue(
            f"the line has {len(cells)} fields, and SWF has {len(_FIELDS)}; separate them with "
            "spaces, and write -1 for one that is unknown"
        )
    for field, cell in zip(_FIELDS, cells, strict=True):
        if not _NUMBER.fullmatch(cell):
            raise BadValue(f"{shown(cell)} is not a number; write digits, or -1 if unknown", field)
    return dict(zip(_FIELDS, map(float, cells), strict=True))


def _job(record: dict[str, float], line: int, cores: int) -> LoggedJob | None:
    asked, given = record["requested processors"], record["allocated processors"]
    processors = math.ceil(given if given > 0 else asked)
    submitted, wait, run, limit = (
        checked_seconds(record[field], field)
        for field in ("submit time", "wait time", "run time", "requested time")
    )
    if run <= 0 or processors <= 0:
        return None
    if submitted < 0:
        raise BadValue("it is unknown; give the seconds since the log began", "submit time")
    nodes = -(-processors // cores)
    return LoggedJob(
        id=f"{record['job number']:.0f}",
        line=line,
        submitted=submitted,
        started=submitted + wait if wait >= 0 else None,
        run_seconds=run,
        limit_seconds=math.ceil(limit) if limit > 0 else None,
        nodes=nodes,
        size=Size(processors * 1000 // nodes),
        user=f"user-{record['user']:.0f}" if record["user"] >= 0 else "",
        account=f"group-{record['group']:.0f}" if record["group"] >= 0 else "",
    )
