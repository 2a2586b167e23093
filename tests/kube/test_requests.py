import pytest

from moorage.kube.decode import from_dict
from moorage.kube.pod import PodSpec, PodStatus
from moorage.kube.requests import pod_requests


def asks(cpu, field="requests"):
    return {"name": "main", "resources": {field: {"cpu": cpu}}}


def sidecar(cpu):
    return asks(cpu) | {"restartPolicy": "Always"}


@pytest.mark.parametrize(
    ("spec", "cpu"),
    [
        ({"containers": [asks(1), asks(2)]}, 3),
        ({"containers": [asks(2, "limits")]}, 2),
        ({"containers": [{"resources": {"requests": {"cpu": 0}, "limits": {"cpu": 2}}}]}, 0),
        ({"containers": [asks(1)], "initContainers": [asks(3), asks(2)]}, 3),
        ({"containers": [asks(1)], "initContainers": [sidecar(2)]}, 3),
        ({"containers": [asks(1)], "initContainers": [sidecar(2), asks(4)]}, 6),
        ({"containers": [asks(1)], "initContainers": [asks(4), sidecar(2)]}, 4),
        ({"containers": [asks(1)], "initContainers": [asks(3)], "overhead": {"cpu": 1}}, 4),
        ({"containers": [asks(1)], "resources": {"requests": {"cpu": 4}}}, 4),
        ({"containers": [asks(1)], "resources": {"limits": {"cpu": 4}}}, 1),
        ({"containers": [{}], "resources": {"limits": {"cpu": 4}}, "overhead": {"cpu": 1}}, 5),
    ],
)
def test_a_pods_total(spec, cpu):
    assert pod_requests(from_dict(PodSpec, spec)) == {"cpu": cpu * 1000}


@pytest.mark.parametrize(
    ("wanted", "actual", "reason", "cpu"),
    [(1, 2, "Deferred", 2), (3, 2, "Deferred", 3), (3, 2, "Infeasible", 2)],
)
def test_a_resized_container_counts_at_the_larger_size_it_can_have(wanted, actual, reason, cpu):
    spec = from_dict(PodSpec, {"containers": [asks(wanted)]})
    pending = {"type": "PodResizePending", "status": "True", "reason": reason}
    status = from_dict(PodStatus, {"containerStatuses": [asks(actual)], "conditions": [pending]})
    assert pod_requests(spec, status) == {"cpu": cpu * 1000}


def test_a_default_stands_in_for_a_missing_request_but_not_for_zero():
    spec = from_dict(PodSpec, {"containers": [{}, asks(0), asks(1)]})
    assert pod_requests(spec, if_missing={"cpu": 100}) == {"cpu": 1100}
