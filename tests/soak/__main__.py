"""The live soak: two replicas with one Lease and every feature, under faults, on a real API server.

Faults come in the first 60% of the time. One leader then runs on, so that its memory can be judged.
"""

import argparse
import itertools
import json
import random
import statistics
import sys
import time
from collections import Counter
from contextlib import suppress

from moorage.kube import crds
from moorage.kube.job_objects import JobSet
from moorage.sandbox.admin import Refused
from moorage.sandbox.plane import ControlPlane
from tests.faults.facts import true
from tests.soak import work
from tests.soak.mishaps import Replicas
from tests.soak.watchman import Watchman
from tests.support import builders as b
from tests.support import manifests as m
from tests.support.cluster import Cluster, wait_until

FAULTY_PART = 0.6
FAULT_EVERY_SECONDS = 55
RECOVERY_SECONDS = 50
PATIENCE_SECONDS = 420
MOST_BATCHES = 12
MOST_GROWTH = 0.05


class Soak:
    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.dice = random.Random(seed)
        self.findings = []
        self.tally = Counter()
        self.memory = []
        self.watchman = Watchman(cluster)
        self._batches = {}
        self._numbers = itertools.count()
        self._started = self._last_fault = time.monotonic()
        cluster.replace_crds(crds.definitions([JobSet], with_foreign=True))
        cluster.start_controllers()
        cluster.start_kubelets()
        cluster.create(*work.furniture(), work.service())
        config = cluster.plane.folder / "soak.json"
        config.write_text(json.dumps(work.CONFIGURATION))
        self.replicas = replicas = Replicas(cluster, config)
        self._faults = itertools.cycle(
            [
                [replicas.kill_the_leader],
                [replicas.compact_etcd, replicas.restart_the_api_server],
                [replicas.pause_the_leader, replicas.compact_etcd],
            ]
        )

    def run(self, seconds):
        while (elapsed := time.monotonic() - self._started) < seconds:
            self._round()
            if len(self._batches) < MOST_BATCHES:
                name, objects = work.batch(next(self._numbers), self.dice)
                self.cluster.create(*objects)
                self._batches[name] = (time.monotonic(), objects)
            if elapsed < FAULTY_PART * seconds:
                self._cause_trouble()
            elif sample := self.replicas.leaders_memory():
                self.memory.append(sample)
        while self._batches:
            self._round()

    def check_that_nothing_leaked(self):
        cluster, nodes = self.cluster, [f"n{index}" for index in range(work.NODES)]
        self.tally.update(each["reason"] for each in cluster.list("events.k8s.io/v1/Event"))
        cluster.delete("Deployment", "service")
        probes = {
            "a Workload": lambda: not cluster.list("kueue.x-k8s.io/v1beta2/Workload"),
            "a request": lambda: not cluster.list("ProvisioningRequest"),
            "a ResourceClaim": lambda: not cluster.list("ResourceClaim"),
            "a NodeClaim": lambda: not cluster.list("NodeClaim"),
            "a new node": lambda: len(cluster.list("Node")) == work.NODES,
            "a hold": lambda: {f"all-of-{name}" for name in nodes} <= cluster.placements().keys(),
        }
        for name in nodes:
            whole = {"cpu": work.NODE_CPUS, "gpus": 2, "nodeSelector": {b.HOSTNAME: name}}
            cluster.create(b.pod(f"all-of-{name}", **whole))
        for what, probe in probes.items():
            try:
                wait_until(probe, PATIENCE_SECONDS)
            except AssertionError:
                self.note(f"{what} is left over")
        for process in self.replicas.every:
            if "Traceback" in process.log:
                self.note(f"a replica logged an exception: {process.log}")

    def check_memory(self):
        """From the second quarter of the last leader's samples to the last quarter."""
        sizes = [size for pid, size in self.memory if pid == self.memory[-1][0]]
        quarter = len(sizes) // 4
        warm, late = map(statistics.median, (sizes[quarter : 2 * quarter], sizes[-quarter:]))
        print(f"the leader's memory went from {warm / 2**20:.1f} to {late / 2**20:.1f} MiB")
        if late > warm * (1 + MOST_GROWTH):
            self.note("the leader's memory grows")

    def note(self, finding):
        self.findings.append(finding)
        self._say(f"FOUND: {finding}")

    def _round(self):
        time.sleep(1)
        is_calm = time.monotonic() - self._last_fault > RECOVERY_SECONDS
        for finding in (*self.replicas.tend(), *self.watchman.look(is_calm=is_calm)):
            self.note(finding)
        unfinished = {
            m.labels_of(each).get(work.BATCH)
            for each in self.watchman.objects
            if (each["kind"] == "Pod" and not m.is_finished(each))
            or (each["kind"] == "Job" and not m.dig(each, "status", "completionTime"))
            or (each["kind"] == "JobSet" and not true(each, "Completed"))
        }
        for name, (since, objects) in list(self._batches.items()):
            if name in unfinished and time.monotonic() - since < PATIENCE_SECONDS:
                continue
            if name in unfinished:
                self.note(f"{name} is not done after {PATIENCE_SECONDS} s: {self._why(name)}")
            self.tally["batches"] += 1
            del self._batches[name]
            for each in objects:
                with suppress(Refused):
                    self.cluster.delete(f"{each['apiVersion']}/{each['kind']}", m.name_of(each))

    def _why(self, batch):
        own = (each for each in self.watchman.objects if batch in m.name_of(each))
        return json.dumps({f"{each['kind']} {m.name_of(each)}": each.get("status") for each in own})

    def _cause_trouble(self):
        if time.monotonic() - self._last_fault > FAULT_EVERY_SECONDS and self.replicas.leader:
            for fault in next(self._faults):
                self._say(name := fault.__name__.replace("_", " "))
                self.tally[name] += 1
                fault()
            self._last_fault = time.monotonic()

    def _say(self, text):
        print(f"{time.monotonic() - self._started:7.0f} s  {text}", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with ControlPlane() as plane:
        soak = Soak(Cluster(plane), options.seed)
        soak.run(options.minutes * 60)
        soak.check_memory()
        soak.check_that_nothing_leaked()
    for name, count in sorted((soak.tally + soak.watchman.tally).items()):
        print(f"{count:8,}  {name}")
    print(f"{len(soak.findings)} findings")
    sys.exit(bool(soak.findings))


if __name__ == "__main__":
    main()
