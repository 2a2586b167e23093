"""The flags of every command that runs the engine."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError

_NOTES = ("metadata", "annotations")
_NEVER = "36500d"

Config = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A configuration file. Repeatable.")
]
Scoring = Annotated[
    Literal["spread", "pack"],
    typer.Option(help="Prefer the emptiest node, or keep the most GPUs usable."),
]


ProtectAfter = Annotated[
    str | None,
    typer.Option(
        metavar="DURATION", help="Promise a start to what has waited this long.  [default: never]"
    ),
]


def protected(documents: Iterable[Document], protect_after: str | None) -> list[Document]:
    """Return the documents, with `--protect-after` in place of any PlanningConfiguration."""
    from moorage.kube.planning import KIND
    from moorage.kube.times import format_duration, parse_span

    if protect_after is None:
        return list(documents)
    try:
        seconds = parse_span(protect_after)
    except BadValue as fault:
        raise InputError(f"--protect-after: {fault}") from None
    text = format_duration(seconds) if seconds % 1 == 0 else f"{seconds:f}s"
    body = {"apiVersion": "moorage.dev/v1alpha1", "kind": KIND, "protectAfter": text}
    others = (each for each in documents if each.body.get("kind") != KIND)
    return [Document(body, "--protect-after"), *others]


def as_promised(documents: Iterable[Document], protect_after: str | None = None) -> list[Document]:
    """Like `protected`, but with no setting given, the plans that the objects record still stand.

    How long a unit waits for a plan is not on record, so no new one is made.
    """
    from moorage.kube.planning import KIND, PLANNED_START, PROTECT_AFTER
    from moorage.simulation.merging import dig

    given = protected(documents, protect_after)
    bodies = [each.body for each in given]
    planned = [each for each in bodies if dig(each, *_NOTES, PLANNED_START)]
    if not planned or any(each.get("kind") == KIND for each in bodies):
        return given
    asking = [dig(e, "metadata", "name") for e in bodies if dig(e, *_NOTES, PROTECT_AFTER)]
    under_those = [
        (dig(each, "metadata", "namespace"), dig(each, "metadata", "name"))
        for each in bodies
        if each.get("kind") == "LocalQueue" and dig(each, "spec", "clusterQueue") in asking
    ]
    queues = ((dig(e, "metadata", "namespace"), dig(e, "spec", "queueName")) for e in planned)
    return given if all(each in under_those for each in queues) else protected(given, _NEVER)


def configuration(paths: list[Path]) -> tuple[Document, ...]:
    from moorage.engine import is_configuration
    from moorage.reading import read_paths

    documents = read_paths(paths) if paths else []
    for document in documents:
        if not is_configuration(document.body):
            remedy = "if it is an API object, apply it to the cluster with kubectl"
            if document.body["kind"] == "ConfigMap":
                remedy = "save the document that is inside its data as a file, and give that"
            raise document.error(BadValue(f"this is no configuration that moorage reads; {remedy}"))
    return tuple(documents)
