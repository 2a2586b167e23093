"""`--protect-after` on the command line."""

import pytest

from moorage.cli.configuration import as_promised, protected
from moorage.kube.errors import InputError
from moorage.reading import read_objects
from moorage.report.queues import survey
from moorage.simulation.snapshot import as_it_stands
from tests.support import builders as b
from tests.support import kueue as k
from tests.support.plans import job, played, protection


def test_the_flag_replaces_the_document():
    documents = protected(read_objects([protection("9h")], "file"), "5m")

    assert [each.body for each in documents] == [protection("5m")]


@pytest.mark.parametrize("by_the_queue", [False, True])
def test_recorded_plans_stand_though_no_setting_is_given(by_the_queue):
    queue, local = k.queue(cpu=8)
    if by_the_queue:
        queue["metadata"]["annotations"] = {"moorage.dev/protect-after": "0s"}
    objects = [b.node("a", cpu=8), k.flavor(), queue, local, *[protection()] * (not by_the_queue)]
    objects += [job("first", 4, 60), job("wide", 8, at=1), job("long", 4, 90, at=2)]
    dump = list(read_objects(played(objects, 2).objects, "dump"))

    documents = as_promised(dump)

    assert (documents == dump) == by_the_queue
    assert [each.passing_limit for each in survey(as_it_stands(documents), [])[1]] == [
        None,
        58 * 60,
    ]


def test_a_bad_duration_names_the_flag():
    with pytest.raises(InputError, match=r"^--protect-after: .*not a duration"):
        protected([], "soon")
