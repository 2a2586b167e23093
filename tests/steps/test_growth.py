"""Cost follows the change. It is counted in function calls and writes, never in time."""

from functools import cache

import pytest

from benchmarks.growth import LOADS, MOST_FOR_DISTINCT_SIZES, MOST_FOR_TEN_TIMES, cost

pytestmark = pytest.mark.slow

cost_of = cache(cost)


@pytest.mark.parametrize("load", LOADS)
def test_ten_times_the_size_costs_at_most_twelve_times_as_much(load):
    cost(load, 30)  # So that neither size pays for imports and empty caches.
    small, large = cost_of(load, 30), cost_of(load, 300)
    assert small.work < large.work <= MOST_FOR_TEN_TIMES * small.work
    assert small.writes < large.writes <= MOST_FOR_TEN_TIMES * small.writes


def test_jobs_of_distinct_sizes_cost_little_more_than_equal_ones():
    distinct, equal = cost_of("distinct sizes", 300), cost_of("one size", 300)
    assert distinct.work <= MOST_FOR_DISTINCT_SIZES * equal.work
    assert distinct.writes <= MOST_FOR_DISTINCT_SIZES * equal.writes
