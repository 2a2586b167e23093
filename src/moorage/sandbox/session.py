"""A whole sandbox, from its start until Ctrl-C."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from moorage.kube import crds
from moorage.kube.meta import Json
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.live.client import run_async
from moorage.sandbox.actors import act
from moorage.sandbox.plane import ControlPlane

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_sandbox(nodes: Sequence[Json], config: Sequence[Path], *, with_scheduler: bool) -> None:
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.default_int_handler)
    _say("Starting etcd, kube-apiserver and kube-controller-manager")
    with suppress(KeyboardInterrupt), ControlPlane() as plane:
        plane.start_controllers()
        plane.install_crds(crds.definitions(with_foreign=True))
        for node in nodes:
            plane.admin.create(node)
        if with_scheduler:
            _start_scheduler(plane, config)
        _say(
            f"Ready, with {len(nodes)} fake nodes. Logs are in {plane.folder}. Ctrl-C ends it all."
        )
        print(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig()))}", flush=True)
        run_async(_serve(plane))


def _start_scheduler(plane: ControlPlane, config: Sequence[Path]) -> None:
    flags = ["--enable=all", f"--kubeconfig={plane.kubeconfig('moorage')}"]
    flags += [f"--scheduler-name={name}" for name in ("moorage", DEFAULT_SCHEDULER)]
    flags += [f"--config={path}" for path in config]
    plane.family.start("moorage", sys.executable, "-m", "moorage", "run", *flags)


async def _serve(plane: ControlPlane) -> None:
    stop = asyncio.Event()
    for each in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    acting = asyncio.create_task(act(plane.kubeconfig()))
    while not stop.is_set():
        for child in plane.family.children:
            child.check()
        if acting.done():
            acting.result()  # Actors end only by raising.
        await asyncio.sleep(0.1)


def _say(progress: str) -> None:
    print(progress, file=sys.stderr)
