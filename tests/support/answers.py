"""Compares what kube-scheduler, the reference and moorage say of one pod."""

from tests.support.reference import Verdict


def verdict_of(explained):
    """From one entry of what `moorage.explain` returns. Its node must be one of its own best."""
    nodes = explained["nodes"]
    verdict = Verdict(
        {each["name"]: each["reasons"] for each in nodes if not each["fits"]},
        {each["name"]: each["scores"] for each in nodes if each["fits"]},
        "" if explained["node"] else explained["message"],
    )
    assert explained["node"] in (verdict.best or [None]), explained
    assert all(each["score"] == sum(each["scores"].values()) for each in nodes if each["fits"])
    return verdict


def assert_agrees(verdict, answer, about):
    """`answer` is kube-scheduler's: what `fits`, and any `scores` or `message`."""
    assert verdict.fits == answer["fits"], (about, verdict.reasons, answer.get("message"))
    assert verdict.message == answer.get("message", ""), about
    assert _earned(verdict.scores) == _earned(answer.get("scores", verdict.scores)), about


def assert_same(verdict, expected, about):
    assert _in_order(verdict.reasons) == _in_order(expected.reasons), about
    assert verdict.message == expected.message, about
    assert _earned(verdict.scores) == _earned(expected.scores), about


def _earned(scores):
    """To abstain and to give every node 0 come to the same."""
    return {
        (node, plugin): score for node in scores for plugin, score in scores[node].items() if score
    }


def _in_order(reasons):
    return {node: sorted(reasons[node]) for node in reasons}
