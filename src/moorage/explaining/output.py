"""An answer in words, and as JSON."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from moorage.explaining.inquiry import Answer
from moorage.explaining.remedies import FORECAST_SECONDS, MOVES, Remedy
from moorage.explaining.trail import Stage
from moorage.explaining.trials import Run
from moorage.kube.conditions import find_condition
from moorage.kube.planning import format_start
from moorage.kube.text import printable
from moorage.kube.times import format_duration, format_time
from moorage.report.explanation import Diagnosis, Explanation, explanation, explanation_lines
from moorage.report.promises import told_promise
from moorage.report.requests import request_explanation
from moorage.report.text import counted, some_of, table

_HEADLINES = {
    Stage.OWNER: "waits for its owner",
    Stage.QUEUE: "waits in its queue",
    Stage.QUOTA: "waits for quota",
    Stage.CHECKS: "waits for an admission check",
    Stage.PROVISIONING: "waits for provisioning",
    Stage.GANG: "waits until its whole gang can start",
    Stage.NODES: "waits for a node that fits",
    Stage.PREEMPTION: "waits for other pods to leave",
    Stage.STARTED: "has started",
    Stage.ENDED: "has ended",
}
_UP_TO = {Stage.OWNER: "its owner", Stage.CHECKS: "the check's controller"}
_MOST_EVICTED = 5
_FORECAST_DAYS = FORECAST_SECONDS // (24 * 3600)


def answer_lines(answer: Answer) -> Iterator[str]:
    trail = answer.trail
    yield printable(_headline(answer))
    rows: list[tuple[str, str]] = []
    for index, (stage, text) in enumerate(trail.steps):
        is_same = index > 0 and trail.steps[index - 1][0] is stage
        rows.append(("" if is_same else _title(answer, stage), text))
    for index, miss in enumerate(trail.nearest):
        rows.append(("" if index else "nearest", f"{miss.node}: {miss.why}"))
    if answer.pool is not None:
        rows.insert(0, ("pool", f"its scheduler has only the nodes with {answer.pool.text}"))
    yield from table(rows, "<<")
    if answer.starts_now and (refused := _refusal_as_given(answer)):
        yield from ("", printable(refused))
    if answer.starts_now and (placed := [each for each in answer.given.pods if each.node]):
        yield from ("", *map(answer.translated, explanation_lines(placed, with_nodes=True)))
    yield from _prospect_lines(answer)


def _title(answer: Answer, stage: Stage) -> str:
    if stage is Stage.STARTED and answer.starts_now:
        return "would be"
    return "booked" if stage is Stage.STARTED and answer.trail.is_booking else stage.value


def _prospect_lines(answer: Answer) -> Iterator[str]:
    if answer.prospects is None:
        return
    trail, (unaided, remedies, cut_short) = answer.trail, answer.prospects
    cause, result = ("book", "be booked") if trail.is_booking else ("start", "start")
    if remedies or cut_short:
        yield from ("", f"What would {cause} it (each was simulated):")
        yield from (printable(f"  - {_told(each)}") for each in remedies)
        if cut_short:
            yield f"  Too much work to simulate to the end, so unknown: {', '.join(cut_short)}."
    elif unaided.starts_after != 0:
        sooner = "" if unaided.starts_after is None else " sooner"
        yield from ("", f"None of the changes that moorage tries would {cause} it{sooner}.")
    yield ""
    if trail.promised_start:
        yield f"Its promised start: {told_promise(trail.promised_start)}."
    yield f"When it would {result}: {_when(answer, unaided)}"


def items(answers: Iterable[Answer]) -> Iterator[dict[str, Any]]:
    """Yield the JSON items: one for each pending pod, as when no name is given.

    A subject with no pending pod gets one too, with the same keys.
    """
    told: set[str] = set()
    for answer in answers:
        given, diagnosis = answer.given, _diagnosis(answer)
        new = [each for each in given.pods if each.pod.metadata.uid not in told]
        told.update(each.pod.metadata.uid for each in new)
        yield from ({**explanation(each), "diagnosis": diagnosis} for each in new)
        if not new:
            message = "; ".join(text for _, text in answer.trail.steps)
            blank: Explanation = {"pod": None, "node": None, "message": message, "nodes": []}
            own = request_explanation(given.request).items() if given.request else ()
            yield {**blank, **dict(own), "diagnosis": diagnosis}


def _headline(answer: Answer) -> str:
    if answer.trail.is_booking and answer.trail.stage is Stage.STARTED:
        return f"{answer.subject} {'can be booked now' if answer.starts_now else 'is booked'}."
    if answer.starts_now:
        return f"{answer.subject} can start now."
    if answer.trail.is_stuck_on_node:
        return f"{answer.subject} is placed, but a container does not run."
    return f"{answer.subject} {_HEADLINES[answer.trail.stage]}."


def _refusal_as_given(answer: Answer) -> str:
    for pod in (each.pod for each in answer.given.pods):
        found = find_condition(pod.status.conditions, "PodScheduled")
        if found and found.reason == "Unschedulable" and found.message:
            return (
                f"Yet {pod.spec.scheduler_name} last refused it: {found.message.rstrip('.')}. "
                "If that scheduler has a --node-selector or a --config, give explain the same."
            )
    return ""


def _told(remedy: Remedy) -> str:
    text = f"{remedy.change.text}."
    if remedy.evicts and remedy.kind != MOVES:
        text += f" That evicts {some_of(_jobs_of(remedy), _MOST_EVICTED)}."
    if remedy.starts_after >= 1:
        text += f" It then starts in {format_duration(remedy.starts_after)}."
    return text


def _jobs_of(remedy: Remedy) -> list[str]:
    pods = Counter(each.job for each in remedy.evicts)
    whole = {each.job for each in remedy.evicts if each.job == each.name or " " in each.name}
    return [job if job in whole else f"{counted(n, 'pod')} of {job}" for job, n in pods.items()]


def _when(answer: Answer, run: Run) -> str:
    if run.starts_after == 0:
        return "as soon as the pods that are due to start or end have done so (an estimate)."
    if run.starts_after is not None:
        wait, at = format_duration(run.starts_after), format_time(answer.now + run.starts_after)
        return f"in about {wait}, at {at} (an estimate, from declared times)."
    if run.has_ended:
        return f"never. It fails or expires in about {format_duration(run.played)} (an estimate)."
    if run.is_cut_short:
        played = format_duration(run.played)
        return f"unknown. Not in the first {played}; more was too much work to simulate."
    if answer.trail.stage in _UP_TO:
        return f"unknown. That is up to {_UP_TO[answer.trail.stage]}."
    return f"unknown. Nothing with a declared end lets it start within {_FORECAST_DAYS} days."


def _diagnosis(answer: Answer) -> Diagnosis:
    trail, wait = answer.trail, 0.0 if answer.starts_now else None
    remedies, cut_short = list[Remedy](), list[str]()
    if found := answer.prospects:
        wait, remedies = found.unaided.starts_after, [*found.remedies]
        cut_short = [*found.cut_short, *["estimate"] * found.unaided.is_cut_short]
    diagnosis: Diagnosis = {
        "kind": answer.subject.kind,
        "name": answer.subject.path,
        "stage": "ready" if answer.starts_now else trail.stage.value,
        "steps": [{"stage": stage.value, "message": text} for stage, text in trail.steps],
        "position": trail.waiting.position if trail.waiting else None,
        "nearestNodes": [{"name": each.node, "message": each.why} for each in trail.nearest],
        "remedies": [
            {
                "kind": each.kind,
                "message": each.change.text,
                "evicts": [*{v.job if v.is_simulated else v.name: None for v in each.evicts}],
                "startsAfterSeconds": each.starts_after,
            }
            for each in remedies
        ],
        "estimatedWaitSeconds": wait,
        "cutShort": cut_short,
    }
    if trail.promised_start:
        diagnosis["plannedStart"] = format_start(trail.promised_start)
    return diagnosis
