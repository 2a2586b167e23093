"""Two replicas of moorage, and what the live soak does to them and their control plane."""

import os
import signal
import subprocess
import time

import psutil

from moorage.sandbox import binaries

_PAUSE_SECONDS = 20
"""Longer than the Lease."""


class Replicas:
    def __init__(self, cluster, config):
        self._cluster = cluster
        self._flags = ("--enable=all", "--scheduler-name=default-scheduler", f"--config={config}")
        self._paused = None
        self._killed = set()
        self.every = []
        self.running = [self._start(), self._start()]

    @property
    def leader(self):
        leading = [each for each in self.running if "leading as" in each.log]
        return leading[0] if len(leading) == 1 and self._paused is None else None

    def leaders_memory(self):
        """Its process id and resident bytes."""
        leader = self.leader
        return leader and (leader.pid, psutil.Process(leader.pid).memory_info().rss)

    def tend(self):
        """Play the kubelet, which starts an ended replica again. Yields what is wrong."""
        if self._paused and time.monotonic() > self._paused[1]:
            process, self._paused = self._paused[0], None
            os.kill(process.pid, signal.SIGCONT)
        for index, process in enumerate(self.running):
            if process.poll() is not None:
                if process not in self._killed and "no longer the leader" not in process.log:
                    yield f"a replica ended by itself: {process.last_words()}"
                self.running[index] = self._start()

    def kill_the_leader(self):
        self._killed.add(self.leader)
        self.leader.kill()

    def pause_the_leader(self):
        os.kill((leader := self.leader).pid, signal.SIGSTOP)
        self._paused = (leader, time.monotonic() + _PAUSE_SECONDS)

    def restart_the_api_server(self):
        self._cluster.kill_api_server()
        self._cluster.start_api_server()

    def compact_etcd(self):
        plane = self._cluster.plane
        revision = self._cluster.request("GET", "/api/v1/namespaces")["metadata"]["resourceVersion"]
        files = {"cacert": "ca.crt", "cert": "server.crt", "key": "server.key"}
        flags = [f"--{flag}={plane.folder / name}" for flag, name in files.items()]
        command = [binaries.server("etcd").with_name("etcdctl"), f"--endpoints={plane.etcd_url}"]
        subprocess.run([*command, *flags, "compact", revision], check=True, capture_output=True)

    def _start(self):
        self.every.append(self._cluster.run_moorage(*self._flags, "--listen=127.0.0.1:0"))
        return self.every[-1]
