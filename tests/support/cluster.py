"""A real API server for tests, in plain dictionaries. Ask for the `cluster` fixture.

    cluster.create(node, pod)
    moorage = cluster.run_moorage("--scheduler-name", "default-scheduler")
    wait_until(lambda: cluster.get("Pod", "web")["spec"].get("nodeName"))
    moorage.kill()

A kind is its name, or "group/version/Kind" where groups share a name. An object's name is
"name" (in `default`, if the kind has namespaces) or "namespace/name".
"""

import base64
import http.client
import json
import os
import ssl
import sys
import time
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import psutil
import pytest
import yaml

from moorage.kube import crds
from moorage.sandbox.admin import Refused

CRD = "CustomResourceDefinition"
# The API server makes and owns these.
_SERVERS_OWN = {"APIService", "PriorityLevelConfiguration", "IPAddress", CRD}
# A key in etcd has its resource's plural in it, but for these.
_STORED_AS = {"nodes": "minions", "ingresses": "ingress", "replicationcontrollers": "controllers"}
_ACT = """
import asyncio, pathlib, sys
from moorage.sandbox.actors import act
asyncio.run(act(pathlib.Path(sys.argv[1])))
"""


def wait_until(probe, timeout=60):
    """Return the first true result of `probe`. A missing key or object counts as not yet."""
    start = time.monotonic()
    while True:
        try:
            if last := probe():
                return last
        except (LookupError, Refused) as error:
            last = error
        waited = time.monotonic() - start
        assert waited < timeout, f"still {last!r} after {timeout} s"
        # Probes take CPU from what is waited for, so a long wait asks less often.
        time.sleep(min(0.05 + waited / 20, 0.25))


