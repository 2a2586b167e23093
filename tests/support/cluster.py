"""A real API server for tests, in plain dictionaries. Ask for the `cluster` fixture.

    cluster.create(node, pod)
    moorage = cluster.run_moorage("--scheduler-name", "default-scheduler")
    wait_until(lambda: cluster.get("Pod", "web")["spec"].get("nodeName"))
    moorage.kill()

A kind is its name, or "group/version/Kind" where groups share a name. An object's name is
"name" (in `default`, if the kind has namespaces) or "namespace/name".
"""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

from moorage.kube import crds
from moorage.sandbox.admin import Refused

CRD = "CustomResourceDefinition"
# The API server makes and owns these.
_SERVERS_OWN = {"APIService", "PriorityLevelConfiguration", "IPAddress", CRD}
_ACT = """
import asyncio, pathlib, sys
from moorage.sandbox.actors import act
asyncio.run(act(pathlib.Path(sys.argv[1])))
"""


def wait_until(probe, timeout=60):
    """Return the first true result of `probe`. A missing key or object counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := probe():
                return last
        except (LookupError, Refused) as error:
            last = error
        assert time.monotonic() < deadline, f"still {last!r} after {timeout} s"
        time.sleep(0.05)


class Cluster:
    def __init__(self, plane):
        self.plane = plane
        self.request = plane.admin.request
        self.kubeconfig = plane.kubeconfig("admin")
        self.moorage_kubeconfig = plane.kubeconfig("moorage")
        self.shadow_kubeconfig = plane.kubeconfig("shadow")
        self.processes = []
        self._crds = ()
        self._resources = self._discover()
        self._furniture = set()
        self._furniture = {each["metadata"]["uid"] for _, each in self._strays()}

    def create(self, *bodies):
        """Create each, with its `status` if it has one. Returns the last as stored."""
        for body in bodies:
            stored = self.plane.admin.create(body)
            if (
                body.get("status")
                and body["kind"] != "Node"
                and stored.get("status") != body["status"]
            ):
                kind, name = f"{body['apiVersion']}/{body['kind']}", _name_of(stored)
                stored = self.patch(kind, name, {"status": body["status"]}, "status")
        return stored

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
        if folder == self._crds:
            return
        self.remove_crds()
        self.plane.install_crds(
            upstream_crds(folder) if folder else crds.definitions(with_foreign=True)
        )
        self._crds = folder
        self._crd_uids = self._installed_crds()
        self._resources = self._discover()

    def replace_crds(self, definitions):
        """Have these in place of any of the same names, for this test alone."""
        self.forget_crds()
        names = {each["metadata"]["name"] for each in definitions}
        for name in names & {each["metadata"]["name"] for each in self.list(CRD)}:
            self.delete(CRD, name)
        wait_until(lambda: all(each["metadata"]["name"] not in names for each in self.list(CRD)))
        self.plane.install_crds(definitions)
        self._resources = self._discover()

    def forget_crds(self):
        """For a test that changes a CRD in place: the next test gets fresh ones."""
        self._crds = ()

    def remove_crds(self):
        self.request("DELETE", self._resource(CRD).path())
        wait_until(lambda: not self.list(CRD))

    def clean_up(self):
        while self.processes:
            self.processes.pop().kill()
        if self.plane.api_server.poll() is not None:
            self.start_api_server()
        if self._installed_crds() != self._crd_uids:
            self._crds = ()
            self._resources = self._discover()
        for namespace in self.list("Namespace"):
            for kind in "Pod", "Event":
                path = self._resource(kind).path(namespace["metadata"]["name"])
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
        for resource in self._resources:
            if resource.kind not in _SERVERS_OWN:
                with suppress(Refused):
                    items = self.request("GET", resource.path())["items"]
                    found += [(resource, each) for each in items if not self._stays(each)]
        return found

    def _stays(self, body):
        meta = body["metadata"]
        writers = {each.get("manager") for each in meta.get("managedFields", ())}
        return writers == {"kube-apiserver"} or meta["uid"] in self._furniture

    def _installed_crds(self):
        return {each["metadata"]["uid"] for each in self.list(CRD)}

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


def upstream_crds(folder):
    """Upstream's definitions, less the conversion webhooks that nothing here would answer."""
    for path in sorted(folder.glob("*.yaml")):
        for definition in filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)):
            definition["spec"].pop("conversion", None)
            yield definition


def _name_of(body):
    return f"{body['metadata'].get('namespace', '')}/{body['metadata']['name']}"


def is_alive(process):
    """Of a `psutil.Process`. In a container, nobody may ever reap an orphan that has ended."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
