"""The check, of a dump or of a cluster, and the import that may follow it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

import msgspec
from msgspec.structs import replace

from moorage.importer import api, snapshot
from moorage.importer.check import Checker, Failed, Options, Plan, Skipped
from moorage.importer.display import Display
from moorage.importer.mapping import nearest
from moorage.importer.snapshot import Snapshot
from moorage.importer.summary import Outcome, QueueForecast, Summary
from moorage.importer.writer import PodImporter
from moorage.kube import kinds
from moorage.kube.decode import from_dict, from_json
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.meta import ApiObject
from moorage.kube.node import Namespace
from moorage.kube.pod import Pod
from moorage.kube.workload import Workload
from moorage.live.client import Client
from moorage.live.parsing import parse_envelope, parse_object
from moorage.live.preflight import Permission, check_permissions, check_server, explained_failures
from moorage.live.resources import Discovery, path_of
from moorage.live.tasks import beside

_WRITES = (
    (Pod, "", "get patch"),
    (Workload, "", "get create patch delete"),
    (Workload, "status", "patch"),
)


def check_dump(documents: Iterable[Document], options: Options, display: Display) -> bool:
    """Returns whether every pod passed. Raises `InputError`."""
    objects = _objects_in(documents)
    found = Snapshot(frozenset(options.namespaces))
    for type_ in snapshot.TYPES:
        for each in objects:
            if isinstance(each, type_):
                found.add(each)
    found.close()
    known = {each.metadata.namespace for each in objects}
    _refuse_unknown(options, known | {each.metadata.name for each in found.store[Namespace]})
    checker = Checker(found, options)
    forecast = QueueForecast(checker)
    with display.phase("Check") as summary:
        for pod in objects:
            is_asked = pod.metadata.namespace in found.namespaces
            if is_asked and isinstance(pod, Pod) and not pod.is_finished:
                try:
                    outcome: Outcome = checker.plan(pod)
                except (Skipped, Failed) as reason:
                    outcome = reason
                summary.add(str(pod.ref), outcome)
                if isinstance(outcome, Plan):
                    forecast.add(outcome)
    display.show(forecast.lines())
    return not summary.failed


async def import_pods(
    client: Client, options: Options, display: Display, *, workers: int, is_dry_run: bool
) -> bool:
    """Check and, if every pod passes, import. Returns whether all went well."""
    async with client:
        discovery = Discovery(client)
        with explained_failures(client):
            await check_server(client)
            checker = await _load(client, discovery, options)
            if not is_dry_run:
                await check_permissions(discovery, (), _permissions(options))
        writer, forecast = PodImporter(client, checker), QueueForecast(checker)

        async def check(plan: Plan, _: msgspec.Raw) -> None:
            forecast.add(plan)

        async def write(plan: Plan, listed: msgspec.Raw) -> None:
            if not plan.is_done:
                await writer.carry_out(plan, listed)

        with display.phase("Check") as checked:
            await _Pass(client, options, writer, check, checked).run(workers=1)
        display.show(forecast.lines())
        if checked.failed:
            display.show(["", "Nothing was imported."])
        elif is_dry_run:
            display.show(["", "This was a dry run. Pass --dry-run=false to import."])
        else:
            display.show([""])
            try:
                with display.phase("Import", total=checked.checked) as imported:
                    await _Pass(client, options, writer, write, imported).run(workers)
            except (asyncio.CancelledError, InputError):
                display.show(["", "Some pods may be half done. Run the same command again."])
                raise
            if imported.failed:
                display.show(["", "Run the same command again to finish those pods."])
            return not imported.failed
        return not checked.failed


class _Pass:
    """One listing of the pods, which stays at most a page ahead of the workers."""

    def __init__(
        self,
        client: Client,
        options: Options,
        writer: PodImporter,
        act: Callable[[Plan, msgspec.Raw], Awaitable[None]],
        summary: Summary,
    ) -> None:
        self._client = client
        self._namespaces = options.namespaces
        self._writer = writer
        self._act = act
        self._summary = summary
        self._listed: asyncio.Queue[msgspec.Raw] = asyncio.Queue(api.PAGE_SIZE)

    async def run(self, workers: int) -> None:
        async with beside(*(self._work() for _ in range(workers))):
            try:
                for namespace in self._namespaces:
                    await self._list(namespace)
            except InputError:
                await self._listed.join()
                raise
            await self._listed.join()

    async def _list(self, namespace: str) -> None:
        path = path_of(Pod.KIND, namespace)
        try:
            with explained_failures(self._client):
                async for item in api.items(self._client, path, fieldSelector=api.UNFINISHED):
                    await self._listed.put(item)
        except InputError as error:
            raise InputError(f"listing pods in {namespace}: {error}") from None

    async def _work(self) -> None:
        while True:
            self._summary.add(*await self._take(await self._listed.get()))
            self._listed.task_done()

    async def _take(self, listed: msgspec.Raw) -> tuple[str, Outcome]:
        try:
            pod = from_json(Pod, listed)
        except BadValue as fault:
            meta = parse_envelope(ApiObject, listed).metadata
            return f"{meta.namespace}/{meta.name}", Failed(f"cannot read the pod: {fault}")
        try:
            plan = await self._writer.plan(pod)
            await self._act(plan, listed)
        except (Skipped, Failed) as reason:
            return str(pod.ref), reason.with_traceback(None)
        return str(pod.ref), plan


async def _load(client: Client, discovery: Discovery, options: Options) -> Checker:
    workload_version = await discovery.find(Workload.KIND)
    if workload_version is None:
        raise InputError(
            "the cluster has no Workload CRD; install it with moorage crds | kubectl create -f -"
        )
    found = Snapshot(frozenset(options.namespaces))
    for type_ in snapshot.TYPES:
        if version := await discovery.find(type_.KIND):
            async for item in api.items(client, path_of(type_.KIND, version=version)):
                if parsed := parse_object(type_, item, version):
                    found.add(parsed)
    found.close()
    _refuse_unknown(options, {each.metadata.name for each in found.store[Namespace]})
    return Checker(found, options, workload_version)


def _permissions(options: Options) -> list[Permission]:
    return [
        Permission(verb, type_.KIND.group, type_.KIND.plural, part, namespace)
        for namespace in options.namespaces
        for type_, part, verbs in _WRITES
        for verb in verbs.split()
    ]


def _refuse_unknown(options: Options, known: set[str]) -> None:
    """Listing pods in a mistyped namespace succeeds, and finds none."""
    for name in options.namespaces:
        if name not in known:
            meant = nearest(name, sorted(known))
            remedy = f"did you mean {meant}?" if meant else "check --namespace"
            raise InputError(f"there is no namespace {shown(name)}; {remedy}")


def _objects_in(documents: Iterable[Document]) -> list[ApiObject]:
    """Of an object that is given twice, the later one counts."""
    objects: dict[object, ApiObject] = {}
    for document in documents:
        type_ = kinds.type_named(document.body["apiVersion"], document.body["kind"])
        if type_ is None or type_ not in (*snapshot.TYPES, Pod):
            continue
        try:
            found = from_dict(type_, document.body)
            found.check()
            if not found.metadata.name:
                raise BadValue("the object has no name; add one", "metadata.name")
        except BadValue as fault:
            raise document.error(fault) from None
        namespace = (found.metadata.namespace or "default") if type_.KIND.namespaced else ""
        found = replace(found, metadata=replace(found.metadata, namespace=namespace))
        objects[type_, namespace, found.metadata.name] = found
    return list(objects.values())
