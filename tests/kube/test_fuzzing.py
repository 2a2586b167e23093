"""Any text gives a sound result or a short error with a remedy, quickly."""

import math
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.kube.errors import BadValue
from moorage.kube.quantity import LARGEST, parse_quantity
from moorage.kube.selectors import parse_selector
from moorage.kube.times import parse_duration, parse_time

DIGITS = ["0", "1", "999", "9" * 30, ".", "-", "+", " ", "\u0663", "\n"]
# Each parser, the pieces of its language, and what holds of any result.
PARSERS = {
    "quantity": (
        parse_quantity,
        [*DIGITS, "e", "E", "m", "n", "Ki", "Ei", "_"],
        lambda amount: type(amount) is int and 0 <= amount <= LARGEST,
    ),
    "duration": (
        parse_duration,
        [*DIGITS, "1h", "1m", "s", "ms", "µs", "d"],
        lambda seconds: 0 <= seconds < 1e10,
    ),
    "time": (
        parse_time,
        [*DIGITS, "0001-01-01", "9999-12-31", "T23:59:59", "Z", "+23:59", "-23:59"],
        math.isfinite,
    ),
    "selector": (
        parse_selector,
        [*"a1/,=!<>() ", " in ", " notin ", "a=b,"],
        lambda selector: all(each.is_valid for each in selector.requirements),
    ),
}


def assert_parsed_or_refused(name, text):
    parse, _, is_sound = PARSERS[name]
    started = time.process_time()
    try:
        outcome = parse(text)
    except BadValue as fault:
        outcome = fault
    assert time.process_time() - started < 1
    if isinstance(outcome, BadValue):
        assert "; " in outcome.problem
        assert outcome.problem.isprintable()
        assert len(outcome.problem) < 200
    else:
        assert is_sound(outcome)


@pytest.mark.slow
@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=150)
@given(st.data())
def test_any_text_is_parsed_or_refused(name, data):
    near_misses = st.lists(st.sampled_from(PARSERS[name][1]), max_size=6).map("".join)
    assert_parsed_or_refused(name, data.draw(near_misses | st.text(max_size=10)))


@pytest.mark.parametrize("name", PARSERS)
@pytest.mark.parametrize("count", [2000, 100_000])
def test_a_long_run_of_anything_takes_little_time(name, count):
    for piece in PARSERS[name][1]:
        assert_parsed_or_refused(name, piece * count)
        assert_parsed_or_refused(name, f"1{piece * count}?")
