"""`hand-back` names the work that is queued without a label."""

import asyncio

import msgspec
import pytest

from moorage.importer.unlabelled import missing_label
from moorage.kube.decode import from_dict
from moorage.kube.workload import Workload
from moorage.live.client import Answer
from tests.support import kueue as k

LABEL = f"{k.K}queue-name"


class OneJob:
    def __init__(self, metadata):
        self._metadata = metadata

    async def send(self, method, path, body, content_type):
        assert (method, path) == ("GET", "/apis/batch/v1/namespaces/default/jobs/j")
        return Answer(200, msgspec.json.encode({"metadata": {"name": "j", **self._metadata}}))


@pytest.mark.parametrize(
    ("queue", "metadata", "remedy"),
    [
        ("default", {"uid": "u"}, f"label it {LABEL}=default"),
        ("volcano-q", {"uid": "u"}, "let it finish"),
        ("default", {"uid": "u", "labels": {LABEL: "default"}}, ""),
        ("default", {"uid": "a namesake's"}, ""),
    ],
)
def test_an_owner_that_kueue_would_overlook_is_named(queue, metadata, remedy):
    body = k.workload("w", queue=queue)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "u", "controller": True}
    body["metadata"] |= {"namespace": "default", "ownerReferences": [owner]}

    said = asyncio.run(missing_label(OneJob(metadata), from_dict(Workload, body)))

    assert said.rpartition("; ")[2] == remedy
