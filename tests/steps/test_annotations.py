"""JSON in an annotation has limits too, since a tenant writes its own objects' annotations."""

import json

import pytest

from moorage import simulate
from moorage.kube import gpu, limits
from moorage.kube import reservation as api
from moorage.provisioning.requests.records import SlotRecord, read_record, record_details
from tests.steps.encoded import reservation
from tests.support import builders as b


def selecting(count):
    absent = [{"key": f"k{n}", "operator": "DoesNotExist"} for n in range(count - 1)]
    terms = {"reservationSelectorTerms": [{"matchExpressions": absent}]}
    return json.dumps({"requiredDuringSchedulingIgnoredDuringExecution": terms})


def names(count, field="resourceNames"):
    return json.dumps({field: [f"example.com/r{n}" for n in range(count)]})


@pytest.mark.parametrize(
    ("key", "limit", "text"),
    [
        (api.AFFINITY, limits.AFFINITY_ITEMS, selecting),
        (api.AFFINITY, limits.AFFINITY_ITEMS, lambda n: json.dumps({"tolerations": [{}] * n})),
        (api.AFFINITY, limits.ANNOTATION, "{}".ljust),
        (api.EXACT_MATCH, limits.RESOURCE_NAMES, names),
    ],
)
def test_an_owner_is_served_at_the_limit_and_refused_past_it(key, limit, text):
    def result(size):
        owner = b.pod("it", cpu=1, annotations={key: text(size)})
        return simulate([b.node("n", cpu=1), reservation("r"), owner])

    assert result(limit.most).placed == {"default/it": "n"}
    why = result(limit.most + 1).pending["default/it"]
    assert key in why
    assert limit.excess(limit.most + 1) in why


def test_a_reservation_restricted_to_too_many_resources_says_so():
    booking = reservation("r", allocatePolicy="Restricted")
    booking["metadata"]["annotations"] = {api.RESTRICTED_OPTIONS: names(257, "resources")}
    assert limits.RESOURCE_NAMES.excess(257) in str(simulate([b.node("n"), booking]).objects)


@pytest.mark.parametrize(("excess", "devices"), [(0, (3,)), (1, ())])
def test_a_record_past_the_limit_is_not_read(excess, devices):
    text = '{"gpu":[{"minor":3}]}'.ljust(limits.ANNOTATION.most + excess)
    assert gpu.recorded_devices({gpu.DEVICE_ALLOCATED: text}) == devices


def test_a_record_in_a_status_may_be_longer():
    record = SlotRecord(({f"node-{n}": 1 for n in range(5000)},))
    assert read_record(record_details(record)) == record
