"""What `explain` offers a job that no domain takes."""

import pytest

from tests.explaining.answers import lines, remedies
from tests.support import topology as t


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
