"""`moorage ui` beside `moorage run`, on a real API server and in a real Chromium."""

import http.client
import re
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.live.helpers import ALONE
from tests.live.proxy import Proxy
from tests.provisioning.objects import CHECK, pod_template, request
from tests.support import kueue
from tests.support.browser import beyond_the_screen, opened, tab_to, words
from tests.support.builders import node, pod
from tests.support.cluster import wait_until
from tests.support.reservations import reservation

pytestmark = pytest.mark.slow

MARKUP = '</pre><img src=x onerror="document.title=1"><b>'
GPU = "nvidia.com/gpu"


def start_ui(cluster, kubeconfig):
    ui = cluster.start("ui", "-m", "moorage", "ui", "--port=0", "--kubeconfig", kubeconfig)
    return ui, wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+/", ui.log))[0]


def queued(name, gpus, **rest):
    job = kueue.job(name, None, gpus=gpus, **rest)
    job["spec"]["template"]["spec"]["schedulerName"] = "moorage"
    return job


def says(page, selector, text):
    wait_until(lambda: text in words(page, selector))


def test_the_page_follows_the_cluster_and_only_reads(cluster, browser):
    cluster.create(*(node(name, cpu=8, gpus=8) for name in ("gpu-1", "gpu-2", "gpu-3")))
    cluster.create(kueue.flavor(), *kueue.queue(groups=[kueue.group(GPU, std=8)]))
    cluster.create(pod("serving", gpus=2, on="gpu-3"))
    cluster.run_moorage(*ALONE, "--enable=all", "--protect-after=0s")
    with Proxy(cluster.plane, "shadow").running() as proxy:
        ui, address = start_ui(cluster, proxy.kubeconfig)
        with opened(browser, address) as page:
            assert "24 GPUs: 2 running, 22 free" in words(page, "#summary")
            page.fill("#jobs input", "default")

            cluster.create(queued("first", 8, marks={"max-exec-time-seconds": "7200"}))
            says(page, "#summary", "8 held")
            cluster.create(queued("second", 4, marks={"max-exec-time-seconds": "3600"}))
            says(page, "#jobs", "Promised start: no later than")
            assert "more needed; held by Job default/first" in words(page, "#jobs tbody tr")
            assert words(page, "#queues tbody").startswith(f"team 1 1 std {GPU} 8 8 ")
            assert "Plan Job default/second 4 ClusterQueue team In 2h" in words(page, "#ahead")

            booking = reservation("launch", gpus=8, ttl="4h", schedulerName="moorage")
            booking["metadata"]["annotations"] = {"moorage.dev/starts-at": "2200-01-01T00:00:00Z"}
            cluster.create(booking)
            says(page, "#ahead", "at 2200-01-01 00:00 UTC, for 4h")
            page.select_option("#ahead .span", label="4 hours")
            [bar], track = page.locator("#ahead .track span").all(), page.locator(".track").first
            assert bar.bounding_box()["width"] == pytest.approx(
                track.bounding_box()["width"] / 4, abs=2
            )
            cluster.create(pod_template(gpus=1), request("check", CHECK, worker=2))
            page.click("#map summary")
            says(page, "#map tbody", "Held for ProvisioningRequest default/check")
            assert "Held for Job default/first (admitted): 8 GPUs" in words(page, "#map tbody")

            page.focus("#jobs input")
            tab_to(page, "#jobs td button")
            cluster.create(pod("odd", cpu=1, schedulerName="other"))
            no = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            cluster.patch(
                "Pod", "odd", {"status": {"conditions": [no | {"message": MARKUP}]}}, "status"
            )
            says(page, "#jobs", MARKUP)
            assert page.input_value("#jobs input") == "default"
            page.keyboard.press("Enter")
            says(page, "dialog", "Raise the quota of ClusterQueue team")
            assert "Job default/second waits for quota." in words(page, "dialog")
            page.keyboard.press("Escape")
            assert page.evaluate("document.activeElement.ariaLabel") == "Explain Job default/second"
            assert page.locator("img").count() == 0 and page.title() == "moorage"

            page.press("#map .groups", "End")
            assert "Pod default/serving: 2 GPUs" in words(page, "#map .tip")
            with opened(browser, address, is_phone=True, scheme="dark") as phone:
                phone.locator("#map .card").last.tap()
                assert "Pod default/serving: 2 GPUs" in words(phone, "#map .tip")
                assert beyond_the_screen(phone) == []
            cluster.delete("Pod", "serving")
            cluster.delete("ProvisioningRequest", "check")
            wait_until(lambda: "serving" not in words(page, "main"))
            says(page, "#summary", "24 GPUs: 8 held, 16 free")

            ui.terminate()
            assert ui.wait(30) == 0
            says(page, "#trouble", "moorage ui does not answer")

    assert {method for method, _ in proxy.requests} == {"GET"}
    assert "Traceback" not in ui.log


def test_it_answers_only_its_own_origin(cluster):
    _, address = start_ui(cluster, cluster.shadow_kubeconfig)
    port = urlsplit(address).port

    def ask(path="/", method="GET", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request(
            method, path, headers={k.replace("_", "-"): v for k, v in headers.items()}
        )
        answer = connection.getresponse()
        connection.close()
        return answer

    assert ask().status == ask(Host=f"localhost:{port}").status == 200
    assert ask("/changes", Origin=address[:-1], Sec_Fetch_Site="same-origin").status == 200
    assert "frame-ancestors 'none'" in ask().headers["Content-Security-Policy"]
    for path in "/", "/changes", "/explain":
        assert ask(path, Host=f"other.example:{port}").status == 403
        assert ask(path, Origin="http://other.example").status == 403
        assert (
            ask(path, Origin="http://127.0.0.1:1").status == ask(path, Origin="null").status == 403
        )
    assert ask("/changes", Sec_Fetch_Site="cross-site").status == 403
    assert (ask(method="POST").status, ask("/explain?job=--help").status) == (405, 404)

    command = [sys.executable, "-m", "moorage", "ui", f"--port={port}"]
    second = subprocess.run(
        [*command, "--kubeconfig", cluster.shadow_kubeconfig], capture_output=True, text=True
    )
    assert second.returncode == 2 and "give another --port" in second.stderr
