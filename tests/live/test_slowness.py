"""`moorage run` against a real API server, when a webhook or the engine takes long."""

import base64
import socket
import time

from moorage.live.writer import MOST_ACTS
from tests.live.helpers import ALONE, metric, pod, scheduled
from tests.live.proxy import Proxy
from tests.support import kueue as k
from tests.support.builders import manifest, node
from tests.support.cluster import wait_until

ELECTED = ("--listen=127.0.0.1:0", "--lease-duration=6s")
SPINNING = """
import sys, time
from moorage.cli import main
from moorage.engine import Engine
from moorage.live import leadership

seconds, leadership.STUCK_SECONDS = float(sys.argv.pop(1)), float(sys.argv.pop(1))
step = Engine.step

def long_step(self, may_bind=True):
    global seconds
    if self.pending_pods() and seconds:
        print("spinning", file=sys.stderr, flush=True)
        until, seconds = time.monotonic() + seconds, 0
        while time.monotonic() < until:
            pass
    return step(self, may_bind)

Engine.step = long_step
main()
"""


def spinning(cluster, kubeconfig, *, seconds, stuck_after=45):
    """A leader whose first step with a pending pod computes for that long."""
    flags = ("run", f"--kubeconfig={kubeconfig}", *ELECTED)
    leader = cluster.start("spinning", "-c", SPINNING, str(seconds), str(stuck_after), *flags)
    wait_until(lambda: "listed" in leader.log)
    cluster.create(node("a"), pod("web"))
    wait_until(lambda: "spinning" in leader.log)
    return leader


def holder(cluster):
    return cluster.get("Lease", "moorage")["spec"]["holderIdentity"]


def test_a_step_of_15_seconds_does_not_cost_the_lease(cluster):
    leader = spinning(cluster, cluster.moorage_kubeconfig, seconds=15)
    before = holder(cluster)
    cluster.run_moorage(*ELECTED)
    wait_until(cluster.placements)
    assert holder(cluster) == before
    assert metric(leader, 'moorage_writes_total{result="done",verb="bind"}') == 1


def test_a_stuck_leader_makes_way_and_says_where_it_is(cluster):
    leader = spinning(cluster, cluster.moorage_kubeconfig, seconds=600, stuck_after=2)
    assert leader.wait(30) == 1
    assert "stuck for 2.0 s" in leader.log and "in long_step" in leader.log


def test_a_leader_that_loses_the_lease_within_a_step_never_ends_that_step(cluster):
    with Proxy(cluster.plane, "moorage").running() as proxy:
        leader = spinning(cluster, proxy.kubeconfig, seconds=20)
        cluster.patch("Lease", "moorage", {"spec": {"holderIdentity": "another"}})
        assert leader.wait(10) == 1
        assert "no longer the leader" in leader.log
        assert not proxy.count("POST", "/binding")


def test_a_successor_with_a_shorter_timeout_waits_for_its_predecessors_writes(cluster):
    cluster.create(node("a"))
    leader = cluster.run_moorage(*ELECTED, "--write-timeout=19s")
    wait_until(lambda: "listed" in leader.log)
    # Every version waits for the recorded duration, and then for 10 s.
    assert cluster.get("Lease", "moorage")["spec"]["leaseDurationSeconds"] + 10 == 6 + 19
    leader.kill()
    killed_at = time.monotonic()
    cluster.create(pod("web"))
    cluster.run_moorage(*ELECTED, "--write-timeout=10s")
    wait_until(cluster.placements)
    assert time.monotonic() - killed_at > 6 + 19


def test_pods_bind_past_a_hung_fail_open_webhook_and_other_work_goes_on(cluster):
    with socket.create_server(("127.0.0.1", 0), backlog=512) as silent:
        authority = base64.b64encode((cluster.plane.folder / "ca.crt").read_bytes()).decode()
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
        hook = {
            "name": "silent.example.test",
            "clientConfig": {"url": url, "caBundle": authority},
            "rules": [rule | {"resources": ["pods/binding"]}],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        group = "admissionregistration.k8s.io/v1"
        cluster.create(manifest(group, "ValidatingWebhookConfiguration", "silent", webhooks=[hook]))
        cluster.create(*(node(name) for name in "abcd"), k.flavor(), *k.queue(cpu=4))
        cluster.create(*(pod(f"web-{count}") for count in range(300)))
        moorage = cluster.run_moorage(*ALONE, "--enable=queueing")
        wait_until(lambda: metric(moorage, 'moorage_writes_waiting{lane="binds"}') >= 256)

        cluster.create(k.job("train"), pod("huge", cpu=1000))
        wait_until(lambda: not cluster.get("Job", "train")["spec"]["suspend"])
        wait_until(lambda: scheduled(cluster, "huge"))
        # Had the backlog paused the engine, half of it would have had to be answered first.
        assert len(cluster.placements()) < MOST_ACTS // 2

        wait_until(lambda: len(cluster.placements()) >= 64, timeout=20)
        assert not metric(moorage, 'moorage_writes_total{result="in doubt",verb="bind"}')
        cluster.delete("ValidatingWebhookConfiguration", "silent")
