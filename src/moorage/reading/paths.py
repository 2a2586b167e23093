"""Files, folders and standard input."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from moorage.kube.document import Document
from moorage.kube.errors import InputError
from moorage.reading import folders
from moorage.reading.encoding import check_size, read_text
from moorage.reading.faults import BadText, NotText
from moorage.reading.formats import values_in
from moorage.reading.objects import add_documents, collector_paused

_STDIN = "standard input"


def read_paths(paths: Iterable[str | os.PathLike[str]]) -> list[Document]:
    """Every object in the files, folders and `-`, in order. Raises `InputError`."""
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str) else paths)]
    documents: list[Document] = []
    with collector_paused():
        for name in names:
            with errors_naming(_shown(name)):
                if name != "-" and os.path.isdir(name):
                    _add_folder(documents, name)
                else:
                    _add_values(documents, values_in(text_of(name), _shown(name)))
    if not documents:
        raise InputError(
            f"{', '.join(map(_shown, names[:5])) or 'the input'}: there are no objects; give "
            "manifests, such as the output of kubectl get nodes,pods -A -o yaml"
        )
    return documents


@contextmanager
def errors_naming(name: str) -> Iterator[None]:
    try:
        yield
    except BadText as fault:
        place = f"{name}:{fault.line}" if fault.line else name
        raise InputError(f"{place}: {fault.problem}") from None
    except FileNotFoundError:
        raise InputError(f"{name}: there is no such file or folder; check the path") from None
    except OSError as error:
        raise InputError(
            f"{error.filename or name}: cannot be read ({error.strerror or error}); "
            "check the path and its permissions"
        ) from None


def text_of(name: str) -> bytes:
    if name == "-":
        if sys.stdin is None:
            raise BadText("it is closed; pipe manifests in, or name a file")
        return read_text(sys.stdin.buffer)
    with open(name, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        return read_text(file)


def _shown(name: str) -> str:
    return _STDIN if name == "-" else name


def _add_values(documents: list[Document], values: Iterable[tuple[Any, str]]) -> None:
    for value, source in values:
        add_documents(documents, value, source)


def _add_folder(documents: list[Document], folder: str) -> None:
    for path in folders.files_in(folder, set()):
        with errors_naming(path):
            values = _manifests_in(path)
            if values is None:
                folders.pass_over(path, "it holds no Kubernetes objects")
            else:
                _add_values(documents, values)


def _manifests_in(path: str) -> Iterable[tuple[Any, str]] | None:
    """None for a file that is plainly something else. A broken manifest is an error."""
    try:
        data = text_of(path)
    except NotText:
        if folders.has_manifest_name(path):
            raise
        return None
    if folders.is_helm_values(path, data):
        return None
    if not folders.has_manifest_name(path):
        return values_in(data, path) if folders.has_manifest_keys(data) else None
    values = [(value, source) for value, source in values_in(data, path) if value is not None]
    return values if not values or any(_resembles_object(value) for value, _ in values) else None


def _resembles_object(value: Any) -> bool:
    return any(
        isinstance(each, dict) and not each.keys().isdisjoint(("apiVersion", "kind", "spec"))
        for each in (value if isinstance(value, list) else [value])
    )
