"""Paths into an object's JSON, and merging one piece of JSON into another."""

from typing import Any

from moorage.kube.controllers import StatefulSet
from moorage.kube.job_objects import JobObject
from moorage.kube.meta import ApiObject, Json

Path = tuple[str | int, ...]


def fields_of(job: ApiObject) -> Json:
    """Return the part of the object that paths may lead into."""
    if isinstance(job, JobObject):
        return {"spec": job.spec, "status": job.status}
    if isinstance(job, StatefulSet):
        return {"spec": {"replicas": job.spec.replicas, "template": job.spec.whole_template}}
    return {}


def at(value: Any, *path: str | int) -> Any:
    """Return what lies at the path; `None` if nothing does."""
    for step in path:
        if isinstance(step, int):
            value = value[step] if isinstance(value, list) and step < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def true_condition(body: Json, *types: str) -> Json | None:
    """Return the first condition in the status that is true and of one of these types."""
    conditions = at(body, "status", "conditions")
    for each in conditions if isinstance(conditions, list) else ():
        if isinstance(each, dict) and each.get("type") in types and each.get("status") == "True":
            return each
    return None


def spelled(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return "".join(steps).removeprefix(".")


def nested(path: Path, value: Any) -> Any:
    """Return the merge patch that puts the value at a path of keys."""
    return {path[0]: nested(path[1:], value)} if path else value


def omitting(value: Any, path: Path) -> Any:
    """Return a copy that lacks what lies at a path of keys."""
    if not path or not isinstance(value, dict) or path[0] not in value:
        return value
    rest = {key: each for key, each in value.items() if key != path[0]}
    return rest | {path[0]: omitting(value[path[0]], path[1:])} if path[1:] else rest


def overlaid(base: Any, patch: Any) -> Any:
    """Merge as a strategic patch does a pod: mappings by key, and lists of named items by name."""
    if isinstance(base, dict) and isinstance(patch, dict):
        given = {key: each for key, each in patch.items() if each is not None}
        return base | {key: overlaid(base.get(key), each) for key, each in given.items()}
    if _are_named(base) and _are_named(patch):
        merged = {each["name"]: each for each in base}
        for each in patch:
            merged[each["name"]] = overlaid(merged.get(each["name"]), each)
        return list(merged.values())
    return patch


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(isinstance(at(each, "name"), str) for each in items)
