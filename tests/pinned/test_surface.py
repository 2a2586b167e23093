"""Every name that an earlier release offered to its users is still there."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.live.helpers import endpoint, pod
from tests.pinned.surface import FOLDER, PARTS
from tests.support.builders import node
from tests.support.cluster import wait_until

RELEASES = sorted(FOLDER.glob("v*.json"))
METRICS = {
    "moorage_attempts_total": {"result"},
    "moorage_faults_total": set(),
    "moorage_leader": {"lease"},
    "moorage_lists_total": {"resource"},
    "moorage_objects": {"resource"},
    "moorage_queued": {"queue"},
    "moorage_watch_up": {"resource"},
    "moorage_writes_total": {"verb", "result"},
    "moorage_writes_waiting": {"lane"},
}
"""Those of fdcf61f, with their labels. The shadow's own test has its counter."""


def released(part):
    return {each for path in RELEASES for each in json.loads(path.read_text())[part]}


@pytest.mark.slow_after(3)
@pytest.mark.parametrize(
    "part", ["commands", "python_names", "chart_values", "counters", "json_keys"]
)
def test_no_name_is_gone(part):
    assert released(part)
    assert sorted(released(part) - set(PARTS[part]())) == []


@pytest.mark.slow
def test_the_keys_of_each_mapping_in_a_configuration_are_still_read_together():
    today = [set(each.split()) for each in PARTS["configuration"]()]

    earlier = [set(each.split()) for each in released("configuration")]

    assert earlier
    assert [keys for keys in earlier if not any(keys <= each for each in today)] == []


def test_the_metrics_have_their_names_and_labels(cluster):
    cluster.create(node("a"), pod("web"))
    moorage = cluster.run_moorage("--listen=127.0.0.1:0")
    wait_until(lambda: 'verb="bind"' in endpoint(moorage, "/metrics") and cluster.placements())

    families = text_string_to_metric_families(endpoint(moorage, "/metrics"))

    served = {each.name: set(each.labels) for family in families for each in family.samples}
    assert {name: served.get(name) for name in METRICS} == METRICS
