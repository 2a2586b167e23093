"""Finds every list, mapping and count in a type, and makes an object with one of them vast."""

from typing import NamedTuple

from msgspec import NODEFAULT, inspect

from moorage.kube.pod import PodTemplateSpec
from moorage.kube.quantity import Amounts
from moorage.kube.selectors import LabelSelector

# What the types keep raw, and read later.
_RAW = {"template": PodTemplateSpec, "labelSelector": LabelSelector}
# Optional fields without which an item would cost nothing.
_TELLING = ("name", "key", "labelSelector", "matchExpressions", "hostPort", "persistentVolumeClaim")
_TEXTS = {"topologyKey": "kubernetes.io/hostname", "operator": "DoesNotExist"}


class Spot(NamedTuple):
    """A field that can grow. `path` has the name and type of each field down to it."""

    path: tuple

    def __str__(self):
        return ".".join(name for name, _ in self.path)

    @property
    def is_count(self):
        return isinstance(self.path[-1][1], inspect.IntType)

    def grown(self, body, size):
        """A copy of the body, with `size` in the spot or so many distinct items."""
        return _put(body, self.path, size)


def spots(type_):
    return [Spot(path) for path in _walk(inspect.type_info(type_), ())]


def _plain(info, name=""):
    if isinstance(info, inspect.UnionType):
        return _plain(next(t for t in info.types if not isinstance(t, inspect.NoneType)), name)
    if isinstance(info, inspect.Metadata):
        return _plain(info.type, name)
    if name in _RAW and isinstance(info, (inspect.AnyType, inspect.DictType)):
        return inspect.type_info(_RAW[name])
    return info


def _is_list(info):
    return isinstance(info, (inspect.VarTupleType, inspect.ListType))


def _is_amounts(info):
    return isinstance(info, inspect.CustomType) and info.cls is Amounts


def _walk(info, path):
    if _is_list(info) or _is_amounts(info) or isinstance(info, (inspect.DictType, inspect.IntType)):
        yield path
    inner = _plain(info.item_type) if _is_list(info) else info
    if isinstance(inner, inspect.StructType) and len(path) < 16:
        for field in inner.fields:
            below = _plain(field.type, field.encode_name)
            yield from _walk(below, (*path, (field.encode_name, below)))


def _put(body, path, size):
    (name, info), rest = path[0], path[1:]
    if not rest:
        # Only these operators take values.
        operator = {"operator": "NotIn"} if name == "values" and "operator" in body else {}
        return body | operator | {name: _vast(info, name, size, body.get(name))}
    if _is_list(info):
        first, *others = body.get(name) or [_sample(_plain(info.item_type), name, 0)]
        return body | {name: [_put(first, rest, size), *others]}
    return body | {name: _put(body.get(name) or _sample(info, name, 0), rest, size)}


def _vast(info, name, size, given):
    if isinstance(info, inspect.IntType):
        return min(size, info.le or size)
    if _is_amounts(info):
        return {f"example.com/r{n}": "1" for n in range(size)}
    if _is_list(info):
        model = given[0] if given and isinstance(given[0], dict) else None
        items = (_sample(_plain(info.item_type), name, n) for n in range(size))
        return [model | item if model else item for item in items]
    return {f"k{n}": _sample(_plain(info.value_type), name, n) for n in range(size)} | (given or {})


def _sample(info, name, number):
    if isinstance(info, inspect.StructType):
        return {
            field.encode_name: _sample(
                _plain(field.type, field.encode_name), field.encode_name, number
            )
            for field in info.fields
            if field.encode_name in _TELLING
            or (field.default is NODEFAULT and field.default_factory is NODEFAULT)
        }
    if _is_list(info):
        return [_sample(_plain(info.item_type), name, number)]
    if isinstance(info, inspect.LiteralType):
        return _TEXTS[name] if _TEXTS.get(name) in info.values else info.values[0]
    if isinstance(info, inspect.IntType):
        return 1 + number % (info.le or 1)
    if isinstance(info, inspect.BoolType):
        return True
    if isinstance(info, inspect.DictType) or _is_amounts(info):
        return {}
    return _TEXTS.get(name, f"x{number}")
