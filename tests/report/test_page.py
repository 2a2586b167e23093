"""The report in a real Chromium. `opened` fails on any script error or network request."""

import os
from itertools import combinations
from pathlib import Path

import msgspec
import pytest

import moorage
from moorage.reading import read_paths
from moorage.report.page import document
from moorage.report.page.recorder import Recorder
from moorage.simulation.driver import Simulation
from moorage.simulation.options import Options
from tests.support import kueue, topology
from tests.support.browser import drawn, opened, words
from tests.support.builders import node, pod

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("browser")]

TRACES = os.environ.get("MOORAGE_TRACES")
DEMO = Path(moorage.__file__).parent / "cli" / "demo.yaml"
STATES = ("running", "held", "stranded", "free")
MARKUP = '</script><img src=x onerror="document.title=1"><b>$style %{x}\u202e'

PIXELS = """name => {
  const wanted = colour(name).match(/\\w\\w/g).map(each => parseInt(each, 16));
  let count = 0;
  for (const canvas of document.querySelectorAll("#map canvas")) {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    for (let at = 0; at < data.length; at += 4) count += wanted.every((v, i) => data[at + i] === v);
  }
  return count;
}"""


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    """Shared, as it is slow to open. Each test sets the controls that it depends on."""
    with opened(browser, report(tmp_path_factory.mktemp("demo"), [DEMO], 1800)) as page:
        yield page


def report(folder, paths, until_seconds=None):
    simulation = Simulation(read_paths(paths), Options(until_seconds=until_seconds))
    recorder = Recorder(simulation)
    simulation.run()
    (folder / "report.html").write_bytes(recorder.html().encode())
    return folder / "report.html"


def report_of(folder, objects, until_seconds=None):
    (folder / "input.json").write_bytes(msgspec.json.encode(objects))
    return report(folder, [folder / "input.json"], until_seconds)


