"""An engine fed by hand, for tests that must choose each write's outcome and its timing."""

import asyncio
import copy
import itertools

from moorage.engine import Engine, Settings, is_configuration
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.kinds import type_named
from moorage.kube.writes import DONE, Bind, Call, Event, Outcome, Patch, Result


class ByHand:
    def __init__(self, *manifests, **settings):
        config = tuple(
            Document(each, "config.yaml") for each in manifests if is_configuration(each)
        )
        self.engine = Engine(Settings(config=config, **settings), 0.0)
        self.now = 0.0
        self.manifests = {}
        self.events = []
        self.conditions = {}
        """By pod name, the last `PodScheduled` written."""
        self.unanswered = []
        self._versions = itertools.count(1)
        self.add(*(each for each in manifests if not is_configuration(each)))

    def add(self, *manifests):
        for manifest in map(copy.deepcopy, manifests):
            meta = manifest["metadata"]
            meta |= {
                "uid": meta.get("uid", meta["name"]),
                "resourceVersion": str(next(self._versions)),
            }
            self.manifests[meta["name"]] = manifest
            self.engine.observe(self.typed(meta["name"]))

    def typed(self, name):
        manifest = self.manifests[name]
        return from_dict(type_named(manifest["apiVersion"], manifest["kind"]), manifest)

    def delete(self, name):
        self.engine.forget(self.typed(name).ref)
        del self.manifests[name]

    def show_bound(self, name, node):
        manifest = self.manifests[name]
        self.add(manifest | {"spec": manifest["spec"] | {"nodeName": node}})

    def run(self, seconds=0):
        """Step until idle. Pod statuses are answered; all other writes are returned."""
        self.now += seconds
        self.engine.advance(self.now)
        fresh = []
        while self.engine.is_busy:
            for write in self.engine.step():
                if isinstance(write, Event):
                    self.events.append((write.target.name, write.reason))
                elif isinstance(write, Patch) and write.subresource == "status":
                    self._take_status(write)
                else:
                    fresh.append(write)
        self.unanswered += fresh
        return fresh

    def answer(self, write, result=Result.DONE, **fields):
        self.unanswered.remove(write)
        self.engine.settle(write, Outcome(result, **fields))

    def settle(self, seconds=0):
        """Run, with every call made and every bind landing. Returns the pods bound meanwhile."""
        bound = {}
        self.run(seconds)
        while self.unanswered:
            write = self.unanswered[0]
            if isinstance(write, Call):
                self.answer(write, returned=asyncio.run(write.run("the api")))
            else:
                assert isinstance(write, Bind)
                self.answer(write)
                self.show_bound(write.target.name, write.node)
                bound[write.target.name] = write.node
            self.run()
        return bound

    @property
    def claims(self):
        return {c.pod.metadata.name: c.row.name for c in self.engine.core.ledger.pods.values()}

    def _take_status(self, write):
        name = write.target.name
        status, manifest = write.body["status"], self.manifests[name]
        if "conditions" in status:
            self.conditions[name] = status["conditions"][0]
        self.add(manifest | {"status": manifest.get("status", {}) | status})
        self.engine.settle(write, DONE)
