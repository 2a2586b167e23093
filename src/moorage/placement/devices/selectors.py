"""Evaluates CEL selectors, once for all devices that are alike in what an expression reads."""

import re
from collections.abc import Hashable, Mapping
from functools import cache
from typing import Any, NamedTuple

from moorage.placement.devices.cel_library import FUNCTIONS

NO_LIBRARY = (
    "unsupported: CEL selectors need the Python package cel-expr-python, which is not installed; "
    "it has wheels for Linux with glibc, macOS and Windows"
)

_MOST_ANSWERS = 65_536
_MOST_BUILT = 4_000_000
"""The size, in characters or elements, past which an expression may not grow a value."""
_FEW_STEPS = 256
_MOST_STEPS = 2_000_000
"""On all devices together, for an expression whose loops take more than `_FEW_STEPS` on each."""
_STEPS_OF_LIBRARY = 10_000
"""Where the library itself ends an evaluation."""

_TEXT = r"""(?:'[^'\\]*'|"[^"\\]*")"""
_ANY_TEXT = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_PLAIN_READ = re.compile(
    r"\bdevice\.(?:driver\b|allowMultipleAllocations\b|(attributes|capacity)"
    rf"\[({_TEXT})\](?:\.\??(\w+)\b(?!\s*\()|\[\??({_TEXT})\]))"
)
_DOMAIN = re.compile(rf"\b(?:attributes|capacity)\s*(?:\[\s*\??({_TEXT})\s*\]|\.(\w+)\b(?!\s*\())")
_ANY_DOMAIN = re.compile(r"""\b(?:attributes|capacity)\s*(?:\[\s*[^'"\s]|[,)])""")

Values = Mapping[tuple[str, str], Hashable]
"""A device's attributes or capacities, by domain and name."""


class DeviceFacts(NamedTuple):
    """What an expression sees as `device`."""

    driver: str
    allows_multiple: bool
    attributes: Values
    capacity: Values


class CelSelector:
    """One compiled expression, with the answers that it has given."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.fault = ""
        """Why it cannot be evaluated on any device."""
        self._answers: dict[Hashable, bool | str] = {}
        self._runaway = ""
        self._steps, self._steps_left = _most_steps(text), _MOST_STEPS
        reads = _PLAIN_READ.findall(text)
        self._reads: list[tuple[bool, tuple[str, str]]] | None = None
        if len(reads) == len(re.findall(r"\bdevice\b", text)):
            self._reads = [
                (part == "attributes", (domain[1:-1], name or quoted[1:-1]))
                for part, domain, name, quoted in reads
                if part
            ]
        self._domains = [quoted[1:-1] or name for quoted, name in _DOMAIN.findall(text)]
        if _ANY_DOMAIN.search(text):
            self._domains += [each[1:-1] for each in _ANY_TEXT.findall(text)]
        try:
            self._program = _environment().compile(text)
        except ImportError:
            self.fault = NO_LIBRARY
        except RuntimeError as error:
            self.fault = _compile_fault(str(error))
        if not self.fault and _most_built(text) > _MOST_BUILT:
            self.fault = "unsupported: the expression could build too large a value; simplify it"

    def answer(self, device: DeviceFacts) -> bool | str:
        """Return whether the device matches, or else what went wrong."""
        driver, allows_multiple, attributes, capacity = device
        if self._reads is None:
            read = [*attributes.items(), None, *capacity.items()]
            key: Hashable = repr((driver, allows_multiple, read))
        else:
            values = [(attributes if is_own else capacity).get(at) for is_own, at in self._reads]
            # True equals 1, so the types are part of the key.
            key = (driver, allows_multiple, *values, *map(type, values))
        if (answer := self._answers.get(key)) is None:
            if len(self._answers) >= _MOST_ANSWERS:
                self._answers.clear()
            answer = self._answers[key] = self.fault or self._runaway or self._evaluate(device)
        return answer

    def _evaluate(self, device: DeviceFacts) -> bool | str:
        self._steps_left -= self._steps if self._steps > _FEW_STEPS else 0
        if self._steps_left < 0:
            return "CEL runtime error: its loops take too long on so many devices; simplify them"
        variable = {
            "driver": device.driver,
            "allowMultipleAllocations": device.allows_multiple,
            "attributes": self._by_domain(device.attributes, device.driver),
            "capacity": self._by_domain(device.capacity, device.driver),
        }
        try:
            result = self._program.eval(data={"device": variable})
            kind, value = result.type().name(), result.value()
        except RuntimeError as error:
            problem = f"CEL runtime error: {_bare(str(error))}"
            if "budget" in problem:
                # Each further device would cost as much again.
                self._runaway = problem
            return problem
        if isinstance(value, bool):
            return value
        if kind == "ERROR":
            missing = re.search(r'Key not found in map : "?([^"]*)', value)
            return f"CEL runtime error: {f'no such key: {missing[1]}' if missing else _bare(value)}"
        return (
            f"CEL runtime error: CEL result of type {kind.lower()} could not be converted to bool"
        )

    def _by_domain(self, values: Values, driver: str) -> dict[str, dict[str, object]]:
        domains: dict[str, dict[str, object]] = {each: {} for each in self._domains}
        if "device.driver]" in self.text:
            domains[driver] = {}
        for (domain, name), value in values.items():
            domains.setdefault(domain, {})[name] = value
        return domains


@cache
def _environment() -> Any:
    """Load the library, which a cluster without selectors never pays for."""
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

    overloads: dict[str, list[Any]] = {}
    for signature, function in FUNCTIONS.items():
        name, *parameters, result = re.findall(r"[\w.]+", signature)
        overload = cel.Overload(
            signature,
            return_type=getattr(cel.Type, result),
            parameters=[getattr(cel.Type, each) for each in parameters],
            is_member=name.startswith("."),
            impl=function,
        )
        overloads.setdefault(name.lstrip("."), []).append(overload)
    declared = [cel.FunctionDecl(name, each) for name, each in overloads.items()]
    return cel.NewEnv(
        variables={"device": cel.Type.Map(cel.Type.STRING, cel.Type.DYN)},
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            cel.CelExtension("kubernetes", declared),
        ],
    )


def _bare(message: str) -> str:
    """Cut the library's status codes and its drawing of the place off a message."""
    line = message.partition("\n")[0]
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:)?| \[[A-Z_]+\]$", "", line)[:200]


