import json
import re

import pytest

from moorage.kube.decode import from_dict, from_json
from moorage.kube.errors import BadValue
from moorage.kube.pod import Pod


@pytest.fixture(params=["dict", "json"])
def decode(request):
    if request.param == "dict":
        return lambda body: from_dict(Pod, body)
    return lambda body: from_json(Pod, json.dumps(body).encode())


def test_null_and_unknown_fields_read_as_absent(decode):
    assert (
        decode({"metadata": {"labels": None}, "spec": {"hostname": "a"}, "status": None}) == Pod()
    )


@pytest.mark.parametrize(
    "written", ["2030-01-01T00:00:00Z", "2030-01-01 00:00:00", "2030-01-01T05:30:00+0530"]
)
def test_a_timestamp_is_read_in_any_zone(decode, written):
    assert decode({"metadata": {"creationTimestamp": written}}).metadata.created_at == 1_893_456_000


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            {"spec": {"containers": [{}, {"resources": {"requests": {"memory": "1GB"}}}]}},
            "spec.containers[1].resources.requests.memory: '1GB' is not a quantity; write",
        ),
        ({"spec": {"overhead": ["cpu"]}}, "spec.overhead: ['cpu'] is not a resource list"),
        (
            {"metadata": {"labels": {"spot": True}}},
            "metadata.labels: found true or false where text belongs; put the value in quotes",
        ),
        ({"spec": {"containers": {}}}, "spec.containers: found a mapping where a list belongs"),
        ({"spec": {"priority": "high"}}, "spec.priority: found text where a whole number belongs"),
        ({"spec": {"priority": 2**31}}, "spec.priority: expected a whole number <= 2147483647"),
        ({"spec": {"preemptionPolicy": "never"}}, "spec.preemptionPolicy: 'never' is not an allow"),
        (
            {"spec": {"volumes": [{"persistentVolumeClaim": {}}]}},
            "spec.volumes[0].persistentVolumeClaim: claimName is missing; add it",
        ),
        ({"status": {"startTime": "noon"}}, "status.startTime: this is not a time"),
    ],
)
def test_an_error_names_the_field_and_the_remedy(decode, body, message):
    with pytest.raises(BadValue, match=f"^{re.escape(message)}"):
        decode(body)
