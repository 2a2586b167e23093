"""Small cases of what generated clusters once found wrong."""

import moorage
from tests.support.builders import container, node, pod


def scores(plugin, *objects):
    [explained] = moorage.explain(objects)
    return {each["name"]: each["scores"][plugin] for each in explained["nodes"] if each["fits"]}


def test_a_pod_being_resized_scores_like_one_that_has_its_new_size():
    def running(name, cpu, **fields):
        containers = [container("main", cpu=cpu), container("asks-nothing")]
        return pod(name, on=name, containers=containers, **fields)

    still_large = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}]}
    pods = running("a", 1, status=still_large), running("b", 2), pod("new")

    found = scores("NodeResourcesFit", node("a"), node("b"), *pods)

    assert found["a"] == found["b"]


def test_explain_counts_a_pod_that_is_stuck_terminating():
    stuck, new = pod("stuck", on="a", cpu=4), pod("new", cpu=1)
    stuck["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z"
    new["metadata"]["creationTimestamp"] = "2030-01-01T01:00:00Z"

    [explained] = moorage.explain(node("a"), stuck, new)

    assert explained["message"] == "0/1 nodes are available: 1 Insufficient cpu."
