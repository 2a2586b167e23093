"""List a kind, then follow its changes for ever, through every kind of interruption."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import aclosing
from typing import Generic, NoReturn
from urllib.parse import urlencode

import msgspec

from moorage.kube.meta import Fields, Kind, ObjectMeta, Ref
from moorage.kube.rbac import may_be_denied
from moorage.live.client import Answer, Client, Rejected, RequestFailed
from moorage.live.leftovers import with_remedy
from moorage.live.logs import survive, warn_sparingly
from moorage.live.pacing import Backoff, jittered
from moorage.live.parsing import ObjectT, parse_answer, parse_envelope, parse_object
from moorage.live.resources import DISCOVERY_SECONDS, Discovery, path_of, selection_of

log = logging.getLogger(__name__)

PAGE_SIZE = 500
_OBJECTS_AT_A_TIME = 50
_EXPIRED = 410
_ADD_ON_PATIENCE_SECONDS = 5
_OPTIONAL_PATIENCE_SECONDS = 10
"""An optional kind's first list is an obstacle once it has brought no page for this long."""
_SIGN_OF_DELETION = re.compile(rb'"DELETED"|"deletionTimestamp"')


class _KindRemoved(Exception):
    """The kind's CRD is being deleted, is gone, or has been replaced."""


class _Meta(Fields, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Stub(Fields, frozen=True):
    metadata: _Meta = _Meta()


class Page(Fields, frozen=True):
    """One answer to a list, with its items not yet parsed."""

    metadata: _Meta
    items: list[msgspec.Raw] | None = None


class _Change(Fields, frozen=True):
    type: str
    object: msgspec.Raw


class _Failure(Fields, frozen=True):
    code: int = 0
    message: str = ""


async def list_pages(client: Client, path: str, **query: str) -> AsyncIterator[Page | None]:
    """A consistent list. None means that the pages so far are void and the list starts again."""

    def ask(paging: dict[str, str]) -> asyncio.Task[Answer]:
        return asyncio.create_task(client.send("GET", f"{path}?{urlencode(query | paging)}"))

    asked, is_continued = ask({"limit": str(PAGE_SIZE)}), False
    try:
        while True:
            answer = await asked
            if answer.code == _EXPIRED and is_continued:
                # Paging took longer than the server remembers, and might again.
                asked, is_continued = ask({}), False
                yield None
                continue
            page = parse_answer(Page, answer)
            if token := page.metadata.next_page:
                # The server prepares the next page while this one is taken in.
                asked, is_continued = ask({"limit": str(PAGE_SIZE), "continue": token}), True
            yield page
            if not token:
                return
    finally:
        asked.cancel()


class Watch(Generic[ObjectT]):
    """Tells `observe` of each object added or changed, and `forget` of each one deleted."""

    def __init__(
        self,
        client: Client,
        type_: type[ObjectT],
        observe: Callable[[ObjectT], object],
        forget: Callable[[Ref], object],
        *,
        discovery: Discovery | None = None,
        field_selector: str = "",
        renew_seconds: float = 60,
        on_obstacle: Callable[[], object] | None = None,
        needs_crd: bool = False,
    ) -> None:
        """With `on_obstacle` the kind is an optional feature's, which may have an `obstacle`.

        Deletions that come of deleting its CRD are then an obstacle, and are not passed on. With
        `needs_crd` the CRD's absence is one too. `on_obstacle` is also called after each list.
        """
        self.obstacle = ""
        """Why the objects told of so far must not be acted on."""
        self._on_obstacle, self._needs_crd = on_obstacle, needs_crd
        self._crd_uid = ""
        self._patience: asyncio.TimerHandle | None = None
        self._last_failure = "no answer in time"
        self.kind: Kind = type_.KIND
        self.listed = asyncio.Event()
        """Set once the first list is complete, or the kind is known to be absent."""
        self.is_current = False
        """Whether changes are arriving as they happen."""
        self.lists = 0
        self._client = discovery.client_for(self.kind.group) if discovery else client
        self._type = type_
        self._observe, self._forget = observe, forget
        self._discovery = discovery or Discovery(client)
        self._query = {"fieldSelector": field_selector} if field_selector else {}
        self._query |= selection_of(self.kind)
        self._renew_seconds = renew_seconds
        self._uids: dict[tuple[str, str], str] = {}
        self._version = self._resource_version = ""
        self._backoff = Backoff()

    def __len__(self) -> int:
        return len(self._uids)

    @property
    def _guards_crd(self) -> bool:
        """Whether the removal of the kind's CRD holds up its feature.

        An operator's does not: its jobs really end with the CRD, which concerns no others.
        """
        return self._on_obstacle is not None and not self.kind.is_operated

    async def run(self) -> NoReturn:
        if self.kind.poll_seconds:
            await self._poll()
        self._renew_patience()
        try:
            while True:
                try:
                    await (self._follow() if self._resource_version else self._list())
                    continue
                except RequestFailed as failure:
                    self._recover(failure)
                except _KindRemoved:
                    self._start_afresh()
                await self._backoff.wait()
        finally:
            self._on_obstacle = None

    def note(self, ref: Ref) -> None:
        """Learn of an object from a write's answer, so that a later list can miss it."""
        self._uids.setdefault((ref.namespace, ref.name), ref.uid)

    async def _poll(self) -> NoReturn:
        """List a kind that has no watch, again and again. Its outage does not delay the start."""
        asyncio.get_running_loop().call_later(_ADD_ON_PATIENCE_SECONDS, self.listed.set)
        while True:
            try:
                await self._list()
            except RequestFailed as failure:
                self._recover(failure)
                self.listed.set()
            await asyncio.sleep(self.kind.poll_seconds)

    def _recover(self, failure: RequestFailed) -> None:
        self.is_current = False
        code = failure.code if isinstance(failure, Rejected) else 0
        # After etcd is restored from a backup, our version lies in the server's future.
        if code in (_EXPIRED, 404) or "Too large resource version" in str(failure):
            self._resource_version = ""
        if code == 403 and may_be_denied(self.kind):
            self.listed.set()
        if code != _EXPIRED:
            what = self.kind.resource if code else "the cluster"
            self._last_failure = with_remedy(str(failure))
            # The server answers so for a moment after every new CRD, while it fills its cache.
            if not (code == 429 and "(re)initializing" in self._last_failure):
                warn_sparingly(log, f"cannot watch {what}, trying again: {self._last_failure}")
            if "conversion webhook" in self._last_failure:
                self._lose_patience()

    def _renew_patience(self) -> None:
        if self._patience is not None:
            self._patience.cancel()
        loop = asyncio.get_running_loop()
        self._patience = loop.call_later(_OPTIONAL_PATIENCE_SECONDS, self._lose_patience)

    def _lose_patience(self) -> None:
        if not self.listed.is_set():
            self._report(f"cannot list {self.kind.resource}: {self._last_failure}")

    def _report(self, obstacle: str) -> None:
        if self._on_obstacle is not None:
            self.obstacle = obstacle
            self._on_obstacle()

    def _start_afresh(self) -> None:
        self._uids.clear()
        self._resource_version = self._crd_uid = ""
        self.is_current = False
        self.listed.set()
        self._report(
            f"the CRD {self.kind.resource} is being deleted; remove its objects' finalizers to let "
            "it go, then install it again or turn the feature off"
        )

    async def _vet(self, texts: Iterable[bytes | msgspec.Raw]) -> None:
        """Make sure that no deletion among these objects or changes is the whole kind's."""
        if self._guards_crd and any(map(_SIGN_OF_DELETION.search, texts)):
            await self._check_crd()

    async def _check_crd(self) -> None:
        if self._guards_crd and self.kind.custom:
            uid = await self._discovery.crd_uid(self.kind, self._version)
            if uid is None or (uid and self._crd_uid not in ("", uid)):
                raise _KindRemoved
            self._crd_uid = uid

    async def _list(self) -> None:
        version = await self._discovery.find(self.kind)
        missing = dict(self._uids)
        if version is not None:
            self._version = version
            path = path_of(self.kind, version=version)
            async for page in list_pages(self._client, path, **self._query):
                if page is None:
                    missing = dict(self._uids)
                    continue
                self._renew_patience()
                await self._vet(page.items or ())
                for count, item in enumerate(page.items or ()):
                    if count % _OBJECTS_AT_A_TIME == 0:
                        await asyncio.sleep(0)
                    meta = self._take(item)
                    missing.pop((meta.namespace, meta.name), None)
                listed_at = page.metadata.resource_version
            await self._check_crd()
            self._resource_version = listed_at
            self.lists += 1
        elif missing and self._guards_crd:
            raise _KindRemoved
        else:
            self._crd_uid = ""
        for (namespace, name), uid in missing.items():
            self._drop(namespace, name, uid)
        self.is_current = True
        self.listed.set()
        absence = f"the cluster has no CRD {self.kind.resource}; `moorage crds` prints it"
        self._report(absence if version is None and self._needs_crd else "")
        if version is None:
            await asyncio.sleep(DISCOVERY_SECONDS)

    async def _follow(self) -> None:
        # The server ends each watch on time, so a longer silence is a dead connection.
        seconds = max(1, round(jittered(self._renew_seconds)))
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._resource_version,
            "timeoutSeconds": str(seconds),
        }
        path = f"{path_of(self.kind, version=self._version)}?{urlencode(query)}"
        started_at = asyncio.get_running_loop().time()
        async with aclosing(self._client.lines(path, seconds * 1.1 + 1)) as batches:
            async for lines in batches:
                self.is_current = True
                await self._vet(lines)
                for line in lines:
                    self._apply(parse_envelope(_Change, line))
        if asyncio.get_running_loop().time() - started_at < seconds / 2:
            await self._backoff.wait()
        else:
            self._backoff.reset()

    def _apply(self, change: _Change) -> None:
        if change.type == "ERROR":
            failure = parse_envelope(_Failure, change.object)
            raise Rejected(failure.code, failure.message)
        if change.type in ("ADDED", "MODIFIED"):
            meta = self._take(change.object)
        else:
            meta = parse_envelope(_Stub, change.object).metadata
            if change.type == "DELETED":
                self._drop(meta.namespace, meta.name, meta.uid)
        self._resource_version = meta.resource_version
        self._backoff.reset()

    def _take(self, data: msgspec.Raw) -> _Meta | ObjectMeta:
        try:
            parsed = parse_object(self._type, data, self._version, tells_fault=True)
        except Exception as error:
            parsed, stub = None, parse_envelope(_Stub, data).metadata
            survive(f"read {self.kind.name} {Ref(self.kind, stub.namespace, stub.name)}", error)
        meta = parsed.metadata if parsed else parse_envelope(_Stub, data).metadata
        key = (meta.namespace, meta.name)
        if (known := self._uids.get(key, meta.uid)) != meta.uid:
            self._drop(*key, known)
        if parsed:
            self._uids[key] = meta.uid
            self._observe(parsed)
        return meta

    def _drop(self, namespace: str, name: str, uid: str) -> None:
        if self._uids.get((namespace, name)) == uid:
            del self._uids[namespace, name]
            self._forget(Ref(self.kind, namespace, name, uid))
