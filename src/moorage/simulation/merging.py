"""Ways to combine JSON. None changes its arguments, as stored objects share their parts."""

from collections.abc import Container
from typing import Any

from moorage.kube.meta import Json


def merged(base: Any, patch: Json, *, strategic: bool = False) -> Json:
    """A JSON merge patch. A strategic one also merges `conditions` by type."""
    result = dict(base) if isinstance(base, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key), value, strategic=strategic)
        elif strategic and key == "conditions":
            result[key] = _merged_conditions(result.get(key, []), value)
        else:
            result[key] = value
    return result


def _merged_conditions(conditions: list[Json], patches: list[Json]) -> list[Json]:
    by_type = {each.get("type"): each for each in conditions}
    for patch in patches:
        if patch.get("$patch") == "delete":
            by_type.pop(patch["type"], None)
        else:
            by_type[patch["type"]] = merged(by_type.get(patch["type"]), patch)
    return list(by_type.values())


def filled(base: Json, defaults: Json) -> Json:
    """`base` with whatever it lacks of `defaults`, at any depth."""
    result = dict(base)
    for key, value in defaults.items():
        if key not in result:
            result[key] = value
        elif isinstance(value, dict) and isinstance(result[key], dict):
            result[key] = filled(result[key], value)
    return result


def without(mapping: Json, keys: Container[str]) -> Json:
    return {key: value for key, value in mapping.items() if key not in keys}


def dig(value: Any, *path: str) -> Any:
    """The value at that path, or None."""
    for key in path:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value
