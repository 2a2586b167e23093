"""Several runs side by side, as a table, JSON or a page."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from importlib import resources
from string import Template
from typing import NamedTuple

from moorage.kube.meta import Json
from moorage.kube.text import printable
from moorage.kube.times import format_duration
from moorage.report.answers.waits import HOUR, NO_QUEUE, RunTotals
from moorage.report.text import rounded_number, table
from moorage.status.totals import JobTotals

_ALL = "all jobs"


class ComparedRun(NamedTuple):
    """One run, under the name of the change that it had on top."""

    name: str
    totals: RunTotals


class _Figure(NamedTuple):
    title: str
    value: Callable[[RunTotals, JobTotals], float]
    shown: Callable[[float], str] = rounded_number
    is_always_shown: bool = False


class _Row(NamedTuple):
    title: str
    texts: list[str]
    values: list[float]


def _quota(run: RunTotals, total: JobTotals, *, in_gpus: bool = True) -> float:
    names = run.quotas if total is run.whole else [total.name]
    return sum(run.quota_of(each, in_gpus=in_gpus) for each in names)


_OF_WAITS = (
    _Figure("jobs", lambda _, it: it.jobs, is_always_shown=True),
    _Figure("never started", lambda _, it: it.unstarted),
    _Figure("median wait", lambda _, it: it.waits.p50, format_duration, is_always_shown=True),
    _Figure("95th percentile", lambda _, it: it.waits.p95, format_duration, is_always_shown=True),
    _Figure("longest wait", lambda _, it: it.waits.max, format_duration, is_always_shown=True),
    _Figure("evictions", lambda _, it: it.evictions),
    _Figure("longest requeue", lambda _, it: it.longest_after_evictions, format_duration),
)
_OF_GPUS = (
    _Figure("GPU quota", _quota),
    _Figure("mean GPUs in use", lambda run, it: run.mean(it.gpu_seconds)),
    _Figure("GPU-hours", lambda _, it: it.gpu_seconds / HOUR, is_always_shown=True),
    _Figure("GPU-hours lost", lambda _, it: it.lost_gpu_seconds / HOUR),
)
_OF_CPUS = (
    _Figure("CPU quota", lambda run, it: _quota(run, it, in_gpus=False)),
    _Figure("mean CPUs in use", lambda run, it: run.mean(it.cpu_seconds)),
    _Figure("CPU-hours", lambda _, it: it.cpu_seconds / HOUR, is_always_shown=True),
)


def _queue_names(runs: Sequence[ComparedRun]) -> list[str]:
    names = {each.name for run in runs for each in run.totals.queues}
    return sorted(names, key=lambda name: (not name, name))


def _with_every_queue(run: ComparedRun, names: list[str]) -> list[JobTotals]:
    known = {each.name: each for each in run.totals.queues}
    return [known.get(name) or JobTotals(name) for name in names]


def _blocks(runs: Sequence[ComparedRun]) -> Iterator[tuple[str, list[_Row]]]:
    names = _queue_names(runs)
    by_queue = zip(*(_with_every_queue(run, names) for run in runs), strict=True)
    for name, totals in zip(names, by_queue, strict=True):
        yield name or NO_QUEUE, list(_rows(runs, totals))
    lengths = [run.totals.seconds for run in runs]
    rows = [_Row("simulated time", _with_changes(lengths, format_duration), lengths)]
    yield _ALL, [*(_rows(runs, [run.totals.whole for run in runs]) if names[1:] else ()), *rows]


def _rows(runs: Sequence[ComparedRun], totals: Sequence[JobTotals]) -> Iterator[_Row]:
    has_gpus = any(run.totals.has_gpus for run in runs)
    for figure in (*_OF_WAITS, *(_OF_GPUS if has_gpus else _OF_CPUS)):
        values = [figure.value(run.totals, it) for run, it in zip(runs, totals, strict=True)]
        if any(values) or figure.is_always_shown:
            yield _Row(figure.title, _with_changes(values, figure.shown), values)
        if figure.title == "longest wait" and any(values):
            whose = [it.longest.name.name if it.longest and it.waits.max else "-" for it in totals]
            yield _Row("whose", whose, [])


def _with_changes(values: list[float], shown: Callable[[float], str]) -> list[str]:
    def told(value: float) -> str:
        change = value - values[0]
        if shown(abs(change)) == shown(0):
            return shown(value)
        return f"{shown(value)} ({'+' if change > 0 else '-'}{shown(abs(change))})"

    return list(map(told, values))


def compared_lines(runs: Sequence[ComparedRun]) -> Iterator[str]:
    rows = [["", *(run.name for run in runs)]]
    for title, block in _blocks(runs):
        rows.append([title, *[""] * len(runs)])
        rows += ([f"  {row.title}", *row.texts] for row in block)
    yield from (line[2:] for line in table(rows, "<" * (len(runs) + 1)))
    for note in _why_some_never_started(runs):
        yield from ("", printable(note))


def _why_some_never_started(runs: Sequence[ComparedRun]) -> Iterator[str]:
    """Give one job's reason for each run, as a slip in a change often stops a whole queue."""
    for name, totals in runs:
        if waiting := [each for each in totals.jobs if not each.runs and each.ended is None]:
            job = min(waiting, key=lambda each: each.submitted)
            yield f"In {name}, {job.name} never started: {totals.why_it_waited(job)}"


def compared_json(runs: Sequence[ComparedRun]) -> Json:
    names = _queue_names(runs)
    return {
        "runs": [
            {
                "name": run.name,
                "simulatedSeconds": run.totals.seconds,
                "queues": [_queue_json(run.totals, it) for it in _with_every_queue(run, names)],
            }
            for run in runs
        ]
    }


def _queue_json(run: RunTotals, total: JobTotals) -> Json:
    longest = total.longest if total.waits.max else None
    return {
        "name": total.name or NO_QUEUE,
        "jobs": total.jobs,
        "waitSeconds": total.waits._asdict(),
        "gpuHours": total.gpu_seconds / HOUR,
        "lostGpuHours": total.lost_gpu_seconds / HOUR,
        "cpuHours": total.cpu_seconds / HOUR,
        "meanGpus": run.mean(total.gpu_seconds),
        "neverStarted": total.unstarted,
        "evictions": total.evictions,
        "longestWait": longest and longest.name._asdict() | {"reason": run.why_it_waited(longest)},
    }


def compared_html(runs: Sequence[ComparedRun]) -> str:
    """Return a page with no script, in which each figure has a bar to the scale of its row."""
    heads = "".join(f'<th scope="col">{_text(run.name)}</th>' for run in runs)
    sections = [
        f'<section tabindex="0" aria-label="{_text(title)}"><h2>{_text(title)}</h2>'
        f"<table><tr><td></td>{heads}</tr>{''.join(map(_row_html, block))}</table></section>"
        for title, block in _blocks(runs)
    ]
    sections += (f"<p>{_text(note)}</p>" for note in _why_some_never_started(runs))
    page = (resources.files(__package__) / "compared.html").read_text(encoding="utf-8")
    return Template(page).substitute(sections="\n".join(sections))


def _row_html(row: _Row) -> str:
    most = max(row.values, default=0)
    bars = [f'<i style="width:{each / most:.0%}"></i>' for each in row.values if most]
    cells = zip(row.texts, bars or [""] * len(row.texts), strict=True)
    told = "".join(f"<td>{_text(text)}{bar}</td>" for text, bar in cells)
    return f'<tr><th scope="row">{row.title}</th>{told}</tr>'


def _text(text: str) -> str:
    return escape(printable(text))
