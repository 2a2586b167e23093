"""Recognises what a half-removed Kueue leaves behind, and says how to remove the rest."""

import logging
import re
from collections.abc import Iterator

from moorage.kube import kinds, kueue
from moorage.kube.controllers import Service
from moorage.kube.meta import Json, Kind
from moorage.kube.workload import Workload
from moorage.live.client import Client, RequestFailed
from moorage.live.parsing import parse_answer
from moorage.live.resources import CRD, Discovery, path_of

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 5
_CONFIGURATIONS = [
    Kind("admissionregistration.k8s.io", name, f"{name.lower()}s", namespaced=False)
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
]
_WITHOUT_CONVERSION = """-p '{"spec":{"conversion":{"strategy":"None","webhook":null}}}'"""
CONVERSION_REMEDY = (
    "start Kueue again until every object is rewritten in its CRD's storage version, and then run "
    f"kubectl patch crd NAME --type=merge {_WITHOUT_CONVERSION} for each of its CRDs"
)
_REMEDIES = {
    re.compile(rf"conversion webhook for {re.escape(kueue.GROUP)}"): CONVERSION_REMEDY,
    re.compile(r"failed calling webhook .*kueue"): (
        "delete its MutatingWebhookConfiguration and ValidatingWebhookConfiguration"
    ),
}


def with_remedy(failure: str) -> str:
    """Return the server's words for a failure, and the remedy if they point to Kueue's webhooks."""
    remedy = remedy_for(failure)
    return f"{failure}. Kueue seems half removed: {remedy}" if remedy else failure


def remedy_for(failure: str) -> str:
    return next((remedy for pattern, remedy in _REMEDIES.items() if pattern.search(failure)), "")


async def warn_of_leftovers(client: Client, discovery: Discovery, *, is_queueing: bool) -> None:
    """Warn of each of Kueue's webhooks whose Service is gone.

    Without the right to look, a dry run of a Workload's creation shows whether one is in the way.
    """
    try:
        has_looked = all([await _check_webhooks(client, kind) for kind in _CONFIGURATIONS])
        if is_queueing:
            if not has_looked:
                await _try_a_workload(client, discovery)
            await _check_conversions(client)
    except RequestFailed as failure:
        log.warning("cannot check whether Kueue left webhooks behind: %s", failure)


async def running_webhooks(client: Client) -> list[str]:
    """Name those of Kueue's webhook configurations whose Service is there."""
    return [
        f"{kind.name} {name}"
        for kind in _CONFIGURATIONS
        for name, service in _kueues_services(await _get(client, path_of(kind)))
        if not await _is_gone(client, service)
    ]


async def _check_webhooks(client: Client, kind: Kind) -> bool:
    """Return whether the configurations of this kind could be listed."""
    listed = await _get(client, path_of(kind))
    for name, service in _kueues_services(listed):
        if await _is_gone(client, service):
            log.warning(
                "Kueue is half removed: the %s %s calls the Service %s, which is gone, so "
                "pods and Jobs may be refused; run kubectl delete %s %s",
                *(kind.name, name, service, kind.name.lower(), name),
            )
    return listed is not None


def _kueues_services(listed: Json | None) -> Iterator[tuple[str, str]]:
    """Yield the name of each of Kueue's webhook configurations, with each Service that it calls."""
    for each in (listed or {}).get("items") or ():
        name = each["metadata"]["name"]
        configs = (hook["clientConfig"] for hook in each.get("webhooks") or ())
        services = {_service_of(config) for config in configs} - {""}
        yield from ((name, service) for service in sorted(services) if "kueue" in name + service)


async def _check_conversions(client: Client) -> None:
    names = (each.KIND.resource for each in kinds.TYPES if each.KIND.group == kueue.GROUP)
    for name in names:
        spec = (await _get(client, path_of(CRD, name=name)) or {}).get("spec", {})
        service = _service_of(spec.get("conversion", {}).get("webhook", {}).get("clientConfig", {}))
        if service and await _is_gone(client, service):
            log.warning(
                "Kueue is half removed: the CRD %s converts through the Service %s, which is gone, "
                "so an object in an older version cannot be read; %s",
                *(name, service, CONVERSION_REMEDY),
            )


async def _try_a_workload(client: Client, discovery: Discovery) -> None:
    if version := await discovery.version_of(Workload.KIND):
        path = path_of(Workload.KIND, "default", version=version)
        template = {"spec": {"containers": [{"name": "main"}]}}
        body = {
            "apiVersion": Workload.KIND.api_version(version),
            "kind": Workload.KIND.name,
            "metadata": {"generateName": "dry-run-"},
            "spec": {"podSets": [{"name": "main", "count": 1, "template": template}]},
        }
        answer = await client.send("POST", f"{path}?dryRun=All", body, seconds=_PATIENCE_SECONDS)
        if (explained := with_remedy(answer.message)) != answer.message:
            log.warning("no Workload can be created: %s", explained)


def _service_of(client_config: Json) -> str:
    service = client_config.get("service")
    return f"{service['namespace']}/{service['name']}" if service else ""


async def _is_gone(client: Client, service: str) -> bool:
    namespace, _, name = service.partition("/")
    path = path_of(Service.KIND, namespace, name)
    return (await client.send("GET", path, seconds=_PATIENCE_SECONDS)).code == 404


async def _get(client: Client, path: str) -> Json | None:
    """Return the object, or `None` if there is none or we may not read it."""
    answer = await client.send("GET", path, seconds=_PATIENCE_SECONDS)
    return None if answer.code in (403, 404) else parse_answer(Json, answer)
