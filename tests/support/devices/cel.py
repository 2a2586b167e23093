"""A plain interpreter of the part of CEL that device selectors use.

It shares nothing with moorage or with the library that moorage evaluates selectors by.
"""

import ast
import operator
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from tests.support import manifests as m


class EvaluationError(Exception):
    """What CEL calls a runtime error. Syntax that is not known here raises something else."""


@dataclass(frozen=True)
class Ordered:
    """A quantity or a version."""

    value: object


@dataclass(frozen=True)
class Optional:
    value: object


class _Domains(dict):
    def __missing__(self, key):
        return {}


def quantity(text):
    return Ordered(Fraction(m.amount("cpu", text), 1000))


def semver(text):
    core, _, early = text.partition("+")[0].partition("-")
    return Ordered((*map(int, core.split(".")), not early, early))


def attributes_of(driver, device):
    """By full name, each as (type, value)."""
    return {
        qualified(driver, name): next(iter(value.items()))
        for name, value in device.get("attributes", {}).items()
    }


def qualified(driver, name):
    return name if "/" in name else f"{driver}/{name}"


def selects(expression, driver, device):
    attributes, capacity = _Domains(), _Domains()
    for name, (type_, value) in attributes_of(driver, device).items():
        domain, _, name = name.partition("/")
        attributes.setdefault(domain, {})[name] = semver(value) if type_ == "version" else value
    for name, each in device.get("capacity", {}).items():
        domain, _, name = qualified(driver, name).partition("/")
        capacity.setdefault(domain, {})[name] = quantity(each["value"])
    variable = {
        "driver": driver,
        "attributes": attributes,
        "capacity": capacity,
        "allowMultipleAllocations": device.get("allowMultipleAllocations", False),
    }
    return _boolean(_value(_parsed(expression), {"device": variable}))


_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+\.\d+|\w+|&&|\|\||[=!<>]=|\.\?|\S""")
_LEVELS = (["||"], ["&&"], ["==", "!=", "<", "<=", ">", ">=", "in"], ["+", "-"], ["*", "/", "%"])
_BINARY = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "[": operator.getitem,
    "in": lambda item, whole: item in whole,
    ".?": lambda whole, name: Optional(whole.get(name)),
}
_FUNCTIONS = {
    "quantity": quantity,
    "semver": semver,
    "int": int,
    "size": len,
    "lowerAscii": str.lower,
    "startsWith": str.startswith,
    "endsWith": str.endswith,
    "contains": operator.contains,
    "matches": lambda text, pattern: bool(re.search(pattern, text)),
    "substring": lambda text, start, end=None: text[start:end],
    "compareTo": lambda one, other: (one.value > other.value) - (one.value < other.value),
    "isGreaterThan": lambda one, other: one.value > other.value,
    "isLessThan": lambda one, other: one.value < other.value,
    "add": lambda one, other: Ordered(one.value + getattr(other, "value", other)),
    "sub": lambda one, other: Ordered(one.value - getattr(other, "value", other)),
    "asInteger": lambda one: int(one.value),
    "major": lambda one: one.value[0],
    "minor": lambda one: one.value[1],
    "patch": lambda one: one.value[2],
    "hasValue": lambda one: one.value is not None,
    "orValue": lambda one, other: other if one.value is None else one.value,
}


class _Parser:
    """Reads an expression into a tree of tuples, each an operator or function and its arguments."""

    def __init__(self, expression):
        self.tokens = ["", *reversed(_TOKEN.findall(expression))]

    def takes(self, *wanted):
        return self.tokens.pop() if self.tokens[-1] in wanted else None

    def whole(self):
        tree = self.binary(0)
        if not self.takes("?"):
            return tree
        first = self.whole()
        assert self.takes(":")
        return "?", tree, first, self.whole()

    def listed(self, end):
        items = []
        while not self.takes(end):
            items.append(self.whole())
            self.takes(",")
        return items

    def binary(self, level):
        if level == len(_LEVELS):
            return self.unary()
        tree = self.binary(level + 1)
        while sign := self.takes(*_LEVELS[level]):
            tree = sign, tree, self.binary(level + 1)
        return tree

    def unary(self):
        if sign := self.takes("!", "-"):
            return ("!", self.unary()) if sign == "!" else ("-", ("literal", 0), self.unary())
        tree = self.primary()
        while sign := self.takes(".", ".?", "["):
            if sign == "[":
                tree = "[", tree, *self.listed("]")
            elif (name := self.tokens.pop()) and self.takes("("):
                tree = name, tree, *self.listed(")")
            else:
                tree = "[" if sign == "." else sign, tree, ("literal", name)
        return tree

    def primary(self):
        if self.takes("("):
            return self.listed(")")[0]
        if self.takes("["):
            return "list", *self.listed("]")
        word = self.tokens.pop()
        if word in ("true", "false"):
            return "literal", word == "true"
        if not word.isidentifier():
            return "literal", ast.literal_eval(word)
        return (word, *self.listed(")")) if self.takes("(") else ("variable", word)


@cache
def _parsed(expression):
    parser = _Parser(expression)
    tree = parser.whole()
    assert parser.tokens == [""], expression
    return tree


def _boolean(value):
    if not isinstance(value, bool):
        raise EvaluationError(f"{value!r} is no boolean")
    return value


def _decided(decisive, parts):
    """One decisive part makes up for errors in the others."""
    error = None
    for tree, scope in parts:
        try:
            if _boolean(_value(tree, scope)) is decisive:
                return decisive
        except EvaluationError as raised:
            error = raised
    if error:
        raise error
    return not decisive


def _value(tree, scope):
    match tree:
        case "literal", value:
            return value
        case "variable", name:
            return scope[name]
        case "list", *items:
            return [_value(each, scope) for each in items]
        case "!", inner:
            return not _boolean(_value(inner, scope))
        case "?", test, first, second:
            return _value(first if _boolean(_value(test, scope)) else second, scope)
        case ("&&" | "||") as sign, *sides:
            return _decided(sign == "||", [(each, scope) for each in sides])
        case "has", ("[", whole, ("literal", name)):
            return name in _value(whole, scope)
        case "bind", _, ("variable", name), bound, body:
            return _value(body, scope | {name: _value(bound, scope)})
        case ("exists" | "all") as macro, items, ("variable", name), body:
            parts = [(body, scope | {name: each}) for each in _value(items, scope)]
            return _decided(macro == "exists", parts)
    function = _BINARY.get(tree[0]) or _FUNCTIONS[tree[0]]
    arguments = [_value(each, scope) for each in tree[1:]]
    try:
        return function(*arguments)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise EvaluationError(repr(error)) from None
