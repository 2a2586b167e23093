"""The admission check that asks for nodes through a ProvisioningRequest."""

import hashlib
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from moorage.cluster import Cluster
from moorage.cluster.clock import backoff_seconds
from moorage.cluster.tasks import Task, Until
from moorage.cluster.templates import steered
from moorage.kube import provisioning
from moorage.kube.conditions import find_condition, find_true, is_true
from moorage.kube.encode import to_json
from moorage.kube.kueue import MANAGED, RequestConfigSpec, is_v1beta1
from moorage.kube.meta import ApiObject, Json, Kind
from moorage.kube.provisioning import PodTemplate, ProvisioningRequest
from moorage.kube.workload import CheckState, PodSetUpdate, Workload
from moorage.kube.writes import Create, Outcome, Result
from moorage.queueing.quota.queues import Queues
from moorage.queueing.workloads.demand import Demand, is_managed, parameters_for
from moorage.queueing.workloads.manifests import additions, owner_reference
from moorage.queueing.workloads.state import QuotaPhase, WorkloadState

_LONGEST_NAME = 253
_RETRY_SECONDS = 10
_MOST_IN_A_ROW = 3

_Name = tuple[Kind, str]


class ProvisioningChecks:
    """Makes the ProvisioningRequests of Workloads with quota, and answers their checks."""

    def __init__(self, cluster: Cluster, queues: Queues, review: Callable[[str], None]) -> None:
        """`review` has the Workload with that UID reconciled in the next step."""
        self._cluster = cluster
        self._queues = queues
        self._review = review
        self._owned: dict[str, dict[_Name, ApiObject]] = {}
        """Requests and templates, by their Workload's UID."""
        self._doomed: set[str] = set()
        """Those of an earlier admission. A later one has the same names."""
        self._creating: set[tuple[str, _Name]] = set()
        self._lately_made: dict[tuple[str, _Name], int] = {}
        self._refusals: dict[str, str] = {}
        cluster.store[ProvisioningRequest].listen(self._on_object)
        cluster.store[PodTemplate].listen(self._on_object)

    def _on_object(self, old: ApiObject | None, new: ApiObject | None) -> None:
        found = new or old
        assert found is not None
        owner, name = found.metadata.controller, (found.KIND, found.metadata.name)
        if owner is None or owner.kind != Workload.KIND.name:
            return
        owned = self._owned.setdefault(owner.uid, {})
        if new is None:
            owned.pop(name, None)
            self._doomed.discard(found.metadata.uid)
        else:
            owned[name] = new
        if not owned:
            del self._owned[owner.uid]
        self._review(owner.uid)

    def reconcile(self, state: WorkloadState) -> None:
        """Set `state.answers`, make the objects that are missing and delete those left over."""
        workload, quota = state.workload, state.quota
        uid = workload.metadata.uid
        state.answers = {}
        if not (workload.status.admission_checks or uid in self._owned or uid in self._refusals):
            return
        wanted = set[_Name]()
        if quota and quota.phase is QuotaPhase.RECORDED and not workload.has("Evicted"):
            for check in workload.status.admission_checks:
                if config := self._queues.request_config(check.name):
                    state.answers[check.name] = self._answer(state, check, config, wanted)
        else:
            self._refusals.pop(uid, None)
        for name, found in self._owned.get(uid, {}).items():
            if name not in wanted and found.metadata.uid not in self._doomed:
                self._doomed.add(found.metadata.uid)
                self._cluster.delete_until_gone(found.ref)

    def _answer(
        self, state: WorkloadState, check: CheckState, config: RequestConfigSpec, wanted: set[_Name]
    ) -> CheckState:
        workload = state.workload
        groups = self._merged(state, config)
        if not groups:
            return replace(check, state="Ready", message="the provisioning request is not needed")
        name = _short(f"{workload.metadata.name}-{check.name}-{_attempt(workload, check)}")
        templates = {_short(f"ppt-{name}-{group[0].name}"): group for group in groups}
        wanted.update(
            [(ProvisioningRequest.KIND, name), *((PodTemplate.KIND, n) for n in templates)]
        )
        request = self._find(workload, (ProvisioningRequest.KIND, name))
        if check.state == "Retry" and check.requeue_after_seconds is None and is_v1beta1(workload):
            return replace(check, requeue_after_seconds=_pause(config, _attempt(workload, check)))
        if check.state in ("Retry", "Rejected"):
            return check
        if state.quota and state.quota.misfit:
            return _after_failure(check, config, _attempt(workload, check), state.quota.misfit)
        if isinstance(request, ProvisioningRequest):
            return _verdict(
                workload, check, config, request, [each for group in groups for each in group]
            )
        if check.state == "Pending":
            self._ask(state, config, name, templates)
        return replace(check, message=self._refusals.get(workload.metadata.uid, check.message))

    def _find(self, workload: Workload, name: _Name) -> ApiObject | None:
        found = self._owned.get(workload.metadata.uid, {}).get(name)
        return None if found is None or found.metadata.uid in self._doomed else found

    def _merged(self, state: WorkloadState, config: RequestConfigSpec) -> list[list[Demand]]:
        """List the pod sets that need nodes, with those that can share a template together."""
        assert state.quota is not None
        groups: list[tuple[object, list[Demand]]] = []
        for demand, pod_set in zip(state.demands, state.workload.spec.pod_sets, strict=True):
            assigned = state.quota.pod_sets.get(demand.name)
            if assigned is None or not assigned.count or not is_managed(demand, config):
                continue
            shape = demand.shape
            equivalence_key = {
                "": demand.name,
                "IdenticalPodTemplates": pod_set.template,
                "IdenticalWorkloadSchedulingRequirements": (
                    shape.requests,
                    shape.rules,
                    demand.pod.spec.affinity,
                ),
            }[config.pod_set_merge_policy]
            key = (equivalence_key, assigned.flavors)
            if alike := next((group for each, group in groups if each == key), None):
                alike.append(demand)
            else:
                groups.append((key, [demand]))
        return [group for _, group in groups]

    def _ask(
        self,
        state: WorkloadState,
        config: RequestConfigSpec,
        name: str,
        templates: dict[str, list[Demand]],
    ) -> None:
        """Create the PodTemplates and, once they exist, the request, which fails without them."""
        workload = state.workload
        missing = [each for each in templates if not self._find(workload, (PodTemplate.KIND, each))]
        for each in missing:
            template = self._template(state, templates[each][0])
            self._create(workload, PodTemplate.KIND, each, {"template": template})
        if missing:
            return
        pod_sets = [
            {"podTemplateRef": {"name": each}, "count": sum(map(state.needed, group)) or 1}
            for each, group in templates.items()
        ]
        spec: Json = {"provisioningClassName": config.provisioning_class_name, "podSets": pod_sets}
        if parameters := parameters_for(workload, config):
            spec["parameters"] = parameters
        self._create(workload, ProvisioningRequest.KIND, name, {"spec": spec})

    def _template(self, state: WorkloadState, demand: Demand) -> Json:
        whole = state.workload.spec.pod_sets[state.demands.index(demand)].template
        added = additions(self._cluster, state, demand.name)
        flavored = steered(demand.pod.spec, added.node_selector, added.tolerations)
        changed = {
            "nodeSelector": flavored.node_selector,
            "tolerations": to_json(flavored.tolerations),
        }
        spec = whole.get("spec", {}) | {key: value for key, value in changed.items() if value}
        return whole | {"spec": spec}

    def _create(self, workload: Workload, kind: Kind, name: str, fields: Json) -> None:
        meta = workload.metadata
        if (kind, name) in self._owned.get(meta.uid, {}) or (
            meta.uid,
            (kind, name),
        ) in self._creating:
            return
        metadata = {
            "name": name,
            "namespace": meta.namespace,
            "labels": {MANAGED: "true"},
            "ownerReferences": [owner_reference(workload.ref, workload.api_version)],
        }
        body = {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata, **fields}
        task = self._send(meta.uid, (kind, name), body)
        self._cluster.tasks.start(task, doing="ask for nodes for", about=workload.ref)

    def _send(self, uid: str, name: _Name, body: Json) -> Task[None]:
        """Create one object. After a failure, say why and pause before the next try."""
        self._creating.add((uid, name))
        outcome: Outcome = yield Create(name[0], body)
        if outcome.result is Result.DONE:
            self._refusals.pop(uid, None)
            # Each is collected at once if the Workload is gone, which the watch may be slow to say.
            if self._count_creation((uid, name)) >= _MOST_IN_A_ROW:
                yield Until(self._cluster.clock.now + _RETRY_SECONDS)
        else:
            self._refusals[uid] = f"cannot create {name[0].name} {name[1]}: {outcome.message}"
            self._review(uid)
            yield Until(self._cluster.clock.now + _RETRY_SECONDS)
        self._creating.remove((uid, name))
        self._review(uid)

    def _count_creation(self, key: tuple[str, _Name]) -> int:
        """Return how often that object has been made lately, with this time."""
        count = self._lately_made[key] = self._lately_made.get(key, 0) + 1
        if count == 1:
            self._cluster.clock.after(_RETRY_SECONDS, partial(self._lately_made.pop, key))
        return count


