"""A bind that the real API server's admission always refuses."""

import time

from tests.live.helpers import ALONE
from tests.support import builders as b
from tests.support.cluster import wait_until
from tests.support.gangs import priority_class

ADMISSION = "admissionregistration.k8s.io/v1"


def test_a_pod_whose_bind_is_always_refused_stops_preempting(cluster):
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["pods/binding"],
    }
    policy = {
        "matchConstraints": {"resourceRules": [rule]},
        "validations": [{"expression": "request.name != 'refused'", "message": "site policy"}],
    }
    binding = {"policyName": "no-bind", "validationActions": ["Deny"]}
    cluster.create(
        b.manifest(ADMISSION, "ValidatingAdmissionPolicy", "no-bind", spec=policy),
        b.manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", "no-bind", spec=binding),
        b.node("n", cpu=8),
        priority_class("high", 100),
        b.deployment("filler", cpu=8),
    )
    cluster.start_controllers()
    cluster.start_kubelets()
    cluster.run_moorage(*ALONE, "--scheduler-name=default-scheduler")
    wait_until(cluster.placements)

    def victims():
        return len(cluster.list("v1/Event", fieldSelector="reason=Preempted"))

    cluster.create(b.pod("refused", cpu=8, priorityClassName="high"))
    wait_until(victims)
    time.sleep(20)  # The pod's first four retries fall within this.

    assert victims() <= 2
    assert [name.partition("-")[0] for name in cluster.placements()] == ["filler"]
