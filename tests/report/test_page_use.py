"""The report as people use it: on a phone, by keyboard, after Back, and on paper."""

import pytest

from tests.provisioning.objects import request
from tests.report.test_page import DEMO, PIXELS, report, report_of
from tests.support import bookings, kueue
from tests.support.browser import beyond_the_screen, drawn, opened, tab_to, words
from tests.support.builders import node, pod

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("report-use")]

MODELS = ("NVIDIA-A10", "NVIDIA-A100", "L4", "L40S")


@pytest.fixture(scope="module")
def demo_file(tmp_path_factory):
    return report(tmp_path_factory.mktemp("demo"), [DEMO], 1800)


def eks_name(number):
    return f"ip-10-0-128-{number}.us-west-2.compute.internal"


def test_on_a_phone_all_is_on_screen_charts_scroll_and_a_tap_tells_of_a_node(browser, demo_file):
    with opened(browser, demo_file, is_phone=True) as page:
        assert beyond_the_screen(page) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

        chart = page.locator("#history .plot").first
        chart.scroll_into_view_if_needed()
        before, middle = page.evaluate("scrollY"), chart.bounding_box()["y"] + 110
        touch = page.context.new_cdp_session(page)
        for kind, dragged in [("Start", 0), *(("Move", 20 * n) for n in range(1, 8)), ("End", 0)]:
            points = [] if kind == "End" else [{"x": 200, "y": middle - dragged}]
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        page.wait_for_function(f"() => scrollY > {before + 60}", timeout=10_000)

        page.locator("#map .card", has_text="gpu-1").tap()
        assert "Held for Reservation" in words(page, "#map .tip")
        assert beyond_the_screen(page) == []


def test_by_keyboard_back_reload_and_on_paper(browser, demo_file):
    with opened(browser, demo_file) as page:
        assert "research 3 " in words(page, "#waits .totals")
        assert words(page, "#waits .jobs tbody tr").startswith("11m research Job default/finetune")
        # It was submitted after a minute, ran, and has waited since its preemption.
        assert words(page, "#pending tbody tr").startswith("9m Job default/finetune Number 1")
        assert "job-hotfix" not in words(page, "main")

        tab_to(page, "#history .plot")
        for _ in range(10):
            page.keyboard.press("ArrowRight")
        assert words(page, "#history [role=status]").endswith("24 running, 4 held, 32 allocatable")
        page.locator("#history .plot").first.hover(position={"x": 520, "y": 100})
        page.wait_for_selector("#history .hoverlayer :text('running : 27')")

        tab_to(page, "#map .groups")
        page.keyboard.press("ArrowRight")
        assert words(page, "#map .tip").startswith("burst-")
        page.keyboard.press("ArrowRight")
        page.keyboard.press("ArrowRight")
        at_the_end = words(page, "#map .tip")
        slider = page.get_by_role("slider", name="Moment of the run")
        slider.press("Home")
        assert slider.get_attribute("aria-valuetext") == "0s"
        assert at_the_end.startswith("gpu-1 ") and words(page, "#map .tip").startswith("gpu-1 ")
        assert words(page, "#map .tip") != at_the_end

        page.select_option("#map .filter", "held")
        page.click("#theme")
        held = words(page, "#map .groups")
        page.goto(f"{page.url}?elsewhere")
        page.go_back()
        assert (drawn(page).input_value("#map .filter"), slider.input_value()) == ("held", "0")
        assert words(page, "#map .groups") == held and "cpu-1" not in held
        assert page.get_attribute("html", "data-theme") == "dark"

        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert page.evaluate("find('.plot').layout.paper_bgcolor") == "#ffffff"
        assert page.evaluate(PIXELS, "held") > 100
        assert page.evaluate("getComputedStyle(find('.meter *')).printColorAdjust") == "exact"


def test_a_larger_cluster_is_searched_filtered_and_listed(browser, tmp_path):
    labels = [{"nvidia.com/gpu.product": MODELS[at % 4]} for at in range(80)]
    objects = [node(eks_name(at), gpus=2, labels=each) for at, each in enumerate(labels)]
    objects += [pod(f"p{at}", gpus=1, on=eks_name(at), runs_for=f"{at + 1}m") for at in range(60)]
    objects += [pod("stays", gpus=1, on=eks_name(7)), pod("wide", gpus=2, cpu=99)]
    objects += [request("theirs", "queued.example.com", worker=1), kueue.flavor()]
    objects += [bookings.booking("launch", 600, cpu=1), bookings.under_maintenance(node("m"), 900)]

    with opened(browser, report_of(tmp_path, objects, until_seconds=7200)) as page:
        assert "1 ProvisioningRequest pending" in words(page, "#summary")
        assert "moments at which the map changed are kept" in words(page, "#map .moment")
        assert "In 8h, at 2030-01-01 10:00 UTC, for 1h" in words(page, "#ahead tbody")
        assert "Maintenance 1 node m In 13h" in words(page, "#ahead tbody")

        page.press("#map [type=range]", "End")
        page.press("#map .groups", "Home")
        assert page.locator("#map .card").count() == 0
        assert words(page, "#map .tip").startswith(eks_name(0))
        page.click("#map summary")
        assert eks_name(0) in words(page, "#map tbody tr")

        for model in MODELS:
            page.fill("#map [type=search]", model)
            assert page.locator("#map h3").all_inner_texts()[0].startswith(f"2 \u00d7 {model} ")
            assert len(set(page.locator("#map .card b").all_inner_texts())) == 20

        page.fill("#map [type=search]", "stays")
        assert page.locator("#map .card b").all_inner_texts() == [eks_name(7)]
        assert "Pod default/stays: 1 GPU" in words(page, "#map tbody")
        page.fill("#map [type=search]", "")
        page.select_option("#map .filter", "stranded")
        assert "80 of 81 nodes" in words(page, "#map .note")
