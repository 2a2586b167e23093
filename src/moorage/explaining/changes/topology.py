"""The remedy of asking for a looser level of a topology."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from moorage.explaining.changes.edits import Templates, resubmit
from moorage.explaining.changes.sized import Change, SizedChange
from moorage.explaining.trail import Trail
from moorage.kube.topology import (
    KAI_PREFERRED,
    KAI_REQUIRED,
    PREFERRED,
    REQUIRED,
    SLICE_LEVEL,
    KaiTopology,
    KueueTopology,
)
from moorage.simulation.server import ApiServer

_PREFERRING = {REQUIRED: PREFERRED, KAI_REQUIRED: KAI_PREFERRED, "required": "preferred"}
_OF_SLICES = (SLICE_LEVEL, "podSetSliceRequiredTopology")


def looser_level(trail: Trail, templates: Templates, server: ApiServer) -> Iterator[SizedChange]:
    """Suggest each level above a required one in turn, and last to only prefer that one.

    Then suggest each level above that of the slices.
    """
    bodies = [each.body for each in templates.objects] if trail.unseated else []
    trees = [
        [level.node_label for level in spec.levels]
        for spec in (
            *(each.view.spec for each in server[KueueTopology]),
            *(each.view.spec for each in server[KaiTopology]),
        )
    ]

    def change(level: str, looser: str | None) -> Change:
        text = f"Require one {looser}" if looser else f"Prefer one {level}"
        edits = [resubmit(_loosened(each, _PREFERRING, level, looser)) for each in bodies]
        return Change(f"{text} instead of requiring one {level}", edits)

    def change_slices(level: str, looser: str) -> Change:
        edits = [resubmit(_loosened(each, _OF_SLICES, level, looser)) for each in bodies]
        return Change(f"Keep each slice in one {looser} instead of one {level}", edits)

    def above(level: str) -> list[str]:
        return next((each[: each.index(level)] for each in trees if level in each), [])[::-1]

    for level in dict.fromkeys(_levels(bodies, _PREFERRING)):
        for looser in (*above(level), None):
            yield SizedChange([looser], partial(change, level))
    for level in dict.fromkeys(_levels(bodies, _OF_SLICES)):
        for higher in above(level):
            yield SizedChange([higher], partial(change_slices, level))


def _levels(value: Any, keys: Collection[str], field: str = "") -> Iterator[str]:
    if isinstance(value, list):
        for each in value:
            yield from _levels(each, keys)
    elif isinstance(value, dict):
        if field in ("annotations", "topologyRequest"):
            yield from (value[key] for key in keys if isinstance(value.get(key), str))
        for key, each in value.items():
            yield from _levels(each, keys, key)


def _loosened(
    value: Any, keys: Collection[str], level: str, looser: str | None, field: str = ""
) -> Any:
    if isinstance(value, list):
        return [_loosened(each, keys, level, looser) for each in value]
    if not isinstance(value, dict):
        return value
    changed = {key: _loosened(each, keys, level, looser, key) for key, each in value.items()}
    for key in keys if field in ("annotations", "topologyRequest") else ():
        if changed.get(key) == level:
            del changed[key]
            changed.setdefault(key if looser else _PREFERRING[key], looser or level)
    return changed
