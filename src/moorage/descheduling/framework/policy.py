"""Reads `DeschedulerPolicy` and `DeschedulerConfiguration` into one form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from msgspec import field

from moorage.descheduling.framework.args import Labels, Natural, not_yet, seconds_in, selector_of
from moorage.kube.decode import from_dict
from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import Json, Strict
from moorage.kube.selectors import Selector

API_VERSION = "descheduler/v1alpha2"
DEFAULT_EVICTOR = "DefaultEvictor"
MIGRATION_CONTROLLER = "MigrationController"

KINDS = ("DeschedulerPolicy", "DeschedulerConfiguration")
_DEFAULT_INTERVAL_SECONDS = 120
_LONE_PROFILE = "koord-descheduler"
_PROCESS_SETTINGS = (
    "leaderElection",
    "clientConnection",
    "healthzBindAddress",
    "metricsBindAddress",
    "enableProfiling",
    "enableContentionProfiling",
)


class Mention(NamedTuple):
    """A plugin's name, and the field that gives it."""

    name: str
    field: str


class PluginArgs(NamedTuple):
    """A plugin's arguments, and the field that gives them."""

    args: Json
    field: str


@dataclass(frozen=True, slots=True)
class ProfileSpec:
    """One profile of the configuration: the plugins at each extension point."""

    name: str
    field: str
    node_selector: Selector
    deschedule: list[Mention]
    balance: list[Mention]
    filter: list[Mention]
    pre_eviction_filter: list[Mention]
    evict: Mention
    args: dict[str, PluginArgs]


class EvictionLimits(NamedTuple):
    """Evictions in one pass. `None` is unlimited."""

    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None


@dataclass(frozen=True, slots=True)
class DeschedulerPolicy:
    """The descheduler's configuration, whichever of the two kinds gave it."""

    profiles: tuple[ProfileSpec, ...] = ()
    node_selector: Selector = Selector()  # noqa: RUF009
    limits: EvictionLimits = EvictionLimits()  # noqa: RUF009
    interval_seconds: float = _DEFAULT_INTERVAL_SECONDS
    is_dry_run: bool = False
    grace_seconds: int | None = None
    reports_refusals: bool = False


def read_policy(body: Json) -> DeschedulerPolicy:
    """Raises `BadValue`. Plugins check their own arguments when they are built."""
    if body.get("apiVersion") != API_VERSION:
        raise BadValue(
            f"{shown(body.get('apiVersion'))} is not read; use {API_VERSION}", "apiVersion"
        )
    fields = {key: body[key] for key in body if key not in ("apiVersion", "kind", "metadata")}
    if body["kind"] == "DeschedulerPolicy":
        policy = _from_sigs(from_dict(_SigsPolicy, fields))
    else:
        ours = {key: fields[key] for key in fields if key not in _PROCESS_SETTINGS}
        policy = _from_koordinator(from_dict(_KoordinatorPolicy, ours))
    for profile in policy.profiles:
        if not profile.name:
            raise BadValue("the profile has no name; give it one", f"{profile.field}.name")
    _check_distinct([Mention(each.name, f"{each.field}.name") for each in policy.profiles])
    return policy


class _PluginConfig(Strict, frozen=True):
    name: str
    args: dict[str, Any] | None = None


class _Limited(Strict, frozen=True):
    max_no_of_pods_to_evict_per_node: Natural | None = None
    max_no_of_pods_to_evict_per_namespace: Natural | None = None
    max_no_of_pods_to_evict_total: Natural | None = None

    @property
    def limits(self) -> EvictionLimits:
        return EvictionLimits(
            self.max_no_of_pods_to_evict_per_node,
            self.max_no_of_pods_to_evict_per_namespace,
            self.max_no_of_pods_to_evict_total,
        )


class _Names(Strict, frozen=True):
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()


class _SigsPlugins(Strict, frozen=True):
    presort: _Names = _Names()
    sort: _Names = _Names()
    deschedule: _Names = _Names()
    balance: _Names = _Names()
    filter: _Names = _Names()
    pre_eviction_filter: _Names = field(default=_Names(), name="preevictionfilter")


class _SigsProfile(Strict, frozen=True):
    name: str = ""
    plugins: _SigsPlugins = _SigsPlugins()
    plugin_config: tuple[_PluginConfig, ...] = ()


class _Provider(Strict, frozen=True):
    source: Literal["KubernetesMetrics", "Prometheus"]
    prometheus: dict[str, Any] | None = None


class _Collector(Strict, frozen=True):
    enabled: bool = False


class _SigsPolicy(_Limited, frozen=True):
    profiles: tuple[_SigsProfile, ...] = ()
    node_selector: str = ""
    grace_period_seconds: Natural | None = None
    eviction_failure_event_notification: bool = False
    metrics_providers: tuple[_Provider, ...] = ()
    metrics_collector: _Collector = _Collector()


