"""The annotations by which manifests say when things happen."""

from collections.abc import Mapping

from moorage.kube.errors import BadValue
from moorage.kube.times import parse_duration

ARRIVES_AFTER = "moorage.dev/arrives-after"
ATTACH_TIME = "moorage.dev/attach-time"
DELETED_AFTER = "moorage.dev/deleted-after"
RUNS_FOR = "moorage.dev/runs-for"


def seconds_in(annotations: Mapping[str, object], key: str) -> float | None:
    if key not in annotations:
        return None
    try:
        return parse_duration(str(annotations[key]))
    except BadValue as fault:
        raise fault.under(f"metadata.annotations.{key}") from None
