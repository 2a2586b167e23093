"""A manifest as its user wrote it, with where it came from."""

from typing import NamedTuple

from moorage.kube.errors import BadValue, InputError
from moorage.kube.meta import Json


class Document(NamedTuple):
    body: Json
    source: str
    """The file, and the line or item where that is known: `jobs.yaml:12`."""

    @property
    def label(self) -> str:
        """Such as `Pod team/train-0`."""
        meta = self.body.get("metadata")
        parts = (meta.get("namespace"), meta.get("name")) if isinstance(meta, dict) else ()
        return f"{self.body.get('kind')} {'/'.join(str(part) for part in parts if part)}".strip()

    def error(self, fault: BadValue) -> InputError:
        return DocumentError(self, fault)


class DocumentError(InputError):
    """A fault in one document."""

    def __init__(self, document: Document, fault: BadValue) -> None:
        super().__init__(f"{document.source}: {document.label}: {fault}")
        self.document = document
        self.fault = fault

    def __reduce__(self) -> tuple[object, ...]:
        # A caller's worker process must be able to send it back.
        return DocumentError, (self.document, self.fault)
