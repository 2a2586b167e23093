"""The flags of every command that runs the engine."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from moorage.kube.document import Document
from moorage.kube.errors import BadValue

Config = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="A configuration file. Repeatable.")
]
Scoring = Annotated[
    Literal["spread", "pack"],
    typer.Option(help="Prefer the emptiest node, or keep the most GPUs usable."),
]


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
