"""A change laid on top of a simulation's input."""

import re
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

from moorage.engine import is_configuration
from moorage.job_kinds.document import is_description
from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, InputError, shown
from moorage.kube.gpu import WHOLE_GPU
from moorage.kube.karpenter import NodePool
from moorage.kube.kueue import ClusterQueue
from moorage.kube.meta import Json
from moorage.kube.quantity import parse_amount
from moorage.simulation.annotations import ARRIVES_AFTER, DELETED_AFTER
from moorage.simulation.input.implied import with_implied
from moorage.simulation.merging import dig, merged

_MOVE = re.compile(r"([^:]+):([^:]+):(\d{1,9})(?::([^:]+))?", re.ASCII)
_WITH_SETTINGS = (ClusterQueue.KIND.name, NodePool.KIND.name)


def with_change(base: list[Document], change: list[Document]) -> list[Document]:
    """Return the input with a change on top. Its objects update, and its configuration replaces."""
    kinds = {each.body["kind"] for each in change if _is_sole(each)}
    # Settled first, or the Nodes that a change adds would stand in for those of a batch log.
    kept = [it for it in with_implied(base) if not (it.body["kind"] in kinds and _is_sole(it))]
    return [*kept, *_with_removals_filled_in(kept, change)]


def dropped_settings(base: list[Document], change: list[Document]) -> Iterator[str]:
    """Warn of the settings that a change takes off a queue or pool by not repeating them.

    They are often made with `kubectl annotate`, and so are in no file.
    """
    known = {_key_of(it.body): it.body for it in base if it.body["kind"] in _WITH_SETTINGS}
    for each in change:
        if "spec" in each.body and (old := known.get(key := _key_of(each.body))):
            for name in sorted(_settings_of(old) - _settings_of(each.body)):
                yield (
                    f"{each.source}: {key[0]} {key[-1]} loses its annotation {name} in this run; "
                    "to keep it, repeat it there"
                )


def _settings_of(body: Json) -> set[str]:
    given = dig(body, "metadata", "annotations")
    names = map(str, given) if isinstance(given, dict) else ()
    return {each for each in names if each.startswith("moorage.dev/") and each != ARRIVES_AFTER}


def _with_removals_filled_in(base: list[Document], change: list[Document]) -> Iterator[Document]:
    """Let a change that only says when an object goes leave the object as it is until then."""
    known = {_key_of(each.body): each.body for each in base}
    for each in change:
        after = dig(each.body, "metadata", "annotations", DELETED_AFTER)
        if after is None or each.body.keys() - {"apiVersion", "kind", "metadata"}:
            yield each
        elif (whole := known.get(_key_of(each.body))) is None:
            raise each.error(
                BadValue("the input has none of that name to delete; correct the name")
            )
        else:
            yield Document(merged(whole, {"metadata": each.body["metadata"]}), each.source)


def _key_of(body: Json) -> tuple[str, ...]:
    namespace, name = (dig(body, "metadata", field) for field in ("namespace", "name"))
    return str(body["kind"]), str(namespace or "default"), str(name)


def _is_sole(document: Document) -> bool:
    return is_configuration(document.body) and not is_description(document.body)


class QuotaMove(NamedTuple):
    """GPUs of nominal quota that go from one ClusterQueue to another."""

    giver: str
    taker: str
    gpus: int
    flavor: str | None

    @classmethod
    def parsed(cls, text: str) -> "QuotaMove":
        found = _MOVE.fullmatch(text)
        if found is None or found[1] == found[2]:
            raise InputError(
                f"--move-gpus: {shown(text)} is not FROM:TO:COUNT; "
                "name two ClusterQueues, as in research:prod:400"
            )
        return cls(found[1], found[2], int(found[3]), found[4])

    def __str__(self) -> str:
        return f"{self.gpus} {self.flavor or 'GPUs'} {self.giver} to {self.taker}"

    def change(self, base: list[Document]) -> list[Document]:
        """Return the two ClusterQueues, with the quota moved within the flavors that both have."""
        giver, taker = (_copy_of_queue(base, name) for name in (self.giver, self.taker))
        taken, left = _gpu_quotas(taker), self.gpus
        for flavor, given in _gpu_quotas(giver).items():
            if flavor in taken and self.flavor in (None, flavor):
                moved = min(left, _nominal(given))
                given["nominalQuota"] = _nominal(given) - moved
                taken[flavor]["nominalQuota"] = _nominal(taken[flavor]) + moved
                if given.get("lendingLimit") is not None:
                    limit = parse_amount(WHOLE_GPU, given["lendingLimit"])
                    given["lendingLimit"] = min(limit, given["nominalQuota"])
                left -= moved
        if left:
            where = f"the flavor {self.flavor}, if" if self.flavor else "the flavors in which"
            raise InputError(
                f"--move-gpus: {self.giver} has {self.gpus - left} of {WHOLE_GPU} in {where} "
                f"{self.taker} has some too; move fewer, or give both ClusterQueues in --with"
            )
        return [Document(each, "--move-gpus") for each in (giver, taker)]


def _copy_of_queue(base: list[Document], name: str) -> Json:
    queues = {
        str(dig(each.body, "metadata", "name")): each
        for each in base
        if each.body["kind"] == ClusterQueue.KIND.name
    }
    if (found := queues.get(name)) is None:
        known = ", ".join(sorted(queues)[:10]) or "none"
        raise InputError(f"--move-gpus: there is no ClusterQueue {shown(name)}; there are: {known}")
    try:
        from_dict(ClusterQueue, found.body).check()
    except BadValue as fault:
        raise found.error(fault) from None
    return deepcopy(found.body)


def _gpu_quotas(queue: Json) -> dict[str, Json]:
    return {
        flavor["name"]: quota
        for group in dig(queue, "spec", "resourceGroups") or ()
        for flavor in group.get("flavors", ())
        for quota in flavor.get("resources", ())
        if quota["name"] == WHOLE_GPU
    }


def _nominal(quota: Json) -> int:
    return parse_amount(WHOLE_GPU, quota.get("nominalQuota", 0))
