"""What `explain` offers a job that no domain takes."""

import pytest

from tests.explaining.answers import lines, remedies
from tests.support import topology as t


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hosts", "advice"),
    [
        ({"b_r": [2], "b_s": [3]}, "Require one block instead of requiring one rack"),
        ({"a_r": [2], "b_s": [3]}, "Prefer one rack instead of requiring one rack"),
    ],
)
def test_it_names_the_nearest_domain_and_the_tightest_level_that_works(hosts, advice):
    objects = [*t.racks(**hosts), *t.team(), t.indexed("j", 4, t.asking("rack"))]

    assert "3 out of 4 pod(s) in one rack; the nearest is b/s" in " ".join(lines("job/j", objects))
    assert remedies("job/j", objects)["topology"]["message"] == advice


@pytest.mark.slow
def test_it_names_the_level_of_slices_and_offers_the_one_above():
    nodes = t.racks(b_r=[2], b_s=[4])
    objects = [*nodes, *t.team(), t.indexed("j", 6, t.asking(slices=("rack", 3)))]

    assert "a slice is 3 pods in one rack" in " ".join(lines("job/j", objects))
    advice = remedies("job/j", objects)["topology"]["message"]
    assert advice == "Keep each slice in one block instead of one rack"
