import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.kube.errors import BadValue
from moorage.kube.times import format_duration, format_time, parse_duration, parse_time

NEW_YEAR = 1_893_456_000


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("250ms", 0.25)],
)
def test_durations_are_gos(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "10", "1d", "-1s", "1h 30m", "1H", "s", "2562048h"])
def test_a_wrong_duration_is_refused(written):
    with pytest.raises(BadValue, match=f"^'{written}' is (not a duration|longer than)"):
        parse_duration(written)


@given(st.integers(0, 10**9))
def test_a_written_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize(
    "written",
    [
        *["2030-01-01T00:00:00Z", "2030-01-01 00:00:00", "2030-01-01"],
        *["2030-01-01T05:30:00+05:30", "2029-12-31T19:00:00.000-0500"],
    ],
)
def test_a_time_is_utc_unless_it_says_otherwise(written):
    assert parse_time(written) == NEW_YEAR


@pytest.mark.parametrize("written", ["", "today", "2030-02-30T00:00:00Z", "01/02/2030"])
def test_a_wrong_time_is_refused(written):
    with pytest.raises(BadValue, match="is not a time"):
        parse_time(written)


@pytest.mark.parametrize(
    ("seconds", "written"),
    [(NEW_YEAR + 0.9, "2030-01-01T00:00:00Z"), (1e15, "9999-12-31T23:59:59Z")],
)
def test_a_time_is_written_as_the_api_server_stores_it(seconds, written):
    assert format_time(seconds) == written