def luminance(colour):
    channels = (int(colour[at : at + 2], 16) / 255 for at in (1, 3, 5))
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(one, other):
    darker, lighter = sorted(map(luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


def test_every_section_of_the_demo_is_drawn(demo):
    assert "32 GPUs: 27 running, 1 held, 4 stranded" in words(demo, "#summary")
    shapes = {"history": ".js-line", "queues": ".js-line", "waits": ".point", "timeline": ".point"}
    for section, marks in shapes.items():
        plots = demo.locator(f"#{section} .plot").all()
        assert plots and all(plot.locator(marks).count() for plot in plots), section
    lanes = demo.locator("#timeline .ytick").all_text_contents()
    assert [each.strip() for each in lanes] == [
        *("Admissions: 6", "Preemptions: 1", "Moves: 2", "Scale-ups: 1")
    ]


def test_the_map_goes_back_in_time_and_tells_of_a_node(demo):
    demo.fill("#map [type=range]", "0")
    assert words(demo, "#map .legend") == "GPUs 12 running 4 held 0 stranded 0 free"
    assert drawn(demo).evaluate(PIXELS, "stranded") == 0

    demo.press("#map [type=range]", "End")
    demo.locator("#map canvas").first.hover(position={"x": 60, "y": 30})

    assert all(drawn(demo).evaluate(PIXELS, state) > 100 for state in STATES)
    assert "GPUs: 6 running, 2 stranded" in words(demo, "#map .tip")
    assert "Stranded: 2 in pieces too small" in words(demo, "#map .tip")


def test_what_is_pending_is_searched_by_name_and_by_reason(demo):
    for query, names in {
        "NOTEBOOK": ["default/notebook"],
        "quota hotfix": ["default/finetune"],
        "nothing-like-it": [],
    }.items():
        demo.fill("#pending input", query)
        found = demo.locator("#pending td.name").all_inner_texts()
        assert found == names


def test_any_quota_can_be_charted(demo):
    demo.locator("#queues tr", has_text="memory").get_by_role("button").click()

    assert words(demo, "#queues h3") == "research memory in the flavor gpu, in GiB"
    assert drawn(demo).evaluate("find('#queues .plot').data[2].y[0]") == 768


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_it_follows_the_scheme_and_needs_no_sense_of_hue(demo, scheme):
    demo.emulate_media(color_scheme=scheme)
    demo.wait_for_selector(f"html[data-theme={scheme}]")

    names = [*STATES, "card", "ink", "faint"]
    colours = dict(zip(names, demo.evaluate("names => names.map(colour)", names), strict=True))
    assert (luminance(colours["card"]) < 0.1) == (scheme == "dark")
    assert drawn(demo).evaluate("find('.plot').layout.paper_bgcolor") == colours["card"]
    assert drawn(demo).evaluate(PIXELS, "running") > 100
    assert min(contrast(colours[text], colours["card"]) for text in ("ink", "faint")) >= 4.5
    assert min(contrast(colours[a], colours[b]) for a, b in combinations(STATES, 2)) >= 1.5


def test_what_is_out_of_view_is_drawn_later_or_for_printing(demo):
    redraw = """() => {
      const blank = () => [...document.querySelectorAll(".plot")].filter(each => !each.data).length;
      scrollTo(0, 0);
      document.querySelectorAll(".plot").forEach(each => Plotly.purge(each));
      drawPictures();
      const before = [Boolean(find(".plot").data), blank() > 0];
      dispatchEvent(new Event("beforeprint"));
      const after = blank();
      dispatchEvent(new Event("afterprint"));
      return [...before, after];
    }"""

    assert drawn(demo).evaluate(redraw) == [True, True, 0]


def test_users_text_stays_text_in_a_compressed_page(browser, tmp_path, monkeypatch):
    monkeypatch.setattr(document, "_MOST_PLAIN_BYTES", 0)
    objects = [
        node(MARKUP, gpus=1, labels={"nvidia.com/gpu.product": MARKUP}),
        kueue.flavor(MARKUP),
        *kueue.queue(MARKUP, groups=[kueue.group(**{MARKUP: 1})], cohort=MARKUP),
        kueue.workload(MARKUP, queue=MARKUP, after="1m"),
        pod(MARKUP, schedulingGates=[{"name": MARKUP}]),
        *(pod(f"more-{at}", cpu=99) for at in range(20)),
    ]
    shown = MARKUP.replace("\u202e", "\\u202e")

    with opened(browser, report_of(tmp_path, objects)) as page:
        page.locator("#map canvas").hover(position={"x": 60, "y": 30})
        for place in ("#map h3", "#map .tip", "#queues tbody", "#queues h3", "#timeline tbody"):
            assert shown in page.inner_text(place), place
        assert page.locator("#pending tbody tr").count() == 12
        page.click("#pending >> text=Show more")
        assert page.locator("#pending tbody tr").count() == 21
        assert page.inner_text("#pending tbody").count(shown) == 2
        assert page.locator("img").count() == 0 and page.title() == "moorage report"


def test_the_map_groups_nodes_by_domain(browser, tmp_path):
    objects = [*topology.racks(b_s=[1], b_r=[1, 1]), node("apart"), topology.tree()]
    with opened(browser, report_of(tmp_path, objects)) as page:
        titles = page.locator("#map h3").all_inner_texts()

    assert [each.partition(" node")[0] for each in titles] == [
        "b/r: No GPUs 2",
        "b/s: No GPUs 1",
        "No GPUs 1",
    ]


def test_a_run_of_one_moment_with_no_nodes_says_what_it_lacks(browser, tmp_path):
    with opened(browser, report_of(tmp_path, [pod(MARKUP)]), width=400) as page:
        assert "Everything happened at the start" in words(page, "#history")
        assert "No node to show" in words(page, "#map")
        assert "</script><img" in words(page, "#pending tbody")
        assert page.evaluate("document.documentElement.scrollWidth") <= 400


@pytest.mark.skipif(not TRACES, reason="set MOORAGE_TRACES to the folder of the openb CSV files")
def test_the_real_trace(browser, tmp_path):
    names = ("openb_node_list_all_node.csv", "openb_pod_list_default.csv")
    path = report(tmp_path, [Path(TRACES, name) for name in names])

    with opened(browser, path, scheme="dark") as page:
        assert "placed 8,152 pods" in words(page, "#summary")
        assert "6,212 GPUs" in words(page, "#summary")
        assert page.locator("#history .js-line").count() >= 5
        # All has finished by the end, so the map opens at a busy moment.
        assert "the end" not in words(page, "#map output")
        assert page.evaluate(PIXELS, "running") > 1000
        page.fill("#map [type=search]", "a10")
        assert words(page, "#map h3").count("A10 2 nodes") == 1
    assert path.stat().st_size < 10_000_000
