"""`moorage import`"""

from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from moorage.cli.connection import Context, Kubeconfig
from moorage.cli.offline import print_lines, show_warnings
from moorage.kube.errors import BadValue, InputError, shown

if TYPE_CHECKING:
    from moorage.importer.mapping import Rule

_GO_BOOLEANS = dict.fromkeys(("1", "t", "true"), "--dry-run")
_GO_BOOLEANS |= dict.fromkeys(("0", "f", "false"), "--no-dry-run")


class ImportCommand(TyperCommand):
    """Takes `--dry-run=false` as Kueue's importer does, though a flag has no value here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [_respelled(each) for each in args])


def _respelled(argument: str) -> str:
    flag, equals, value = argument.partition("=")
    if (flag, equals) != ("--dry-run", "="):
        return argument
    if value.lower() not in _GO_BOOLEANS:
        raise InputError(f"dry-run: found {shown(value)}; write true or false")
    return _GO_BOOLEANS[value.lower()]


def _many(*names: str, metavar: str, about: str) -> Any:
    return typer.Option(*names, metavar=f"{metavar},...", help=about)


def import_(
    namespaces: Annotated[
        list[str], _many("--namespace", "-n", metavar="NAME", about="Whose pods to import.")
    ],
    queuelabel: Annotated[
        str, typer.Option(metavar="KEY", help="The pod label that --queuemapping goes by.")
    ] = "",
    queuemapping: Annotated[
        list[str] | None, _many(metavar="VALUE=QUEUE", about="The LocalQueue for each value.")
    ] = None,
    queuemapping_file: Annotated[
        str, typer.Option(metavar="FILE", help="A YAML list of rules, in place of those two.")
    ] = "",
    dry_run: Annotated[bool, typer.Option(help="Only check. --dry-run=false imports.")] = True,
    files: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="PATH", help="Check a dump, not a cluster."),
    ] = None,
    add_labels: Annotated[
        list[str] | None, _many(metavar="KEY=VALUE", about="For the pods and their Workloads.")
    ] = None,
    exclude_resource_prefixes: Annotated[
        list[str] | None, _many(metavar="PREFIX", about="Resources that are not charged.")
    ] = None,
    workers: Annotated[
        int,
        typer.Option(
            "--concurrent-workers", "-c", metavar="N", min=1, max=1000, help="Pods at a time."
        ),
    ] = 8,
    qps: Annotated[
        float, typer.Option(metavar="N", help="Requests a second; 0 or less is no limit.")
    ] = 50,
    burst: Annotated[
        int, typer.Option(metavar="N", min=1, max=10**9, help="Requests in a burst.")
    ] = 50,
    verbose: Annotated[
        int,
        typer.Option("--verbose", "-v", count=True, help="Name each failed pod; -vv, every pod."),
    ] = 0,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Bring running pods under quota without restarting them. By default, only check."""
    show_warnings()
    from moorage.importer import mapping
    from moorage.importer.check import Options
    from moorage.importer.display import Display
    from moorage.importer.phases import check_dump, import_pods
    from moorage.live.client import Client, run_async
    from moorage.live.kubeconfig import find_access
    from moorage.reading import read_paths

    if files and (kubeconfig or context or not dry_run):
        raise InputError(
            "with -f no cluster is read or changed; "
            "drop it, or --kubeconfig, --context and --dry-run=false"
        )
    try:
        options = Options(
            [mapping.checked("namespace", it, "namespace") for it in _items(namespaces) or [""]],
            _rules(queuelabel, queuemapping, queuemapping_file),
            mapping.checked_labels(_pairs("add-labels", add_labels), "add-labels"),
            tuple(_items(exclude_resource_prefixes)),
        )
    except BadValue as fault:
        raise InputError(str(fault)) from None
    display = Display(print_lines, verbose)
    if files:
        is_clean = check_dump(read_paths(files), options, display)
    else:
        client = Client(find_access(kubeconfig, context), qps=qps if qps > 0 else 0, burst=burst)
        is_clean = run_async(
            import_pods(client, options, display, workers=workers, is_dry_run=dry_run)
        )
    raise typer.Exit(0 if is_clean else 1)


def _rules(label: str, pairs: list[str] | None, path: str) -> "list[Rule]":
    from moorage.importer import mapping

    queues = _pairs("queuemapping", pairs)
    if path and not (label or queues):
        return mapping.read_rules(path)
    if label and queues and not path:
        return mapping.rules_for_label(label, queues)
    raise InputError("give either --queuelabel with --queuemapping, or --queuemapping-file")


def _items(given: list[str] | None) -> list[str]:
    """Each once. An empty one is dropped: as a prefix it would exclude everything."""
    items = (item.strip() for each in given or () for item in each.split(","))
    return list(dict.fromkeys(filter(None, items)))


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in _items(given):
        key, equals, value = item.partition("=")
        if not equals:
            raise BadValue(f"{shown(item)} has no =; write pairs like a=b,c=d", flag)
        if key in pairs:
            raise BadValue(f"{shown(key)} is given twice; keep one", flag)
        pairs[key] = value
    return pairs