def _compile_fault(message: str) -> str:
    if unknown := re.search(r"undeclared reference to '([^']{1,80})'", message):
        return f"unsupported: the CEL function, macro or variable {unknown[1]}"
    return f"CEL compile error: {_bare(message)}"


def _most_steps(text: str) -> int:
    """Bound the steps of the expression's loops on one device, which has at most 32 attributes."""
    code, total, rounds = _ANY_TEXT.sub("''", text), 0, [1]
    loop = r"(\[[^\[\]]*\])?\s*\.\s*(?:all|exists|exists_one|map|filter|sortBy)\s*\(|[()]"
    for token in re.finditer(loop, code):
        if token[0] == ")":
            rounds = rounds[:-1] or [1]
        elif token[0] == "(":
            rounds.append(rounds[-1])
        else:
            length = token[1].count(",") + 1 if token[1] and "," in token[1] else 32
            rounds.append(min(rounds[-1] * length, _STEPS_OF_LIBRARY))
            total += rounds[-1]
    return min(total, _STEPS_OF_LIBRARY)


def _most_built(text: str) -> int:
    """Bound the size of any value that the expression builds.

    The library limits steps and nesting, but a value can be doubled in very few of either.
    """
    size, code = max(64, len(text)), _ANY_TEXT.sub("''", text)
    for count in re.findall(r"\brange\s*\(\s*(\d{1,9}(?=\s*\)))?", code):
        size *= max(1, int(count)) if count else _MOST_BUILT
    if "+" in code or re.search(r"(?<![\w\])])\s*\[|\{", code):
        for name in re.findall(r"\b(?:bind|map|optMap|optFlatMap)\s*\(\s*(\w+)", code):
            # Reading a field of a variable makes nothing larger.
            uses = re.findall(rf"\b{name}\b(?!\s*\.\s*\??\w+\b(?!\s*\())", code)
            size *= max(1, len(uses) - len(re.findall(rf"\(\s*{name}\s*,", code)))
    literal = rf"(?:\s*{_TEXT}\s*,)?\s*({_TEXT})\s*[,)]"
    for call in re.finditer(r"\.\s*(?:replace|join)\s*\((?!\s*\))", text):
        given = re.compile(literal).match(text, call.end())
        is_fixed = given is not None and ("join" in call[0] or "," in given[0][:-1])
        factor = max(1, len(given[1]) - 2) + ("''" in given[0]) if given and is_fixed else size
        size = min(size * factor, _MOST_BUILT + 1)
    return size