def _from_sigs(given: _SigsPolicy) -> DeschedulerPolicy:
    for index, provider in enumerate(given.metrics_providers):
        if provider.source == "Prometheus":
            raise not_yet("Prometheus", f"metricsProviders[{index}].source")
    return DeschedulerPolicy(
        tuple(_sigs_profile(each, f"profiles[{at}]") for at, each in enumerate(given.profiles)),
        selector_of(given.node_selector, "nodeSelector"),
        given.limits,
        grace_seconds=given.grace_period_seconds,
        reports_refusals=given.eviction_failure_event_notification,
    )


def _sigs_profile(given: _SigsProfile, path: str) -> ProfileSpec:
    plugins, at = given.plugins, f"{path}.plugins"
    return ProfileSpec(
        given.name,
        path,
        Selector(),
        _enabled(plugins.deschedule.enabled, f"{at}.deschedule"),
        _enabled(plugins.balance.enabled, f"{at}.balance"),
        _enabled(plugins.filter.enabled, f"{at}.filter", DEFAULT_EVICTOR),
        _enabled(plugins.pre_eviction_filter.enabled, f"{at}.preevictionfilter", DEFAULT_EVICTOR),
        Mention(DEFAULT_EVICTOR, at),
        _args_by_plugin(given.plugin_config, path),
    )


class _Name(Strict, frozen=True):
    name: str


class _Entries(Strict, frozen=True):
    enabled: tuple[_Name, ...] = ()
    disabled: tuple[_Name, ...] = ()

    def mentions(self, path: str, default: str = "") -> list[Mention]:
        is_dropped = any(each.name in ("*", default) for each in self.disabled)
        return _enabled([each.name for each in self.enabled], path, "" if is_dropped else default)


class _KoordinatorPlugins(Strict, frozen=True):
    deschedule: _Entries = _Entries()
    balance: _Entries = _Entries()
    evict: _Entries = _Entries()
    filter: _Entries = _Entries()


class _KoordinatorProfile(Strict, frozen=True):
    name: str = ""
    node_selector: Labels | None = None
    plugins: _KoordinatorPlugins = _KoordinatorPlugins()
    plugin_config: tuple[_PluginConfig, ...] = ()


class _KoordinatorPolicy(_Limited, frozen=True):
    profiles: tuple[_KoordinatorProfile, ...] = ()
    node_selector: Labels | None = None
    descheduling_interval: str = ""
    dry_run: bool = False


def _from_koordinator(given: _KoordinatorPolicy) -> DeschedulerPolicy:
    unnamed = _LONE_PROFILE if len(given.profiles) == 1 else ""
    interval = seconds_in(given.descheduling_interval, "deschedulingInterval")
    if 0 < interval < 1:
        raise BadValue("passes cannot be this close; give 1s or more", "deschedulingInterval")
    return DeschedulerPolicy(
        tuple(
            _koordinator_profile(each, f"profiles[{index}]", unnamed)
            for index, each in enumerate(given.profiles)
        ),
        selector_of(given.node_selector, "nodeSelector"),
        given.limits,
        interval or _DEFAULT_INTERVAL_SECONDS,
        given.dry_run,
    )


def _koordinator_profile(given: _KoordinatorProfile, path: str, unnamed: str) -> ProfileSpec:
    plugins, at = given.plugins, f"{path}.plugins"
    evict = plugins.evict.mentions(f"{at}.evict", MIGRATION_CONTROLLER)
    if len(evict) != 1:
        raise BadValue(
            f"{len(evict)} evict plugins are on; have exactly one "
            f"({MIGRATION_CONTROLLER} is on unless it is disabled)",
            f"{at}.evict",
        )
    filters = plugins.filter.mentions(f"{at}.filter", MIGRATION_CONTROLLER)
    return ProfileSpec(
        given.name or unnamed,
        path,
        selector_of(given.node_selector, f"{path}.nodeSelector"),
        plugins.deschedule.mentions(f"{at}.deschedule"),
        plugins.balance.mentions(f"{at}.balance"),
        filters,
        filters,
        evict[0],
        _args_by_plugin(given.plugin_config, path),
    )


def _enabled(names: Sequence[str], path: str, default: str = "") -> list[Mention]:
    listed = [Mention(name, f"{path}.enabled[{index}]") for index, name in enumerate(names)]
    _check_distinct(listed)
    if not default:
        return listed
    return [Mention(default, path), *(each for each in listed if each.name != default)]


def _args_by_plugin(configs: Sequence[_PluginConfig], path: str) -> dict[str, PluginArgs]:
    entries = {f"{path}.pluginConfig[{index}]": each for index, each in enumerate(configs)}
    _check_distinct([Mention(each.name, f"{at}.name") for at, each in entries.items()])
    return {each.name: PluginArgs(each.args or {}, at) for at, each in entries.items()}


def _check_distinct(mentions: Iterable[Mention]) -> None:
    seen: set[str] = set()
    for name, path in mentions:
        if name in seen:
            raise BadValue(f"{shown(name)} is listed twice; keep one", path)
        seen.add(name)
