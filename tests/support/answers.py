"""One form for what kube-scheduler, the reference and moorage say of a pod, to compare them."""


def assert_agrees(verdict, answer, about):
    """`answer` is kube-scheduler's: what `fits`, and any `scores` or `message`."""
    assert verdict.fits == answer["fits"], (about, verdict.reasons, answer.get("message"))
    assert verdict.message == answer.get("message", ""), about
    assert verdict.scores == answer.get("scores", verdict.scores), about
