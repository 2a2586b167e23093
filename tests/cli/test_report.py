import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.builders import node, pod

OBJECTS = [node("n"), pod("too-large", cpu=99)]


@pytest.mark.slow
def test_the_page_comes_beside_the_usual_output_and_may_be_written_again(moorage):
    plain = moorage("simulate", OBJECTS, "-o", "json")
    first = moorage("simulate", OBJECTS, "-o", "json", "--report", "out.html")
    page = Path("out.html").read_bytes()
    again = moorage("simulate", OBJECTS, "--report", "out.html", "--fail-on-pending")

    assert (first.code, first.out, first.err) == (0, plain.out, "moorage: wrote out.html\n")
    assert b"default/too-large" in page
    assert again.code == 1 and Path("out.html").read_bytes() == page


@pytest.mark.slow
def test_the_demo_writes_the_page_that_it_offers(moorage):
    ran = moorage("demo", "--report", "demo.html")

    assert ran.code == 0 and b"default/notebook" in Path("demo.html").read_bytes()


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--report", "input.json"], "exists and is no HTML page"),
        (["--report", "missing/out.html"], "check that its folder exists"),
        (["--report", "."], "is no file"),
        (["--report", "-"], "is no file"),
        (["--report", "out.html", "--compare", "spread,pack"], "drop --compare"),
    ],
)
def test_a_bad_destination_is_refused_before_the_run(moorage, flags, remedy):
    ran = moorage("simulate", OBJECTS, *flags)

    assert (ran.code, ran.out) == (2, "") and remedy in ran.err
    assert Path("input.json").read_text().startswith("[")


@pytest.mark.slow
def test_the_chart_library_is_not_imported_without_a_report():
    command = [sys.executable, "-X", "importtime", "-m", "moorage", "demo"]

    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr

    assert "moorage.report.story" in imported and "plotly" not in imported
