"""`--protect-after` on the command line."""

import pytest

from moorage.cli.configuration import protected
from moorage.kube.errors import InputError
from moorage.reading import read_objects
from tests.support.plans import protection


def test_the_flag_replaces_the_document():
    documents = protected(read_objects([protection("9h")], "file"), "5m")

    assert [each.body for each in documents] == [protection("5m")]


def test_a_bad_duration_names_the_flag():
    with pytest.raises(InputError, match=r"^--protect-after: .*not a duration"):
        protected([], "soon")
