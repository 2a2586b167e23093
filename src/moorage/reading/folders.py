"""Which files of a folder are manifests."""

import logging
import os
import re
from collections.abc import Iterator

from moorage.kube.text import printable

_log = logging.getLogger("moorage")

_COMPANION = re.compile(
    r"(?:readme|license|notes|makefile|dockerfile|owners)(?:\.txt)?|chart\.(?:yaml|lock)"
    r"|kustomization(?:\.ya?ml)?|.*\.(?:md|rst|adoc|html|tpl|sh|ps1|py|go|tf|png|jpe?g|svg|pdf)",
    re.IGNORECASE,
)
_BACKUP = re.compile(r".*(?:~|\.bak|\.orig|\.rej)|#.*#")
_HELM_VALUES = re.compile(r"(?:.*[-_.])?values(?:[-_.].*)?\.ya?ml")
_MANIFEST_NAME = re.compile(r".*\.(?:ya?ml|(?:nd)?jsonl?)(?:\.gz)?", re.IGNORECASE | re.DOTALL)
_ENVELOPE_KEY = re.compile(rb"""(?:^(?:- +)?|[{,]\s*)["']?(?:apiVersion|kind)["']? *:""", re.M)
_API_VERSION = re.compile(rb"^apiVersion:", re.MULTILINE)


def files_in(folder: str, seen: set[str]) -> Iterator[str]:
    """The files that may be manifests, in sorted order, each once however links lead to it."""
    seen.add(os.path.realpath(folder))
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        real = os.path.realpath(path)
        if name.startswith(".") or real in seen:
            continue
        if os.path.isdir(path):
            yield from files_in(path, seen)
        elif _BACKUP.fullmatch(name):
            pass_over(path, "it is a backup")
        elif _COMPANION.fullmatch(name):
            if name.lower().startswith("kustomization"):
                pass_over(path, "to apply it, pipe in the output of kubectl kustomize")
        # A dead link with a manifest's name goes on, to be reported as missing.
        elif os.path.isfile(path) or (has_manifest_name(path) and not os.path.exists(path)):
            seen.add(real)
            yield path


def has_manifest_name(path: str) -> bool:
    return _MANIFEST_NAME.fullmatch(path) is not None


def has_manifest_keys(data: bytes) -> bool:
    return _ENVELOPE_KEY.search(data) is not None


def is_helm_values(path: str, data: bytes) -> bool:
    return bool(_HELM_VALUES.fullmatch(os.path.basename(path))) and not _API_VERSION.search(data)


def pass_over(path: str, reason: str) -> None:
    _log.warning("%s: passed over; %s", printable(path), reason)
