"""An answer in words, and as JSON."""

from collections.abc import Iterable, Iterator
from typing import Any

from moorage.explaining.inquiry import Answer
from moorage.explaining.remedies import MOVES, Remedy
from moorage.explaining.trail import Stage
from moorage.kube.text import printable
from moorage.kube.times import format_duration, format_time
from moorage.report.explanation import Diagnosis, explanation, explanation_lines
from moorage.report.requests import request_explanation
from moorage.report.text import some_of, table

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
_MOST_EVICTED = 5


def answer_lines(answer: Answer) -> Iterator[str]:
    trail = answer.trail
    yield printable(_headline(answer))
    rows: list[tuple[str, str]] = []
    for index, (stage, text) in enumerate(trail.steps):
        is_same = index > 0 and trail.steps[index - 1][0] is stage
        rows.append(("" if is_same else "would be" if answer.starts_now else stage.value, text))
    for index, miss in enumerate(trail.nearest):
        rows.append(("" if index else "nearest", f"{miss.node}: {miss.why}"))
    yield from table(rows, "<<")
    if answer.starts_now and answer.given.pods:
        yield from ("", *explanation_lines(answer.given.pods, with_nodes=True))
    if answer.forecast is None:
        return
    if answer.remedies or answer.forecast.starts_after != 0:
        yield from ("", "What would start it (each was simulated):")
        yield from (printable(f"  - {_told(each)}") for each in answer.remedies)
        yield from () if answer.remedies else ["  None of the changes that moorage tries."]
    yield from ("", f"When it would start: {_when(answer)}")


def items(answers: Iterable[Answer]) -> Iterator[dict[str, Any]]:
    """One for each pending pod, as when no name is given. A subject with none gets one too."""
    told: set[str] = set()
    for answer in answers:
        given, diagnosis = answer.given, _diagnosis(answer)
        new = [each for each in given.pods if each.pod.metadata.uid not in told]
        told.update(each.pod.metadata.uid for each in new)
        yield from ({**explanation(each), "diagnosis": diagnosis} for each in new)
        if not new:
            own = request_explanation(given.request).items() if given.request else ()
            yield dict(own, diagnosis=diagnosis)


def _headline(answer: Answer) -> str:
    if answer.starts_now:
        return f"{answer.subject} can start now."
    return f"{answer.subject} {_HEADLINES[answer.trail.stage]}."


def _told(remedy: Remedy) -> str:
    text = f"{remedy.change.text}."
    if remedy.evicts and remedy.kind != MOVES:
        text += f" That evicts {some_of(remedy.evicts, _MOST_EVICTED)}."
    if remedy.starts_after >= 1:
        text += f" It starts {format_duration(remedy.starts_after)} later."
    return text


def _when(answer: Answer) -> str:
    run = answer.forecast
    assert run is not None
    if run.starts_after == 0:
        return "as soon as the pods that are due to start or end have done so (an estimate)."
    if run.starts_after is not None:
        wait, at = format_duration(run.starts_after), format_time(answer.now + run.starts_after)
        return f"in about {wait}, at {at} (an estimate, from declared times)."
    if run.is_cut_short:
        return f"unknown, but not in the {format_duration(run.played)} that were simulated."
    return "unknown. Nothing with a declared end makes way for it."


def _diagnosis(answer: Answer) -> Diagnosis:
    trail = answer.trail
    wait = answer.forecast.starts_after if answer.forecast else 0 if answer.starts_now else None
    return {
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
                "evicts": list(each.evicts),
                "startsAfterSeconds": each.starts_after,
            }
            for each in answer.remedies
        ],
        "estimatedWaitSeconds": wait,
    }
