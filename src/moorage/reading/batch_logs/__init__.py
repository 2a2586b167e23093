"""The logs of batch schedulers, as Jobs with the queues and nodes that they imply.

swf, sacct ──► log ──► manifests
"""

from collections.abc import Iterator

from moorage.kube.meta import Json
from moorage.reading.batch_logs import sacct, swf
from moorage.reading.batch_logs.log import BatchLog
from moorage.reading.batch_logs.manifests import manifests_of
from moorage.reading.faults import BadText
from moorage.reading.folders import pass_over


def is_batch_log(data: bytes) -> bool:
    return swf.is_swf(data) or sacct.is_sacct(data)


def batch_log(data: bytes) -> BatchLog:
    """Read a log in either format. Raises `BadText`."""
    log = (swf.read if swf.is_swf(data) else sacct.read)(data)
    if not log.jobs:
        raise BadText("the log holds no job that ran; export a longer period, for all users")
    return log


def log_values(data: bytes, name: str) -> Iterator[tuple[Json, str]]:
    """Yield each of a log's objects with its source. Raises `BadText`."""
    log = batch_log(data)
    if idle := log.idle_lines:
        reason = f"jobs that never ran, or have no size, are left out: {len(idle):,} in all"
        pass_over(f"{name}:{idle[0]}", reason)
    for manifest, line in manifests_of(log):
        yield manifest, f"{name}:{line}" if line else name
