"""`moorage run` against a real API server, when things go wrong."""

import asyncio
import threading
import time

from moorage.kube.writes import SERVER_TIMEOUT_SECONDS
from moorage.sandbox.admin import Refused
from tests.live.helpers import ALONE, endpoint, metric, pod, scheduled
from tests.live.mock import cut, failure
from tests.live.proxy import Proxy
from tests.support.builders import manifest, node
from tests.support.cluster import wait_until

ELECTED = ("--listen=127.0.0.1:0", "--lease-duration=4s")
LEADS = 'moorage_leader{lease="moorage"}'


def test_a_standby_takes_over_from_a_killed_leader_only_when_its_writes_are_out(cluster):
    cluster.create(node("a", cpu=2), pod("first", cpu=1))
    leader = cluster.run_moorage(*ELECTED)
    wait_until(cluster.placements)
    standby = cluster.run_moorage("--listen=127.0.0.1:0")
    wait_until(lambda: "standing by" in standby.log)
    assert endpoint(standby, "/readyz") == "ok\n"
    assert (metric(leader, LEADS), metric(standby, LEADS)) == (1, 0)

    leader.kill()
    killed_at = time.monotonic()
    cluster.create(pod("second", cpu=1), pod("third", cpu=1))
    wait_until(lambda: len(cluster.placements()) > 1)
    assert time.monotonic() - killed_at > SERVER_TIMEOUT_SECONDS + 2
    wait_until(lambda: scheduled(cluster, "second") and scheduled(cluster, "third"))
    assert len(cluster.placements()) == 2

    taken = {"spec": {"holderIdentity": "another"}}
    cluster.patch("Lease", "moorage", taken)
    assert standby.wait(30) == 1
    assert "no longer the leader" in standby.log


def test_sigterm_finishes_the_writes_under_way_and_then_resigns(cluster):
    cluster.create(node("a"), pod("slow"))
    may_land = threading.Event()

    async def delay_binds(request):
        if request.path.endswith("/binding"):
            await asyncio.to_thread(may_land.wait, 30)
        return await proxy.forward(request)

    with Proxy(cluster.plane, "moorage").running() as proxy:
        proxy.meddle = delay_binds
        leader = cluster.run_moorage("--listen=127.0.0.1:0", "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: proxy.count("POST", "/binding"))
        successor = cluster.run_moorage("--listen=127.0.0.1:0")
        wait_until(lambda: "standing by" in successor.log)
        leader.terminate()
        wait_until(lambda: "stopping" in leader.log)
        cluster.create(pod("later"))
        assert metric(leader, LEADS) == 1
        may_land.set()
        assert leader.wait(30) == 0
        assert (proxy.count("POST", "/binding"), proxy.count("POST", "/events")) == (1, 1)
    wait_until(lambda: cluster.placements().keys() == {"slow", "later"})
    assert "did not resign" not in successor.log


def test_a_relist_after_410_finds_the_room_that_was_freed_meanwhile(cluster):
    cluster.create(node("a", cpu=1), pod("old", cpu=1, on="a"), pod("new", cpu=1))

    async def hold_back_watches(request):
        return await (failure(503) if "watch" in request.query else proxy.forward)(request)

    with Proxy(cluster.plane, "moorage").running() as proxy:
        moorage = cluster.run_moorage(*ALONE, "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: scheduled(cluster, "new"))
        proxy.meddle = hold_back_watches
        proxy.cut_watches("pods")
        wait_until(lambda: not metric(moorage, 'moorage_watch_up{resource="pods"}'))
        cluster.delete("Pod", "old")
        # A new API server remembers no change from before its start.
        cluster.kill_api_server()
        cluster.start_api_server()
        proxy.meddle = proxy.forward
        wait_until(lambda: cluster.placements() == {"new": "a"})
        assert metric(moorage, 'moorage_lists_total{resource="pods"}') == 2


def test_a_bind_in_doubt_keeps_its_room_until_it_has_landed_or_cannot(cluster):
    cluster.create(*(node(name, cpu=1, labels={"for": name}) for name in ("late", "lost")))
    cluster.create(*(pod(name, cpu=1, nodeSelector={"for": name}) for name in ("late", "lost")))

    async def swallow_binds(request):
        return await (cut if request.path.endswith("/binding") else proxy.forward)(request)

    with Proxy(cluster.plane, "moorage").running() as proxy:
        proxy.meddle = swallow_binds
        cluster.run_moorage(*ALONE, "--kubeconfig", proxy.kubeconfig)
        wait_until(lambda: proxy.count("POST", "/late/binding"))
        wait_until(lambda: proxy.count("POST", "/lost/binding"))
        cluster.create(pod("rival", cpu=1))
        assert wait_until(lambda: scheduled(cluster, "rival"))["status"] == "False"
        cluster.delete("Pod", "rival")
        proxy.meddle = proxy.forward

        binding = manifest("v1", "Binding", "late", target={"name": "late"})
        cluster.request("POST", "/api/v1/namespaces/default/pods/late/binding", binding)
        wait_until(lambda: cluster.placements() == {"late": "late", "lost": "lost"})
        assert not proxy.count("POST", "/rival/binding")


def test_a_bind_that_is_always_refused_frees_its_room_and_backs_off(cluster):
    group = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "request.name != 'barred'", "message": "not this one"}],
    }
    in_force = {"policyName": "bar", "validationActions": ["Deny"]}
    cluster.create(manifest(group, "ValidatingAdmissionPolicy", "bar", spec=policy))
    cluster.create(manifest(group, "ValidatingAdmissionPolicyBinding", "bar", spec=in_force))
    cluster.create(node("a", cpu=1), pod("barred", cpu=1))
    wait_until(lambda: _is_barred(cluster))

    started_at = time.monotonic()
    moorage = cluster.run_moorage(*ALONE)
    assert "not this one" in wait_until(lambda: scheduled(cluster, "barred"))["message"]
    cluster.create(pod("fine", cpu=1))
    wait_until(lambda: cluster.placements() == {"fine": "a"})
    refused = metric(moorage, 'moorage_writes_total{result="refused",verb="bind"}')
    assert 1 <= refused <= 2 + time.monotonic() - started_at


def _is_barred(cluster):
    binding = manifest("v1", "Binding", "barred", target={"name": "a"})
    try:
        path = "/api/v1/namespaces/default/pods/barred/binding"
        cluster.request("POST", path, binding, dryRun="All")
    except Refused as refusal:
        return "not this one" in str(refusal)
    return False
