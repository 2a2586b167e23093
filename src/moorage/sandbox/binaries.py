"""Finds etcd and the Kubernetes servers, and installs them on first use."""

import asyncio
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from moorage.kube.errors import InputError

KUBERNETES_VERSION = "1.34.3"
_SERVERS = (f"kubernetes-server=={KUBERNETES_VERSION}", "etcd")
_REMEDY = (
    "set KUBEBUILDER_ASSETS to a folder that holds etcd, kube-apiserver and kube-controller-manager"
)


def server(name: str) -> Path:
    """The program of that name, from `KUBEBUILDER_ASSETS` or else from the user's cache."""
    if os.name != "posix":
        raise InputError("the sandbox needs Linux or macOS; on Windows, run it in WSL")
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        program = Path(assets, name).absolute()
        if not os.access(program, os.X_OK):
            raise InputError(
                f"KUBEBUILDER_ASSETS: there is no program {program}; put it there, "
                "or unset the variable to have it installed from conda-forge"
            )
        return program
    return installed(f"kubernetes-{KUBERNETES_VERSION}", _SERVERS, _REMEDY) / name


def installed(name: str, packages: Sequence[str], remedy: str) -> Path:
    """The `bin` folder of conda-forge's `packages`, kept under `name` in the user's cache."""
    import fcntl  # Windows lacks it, and must get as far as the message in `server`.

    cache = platformdirs.user_cache_path("moorage")
    prefix = cache / name
    finished = prefix / ".finished"
    if finished.exists():
        return prefix / "bin"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                print(f"Installing {' and '.join(packages)} into {prefix}", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(packages, prefix, remedy))
                finished.touch()
    except OSError as error:
        raise InputError(f"cannot write to {cache}: {error.strerror}; {remedy}") from None
    return prefix / "bin"


async def _install(packages: Sequence[str], prefix: Path, remedy: str) -> None:
    import rattler
    from rattler.exceptions import SolverError

    wanted = " and ".join(packages)
    try:
        records = await rattler.solve(
            ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, cache_dir=prefix / "packages", show_progress=False)
    except SolverError:
        raise InputError(f"conda-forge has no {wanted} for this platform; {remedy}") from None
    except Exception as error:  # rattler's errors share no base class.
        raise InputError(
            f"cannot install {wanted} from conda-forge ({error}); check the network, or {remedy}"
        ) from None
