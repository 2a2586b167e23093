"""`kubectl moorage`: the same commands, with kubectl's flags anywhere on the line."""

import argparse
import sys
from pathlib import Path
from typing import Any

import typer

from moorage.cli import run_app
from moorage.cli.app import app
from moorage.kube.errors import InputError

_OF_SERVER = ("certificate-authority", "tls-server-name")
_OF_USER = ("token", "client-certificate", "client-key", "username", "password", "as-uid")
_PASSED_ON = ("kubeconfig", "context", "namespace")
_IGNORED = ("--request-timeout", "--cache-dir", "--v")


def main() -> None:
    run_app(lambda: app(_without_kubectl_flags(sys.argv[1:]), prog_name="kubectl moorage"))


def _without_kubectl_flags(arguments: list[str]) -> list[str]:
    """Apply the flags that override the kubeconfig, and hand the others to the command."""
    from moorage.live.kubeconfig import OVERRIDES, Overrides

    try:
        parsed, rest = _parser().parse_known_args(arguments)
    except argparse.ArgumentError as error:
        raise InputError(f"{error}; see kubectl options") from None
    given = {name.replace("_", "-"): value for name, value in vars(parsed).items() if value}
    server = _fields(given, *_OF_SERVER, "server")
    if "insecure-skip-tls-verify" in given:
        server["insecure_skip_tls_verify"] = given["insecure-skip-tls-verify"] == "true"
    user = _fields(given, *_OF_USER, "as-user")
    if "as-groups" in given:
        user["as_groups"] = tuple(given["as-groups"])
    single = ("cluster", "user", "server", "insecure-skip-tls-verify", *_OF_SERVER, *_OF_USER)
    flags = [f"--{name}={given[name]}" for name in single if name in given]
    flags += [f"--as={given['as-user']}"] if "as-user" in given else []
    flags += [f"--as-group={each}" for each in given.get("as-groups", ())]
    OVERRIDES.set(
        Overrides(given.get("cluster", ""), given.get("user", ""), server, user, tuple(flags))
    )
    command = getattr(typer.main.get_command(app), "commands", {}).get(rest[0]) if rest else None
    # As with kubectl, a namespace means nothing to a command that looks at the whole cluster.
    known = {flag for each in (command.params if command else ()) for flag in each.opts}
    passed = (name for name in _PASSED_ON if f"--{name}" in known)
    own = [f"--{name}={value}" for name in passed for value in given.get(name, ())]
    return [*rest[:1], *own, *rest[1:]]


def _fields(given: dict[str, Any], *flags: str) -> dict[str, Any]:
    return {flag.replace("-", "_"): given[flag] for flag in flags if flag in given}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in ("cluster", "user", *_OF_SERVER, *_OF_USER):
        is_path = flag in ("certificate-authority", "client-certificate", "client-key")
        parser.add_argument(f"--{flag}", type=_absolute if is_path else str)
    for flag in _IGNORED:
        parser.add_argument(flag)
    # The command decides what it means that one of these is repeated.
    for flags in ("--kubeconfig",), ("--context",), ("--namespace", "-n"):
        parser.add_argument(*flags, action="append")
    parser.add_argument("--server", "-s")
    parser.add_argument("--as", dest="as_user")
    parser.add_argument("--as-group", dest="as_groups", action="append")
    # Go's flags take a boolean's value only after "=".
    for spelling, value in (("", "true"), ("=true", "true"), ("=false", "false")):
        parser.add_argument(
            f"--insecure-skip-tls-verify{spelling}",
            dest="insecure_skip_tls_verify",
            action="store_const",
            const=value,
        )
    return parser


def _absolute(path: str) -> str:
    return str(Path(path).absolute())


if __name__ == "__main__":
    main()
