"""The plan of one descheduling pass, as text."""

from collections.abc import Iterator
from statistics import pstdev

from moorage.descheduling.plan import PassPlan
from moorage.report.text import counted, table


def plan_lines(plan: PassPlan) -> Iterator[str]:
    if plan.moves:
        yield f"Would evict {counted(len(plan.moves), 'pod')}"
        yield from _moves(plan)
    else:
        yield "No pod would be evicted."
    if plan.passed_over:
        pods = {each.pod.metadata.uid for each in plan.passed_over}
        yield from ("", f"Passed over {counted(len(pods), 'pod')}")
        rows = [
            (str(pod.ref), pod.spec.node_name, plugin, why) for pod, plugin, why in plan.passed_over
        ]
        yield from table([("POD", "ON", "PLUGIN", "WHY"), *rows], "<<<<")
    if plan.before:
        yield from ("", "Balance of requests over the nodes, in percent of allocatable")
        yield from _balance(plan)


def _moves(plan: PassPlan) -> Iterator[str]:
    rows = [
        (
            str(move.pod.ref),
            move.source.name,
            move.destination.name if move.destination else "-",
            move.cause.asker,
            move.cause.reason,
        )
        for move in plan.moves
    ]
    return table([("POD", "FROM", "TO", "PLUGIN", "WHY"), *rows], "<<<<<")


def _balance(plan: PassPlan) -> Iterator[str]:
    rows = [("RESOURCE", "", "EMPTIEST", "FULLEST", "DEVIATION")]
    for resource in plan.before:
        for name, moment, balance in ((resource, "before", plan.before), ("", "after", plan.after)):
            shares = list(balance[resource].values())
            least, most = f"{min(shares):.0f}", f"{max(shares):.0f}"
            rows.append((name, moment, least, most, f"{pstdev(shares):.1f}"))
    return table(rows, "<<>>>")