class Cluster:
    def __init__(self, plane):
        self.plane = plane
        self.request = plane.admin.request
        self.kubeconfig = plane.kubeconfig("admin")
        self.moorage_kubeconfig = plane.kubeconfig("moorage")
        self.shadow_kubeconfig = plane.kubeconfig("shadow")
        self.processes = []
        self._crds = {}  # By name: what was sent, and the mark of what that became.
        self._resources = self._discover()
        self._furniture, self._furnished_at = set(), 0
        revision = self.request("GET", "/api/v1/namespaces")["metadata"]["resourceVersion"]
        self._furniture = {each["metadata"]["uid"] for _, each in self._strays()}
        self._furnished_at = int(revision)

    def create(self, *bodies):
        """Create each, with its `status` if it has one. Returns the last as stored."""
        for body in bodies:
            stored = self._create(body)
            if (
                body.get("status")
                and body["kind"] != "Node"
                and stored.get("status") != body["status"]
            ):
                kind, name = f"{body['apiVersion']}/{body['kind']}", _name_of(stored)
                stored = self.patch(kind, name, {"status": body["status"]}, "status")
        return stored

    def _create(self, body):
        """Admission learns of a new class by a watch of its own, so it may lag behind."""
        deadline = time.monotonic() + 5
        while True:
            try:
                return self.plane.admin.create(body)
            except Refused as error:
                if "no PriorityClass with name" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.05)

    def get(self, kind, name):
        """The object, or None."""
        try:
            return self.request("GET", self._path(kind, name))
        except Refused as error:
            if error.code != 404:
                raise
            return None

    def list(self, kind, namespace="", **query):
        """In every namespace unless one is given. `query` is labelSelector or fieldSelector."""
        return self.request("GET", self._resource(kind).path(namespace), **query)["items"]

    def patch(self, kind, name, body, subresource=""):
        path = self._path(kind, name, subresource)
        return self.request("PATCH", path, body, "application/merge-patch+json")

    def delete(self, kind, name, grace_seconds=0):
        options = {"gracePeriodSeconds": grace_seconds, "propagationPolicy": "Background"}
        return self.request("DELETE", self._path(kind, name), options)

    def placements(self):
        """The node of every bound pod, by the pod's name."""
        pods = self.list("Pod", fieldSelector="spec.nodeName!=")
        return {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}

    def run_moorage(self, *flags, user="moorage"):
        """`moorage run` under its own role. The result is a Popen with a `log`."""
        kubeconfig = self.plane.kubeconfig(user)
        return self.start("moorage", "-m", "moorage", "run", "--kubeconfig", kubeconfig, *flags)

    def start(self, name, *python_arguments):
        """A Python process that ends with the test. Its log is shown if the test fails."""
        return self._keep(self.plane.family.start(name, sys.executable, *python_arguments))

    def start_kubelets(self):
        """The sandbox's fake kubelets, and its other actors, such as jobs' operators."""
        return self.start("kubelets", "-c", _ACT, self.kubeconfig)

    def start_controllers(self):
        return self._keep(self.plane.start_controllers())

    def start_kube_scheduler(self, config=None):
        return self._keep(self.plane.start_kube_scheduler(config))

    def kill_api_server(self):
        self.plane.kill_api_server()

    def start_api_server(self):
        self.plane.start_api_server()

    def use_crds(self, folder):
        """Have exactly the CRDs in `folder`, or moorage's own if it is None."""
        self.have_crds(upstream_crds(folder) if folder else own_crds())

    def have_crds(self, definitions):
        """Have exactly these. Only a CRD that differs, or that a test has changed, is replaced."""
        wanted = {each["metadata"]["name"]: each for each in definitions}
        installed = self._installed_crds()
        kept = {
            name
            for name, mark in installed.items()
            if self._crds.get(name) == (wanted.get(name), mark)
        }
        if kept == installed.keys() == wanted.keys():
            return
        for name in installed.keys() - kept:
            self.delete(CRD, name)
        wait_until(lambda: self._installed_crds().keys() == kept, timeout=180)
        self.plane.install_crds(each for name, each in wanted.items() if name not in kept)
        self._crds = {name: (wanted[name], mark) for name, mark in self._installed_crds().items()}
        self._resources = self._discover()

    def replace_crds(self, definitions):
        """Have moorage's own CRDs, but these in place of any of the same names."""
        self.have_crds([*own_crds(), *definitions])

    def clean_up(self):
        while self.processes:
            self.processes.pop().kill()
        if self.plane.api_server.poll() is not None:
            self.start_api_server()
        if self._installed_crds() != {name: mark for name, (_, mark) in self._crds.items()}:
            self._resources = self._discover()
        for kind in "Pod", "Event":
            for namespace in {each["metadata"]["namespace"] for each in self.list(kind)}:
                path = self._resource(kind).path(namespace)
                self.request("DELETE", path, {"gracePeriodSeconds": 0})
        for resource, stray in sorted(self._strays(), key=lambda it: it[0].kind == "Namespace"):
            with suppress(Refused):
                self._remove(resource, stray)
        assert not self._strays()

    def _remove(self, resource, stray):
        kind, name = f"{resource.api_version}/{resource.kind}", _name_of(stray)
        self.delete(kind, name)
        if stray["metadata"].get("finalizers"):
            self.patch(kind, name, {"metadata": {"finalizers": None}})
        if resource.kind == "Namespace":
            emptied = {**self.get(kind, name), "spec": {}}
            self.request("PUT", self._path(kind, name, "finalize"), emptied)

    def _strays(self):
        found = []
        keys = self._new_keys()
        for resource in self._resources:
            folder = f"/{_STORED_AS.get(resource.plural, resource.plural)}/"
            if resource.kind not in _SERVERS_OWN and folder in keys:
                with suppress(Refused):
                    items = self.request("GET", resource.path())["items"]
                    found += [(resource, each) for each in items if not self._stays(each)]
        return found

    def _new_keys(self):
        """etcd's keys that came after the furniture, as one text. It spares listing every kind."""
        folder = self.plane.folder
        context = ssl.create_default_context(cafile=folder / "ca.crt")
        context.load_cert_chain(folder / "server.crt", folder / "server.key")
        query = {
            "key": base64.b64encode(b"/registry/").decode(),
            "range_end": base64.b64encode(b"/registry0").decode(),
            "keys_only": True,
            "min_create_revision": self._furnished_at + 1,
        }
        address = self.plane.etcd_url.removeprefix("https://")
        with closing(http.client.HTTPSConnection(address, timeout=90, context=context)) as etcd:
            etcd.request("POST", "/v3/kv/range", json.dumps(query))
            answer = etcd.getresponse()
            assert answer.status == 200, answer.read()
            pairs = json.load(answer).get("kvs", ())
        return " ".join(base64.b64decode(each["key"]).decode() for each in pairs)

    def _stays(self, body):
        meta = body["metadata"]
        writers = {each.get("manager") for each in meta.get("managedFields", ())}
        return writers == {"kube-apiserver"} or meta["uid"] in self._furniture

    def _installed_crds(self):
        """By name, a mark that changes with the CRD's spec. The schemas are too large to fetch."""
        accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
        items = self.request("GET", self._resource(CRD).path(), accept=accept)["items"] or ()
        metas = (each["metadata"] for each in items)
        return {each["name"]: (each["uid"], each["generation"]) for each in metas}

    def _discover(self):
        groups = self.request("GET", "/apis")["groups"]
        found = {}
        for version in ["v1", *(each["groupVersion"] for g in groups for each in g["versions"])]:
            with suppress(Refused):  # Discovery lags behind the removal of a CRD.
                for each in self.plane.admin.resources(version):
                    found.setdefault((version.rpartition("/")[0], each.kind), each)
        return [*found.values()]

    def _resource(self, kind):
        if "/" in kind:
            return self.plane.admin.resource(*kind.rsplit("/", 1))
        if all(each.kind != kind for each in self._resources):
            self._resources = self._discover()
        return {each.kind: each for each in reversed(self._resources)}[kind]

    def _path(self, kind, name, subresource=""):
        namespace, _, name = name.rpartition("/")
        return self._resource(kind).path(namespace or "default", name, subresource)

    def _keep(self, process):
        self.processes.append(process)
        return process


def upstream_folder():
    if not os.environ.get("MOORAGE_UPSTREAM_CRDS"):
        pytest.skip("set MOORAGE_UPSTREAM_CRDS to a folder of upstream's CRDs")
    return Path(os.environ["MOORAGE_UPSTREAM_CRDS"])


@cache
def own_crds():
    return crds.definitions(with_foreign=True)


@cache
def upstream_crds(folder):
    """Upstream's definitions, less the conversion webhooks that nothing here would answer."""
    found = []
    for path in sorted([*folder.glob("*.yaml"), *folder.glob("karpenter/*.yaml")]):
        for definition in filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)):
            definition["spec"].pop("conversion", None)
            found.append(definition)
    return found


def _name_of(body):
    return f"{body['metadata'].get('namespace', '')}/{body['metadata']['name']}"


def is_alive(process):
    """Of a `psutil.Process`. In a container, nobody may ever reap an orphan that has ended."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
