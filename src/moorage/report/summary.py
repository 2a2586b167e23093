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
from moorage.kube.workload import Workload
from moorage.kube.writes import INVALID_NODE_GROUP, NOT_HONOURED
from moorage.report.answers.fates import Fates, has_ended
from moorage.report.answers.waits import RunTotals, longest_wait_lines, queue_lines
from moorage.report.batch_log import LoggedRuns
from moorage.report.jobs import is_part_of_a_job, job_name, state_of
from moorage.report.pending import UNSUPPORTED, all_pending
from moorage.report.stranded import stranded, stranded_lines
from moorage.report.text import counted, rounded_amount, some_of, table
from moorage.report.usage import GPU_PERCENT, Usage
from moorage.simulation.annotations import RUNS_FOR
from moorage.simulation.driver import Simulation
from moorage.simulation.merging import dig
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored
from moorage.status.totals import spread_of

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


class Summary:
    """Follows a simulation, and tells of the whole run. Make it before the simulation runs.

    It needs no finished pod, Job or Workload to stay in the cluster.
    """

    def __init__(self, simulation: Simulation) -> None:
        self._simulation = simulation
        self._usage, self._fates = Usage(simulation), Fates(simulation)
        self._logged = LoggedRuns(simulation.server)
        self._has_podless_work = any(
            each.kind is Workload.KIND
            and dig(each.document.body, "metadata", "annotations", RUNS_FOR)
            for each in simulation.scenario.entries
        )
        simulation.engine.status().keep_record(simulation.start)

    def lines(self) -> Iterator[str]:
        simulation, usage, run = self._simulation, self._usage, RunTotals(self._simulation)
        pending, node_groups = all_pending(simulation), list(usage.groups.lines())
        pods = sum(len(names) for (kind, _), names in pending.items() if kind == "pod")
        yield from _headline(simulation, usage, self._fates, pods)
        if self._has_podless_work:
            yield "Workloads that run with no pods count under Queues, and not under Resources."
        yield from _waits(run, usage)
        reasons = self._fates.event_reasons.items()
        if notable := Counter({key: n for key, n in reasons if key not in _ROUTINE_EVENTS}):
            yield printable(f"Events: {_tally(notable)}")
        if pending and not (len(simulation.server[Node]) or node_groups):
            yield "For nodes, add the output of kubectl get nodes -o yaml, or use --from-cluster."
        sections = {
            "Queues": queue_lines(run),
            "Longest waits": longest_wait_lines(run),
            "Batch log": self._logged.lines(),
            "Pending": _pending(pending),
            "Placed": _placed(self._fates.placed),
            "Resources": _resources(usage),
            "Stranded GPUs": stranded_lines(stranded(simulation.engine)),
            "Node groups": node_groups,
            "Other work": _other_work(simulation.server, self._fates),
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
            UNSUPPORTED in event.message or event.reason in (NOT_HONOURED, INVALID_NODE_GROUP)
        ):
            what = event.message[max(0, event.message.find(UNSUPPORTED)) :]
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


def _headline(simulation: Simulation, usage: Usage, fates: Fates, pending: int) -> Iterator[str]:
    server = simulation.server
    nodes, elapsed = counted(len(server[Node]), "node"), simulation.now - simulation.start
    yield f"Simulated {format_duration(elapsed)} from {format_time(simulation.start)} on {nodes}."
    removed = f" {fates.removed_pods:,} preempted, evicted or deleted." * bool(fates.removed_pods)
    yield (
        f"Placed {counted(len(usage.waits), 'pod')}. Now {usage.requested[PODS]:,} running, "
        f"{fates.finished_pods:,} finished, {pending:,} pending.{removed}"
    )


def _waits(run: RunTotals, usage: Usage) -> Iterator[str]:
    if (count := sum(each.wait(run.now) >= 1 for each in run.jobs)) > 0:
        median, high, longest = map(format_duration, run.whole.waits)
        yield (
            f"{count:,} of {counted(len(run.jobs), 'job')} waited to start. From submission, the "
            f"median wait was {median}, the 95th percentile {high} and the longest {longest}."
        )
    pods = spread_of(usage.waits)
    # Where each job is one pod, the pods' figures would say the same again.
    if pods.max and (pods, len(usage.waits)) != (run.whole.waits, len(run.jobs)):
        median, high, longest = map(format_duration, pods)
        yield (
            f"{counted(sum(map(bool, usage.waits)), 'pod')} waited for a node. Of all placed, the "
            f"median wait was {median}, the 95th percentile {high} and the longest {longest}."
        )
    elif usage.waits and not (count or pods.max or run.whole.longest_after_evictions):
        yield "None of them waited for a node."


def _pending(groups: dict[tuple[str, str], list[str]]) -> Iterator[str]:
    ranked = sorted(groups.items(), key=lambda group: -len(group[1]))
    for (kind, reason), names in ranked[:_MOST_ROWS]:
        yield printable(f"  {counted(len(names), kind)}: {some_of(names)}")
        yield printable(f"    {reason}")
    if rest := ranked[_MOST_ROWS:]:
        left = sum(len(names) for _, names in rest)
        yield f"  {left:,} more for {counted(len(rest), 'other reason')}; -o yaml has them all"


def _placed(groups: dict[str, list[str]]) -> Iterator[str]:
    """Where the pods went, by job or controller."""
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


def _other_work(server: ApiServer, fates: Fates) -> Iterator[str]:
    states: dict[str, Counter[str]] = {name: Counter() for name in _UNITS}
    for (kind, state), count in (+fates.endings).items():
        states[kind][state] = count
    for each in server:
        if (
            each.kind.name in states
            and each.kind.plural
            and each.kind is not KubernetesWorkload.KIND
            and not each.kind.is_operated
            and not has_ended(each)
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
