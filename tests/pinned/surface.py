"""Lists the names that users depend on, as the moorage on the path has them.

`names/v1.json` is what commit fdcf61f had, and is never recorded again. A later release's goes
beside it:

    python -m tests.pinned.surface > tests/pinned/names/v2.json

This file needs nothing of the tests, and nothing of moorage that fdcf61f lacks.
"""

import ast
import enum
import importlib
import inspect
import json
import pkgutil
import typing
from pathlib import Path

import msgspec
import typer.main
import yaml
from typer.testing import CliRunner

import moorage
from moorage import plugins
from moorage.cli.app import app
from moorage.kube.meta import Fields, Strict

FOLDER = Path(__file__).parent / "names"
SOURCE = Path(moorage.__file__).parent
PRINTING_JSON = [
    "explain",
    "explain job/second",
    "explain pod/large",
    "explain provreq/large",
    "queues",
]


def commands():
    """Each command and flag, with the flag's form, default and choices."""
    group = typer.main.get_command(app)
    for name, command in {"moorage": group, **group.commands}.items():
        yield name
        for each in command.params:
            is_option = each.param_type_name == "option"
            for flag in [*each.opts, *each.secondary_opts] if is_option else ["ARGUMENT"]:
                form = "a switch" if is_option and each.is_flag else "a value"
                yield f"{name} {flag} is {form}"
                if each.multiple or each.nargs == -1:
                    yield f"{name} {flag} may be repeated"
                if not each.required:
                    yield f"{name} {flag} may be left out"
                if each.default:
                    yield f"{name} {flag} defaults to {each.default}"
                choices = _words(each.type_descriptor.annotation)
                yield from (f"{name} {flag} takes {it}" for it in choices)


def json_keys():
    """The path and type of each value. `tests/pinned/final` has what `simulate` prints."""
    for command in PRINTING_JSON:
        arguments = [*command.split(), "-f", str(FOLDER / "cluster.yaml"), "-o", "json"]
        ran = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
        yield from _paths(json.loads(ran.stdout), f"{command}: ")


def _paths(value, path):
    kind = "number" if type(value) in (int, float) else type(value).__name__
    yield path if value is None else f"{path} is {kind}"
    if value is not None:
        yield path
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _paths(each, f"{path}.{key}")
    elif isinstance(value, list):
        for each in value:
            yield from _paths(each, f"{path}[]")


def counters():
    """The engine's counters and their results, as the source spells them."""
    for path in SOURCE.rglob("*.py"):
        text = path.read_text()
        for each in ast.walk(ast.parse(text)) if "counters[" in text else ():
            is_pair = isinstance(each, ast.Subscript) and isinstance(each.slice, ast.Tuple)
            if is_pair and ast.unparse(each.value).endswith("counters"):
                name, *results = (it.value for it in ast.walk(each.slice) if _is_text(it))
                yield f"moorage_{name}_total"
                yield from (f"moorage_{name}_total result={result}" for result in results)


def _is_text(node):
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def python_names():
    """Each exported name, with its members and their parameters."""
    for module in moorage, plugins:
        for name in module.__all__:
            yield from _described(getattr(module, name), f"{module.__name__}.{name}")


def _described(thing, name):
    yield name
    if isinstance(thing, str):
        yield f"{name} = {thing}"
    elif inspect.isfunction(thing):
        for place, each in enumerate(inspect.signature(thing).parameters.values()):
            how = "by keyword" if each.kind is each.KEYWORD_ONLY else f"at {place}"
            yield f"{name}({each.name}) {how}"
            if each.default is not each.empty:
                yield f"{name}({each.name}) may be left out"
    elif isinstance(thing, enum.EnumType):
        yield from (f"{name}.{each}" for each in thing.__members__)
    elif inspect.isclass(thing):
        for base in (each for each in thing.__mro__ if each.__module__.startswith("moorage")):
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if not member.startswith("_"):
                    found = getattr(thing, member, None)
                    function = found if inspect.isfunction(found) else None
                    yield from _described(function, f"{name}.{member}")


def chart_values():
    values = yaml.safe_load((SOURCE.parents[1] / "chart" / "values.yaml").read_text())
    return _paths(values, "")


def configuration():
    """For each mapping in a configuration document, its keys and their fixed choices."""
    for each in pkgutil.walk_packages(moorage.__path__, "moorage."):
        if not each.name.endswith("__main__"):
            importlib.import_module(each.name)
    for each in _below(Fields):
        if issubclass(each, Strict) or each.__module__.endswith(".config"):
            fields = msgspec.structs.fields(each)
            choices = [f"{it.encode_name}={word}" for it in fields for word in _words(it.type)]
            yield " ".join(sorted([*(it.encode_name for it in fields), *choices]))


def _below(base):
    for each in base.__subclasses__():
        yield each
        yield from _below(each)


def _words(annotation):
    inner = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return inner
    return [word for each in inner for word in _words(each)]


PARTS = {
    each.__name__: each
    for each in (commands, json_keys, counters, python_names, chart_values, configuration)
}

if __name__ == "__main__":
    print(json.dumps({name: sorted(set(part()) - {""}) for name, part in PARTS.items()}, indent=1))
