"""The outcomes of one input under several scorings, side by side."""

from collections.abc import Iterator, Mapping

from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.quantity import CPU, MEMORY
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.report.answers.waits import RunTotals
from moorage.report.pending import pending_reasons
from moorage.report.stranded import CAUSES, gpus, stranded
from moorage.report.text import table
from moorage.report.usage import GPU_PERCENT, Usage
from moorage.simulation.driver import Simulation

_ABSENT = "0"


def outcome(simulation: Simulation, usage: Usage) -> dict[str, str]:
    """One column, by the title of each row. The record must have been kept from the start."""
    server, waits = simulation.server, RunTotals(simulation).whole.waits
    busy = {each.view.spec.node_name for each in server[Pod] if not each.view.is_finished}
    column = {
        "pods placed": f"{len(usage.waits):,}",
        "pods pending": f"{len(pending_reasons(server)):,}",
    }
    if any(True for _ in server[Workload]):
        # A queued Job has no pods yet.
        column["Workloads waiting"] = f"{len(list(simulation.engine.status().quota.waiting())):,}"
    column |= {
        "nodes in use": f"{sum(each.ref.name in busy for each in server[Node]):,}",
        "simulated time": format_duration(simulation.now - simulation.start),
        "median wait": format_duration(waits.p50),
        "longest wait": format_duration(max(waits.max, *usage.waits, 0)),
    }
    for name in (CPU, MEMORY, GPU_PERCENT):
        if room := usage.allocatable[name]:
            column[f"{name} allocated"] = f"{usage.requested[name] / room:.1%}"
            column[f"{name} at the peak"] = f"{usage.peak_share.get(name, 0):.1%}"
    if usage.allocatable[GPU_PERCENT]:
        by_cause = stranded(simulation.engine).by_cause
        column["GPUs stranded"] = gpus(sum(by_cause.values()))
        column |= {f"  {cause}": gpus(by_cause.get(cause, 0)) for cause in CAUSES}
    return column


def side_by_side(columns: Mapping[str, Mapping[str, str]]) -> Iterator[str]:
    titles = dict.fromkeys(title for column in columns.values() for title in column)
    rows = [(title, *(each.get(title, _ABSENT) for each in columns.values())) for title in titles]
    telling = [row for row in rows if not row[0].startswith(" ") or set(row[1:]) != {_ABSENT}]
    return table([("", *columns), *telling], "<" + ">" * len(columns))
