"""`moorage.simulate` and `moorage.explain`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby
from typing import Any, Literal, cast

import msgspec

from moorage.explaining.inquiry import Inquiry
from moorage.explaining.output import items
from moorage.kube.document import Document
from moorage.kube.errors import InputError, shown
from moorage.kube.pod import Pod
from moorage.reading import read_objects, read_paths
from moorage.report.explanation import Explanation, explanation
from moorage.report.pending import pending_reasons
from moorage.report.summary import not_modelled
from moorage.simulation.driver import Simulation
from moorage.simulation.options import options_from
from moorage.simulation.output import final_objects

__all__ = ["Explanation", "InputError", "Result", "explain", "simulate"]

_One = str | os.PathLike[str] | Mapping[str, Any]
Source = _One | Iterable[_One]
"""A file or folder, a manifest as a dictionary, or a list of these."""


@dataclass(frozen=True, slots=True)
class Result:
    """How a simulation ended. Pods are named `namespace/name`."""

    objects: list[dict[str, Any]] = field(repr=False)
    """The final objects and Events, as `moorage simulate -o json` lists them."""
    placed: dict[str, str]
    """The node of each pod that has one, finished or not."""
    pending: dict[str, str]
    """Why each pod that waits has no node."""
    not_modelled: list[str]
    """What the input asked for that the simulation could not play."""


def simulate(
    *sources: Source,
    start: datetime | str | None = None,
    until: timedelta | str | None = None,
    scoring: Literal["spread", "pack"] = "spread",
) -> Result:
    """Play manifests, traces and configuration, as `moorage simulate` does.

    Raises `InputError` on bad input. What is passed in is never changed.
    """
    options = options_from(start, until, scoring)
    simulation = Simulation(_documents(sources), options)
    simulation.run()
    server = simulation.server
    # Inside the server, objects share their parts. A caller may want to edit one.
    objects = msgspec.json.decode(msgspec.json.encode(list(final_objects(server))))
    placed = {str(each.ref): node for each in server[Pod] if (node := each.view.spec.node_name)}
    return Result(objects, placed, pending_reasons(server), not_modelled(simulation))


def explain(
    *sources: Source,
    names: str | Iterable[str] | None = None,
    scoring: Literal["spread", "pack"] = "spread",
) -> list[Explanation]:
    """Judge each pending pod alone against the cluster as given, or diagnose what is named.

    The answer is what `moorage explain -o json` prints. Raises `InputError` on bad input.
    """
    wanted = _names(names)
    inquiry = Inquiry(_documents(sources), options_from(None, None, scoring).scoring)
    if wanted:
        return cast(list[Explanation], list(items(inquiry.answers(wanted))))
    engine = inquiry.simulation.engine
    return [explanation(engine.explain(pod)) for pod in engine.pending_pods()]


def _names(names: object) -> list[str]:
    if names is None:
        return []
    given = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(each, str) for each in given):
        raise InputError(f"names is {shown(names)}; give text such as job/train, or a list of it")
    return cast(list[str], given)


def _documents(sources: tuple[Source, ...]) -> list[Document]:
    documents: list[Document] = []
    for number, source in enumerate(sources, 1):
        if not isinstance(source, os.PathLike | Iterable) or isinstance(source, bytes):
            raise InputError(f"{shown(source)} is no source; give a path or a manifest, or a list")
        items: Iterable[Any] = (
            [source] if isinstance(source, str | os.PathLike | Mapping) else source
        )
        for is_path, group in groupby(items, lambda each: isinstance(each, str | os.PathLike)):
            run = list(group)
            if is_path and any("\n" in str(each) or "\0" in str(each) for each in run):
                raise InputError(
                    f"argument {number} is not a path; for YAML text, pass yaml.safe_load_all(text)"
                )
            documents += read_paths(run) if is_path else read_objects(run, f"argument {number}")
    if not documents:
        raise InputError("there are no objects; give a path or a manifest, such as a Node's")
    return documents
