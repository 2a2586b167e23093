"""The flags of every command that runs the engine."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError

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
    from moorage.kube.times import parse_span

    if protect_after is None:
        return list(documents)
    try:
        seconds = parse_span(protect_after)
    except BadValue as fault:
        raise InputError(f"--protect-after: {fault}") from None
    body = {"apiVersion": "moorage.dev/v1alpha1", "kind": KIND, "protectAfter": f"{seconds:f}s"}
    others = (each for each in documents if each.body.get("kind") != KIND)
    return [Document(body, "--protect-after"), *others]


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
