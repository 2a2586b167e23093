"""Kill the leader, and then the API server, in mid-backlog: is any node overcommitted?

    python -m benchmarks.crash [--runs 20] [--parallel 4]

Each run has a control plane of its own, with 2,400 pods for 2,000 places. Most of a run is waiting
for a dead process's writes to time out, so several go on at once.
"""

import argparse
import http.client
import random
import re
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import loads
from benchmarks.figures import figure, heading
from moorage.kube.meta import Json
from moorage.sandbox.credentials import LOOPBACK
from moorage.sandbox.plane import ControlPlane
from moorage.sandbox.processes import Process

NODES = 250
PLACES_PER_NODE = 8
PLACES = NODES * PLACES_PER_NODE
PODS = 2400

_PATIENCE_SECONDS = 180
_BINDS_DONE = re.compile(r'moorage_writes_total\{result="done",verb="bind"\} (\S+)')


class Tally(NamedTuple):
    at_leaders_death: int
    at_servers_death: int
    bound: int
    nodes_over: int

    @property
    def was_in_mid_backlog(self) -> bool:
        return 0 < self.at_leaders_death < self.at_servers_death < PLACES

    @property
    def is_right(self) -> bool:
        return self.bound == PLACES and not self.nodes_over


class Run:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._leader = self._start()

    def play(self, chance: random.Random) -> Tally:
        self._wait(lambda: "leading as" in self._leader.log)
        standby = self._start()
        self._await_binds(chance.randrange(100, 600))
        self._leader.kill()
        self._leader = standby
        self._wait(lambda: "did not resign" in self._leader.log)
        inherited = self._bound().total()

        done = self._await_binds(chance.randrange(100, 600))
        self._plane.kill_api_server()
        self._plane.start_api_server()

        with suppress(TimeoutError):
            self._wait(self._is_settled, every=1)
        self._leader.terminate()
        self._leader.wait()
        bound = self._bound()
        over = sum(count > PLACES_PER_NODE for count in bound.values())
        return Tally(inherited, inherited + done, bound.total(), over)

    def _start(self) -> Process:
        command = (sys.executable, "-m", "moorage", "run", "--scheduler-name=default-scheduler")
        flags = (f"--kubeconfig={self._plane.kubeconfig('moorage')}", f"--listen={LOOPBACK}:0")
        return self._plane.family.start("moorage", *command, *flags)

    def _wait(self, probe: Callable[[], object], every: float = 0.02) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not probe():
            if time.monotonic() > deadline:
                raise TimeoutError(f"the leader last said:\n{self._leader.last_words()}")
            if self._leader.poll() is not None:
                # An outage cost it its Lease. In a cluster the kubelet would start it again.
                if "no longer the leader" not in self._leader.log:
                    self._leader.check()
                self._leader = self._start()
            time.sleep(every)

    def _await_binds(self, count: int) -> int:
        """Ask the leader, as a list of the pods would take too long."""
        self._wait(lambda: "listed" in self._leader.log)
        self._wait(lambda: self._binds_done() >= count)
        return self._binds_done()

    def _binds_done(self) -> int:
        port = re.findall(r"metrics on http://.*:(\d+)", self._leader.log)[0]
        with closing(http.client.HTTPConnection(LOOPBACK, int(port), timeout=60)) as connection:
            connection.request("GET", "/metrics")
            found = _BINDS_DONE.search(connection.getresponse().read().decode())
        return int(float(found[1])) if found else 0

    def _is_settled(self) -> bool:
        pending = self._pods("spec.nodeName=")
        return len(pending) <= PODS - PLACES and all(p["status"].get("conditions") for p in pending)

    def _bound(self) -> Counter[str]:
        return Counter(pod["spec"]["nodeName"] for pod in self._pods("spec.nodeName!="))

    def _pods(self, selector: str) -> list[Json]:
        return list(
            self._plane.admin.request("GET", "/api/v1/pods", fieldSelector=selector)["items"]
        )


def prepare(data: Path) -> None:
    """Store the backlog once, for every run to start from."""
    pods = loads.identical(PODS)
    for pod in pods:
        pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = str(32 // PLACES_PER_NODE)
    with ControlPlane() as plane:
        for body in *loads.nodes(NODES), *pods:
            plane.admin.create(body)
        plane.save(data)


def one_run(data: Path, number: int) -> Tally:
    with ControlPlane(data) as plane:
        tally = Run(plane).play(random.Random(number))
    print(
        f"  run {number:2}: killed the leader at {tally.at_leaders_death} bound "
        f"and the API server at {tally.at_servers_death}; "
        f"{tally.bound} bound in the end, {tally.nodes_over} nodes over",
        flush=True,
    )
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--parallel", type=int, default=4)
    flags = parser.parse_args()
    heading(
        f"{PODS:,} pods for {PLACES:,} places, with kill -9 of the leader and of the API server"
    )
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(flags.parallel) as pool:
        prepare(data := Path(folder, "etcd"))
        tallies = list(pool.map(partial(one_run, data), range(1, flags.runs + 1)))
    interrupted = sum(each.was_in_mid_backlog for each in tallies)
    figure("both kills came in mid-backlog", interrupted, "runs", at_least=flags.runs)
    right = sum(each.is_right for each in tallies)
    figure(f"exactly {PLACES:,} bound and no node over", right, "runs", at_least=flags.runs)


if __name__ == "__main__":
    main()
