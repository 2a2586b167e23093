import pytest

import moorage
from tests.pinned import files
from tests.pinned.outputs import PINS, comparable, differences, output_of
from tests.support import builders as b
from tests.support import kueue as k


@pytest.mark.slow_after(2)
@pytest.mark.parametrize("name", files.names_in(PINS))
def test_output_equals_the_pinned_one(name):
    if change := differences(files.load(PINS / f"{name}{files.SUFFIX}"), output_of(name)):
        remedy = f"If this is meant: python -m tests.pinned.outputs {name}"
        pytest.fail(f"{change}\n\n{remedy}", pytrace=False)


def queued_jobs(*order, node="a"):
    jobs = [k.job(name, parallelism=2) for name in order]
    return moorage.simulate([b.node(node), k.flavor(), *k.queue(cpu=4), *jobs]).objects


def test_the_order_of_writes_makes_no_difference():
    one, other = queued_jobs("x", "y"), queued_jobs("y", "x")

    assert {each["metadata"]["name"] for each in one} != {e["metadata"]["name"] for e in other}
    assert differences(comparable(one), comparable(other)) == ""


def test_another_node_is_shown_under_its_pod():
    change = differences(comparable(queued_jobs("x")), comparable(queued_jobs("x", node="b")))

    assert "+++ today: Pod default/x-#2" in change
    assert "-  nodeName: a\n+  nodeName: b" in change
