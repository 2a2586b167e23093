"""Before anything else: can we reach the server, and may we do all that we will need to?"""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import aclosing, contextmanager
from typing import NamedTuple
from urllib.parse import urlencode

from moorage.kube.errors import InputError
from moorage.kube.meta import Json, Kind
from moorage.kube.rbac import may_be_denied
from moorage.live.client import Client, Rejected, RequestFailed
from moorage.live.credentials import CredentialError
from moorage.live.parsing import parse_answer
from moorage.live.resources import Discovery, path_of, selection_of
from moorage.live.watch import Page

log = logging.getLogger(__name__)

NEWEST_KNOWN = (1, 37)
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_PATIENCE_SECONDS = 15
GRANT = "bind this user to the roles in moorage's Helm chart, or to ones like them"


class Permission(NamedTuple):
    """One verb on one resource, in the fields of an access review."""

    verb: str
    group: str
    resource: str
    subresource: str = ""
    namespace: str = ""
    name: str = ""

    @property
    def subject(self) -> str:
        name = ".".join(filter(None, (self.resource, self.group)))
        name = "/".join(filter(None, (name, self.subresource)))
        name = f"{name} named {self.name}" if self.name else name
        return f"{name} in the namespace {self.namespace}" if self.namespace else name


def permissions_of(rules: Iterable[Json], namespace: str = "") -> list[Permission]:
    return [
        Permission(verb, group, resource, subresource, namespace, name)
        for rule in rules
        for group in rule["apiGroups"]
        for resource, _, subresource in (each.partition("/") for each in rule["resources"])
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    ]


@contextmanager
def explained_failures(client: Client) -> Iterator[None]:
    """Turn a failed request into a message with its remedy."""
    where = f"the API server at {client.server} (from {client.access.source})"
    try:
        yield
    except Rejected as failure:
        if failure.code == 401:
            problem = "does not accept these credentials; log in again, or pass another --context"
            raise InputError(f"{where} {problem}") from None
        if failure.code == 403:
            raise InputError(f"{failure}; {GRANT}") from None
        raise InputError(f"{where} answered: {failure}; check that it is healthy") from None
    except RequestFailed as failure:
        if isinstance(failure.__cause__, CredentialError):
            raise failure.__cause__ from None
        remedy = (
            "check the kubeconfig's certificate-authority and tls-server-name"
            if "certificate" in str(failure)
            else "check that it is running, or pass another --kubeconfig or --context"
        )
        raise InputError(f"cannot reach {where}: {failure}; {remedy}") from None


async def check_server(client: Client) -> None:
    parse_answer(Json, await client.send("GET", "/api", seconds=_PATIENCE_SECONDS))


async def warn_of_a_newer_server(client: Client) -> None:
    answer = await client.send("GET", "/version", seconds=_PATIENCE_SECONDS)
    found = re.search(rb'"gitVersion":\s*"v(\d{1,9})\.(\d{1,9})', answer.body)
    if found and (version := (int(found[1]), int(found[2]))) > NEWEST_KNOWN:
        log.warning(
            "the server is Kubernetes %d.%d and this moorage knows up to %d.%d, so it ignores any "
            "newer field that constrains a pod; upgrade moorage, or check it with run --shadow",
            *version,
            *NEWEST_KNOWN,
        )


async def check_permissions(
    discovery: Discovery, kinds: Iterable[Kind], needed: Iterable[Permission]
) -> None:
    refuse_missing(await missing_permissions(discovery, kinds, needed))


async def missing_permissions(
    discovery: Discovery, kinds: Iterable[Kind], needed: Iterable[Permission]
) -> list[tuple[str, str]]:
    """Ask the server about each. Nothing is needed of a kind that the cluster lacks."""
    absent = {(kind.group, kind.plural) for kind in kinds if not await _version(discovery, kind)}
    # A wildcard stands for kinds that may never be needed.
    named = (each for each in needed if each.resource != "*")
    asked = [each for each in named if (each.group, each.resource) not in absent]
    lanes = asyncio.Semaphore(4)

    async def is_denied(permission: Permission) -> bool:
        body = {"spec": {"resourceAttributes": permission._asdict()}}
        async with lanes:
            client = discovery.client_for(permission.group)
            answer = await client.send("POST", _REVIEWS, body, urgent=True)
        # Some clusters do not let a user ask. The requests themselves will tell.
        return answer.is_ok and not parse_answer(Json, answer)["status"]["allowed"]

    denied = await asyncio.gather(*map(is_denied, asked))
    return [(each.verb, each.subject) for each, no in zip(asked, denied, strict=True) if no]


async def check_reading(client: Client, discovery: Discovery, kinds: Iterable[Kind]) -> None:
    """Find out by trying, for a mode that promises to send nothing but GET."""
    denied = []
    for kind in kinds:
        if version := await _version(discovery, kind):
            path, verb = path_of(kind, version=version), "list"
            path += "?" + urlencode(selection_of(kind) | {"limit": "1"})
            try:
                page = parse_answer(Page, await client.send("GET", path))
                if kind.poll_seconds:
                    continue
                verb = "watch"
                path += f"&watch=true&resourceVersion={page.metadata.resource_version}"
                async with aclosing(client.lines(path, _PATIENCE_SECONDS)) as stream:
                    await anext(stream)
            except Rejected as failure:
                # A kind's cache answers 429 while it fills, which the watch will wait out.
                if failure.code not in (403, 429):
                    raise
                if failure.code == 403 and not may_be_denied(kind):
                    denied.append((verb, kind.resource))
    refuse_missing(denied)


async def _version(discovery: Discovery, kind: Kind) -> str | None:
    try:
        return await discovery.find(kind)
    except RequestFailed:
        if kind.poll_seconds:
            return None  # Its add-on server is down, which is no reason not to start.
        raise


def refuse_missing(denied: list[tuple[str, str]]) -> None:
    verbs = defaultdict(list)
    for verb, subject in denied:
        verbs[subject].append(verb)
    if verbs:
        lines = "".join(f"\n  {', '.join(each)} {subject}" for subject, each in verbs.items())
        raise InputError(f"these permissions are missing; {GRANT}:{lines}")
