"""Jobs on the pages: their names, why they wait, and since when."""

import re
from collections.abc import Callable
from functools import partial

from moorage.feature import Core
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.times import format_duration
from moorage.kube.workload import Workload
from moorage.report.text import some_of
from moorage.status.listing import ListedJob
from moorage.status.naming import parentage_of

_MENTION = re.compile(r"(?:\bWorkload )?(?<![\w./-])([a-z0-9-]+)/([a-z0-9.-]*[a-z0-9])")


def name_of(core: Core, ref: Ref) -> str:
    """Name the job that a Workload or pod is part of; anything else by its own kind and name."""
    found = core.cluster.store.find(ref)
    if not isinstance(found, Workload | Pod):
        return f"{ref.kind.title} {ref}"
    owners = found.metadata.owner_references
    owner = found.metadata.controller or (owners[0] if len(owners) == 1 else None)
    return str(parentage_of(core, found, owner).name)


def translated(message: str, job_of: Callable[[str, str], str | None]) -> str:
    """Put its job's name in place of each Workload that `job_of` knows by namespace and name."""
    return _MENTION.sub(lambda mention: job_of(mention[1], mention[2]) or mention[0], message)


def _job_of_workload(core: Core, namespace: str, name: str) -> str | None:
    found = core.cluster.store[Workload].get(name, namespace)
    return name_of(core, found.ref) if found and found.metadata.owner_references else None


def why_it_waits(core: Core, job: ListedJob) -> str:
    """Return a job's reason, with its place in the queue and who holds the quota that it lacks."""
    text = job.reason
    if (waiting := job.waiting) is not None:
        if waiting.position:
            text = f"Number {waiting.position:,} in {waiting.cluster_queue}: {text}"
        if holders := list(dict.fromkeys(str(each.workload) for each in waiting.holders)):
            text += f"; held by {some_of(holders)}"
        if limit := waiting.passing_limit:
            text += f"; with a time limit of {format_duration(limit)} it would start now"
    return translated(text, partial(_job_of_workload, core))


def waits_since(core: Core, job: ListedJob) -> float:
    """Return when a job's present wait began. Of a running job, it is that of its pending pod."""
    subject = core.cluster.store.find(job.subject)
    if job.state == "Running" and isinstance(subject, Pod) and not subject.spec.node_name:
        return subject.metadata.created_at
    return job.since
