"""A simulation's outcome in a screenful."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from moorage.kube.gpu import FULL
from moorage.kube.job import Job
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.pod_group import KubernetesWorkload
from moorage.kube.quantity import CPU, MEMORY, PODS
from moorage.kube.storage import PersistentVolumeClaim, StorageClass
from moorage.kube.text import printable
from moorage.kube.times import format_duration, format_time
from moorage.kube.writes import NOT_HONOURED
from moorage.report.jobs import is_part_of_a_job, job_name, state_of
from moorage.report.pending import all_pending
from moorage.report.replay import replay_lines
from moorage.report.stranded import stranded, stranded_lines
from moorage.report.text import counted, rounded_amount, some_of, table
from moorage.report.usage import GPU_PERCENT, Usage
from moorage.simulation.driver import Simulation
from moorage.simulation.merging import dig
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored

_MOST_ROWS = 10
_FIRST_RESOURCES = (CPU, MEMORY, GPU_PERCENT, PODS)
_UNITS = ("Job", "Workload", "PodGroup", "Reservation", "ProvisioningRequest", "PodMigrationJob")
_STATES = (
    "Failed",
    "Complete",
    "Finished",
    "Suspended",
    "CapacityRevoked",
    "BookingExpired",
    "Provisioned",
    "Admitted",
    "QuotaReserved",
    "Evicted",
)
"""Of the conditions that are true, the first here tells most."""
_ROUTINE_EVENTS = ("Scheduled", "FailedScheduling")
_UNSUPPORTED = "unsupported: "


def summary(simulation: Simulation, usage: Usage) -> Iterator[str]:
    pending, node_groups = all_pending(simulation), list(usage.groups.lines())
    pods = sum(len(names) for (kind, _), names in pending.items() if kind == "pod")
    yield from _headline(simulation, usage, pods)
    if pending and not (len(simulation.server[Node]) or node_groups):
        yield "For nodes, add the output of kubectl get nodes -o yaml, or use --from-cluster."
    sections = {
        "Batch log": replay_lines(simulation.server),
        "Pending": _pending(pending),
        "Placed": _placed(simulation.server),
        "Resources": _resources(usage),
        "Stranded GPUs": stranded_lines(stranded(simulation.engine)),
        "Node groups": node_groups,
        "Other work": _other_work(simulation.server),
        "Not modelled": (f"  {printable(note)}" for note in not_modelled(simulation)),
    }
    for title, lines in sections.items():
        if listed := list(lines):
            yield from ("", title, *listed)
    if passed_over := simulation.scenario.passed_over:
        yield ""
        yield printable(f"Passed over: {_tally(passed_over)}")


def not_modelled(simulation: Simulation) -> list[str]:
    refused: dict[str, dict[str, None]] = {}
    for event, _, _ in simulation.server.events:
        if event.type == "Warning" and (
            _UNSUPPORTED in event.message or event.reason == NOT_HONOURED
        ):
            what = event.message[max(0, event.message.find(_UNSUPPORTED)) :]
            refused.setdefault(what, {})[f"{event.target.kind.name} {event.target}"] = None
    unsupported = (f"{what} ({some_of(list(who))})" for what, who in refused.items())
    return [*simulation.notes, *unsupported, *_missing_storage(simulation.server)]


def _missing_storage(server: ApiServer) -> Iterator[str]:
    """Warn of volume claims whose StorageClass is missing.

    A dump often lacks the StorageClasses, and then pods wait that in the cluster would not.
    """
    unbound = (each.view for each in server[PersistentVolumeClaim] if not each.view.is_bound)
    for name in dict.fromkeys(claim.class_name for claim in unbound):
        if server[StorageClass].get(name) is None:
            lacking = f"StorageClass {name}" if name else "a default StorageClass"
            yield f"{lacking} is not in the input, so its claims get no new volumes"


def _headline(simulation: Simulation, usage: Usage, pending: int) -> Iterator[str]:
    server = simulation.server
    nodes, elapsed = counted(len(server[Node]), "node"), simulation.now - simulation.start
    yield f"Simulated {format_duration(elapsed)} from {format_time(simulation.start)} on {nodes}."
    finished = sum(each.view.is_finished for each in server[Pod])
    running = len(server[Pod]) - finished - pending
    yield (
        f"Placed {counted(len(usage.waits), 'pod')}. "
        f"Now {running:,} running, {finished:,} finished, {pending:,} pending."
    )
    waits = sorted(usage.waits)
    if waits and waits[-1]:
        median, high = (format_duration(waits[len(waits) * rank // 100]) for rank in (50, 95))
        yield (
            f"{sum(map(bool, waits)):,} waited for a node. Of all placed, the median wait was "
            f"{median}, the 95th percentile {high} and the longest {format_duration(waits[-1])}."
        )
    elif waits:
        yield "None of them waited for a node."
    reasons = Counter(event.reason for event, _, _ in server.events)
    for routine in _ROUTINE_EVENTS:
        del reasons[routine]
    if reasons:
        yield printable(f"Events: {_tally(reasons)}")


def _pending(groups: dict[tuple[str, str], list[str]]) -> Iterator[str]:
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    for (kind, reason), names in ranked[:_MOST_ROWS]:
        yield printable(f"  {counted(len(names), kind)}: {some_of(names)}")
        yield printable(f"    {reason}")
    if rest := ranked[_MOST_ROWS:]:
        left = sum(len(names) for _, names in rest)
        yield f"  {left:,} more for {counted(len(rest), 'other reason')}; -o yaml has them all"


def _placed(server: ApiServer) -> Iterator[str]:
    """Where the pods went, by job or controller."""
    placed = {event.target.uid for event, _, _ in server.events if event.reason == "Scheduled"}
    groups: dict[str, list[str]] = {}
    for pod in (each.view for each in server[Pod] if each.view.metadata.uid in placed):
        groups.setdefault(job_name(server, pod.metadata), []).append(pod.spec.node_name)
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    rows = [
        (name, counted(len(nodes), "pod"), f"on {some_of(sorted(set(nodes)))}")
        for name, nodes in ranked[:_MOST_ROWS]
    ]
    yield from table(rows, "<><") if rows else ()
    if rest := ranked[_MOST_ROWS:]:
        yield f"  and {counted(sum(len(nodes) for _, nodes in rest), 'more pod')}"


def _resources(usage: Usage) -> Iterator[str]:
    asked_for = sorted(usage.peak_share.keys() - _FIRST_RESOURCES)
    rows: list[tuple[str, ...]] = [("", "requested", "allocatable", "now", "peak")]
    for name in (*_FIRST_RESOURCES, *asked_for):
        if room := usage.allocatable[name]:
            amounts = (_amount(name, each) for each in (usage.requested[name], room))
            shares = usage.requested[name] / room, usage.peak_share.get(name, 0)
            rows.append((name, *amounts, *(f"{share:.0%}" for share in shares)))
    yield from table(rows, "<>>>>") if len(rows) > 1 else ()


def _amount(resource: str, amount: int) -> str:
    if resource == GPU_PERCENT:
        return rounded_amount(CPU, amount * 1000 // FULL)
    return rounded_amount(resource, amount)


def _other_work(server: ApiServer) -> Iterator[str]:
    states: dict[str, Counter[str]] = {name: Counter() for name in _UNITS}
    for each in server:
        if (
            each.kind.name in states
            and each.kind.plural
            and each.kind is not KubernetesWorkload.KIND
            and not each.kind.is_operated
            and not (each.kind is Job.KIND and is_part_of_a_job(server, each))
        ):
            states[each.kind.name][_state(each)] += 1
    states = _states_of_jobs(server) | states
    rows = [(f"{name}s", _tally(counts)) for name, counts in states.items() if counts]
    yield from table(rows, "<<") if rows else ()


def _states_of_jobs(server: ApiServer) -> dict[str, Counter[str]]:
    """Count the operators' jobs that are no part of another, by kind."""
    kinds = [
        k for k in server.job_kinds if k.object_type.KIND.is_operated and server[k.object_type]
    ]
    pods = (each.view for each in server[Pod]) if kinds else ()
    placed = {job_name(server, pod.metadata) for pod in pods if pod.spec.node_name}
    return {
        kind.title: Counter(
            state_of(server, kind, each, f"{kind.title} {each.ref}" in placed)
            for each in server[kind.object_type]
            if not is_part_of_a_job(server, each)
        )
        for kind in kinds
    }


def _state(stored: Stored[Any]) -> str:
    if phase := dig(stored.body, "status", "phase"):
        return str(phase)
    conditions = dig(stored.body, "status", "conditions")
    true = [
        dig(each, "type")
        for each in (conditions if isinstance(conditions, list) else ())
        if dig(each, "status") == "True"
    ]
    otherwise = "Active" if dig(stored.body, "status", "active") else "Pending"
    return next((state for state in _STATES if state in true), otherwise)


def _tally(counts: Counter[str]) -> str:
    return some_of([f"{count:,} {name}" for name, count in counts.most_common()], _MOST_ROWS)
