"""Jobs on the pages: why they wait, and since when."""

from moorage.feature import Core
from moorage.kube.pod import Pod
from moorage.kube.times import format_duration
from moorage.report.text import some_of
from moorage.status.listing import ListedJob
from moorage.status.naming import with_job_names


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
    return with_job_names(core, text)


def waits_since(core: Core, job: ListedJob) -> float:
    """Return when a job's present wait began. Of a running job, it is that of its pending pod."""
    subject = core.cluster.store.find(job.subject)
    if job.state == "Running" and isinstance(subject, Pod) and not subject.spec.node_name:
        return subject.metadata.created_at
    return job.since
