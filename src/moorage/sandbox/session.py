"""A whole sandbox, from its start until Ctrl-C."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from moorage.job_kinds import JobKinds
from moorage.kube import crds, kinds
from moorage.kube.meta import Json
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.live.client import run_async
from moorage.live.kubeconfig import find_access
from moorage.reading import read_paths
from moorage.sandbox.actors import act
from moorage.sandbox.plane import ControlPlane
from moorage.simulation.operators.pods import PLUGINS_SCHEDULER, VOLCANO
from moorage.ui.server import serving

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def run_sandbox(
    objects: Sequence[Json],
    config: Sequence[Path],
    *,
    with_scheduler: bool,
    admission_plugins: Sequence[str] = (),
    with_device_features: bool = False,
) -> None:
    for each in _STOP_SIGNALS:
        signal.signal(each, signal.default_int_handler)
    job_kinds = JobKinds(read_paths(config) if config else ())
    _say("Starting etcd, kube-apiserver and kube-controller-manager")
    unstarted = ControlPlane(
        admission_plugins=admission_plugins, with_device_features=with_device_features
    )
    with suppress(KeyboardInterrupt), unstarted as plane:
        # Before the controllers, whose garbage collector is slow to notice a new kind.
        types = (*kinds.TYPES, *job_kinds.added_types)
        plane.install_crds(crds.definitions(types, with_foreign=True))
        plane.grant_job_kinds(each.KIND for each in job_kinds.added_types)
        plane.start_controllers()
        for body in objects:
            plane.admin.create(body)
        nodes = sum(each["kind"] == "Node" for each in objects)
        if with_scheduler:
            _start_scheduler(plane, config)
        _say(f"Ready, with {nodes} fake nodes. Logs are in {plane.folder}. Ctrl-C ends it all.")
        print(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig()))}", flush=True)
        run_async(_serve(plane, job_kinds, config))


def _start_scheduler(plane: ControlPlane, config: Sequence[Path]) -> None:
    flags = ["--enable=all", f"--kubeconfig={plane.kubeconfig('moorage')}"]
    names = ("moorage", DEFAULT_SCHEDULER, VOLCANO, PLUGINS_SCHEDULER)
    flags += [f"--scheduler-name={name}" for name in names]
    flags += [f"--config={path}" for path in config]
    plane.family.start("moorage", sys.executable, "-m", "moorage", "run", *flags)


async def _serve(plane: ControlPlane, job_kinds: JobKinds, config: Sequence[Path]) -> None:
    stop = asyncio.Event()
    for each in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    acting = asyncio.create_task(act(plane.kubeconfig(), job_kinds))
    reader = plane.kubeconfig()
    flags = [f"--kubeconfig={reader}", *(f"--config={path}" for path in config)]
    documents = read_paths(config) if config else ()
    page = serving(find_access(reader), port=0, config=documents, explain_flags=flags, is_lazy=True)
    async with page as address:
        _say(f"Its queues, jobs and GPUs are live at {address}")
        while not stop.is_set():
            for child in plane.family.children:
                child.check()
            if acting.done():
                acting.result()  # Actors end only by raising.
            await asyncio.sleep(0.1)


def _say(progress: str) -> None:
    print(progress, file=sys.stderr)
