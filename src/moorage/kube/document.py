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
        return InputError(f"{self.source}: {self.label}: {fault}")
