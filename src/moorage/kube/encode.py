"""From typed objects back to JSON. Fields that a type does not model are not there to write."""

from datetime import datetime
from functools import cache
from typing import Any

import msgspec

from moorage.kube.quantity import Amounts, format_amounts
from moorage.kube.times import format_time, seconds_of


def to_json(value: object, required: tuple[str, ...] = ()) -> Any:
    """Fields at their defaults are left out, unless their keys are `required`."""
    if isinstance(value, msgspec.Struct):
        return {
            key: to_json(each, required)
            for name, key, default in _fields(type(value))
            if (each := getattr(value, name)) != default or key in required
        }
    if isinstance(value, Amounts):
        return format_amounts(value)
    if isinstance(value, tuple):
        return [to_json(each, required) for each in value]
    if isinstance(value, dict):
        return dict(value)
    return format_time(seconds_of(value)) if isinstance(value, datetime) else value


@cache
def _fields(type_: type[msgspec.Struct]) -> list[tuple[str, str, object]]:
    return [
        (
            each.name,
            each.encode_name,
            each.default if each.default_factory is msgspec.NODEFAULT else each.default_factory(),
        )
        for each in msgspec.structs.fields(type_)
    ]
