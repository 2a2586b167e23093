"""Files, folders and standard input."""

import mmap
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from moorage.kube.document import Document
from moorage.kube.errors import InputError
from moorage.reading import folders
from moorage.reading.batch_logs import batch_log, is_batch_log
from moorage.reading.batch_logs.log import BatchLog
from moorage.reading.encoding import check_size, read_text
from moorage.reading.faults import BadText, NotText
from moorage.reading.formats import values_in
from moorage.reading.objects import add_documents, collector_paused
from moorage.reading.skim import skimmed
from moorage.reading.templates import may_hold_templates, refuse_templates
from moorage.reading.trace_rows import NodeRow, PodRow, is_trace, trace_rows
from moorage.reading.yaml_events import yaml_documents

_STDIN = "standard input"
_WORTH_MAPPING_BYTES = 1024**2


def read_paths(
    paths: Iterable[str | os.PathLike[str]], *, may_skim: bool = False
) -> list[Document]:
    """Every object in the files, folders and `-`, in order. Raises `InputError`.

    With `may_skim`, bound pods may lack the fields that moorage does not read.
    """
    names = [os.fspath(path) for path in ([paths] if isinstance(paths, str) else paths)]
    documents: list[Document] = []
    empty: list[str] = []
    with collector_paused():
        for name in names:
            with _errors_naming(_shown(name)):
                if name != "-" and os.path.isdir(name):
                    documents += _folder_documents(name)
                elif found := _file_documents(name, may_skim=may_skim):
                    documents += found
                else:
                    empty.append(name)
    if not documents:
        raise InputError(
            f"{', '.join(map(_shown, names[:5])) or 'the input'}: there are no objects; give "
            "manifests, such as the output of kubectl get nodes,pods -A -o yaml"
        )
    for name in empty:
        folders.pass_over(_shown(name), "it holds no objects and no rows of a trace")
    return documents


def read_trace(path: str | os.PathLike[str]) -> tuple[list[NodeRow], list[PodRow]]:
    """A trace file's rows. `manifest_of` turns one into its object. Raises `InputError`."""
    name = os.fspath(path)
    with _errors_naming(_shown(name)):
        rows = [row for row, _ in trace_rows(_text_of(name))]
    nodes = [row for row in rows if isinstance(row, NodeRow)]
    return nodes, [row for row in rows if isinstance(row, PodRow)]


def read_batch_log(path: str | os.PathLike[str]) -> BatchLog:
    """A batch log's jobs and machines. Raises `InputError`."""
    name = os.fspath(path)
    with _errors_naming(_shown(name)):
        if not is_batch_log(data := _text_of(name)):
            raise BadText("this is no batch log; give SWF, or the output of sacct --parsable2")
        return batch_log(data)


def read_literally(path: str | os.PathLike[str], most_bytes: int) -> list[Any]:
    """The documents of a YAML file that holds no manifests, with every value as the text that
    was written: `1.10` and `no` stay as they are. Raises `InputError`."""
    name = os.fspath(path)
    with _errors_naming(_shown(name)):
        data = _text_of(name)
        if len(data) > most_bytes:
            raise BadText(f"it holds more than {most_bytes:,} bytes, the limit; check the path")
        documents = yaml_documents(data.decode(), _shown(name), is_literal=True)
        return [value for value, _ in documents if value is not None]


@contextmanager
def _errors_naming(name: str) -> Iterator[None]:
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


def _text_of(name: str) -> bytes:
    if name == "-":
        if sys.stdin is None:
            raise BadText("it is closed; pipe manifests in, or name a file")
        return read_text(sys.stdin.buffer)
    with open(name, "rb") as file:
        check_size(os.fstat(file.fileno()).st_size)
        return read_text(file)


def _shown(name: str) -> str:
    return _STDIN if name == "-" else name


def _file_documents(name: str, *, may_skim: bool) -> list[Document]:
    mapped = _mapped(name) if may_skim else None
    documents = None if mapped is None else skimmed(mapped, name)
    if documents is None:
        data = _text_of(name)
        documents = skimmed(data, _shown(name)) if may_skim else None
        if documents is None:
            return _documents(values_in(data, _shown(name)), data)
    # An API server has stored a bound pod, so it is no template.
    for document in documents:
        if not _is_bound_pod(document):
            refuse_templates(document)
    return documents


def _mapped(name: str) -> mmap.mmap | None:
    """A large file as it is, which is quicker than reading it."""
    if name == "-" or not os.path.isfile(name) or os.path.getsize(name) < _WORTH_MAPPING_BYTES:
        return None
    with open(name, "rb") as file, suppress(OSError, ValueError):
        check_size(os.fstat(file.fileno()).st_size)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def _is_bound_pod(document: Document) -> bool:
    spec = document.body.get("spec")
    return document.body["kind"] == "Pod" and type(spec) is dict and "nodeName" in spec


def _documents(values: Iterable[tuple[Any, str]], data: bytes) -> list[Document]:
    documents: list[Document] = []
    for value, source in values:
        add_documents(documents, value, source)
    if may_hold_templates(data):
        for document in documents:
            refuse_templates(document)
    return documents


def _folder_documents(folder: str) -> Iterator[Document]:
    for path in folders.files_in(folder, set()):
        with _errors_naming(path):
            documents = _manifests_in(path)
        if documents is None:
            folders.pass_over(path, "it holds no Kubernetes objects")
        else:
            yield from documents


def _manifests_in(path: str) -> list[Document] | None:
    """None for a file that is plainly something else. A broken manifest is an error."""
    try:
        data = _text_of(path)
    except NotText:
        if folders.has_manifest_name(path):
            raise
        return None
    is_candidate = folders.has_manifest_name(path) or folders.has_manifest_keys(data)
    is_table = is_trace(data) or is_batch_log(data)
    if folders.is_helm_values(path, data) or not (is_candidate or is_table):
        return None
    values = [(value, source) for value, source in values_in(data, path) if value is not None]
    if values and not any(_resembles_object(value) for value, _ in values):
        return None
    return _documents(values, data)


def _resembles_object(value: Any) -> bool:
    return any(
        isinstance(each, dict) and not each.keys().isdisjoint(("apiVersion", "kind", "spec"))
        for each in (value if isinstance(value, list) else [value])
    )
