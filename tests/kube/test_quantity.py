import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.kube.errors import BadValue
from moorage.kube.quantity import LARGEST, format_amount, parse_amount, parse_amounts


@pytest.mark.parametrize(
    ("resource", "written", "amount"),
    [
        *[("cpu", each, 500) for each in ("500m", "0.5", ".5", 0.5, "5e-1", "+500m", " 500m ")],
        *[("cpu", each, 2000) for each in (2, 2.0, "2.", "2000000u", "2000000000n")],
        *[("cpu", each, 1) for each in ("1n", "0.1m", 1e-7)],
        *[("cpu", 0.1, 100), ("cpu", 1.1, 1100), ("cpu", "-0", 0), ("cpu", "1Ki", 1_024_000)],
        *[("memory", "1Gi", 2**30), ("memory", "1G", 10**9), ("memory", "1.5Ki", 1536)],
        *[("memory", "1E", 10**18), ("memory", "1E3", 1000), ("memory", "1Ei", 2**60)],
        *[("memory", "100m", 1), ("memory", "1001m", 2), ("memory", str(LARGEST), LARGEST)],
    ],
)
def test_a_quantity_is_exact_and_rounds_up(resource, written, amount):
    assert parse_amount(resource, written) == amount


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        *[(each, "is not a quantity") for each in ("", "1GB", "1gi", "1K", "1 Gi", "1,5", "Gi")],
        *[(each, "is not a quantity") for each in ("1e3Mi", "0x10", "\u0663", "NaN", True, [1])],
        *[(each, "is negative") for each in ("-1", "-1m", -0.5)],
        *[(each, "does not fit") for each in ("8Ei", "1e999", LARGEST + 1)],
    ],
)
def test_a_wrong_quantity_is_refused_under_its_name(written, problem):
    with pytest.raises(BadValue, match=f"^memory: .* {problem}"):
        parse_amounts({"memory": written})


def test_true_is_no_quantity_even_after_one_was_read():
    assert parse_amounts({"cpu": 1, "memory": None}) == parse_amounts({"cpu": 1}) == {"cpu": 1000}
    with pytest.raises(BadValue):
        parse_amounts({"cpu": True})


@pytest.mark.parametrize(
    ("resource", "amount", "written"),
    [
        *[("cpu", 2000, "2"), ("cpu", 1500, "1500m"), ("pods", 1024, "1024")],
        *[("memory", 0, "0"), ("memory", 2**30, "1Gi"), ("memory", 1000, "1k")],
        *[("hugepages-2Mi", 2**22, "4Mi"), ("memory", 300 * 10**9, "300G")],
    ],
)
def test_an_amount_is_written_in_its_usual_unit(resource, amount, written):
    assert format_amount(resource, amount) == written


@pytest.mark.slow
@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, LARGEST))
def test_a_written_amount_reads_back(resource, amount):
    assert parse_amount(resource, format_amount(resource, amount)) == amount
