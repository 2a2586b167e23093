"""Status conditions, and the one way to change them.

Ask `conditions_patch` (custom resources) or `pod_condition_patch` for what to write, inside a
function given to `Publisher.publish`. Both answer nothing if the object says so already.
"""

from collections.abc import Iterable
from datetime import datetime

from msgspec import to_builtins
from msgspec.structs import replace

from moorage.kube.meta import Fields, Json
from moorage.kube.times import format_time, seconds_of


class Condition(Fields, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    observed_generation: int = 0

    @property
    def changed_at(self) -> float:
        return seconds_of(self.last_transition_time) if self.last_transition_time else 0.0


_BLANK = Condition()


def find_condition(conditions: Iterable[Condition], type_: str) -> Condition | None:
    for condition in conditions:
        if condition.type == type_:
            return condition
    return None


def find_true(conditions: Iterable[Condition], type_: str) -> Condition | None:
    found = find_condition(conditions, type_)
    return found if found is not None and found.status == "True" else None


def is_true(conditions: Iterable[Condition], type_: str) -> bool:
    for condition in conditions:
        if condition.type == type_:
            return condition.status == "True"
    return False


def says(conditions: Iterable[Condition], wanted: Condition) -> bool:
    """Whether writing `wanted` would tell nothing new."""
    found = find_condition(conditions, wanted.type)
    return (
        found is not None
        and found.status == wanted.status
        and found.reason == wanted.reason
        and found.message == wanted.message
    )


def condition_json(conditions: Iterable[Condition], wanted: Condition, now: float) -> Json:
    """`wanted` for the wire. Its time moves only with its status: to its own, or else `now`."""
    found = find_condition(conditions, wanted.type)
    steady = found is not None and found.status == wanted.status and found.changed_at
    return _json(wanted, steady or wanted.changed_at or now)


def _json(wanted: Condition, since: float) -> Json:
    written: Json = {
        "type": wanted.type,
        "status": wanted.status,
        "reason": wanted.reason,
        "message": wanted.message,
        "lastTransitionTime": format_time(since),
    }
    if wanted.observed_generation:
        written["observedGeneration"] = wanted.observed_generation
    return written


def with_conditions(
    conditions: tuple[Condition, ...], *wanted: Condition, now: float
) -> list[Json]:
    """The whole list with `wanted` set, as a merge patch of a custom resource needs it."""
    blank = _json(_BLANK, now)
    written = {each.get("type", ""): blank | each for each in to_builtins(conditions)}
    for each in wanted:
        is_new = each.type not in written and each.last_transition_time is None
        written[each.type] = _json(each, now) if is_new else condition_json(conditions, each, now)
    return list(written.values())


def conditions_patch(
    stored: tuple[Condition, ...], *wanted: Condition, now: float, generation: int = 0
) -> Json:
    """The `conditions` field of a custom resource's status patch; empty if nothing is new."""
    news = [
        replace(each, observed_generation=generation) if generation else each
        for each in wanted
        if not says(stored, each)
    ]
    if not news:
        return {}
    return {"conditions": with_conditions(stored, *news, now=now)}


def pod_condition_patch(
    stored: tuple[Condition, ...], wanted: Condition, now: float
) -> Json | None:
    """A pod's conditions are merged by type, so the patch names only this one."""
    if says(stored, wanted):
        return None
    return {"status": {"conditions": [condition_json(stored, wanted, now)]}}