def _verdict(
    workload: Workload,
    check: CheckState,
    config: RequestConfigSpec,
    request: ProvisioningRequest,
    managed: list[Demand],
) -> CheckState:
    conditions = request.status.conditions
    if is_true(conditions, provisioning.CAPACITY_REVOKED):
        return replace(check, state="Rejected", message="the capacity was revoked")
    endings = [
        provisioning.FAILED,
        *(() if workload.has("Admitted") else [provisioning.BOOKING_EXPIRED]),
    ]
    for type_ in endings:
        if ending := find_true(conditions, type_):
            why = ending.message or ending.reason
            return _after_failure(check, config, _attempt(workload, check), why)
    provisioned = find_condition(conditions, provisioning.PROVISIONED)
    if provisioned is None or check.state == "Ready":
        return check
    if provisioned.status != "True":
        return replace(check, message=provisioned.message)
    details = request.status.provisioning_class_details
    selector = {
        each.key: details[each.value_from_provisioning_class_detail]
        for each in config.pod_set_updates.node_selector
        if each.value_from_provisioning_class_detail in details
    }
    annotations = {
        provisioning.CONSUMES: request.metadata.name,
        provisioning.CLASS_NAME: request.spec.provisioning_class_name,
    }
    updates = tuple(PodSetUpdate(each.name, {}, annotations, selector) for each in managed)
    return replace(check, state="Ready", message=provisioned.message, pod_set_updates=updates)


def _attempt(workload: Workload, check: CheckState) -> int:
    # The CRDs of Kueue 0.14 and older, which have only v1beta1, prune a check's count and pause.
    requeues = workload.status.requeue_state.count if is_v1beta1(workload) else 0
    return max(check.retry_count, requeues) + 1


def _pause(config: RequestConfigSpec, attempt: int) -> int:
    retries = config.retry_strategy
    return int(backoff_seconds(attempt, retries.backoff_base_seconds, retries.backoff_max_seconds))


def _after_failure(
    check: CheckState, config: RequestConfigSpec, attempt: int, why: str
) -> CheckState:
    if attempt > config.retry_strategy.backoff_limit_count:
        return replace(check, state="Rejected", message=why)
    message = f"Retrying after failure: {why}"
    return replace(
        check, state="Retry", message=message, requeue_after_seconds=_pause(config, attempt)
    )


def _short(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    digest = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest()
    return f"{name[: _LONGEST_NAME - 6].rstrip('.')}-{digest[:5]}"
