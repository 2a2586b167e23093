"""Each kind of write, and custom kinds, against a real API server."""

import asyncio

from moorage.kube.controllers import ReplicaSet
from moorage.kube.meta import ApiObject, Kind, Ref
from moorage.kube.pod import Pod
from moorage.kube.writes import Bind, Create, Delete, Event, Evict, Patch, Read, Result
from moorage.live.client import Client, run_async
from moorage.live.kubeconfig import find_access
from moorage.live.resources import Discovery
from moorage.live.sender import Sender
from moorage.live.tasks import beside
from moorage.live.watch import Watch
from tests.live.mock import until
from tests.support.builders import deployment, manifest, pod


class Widget(ApiObject, frozen=True):
    KIND = Kind("example.test", "Widget", "widgets", ("v2", "v1"), custom=True)


def sent(cluster, write):
    async def send():
        async with Client(find_access(cluster.kubeconfig)) as client:
            sender = Sender(client, Discovery(client), [Pod, ReplicaSet, Widget], lambda: True, 10)
            return await (
                sender.record(write, 1e9) if isinstance(write, Event) else sender.send(write)
            )

    return run_async(send())


def test_no_write_touches_a_later_pod_of_the_same_name(cluster):
    before = cluster.create(pod("web", status={"phase": "Running"}))
    earlier = Ref(Pod.KIND, "default", "web", "an-earlier-uid")
    for write in (
        Bind(earlier, "a", {}),
        Patch(earlier, {"metadata": {"labels": {"a": "b"}}}),
        Patch(earlier, {"status": {"nominatedNodeName": "a"}}, "status", strategic=True),
        Delete(earlier),
        Evict(earlier),
        Read(earlier),
    ):
        assert sent(cluster, write).result is Result.CONFLICT, write
    assert cluster.get("Pod", "web") == before


def test_a_pods_life_in_writes(cluster):
    made = sent(cluster, Create(Pod.KIND, pod("web", hostname="not-modelled"))).stored
    ref, version = made.ref, made.metadata.resource_version
    assert sent(cluster, Create(Pod.KIND, pod("web"))).result is Result.CONFLICT

    label = Patch(ref, {"metadata": {"labels": {"app": "web"}}}, resource_version=version)
    assert sent(cluster, label).stored.metadata.labels == {"app": "web"}
    assert sent(cluster, label).result is Result.CONFLICT

    assert sent(cluster, Bind(ref, "a", {"gpu": "0"})).result is Result.DONE
    assert sent(cluster, Bind(ref, "b", {})).result is Result.CONFLICT
    assert sent(cluster, Read(ref)).stored.metadata.annotations == {"gpu": "0"}
    assert cluster.get("Pod", "web")["spec"]["hostname"] == "not-modelled"
    assert (
        sent(cluster, Event(ref, "Warning", "Long", "é" * 999, "Test", "m")).result is Result.DONE
    )

    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    running = sent(cluster, Patch(ref, {"status": ready}, "status", strategic=True)).stored
    assert {each.type for each in running.status.conditions} == {"PodScheduled", "Ready"}
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    counted = {"observedGeneration": 1, "desiredHealthy": 1, "currentHealthy": 1}
    cluster.create(manifest("policy/v1", "PodDisruptionBudget", "b", spec=spec, status=counted))
    refused = sent(cluster, Evict(ref))
    assert (refused.result, refused.code) == (Result.REFUSED, 429)

    cluster.delete("PodDisruptionBudget", "b")
    assert sent(cluster, Evict(ref, grace_seconds=77)).result is Result.DONE
    assert cluster.get("Pod", "web")["metadata"]["deletionGracePeriodSeconds"] == 77
    assert sent(cluster, Delete(ref, grace_seconds=0)).result is Result.DONE
    assert sent(cluster, Read(ref)).result is Result.GONE


def test_a_scale_is_written_only_over_the_version_that_was_seen(cluster):
    made = sent(cluster, Create(ReplicaSet.KIND, deployment("web") | {"kind": "ReplicaSet"})).stored
    scale = Patch(made.ref, {"spec": {"replicas": 5}}, "scale", made.metadata.resource_version)
    assert [sent(cluster, scale).result for _ in range(2)] == [Result.DONE, Result.CONFLICT]
    assert cluster.get("ReplicaSet", "web")["spec"]["replicas"] == 5


def test_a_crd_installed_later_is_picked_up_in_its_storage_version(cluster):
    widget = Create(Widget.KIND, {"metadata": {"name": "w", "namespace": "default"}})
    assert "no CRD for Widget" in sent(cluster, widget).message
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": "example.test",
        "names": {"kind": "Widget", "plural": "widgets"},
        "scope": "Namespaced",
        "versions": [
            {"name": name, "served": True, "storage": name == "v1", "schema": schema}
            for name in ("v2", "v1")
        ],
    }
    kind = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    seen = []

    def install():
        cluster.plane.install_crds([manifest(*kind, "widgets.example.test", spec=spec)])
        return sent(cluster, widget).stored

    async def watch_meanwhile():
        async with Client(find_access(cluster.kubeconfig)) as client, asyncio.timeout(60):
            watch = Watch(client, Widget, seen.append, seen.append)
            async with beside(watch.run()):
                await watch.listed.wait()
                made = await asyncio.to_thread(install)
                await until(lambda: seen)
                cluster.delete(kind[1], "widgets.example.test")
                await until(lambda: made.ref in seen)
                return made

    assert run_async(watch_meanwhile()).api_version == seen[0].api_version == "example.test/v1"
