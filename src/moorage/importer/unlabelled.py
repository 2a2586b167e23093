"""Prepares for Kueue the work that moorage queued without a label, as Kueue goes by the label."""

from moorage.importer import api
from moorage.kube import kueue
from moorage.kube.kinds import type_named
from moorage.kube.meta import Fields, ObjectMeta
from moorage.kube.workload import Workload
from moorage.live.client import Client
from moorage.live.parsing import parse_answer
from moorage.live.resources import path_of
from moorage.queueing.intake.conversion import converted_name
from moorage.queueing.intake.unlabelled import DEFAULT


class _Owner(Fields, frozen=True):
    metadata: ObjectMeta


async def missing_label(client: Client, workload: Workload) -> str:
    """Say which job or pod behind a Workload lacks the queue label; empty if none does.

    Raises `RequestFailed`.
    """
    meta, queue = workload.metadata, workload.spec.queue_name
    is_volcanos = queue.startswith(converted_name(""))
    if not meta.owner_references or not (is_volcanos or queue == DEFAULT):
        return ""
    owner = meta.controller or meta.owner_references[0]
    if (type_ := type_named(owner.api_version, owner.kind)) is None:
        return ""  # A user's own kind, which Kueue does not queue anyway.
    version = owner.api_version.rpartition("/")[2]
    path = path_of(type_.KIND, meta.namespace, owner.name, version=version)
    answer = await api.send(client, "GET", path)
    if answer.code == api.NOT_FOUND:
        return ""
    found = parse_answer(_Owner, answer).metadata
    if found.uid != owner.uid or found.deletion_timestamp or found.labels.get(kueue.QUEUE_NAME):
        return ""
    subject = f"{owner.kind} {meta.namespace}/{owner.name}"
    if is_volcanos:
        return f"{subject}: it is in a Volcano Queue, which Kueue does not read; let it finish"
    return f"{subject}: Kueue would not see that it is queued; label it {kueue.QUEUE_NAME}={queue}"
