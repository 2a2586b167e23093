"""The ProvisioningConfiguration document. Its fields are Cluster Autoscaler's flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from msgspec import Meta

from moorage.kube.decode import from_dict
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, in_field, shown
from moorage.kube.meta import Json, Strict
from moorage.kube.quantity import Amounts
from moorage.kube.times import parse_duration

GROUP = "moorage.dev"
KIND = "ProvisioningConfiguration"

EXPANDERS = ("least-waste", "most-pods", "least-nodes", "priority")

Fraction = Annotated[float, Meta(ge=0, le=1)]
"""Every setting that is a plain `float` is read as a duration."""

_MINUTE = 60.0
_WEEK = 7 * 24 * 60 * _MINUTE


@dataclass(frozen=True, slots=True)
class ProvisioningSettings:
    """What the ProvisioningConfiguration says, with times in seconds."""

    cluster_name: str = ""
    cluster_namespace: str = ""
    expanders: tuple[str, ...] = ("least-waste",)
    priority_expander_namespace: str = "kube-system"
    max_nodes_per_scale_up: int = 1000
    max_nodes_total: int = 0
    max_resources_total: Mapping[str, int] = field(default_factory=dict)
    enforce_node_group_min_size: bool = False
    expendable_pods_priority_cutoff: int = -10
    guard_for_cluster_autoscaler: bool = False
    scale_down_enabled: bool = True
    scale_down_utilization_threshold: Fraction = 0
    new_pod_scale_up_delay: float = 0
    max_node_provision_time: float = 15 * _MINUTE
    initial_node_group_backoff_duration: float = 5 * _MINUTE
    max_node_group_backoff_duration: float = 30 * _MINUTE
    node_group_backoff_reset_timeout: float = 180 * _MINUTE
    scale_down_unneeded_time: float = 10 * _MINUTE
    scale_down_delay_after_add: float = 10 * _MINUTE
    node_delete_delay_after_taint: float = 5
    request_initial_backoff_time: float = _MINUTE
    request_max_backoff_time: float = 10 * _MINUTE
    request_booking_time: float = 10 * _MINUTE
    request_template_wait_time: float = 2 * _MINUTE
    request_expiration_time: float = _WEEK
    request_retention_time: float = _WEEK


class _Written(Strict, frozen=True):
    """`ProvisioningSettings` as they are written, with times as Go durations."""

    api_version: Literal["moorage.dev/v1alpha1"]
    kind: str
    metadata: Json | None = None
    cluster_name: str | None = None
    cluster_namespace: str | None = None
    expanders: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    priority_expander_namespace: str | None = None
    max_nodes_per_scale_up: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    max_nodes_total: Annotated[int, Meta(ge=0)] | None = None
    max_resources_total: Amounts | None = None
    enforce_node_group_min_size: bool | None = None
    expendable_pods_priority_cutoff: int | None = None
    guard_for_cluster_autoscaler: bool | None = None
    scale_down_enabled: bool | None = None
    scale_down_utilization_threshold: Fraction | None = None
    new_pod_scale_up_delay: str | None = None
    max_node_provision_time: str | None = None
    initial_node_group_backoff_duration: str | None = None
    max_node_group_backoff_duration: str | None = None
    node_group_backoff_reset_timeout: str | None = None
    scale_down_unneeded_time: str | None = None
    scale_down_delay_after_add: str | None = None
    node_delete_delay_after_taint: str | None = None
    request_initial_backoff_time: str | None = None
    request_max_backoff_time: str | None = None
    request_booking_time: str | None = None
    request_template_wait_time: str | None = None
    request_expiration_time: str | None = None
    request_retention_time: str | None = None


# With no pause at all, each of these would have the engine spin.
_AT_LEAST_A_SECOND = (
    "max_node_provision_time",
    "initial_node_group_backoff_duration",
    "max_node_group_backoff_duration",
    "request_initial_backoff_time",
    "request_max_backoff_time",
)


def read_settings(document: Document | None) -> ProvisioningSettings:
    """Read the document, or give the defaults. Raises `InputError`."""
    if document is None:
        return ProvisioningSettings()
    try:
        return _parsed(from_dict(_Written, document.body))
    except BadValue as fault:
        raise document.error(fault) from None


def _parsed(written: _Written) -> ProvisioningSettings:
    for name in written.expanders or ():
        if name not in EXPANDERS:
            problem = f"{shown(name)} is not supported; use any of {', '.join(EXPANDERS)}"
            raise BadValue(problem, "expanders")
    given = {}
    spelled = dict(zip(written.__struct_fields__, written.__struct_encode_fields__, strict=True))
    for name, definition in ProvisioningSettings.__dataclass_fields__.items():
        if (value := getattr(written, name)) is not None:
            with in_field(spelled[name]):
                given[name] = _seconds(name, value) if definition.type is float else value
    return ProvisioningSettings(**given)  # type: ignore[arg-type]


def _seconds(name: str, text: str) -> float:
    seconds = parse_duration(text)
    if seconds < 1 and name in _AT_LEAST_A_SECOND:
        raise BadValue(f"{shown(text)} is too short; use 1s or more")
    return seconds
