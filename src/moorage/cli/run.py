"""`moorage run`"""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from moorage.cli.configuration import Config, ProtectAfter, Scoring, configuration, protected
from moorage.cli.connection import Context, Kubeconfig
from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.pools import SchedulerPool
from moorage.kube.rbac import LEASE_NAMESPACE
from moorage.kube.selectors import parse_selector
from moorage.kube.times import parse_duration
from moorage.kube.writes import SERVER_TIMEOUT_SECONDS

if TYPE_CHECKING:
    from moorage.live.lease import LeaseTerms
    from moorage.live.monitoring import Address
    from moorage.live.replica import Replica

_LONGEST_WRITE_SECONDS = 34
"""The API server ends any write after this long, whatever the request asks for."""
_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,251}[a-z0-9])?")
_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([-.\w]{0,253})):(\d{1,5})", re.ASCII)


def run(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    scheduler_name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="Bind the pods that name it. Repeatable.  [default: moorage]"
        ),
    ] = None,
    config: Config = None,
    protect_after: ProtectAfter = None,
    enable: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FEATURE,...", help="queueing, provisioning, descheduling, guards, or all."
        ),
    ] = None,
    management_kubeconfig: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The cluster that has the node groups.  [default: the same one]"
        ),
    ] = None,
    shadow: Annotated[
        bool,
        typer.Option("--shadow", help="Write nothing; report where another scheduler differs."),
    ] = False,
    scoring: Scoring = "spread",
    node_selector: Annotated[
        str,
        typer.Option(metavar="SELECTOR", help="Place pods only on these nodes, such as pool=gpu."),
    ] = "",
    qps: Annotated[
        float, typer.Option(metavar="N", min=0, help="Most requests a second; 0 is no limit.")
    ] = 0,
    leader_elect: Annotated[bool, typer.Option(help="Act only while holding a Lease.")] = True,
    lease_name: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="[default: moorage; with --node-selector, the scheduler's name]"
        ),
    ] = "",
    lease_namespace: Annotated[
        str, typer.Option(metavar="NAME", help="Where the Lease is.")
    ] = LEASE_NAMESPACE,
    lease_duration: Annotated[
        str, typer.Option(metavar="DURATION", help="How long a silent leader keeps the Lease.")
    ] = "15s",
    write_timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION", help="How long a write may take, admission webhooks included."
        ),
    ] = "15s",
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT", help="For health and metrics.  [default: 127.0.0.1:10280]"
        ),
    ] = "",
    log_format: Annotated[
        Literal["text", "json"], typer.Option(help="Of each line of the log.")
    ] = "text",
) -> None:
    """Schedule a real cluster."""
    from moorage.descheduling.framework.policy import KINDS as POLICY_KINDS
    from moorage.engine import Settings
    from moorage.live.kubeconfig import find_access
    from moorage.live.logs import log_to_stderr
    from moorage.live.replica import Options, Replica
    from moorage.queueing.config import read_config
    from moorage.report.answers.metrics import JobMetrics

    log_to_stderr(log_format)
    names, features = scheduler_name or ["moorage"], _features(enable or [])
    if node_selector and (whole := ", ".join(sorted(features - {"queueing"}))):
        raise InputError(f"--node-selector cannot be used with {whole}; take that out of --enable")
    with _blaming("--node-selector"):
        selector = parse_selector(node_selector) if node_selector else None
    served = None if shadow and not scheduler_name else frozenset(names)
    write_seconds = _write_seconds(write_timeout)
    documents = tuple(protected(configuration(config or []), protect_after))
    settings = Settings(served, features, documents, scoring, selector, write_seconds=write_seconds)
    if "descheduling" not in features and (unused := settings.document(*POLICY_KINDS)):
        logging.getLogger("moorage").warning("%s needs --enable descheduling", unused.source)
    if "queueing" in features and (
        advice := read_config(settings.document("Configuration")).advice
    ):
        logging.getLogger("moorage").info("%s", advice)
    lease = None
    if leader_elect and not shadow:
        lease_name = lease_name or (names[0] if node_selector else "moorage")
        lease = _lease_terms(lease_name, lease_namespace, lease_duration, write_seconds)
        if node_selector:
            lease = replace(lease, pool=SchedulerPool(frozenset(names), node_selector))
    if management_kubeconfig and (shadow or "provisioning" not in features):
        raise InputError("--management-kubeconfig needs --enable provisioning, and no --shadow")
    management = find_access(management_kubeconfig) if management_kubeconfig else None
    address = _address(listen) if listen else None
    role = "leader" if lease else "standalone"
    options = Options(
        shadow, lease, qps, address, log_format, management, lambda it: JobMetrics(it, role).metrics
    )
    _run_to_the_end(Replica(find_access(kubeconfig, context), settings, options))


def _run_to_the_end(replica: "Replica") -> None:
    from moorage.live.client import run_async
    from moorage.live.lease import LeadershipLost

    log = logging.getLogger("moorage")
    try:
        run_async(replica.run())
    except InputError:
        raise
    except LeadershipLost as why:
        log.error("no longer the leader, so exiting: %s", why)
        raise typer.Exit(1) from None
    except Exception:
        log.exception("exiting on a fault in moorage; please report this")
        raise typer.Exit(1) from None


def _features(flags: list[str]) -> frozenset[str]:
    from moorage.engine import OPTIONAL_FEATURES

    names = {name.strip() for flag in flags for name in flag.split(",")} - {""}
    for name in sorted(names - {"all", *OPTIONAL_FEATURES}):
        known = ", ".join(OPTIONAL_FEATURES)
        raise InputError(f"--enable: {shown(name)} is not a feature; choose from {known} or all")
    return frozenset(OPTIONAL_FEATURES if "all" in names else names)


def _write_seconds(duration: str) -> float:
    with _blaming("--write-timeout"):
        least, most = SERVER_TIMEOUT_SECONDS, _LONGEST_WRITE_SECONDS
        if not least <= (seconds := parse_duration(duration)) <= most:
            raise BadValue(f"{shown(duration)} is out of range; choose from {least}s to {most}s")
    return seconds


def _lease_terms(name: str, namespace: str, duration: str, write_seconds: float) -> "LeaseTerms":
    from moorage.live.lease import LeaseTerms

    for flag, value in ("--lease-name", name), ("--lease-namespace", namespace):
        if not _NAME.fullmatch(value):
            raise InputError(f"{flag}: {shown(value)} is not a name; use a-z, 0-9, - and .")
    with _blaming("--lease-duration"):
        if not 1 <= (seconds := parse_duration(duration)) <= 3600:
            raise BadValue(f"{shown(duration)} is out of range; choose from 1s to 1h")
    return LeaseTerms(name, namespace, seconds, write_seconds)


def _address(text: str) -> "Address":
    from moorage.live.monitoring import Address

    parts = _ADDRESS.fullmatch(text)
    if not parts or int(parts[3]) > 65535:
        raise InputError(f"--listen: {shown(text)} is no address; write it like 0.0.0.0:10280")
    return Address(parts[1] or parts[2], int(parts[3]))


@contextmanager
def _blaming(flag: str) -> Iterator[None]:
    try:
        yield
    except BadValue as fault:
        raise InputError(f"{flag}: {fault}") from None
