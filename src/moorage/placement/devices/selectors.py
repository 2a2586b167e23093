"""Evaluates CEL selectors, once for all devices that are alike in what an expression reads."""

import re
from collections.abc import Hashable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

from moorage.placement.devices.cel_cost import (
    ANY_TEXT,
    MOST_BUILT,
    PLAIN_TEXT,
    most_built,
    most_steps,
)
from moorage.placement.devices.cel_library import FUNCTIONS, call, to_cel

NO_LIBRARY = (
    "unsupported: CEL selectors need the Python package cel-expr-python, which is not installed; "
    "it has wheels for Linux with glibc, macOS and Windows"
)

_MOST_ANSWERS = 65_536
_FEW_STEPS = 256
_MOST_STEPS = 2_000_000
"""On all devices together, for an expression whose loops take more than `_FEW_STEPS` on each."""

_PLAIN_READ = re.compile(
    r"\bdevice\.(?:driver\b|allowMultipleAllocations\b|(attributes|capacity)"
    rf"\[({PLAIN_TEXT})\](?:\.\??(\w+)\b(?!\s*\()|\[\??({PLAIN_TEXT})\]))"
)
_DOMAIN = re.compile(
    rf"\b(?:attributes|capacity)\s*(?:\[\s*\??({PLAIN_TEXT})\s*\]|\.(\w+)\b(?!\s*\())"
)
_ANY_DOMAIN = re.compile(r"""\b(?:attributes|capacity)\s*(?:\[\s*[^'"\s]|[,)])""")
_LISTING = re.compile(
    r"(?:(?<=\bin)\s+|(?<=\bsize)\s*\(\s*)device\.(?:attributes|capacity)\b(?!\s*[.\[])"
    r"|\bdevice\.(?:attributes|capacity)(?=\s*\.\s*\w+\s*\()"
)
"""Asks which domains a device has. Those that were added as empty maps must not be among them."""
_LISTED = "Listed"
_TWO_VARIABLES = re.compile(
    r"\.\s*(?:all|exists|existsOne|exists_one|transform\w+)\s*\(\s*\w+\s*,\s*\w+\s*,"
)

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
        self._steps, self._steps_left = most_steps(text), _MOST_STEPS
        reads = _PLAIN_READ.findall(text)
        self._reads: list[tuple[bool, tuple[str, str]]] | None = None
        """Each value that it reads, with whether that is an attribute; `None` if unknown."""
        if len(reads) == len(re.findall(r"\bdevice\b", text)):
            self._reads = [
                (part == "attributes", (domain[1:-1], name or quoted[1:-1]))
                for part, domain, name, quoted in reads
                if part
            ]
        self._domains = [quoted[1:-1] or name for quoted, name in _DOMAIN.findall(text)]
        if _ANY_DOMAIN.search(text):
            self._domains += [each[1:-1] for each in ANY_TEXT.findall(text)]
        source, self._listings = _LISTING.subn(rf"\g<0>{_LISTED}", text)
        try:
            self._program = _environment().compile(source)
        except ImportError:
            self.fault = NO_LIBRARY
        except RuntimeError as error:
            self.fault = _compile_fault(text, str(error))
        if not self.fault and most_built(text) > MOST_BUILT:
            self.fault = "unsupported: the expression could build too large a value; simplify it"

    def answer(self, device: DeviceFacts) -> bool | str:
        """Return whether the device matches, or else what went wrong."""
        driver, allows_multiple, attributes, capacity = device
        if self._reads is None:
            read = [*attributes.items(), None, *capacity.items()]
            key: Hashable = repr((driver, allows_multiple, read))
        else:
            values = [
                (attributes if is_attribute else capacity).get(at)
                for is_attribute, at in self._reads
            ]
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
        try:
            result = self._program.eval(data={"device": self._variable(device)})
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
            if (text := _bare(value)).startswith("unsupported: "):
                return text
            missing = re.search(r'Key not found in map : "?([^"]*)', value)
            return f"CEL runtime error: {f'no such key: {missing[1]}' if missing else text}"
        return (
            f"CEL runtime error: CEL result of type {kind.lower()} could not be converted to bool"
        )

    def _variable(self, device: DeviceFacts) -> dict[str, object]:
        """Return the value of `device`, with an empty map for each other domain that is named."""
        variable: dict[str, object] = {
            "driver": device.driver,
            "allowMultipleAllocations": device.allows_multiple,
        }
        empty: dict[str, object] = {each: {} for each in (*self._domains, device.driver)}
        for field, values in (("attributes", device.attributes), ("capacity", device.capacity)):
            listed: dict[str, dict[str, object]] = {}
            for (domain, name), value in values.items():
                listed.setdefault(domain, {})[name] = to_cel(value)
            variable[field] = empty | listed
            if self._listings:
                variable[field + _LISTED] = listed
        return variable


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
            impl=partial(call, function),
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


def _compile_fault(text: str, message: str) -> str:
    if _TWO_VARIABLES.search(text):
        return "unsupported: a CEL macro with two variables"
    if re.search(r"no matching overload for '_[<>]=?_'.*map", message):
        return "CEL compile error: quantities and versions have no < or >; use compareTo"
    if unknown := re.search(r"undeclared reference to '([^']{1,80})'", message):
        return f"unsupported: the CEL function, macro or variable {unknown[1]}"
    return f"CEL compile error: {_bare(message)}"
