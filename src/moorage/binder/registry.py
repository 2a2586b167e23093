"""Finds the plugins that a configuration names: built in, or installed beside moorage."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from moorage.binder.config import PDB_CHECKER, BinderConfig
from moorage.binder.contracts import Handle
from moorage.kube.errors import BadValue, shown
from moorage.kube.meta import Json
from moorage.placement.config import ProfileConfig
from moorage.placement.profile import DEFAULT_PLUGINS

ENTRY_POINT_GROUP = "moorage.plugins"

Factory = Callable[[Json, Handle], Any]

METHOD_AT = {
    "filter": "filter",
    "score": "score",
    "checkTopology": "check_topology",
    "checkConflicts": "check_conflicts",
    "reserve": "reserve",
    "permit": "permit",
    "preBind": "pre_bind",
    "bind": "bind",
    "postBind": "post_bind",
}

# Other schedulers' names for what moorage always does, so that their configurations load.
_ALWAYS_ON = (
    "Coscheduling",
    "DeviceShare",
    "NodeResourcesCheck",
    "Reservation",
)
_BUILT_IN = (*DEFAULT_PLUGINS, *_ALWAYS_ON, PDB_CHECKER)


def third_party_plugins(
    profile: ProfileConfig,
    binder: BinderConfig,
    handle_for: Callable[[str], Handle],
    extra: Mapping[str, Factory],
) -> dict[str, Any]:
    """Make one instance of each third party's plugin that is named. Raises `BadValue`."""
    named = [(each.name, point) for point, at in profile.plugins.items() for each in at.enabled]
    named += [(each.name, "victims") for group in binder.collections for each in group.plugins]
    configs = binder.profile.plugin_configs + binder.profile.preemption_plugin_configs
    args = {each.name: each.args for each in configs}
    plugins: dict[str, Any] = {}
    _refuse_typos(profile, known={*_BUILT_IN, *(name for name, _ in named)})
    for name, point in named:
        if name in _BUILT_IN and (point != "victims" or name == PDB_CHECKER):
            continue
        if name not in plugins:
            factory = extra.get(name) or _installed(name)
            try:
                plugins[name] = factory(
                    args.get(name, {}) | profile.raw_args(name), handle_for(name)
                )
            except Exception as error:
                raise BadValue(f"plugin {name} did not start: {error!r}; check its args") from error
        method = "victim_checking" if point == "victims" else METHOD_AT.get(point)
        if method is not None and not hasattr(plugins[name], method):
            raise BadValue(f"plugin {name} has no {method} method; enable it at another point")
    return plugins


def _refuse_typos(profile: ProfileConfig, known: set[str]) -> None:
    """Refuse a name that looks like a misspelling of a known plugin's.

    Disabling or configuring another scheduler's plugin is harmless, but a misspelt name would leave
    the plugin that was meant as it is.
    """
    disabled = [each.name for at in profile.plugins.values() for each in at.disabled]
    for name in (*disabled, *(each.name for each in profile.plugin_config)):
        if name not in known and (near := get_close_matches(name, sorted(known), 1, cutoff=0.9)):
            raise BadValue(f"no plugin is named {shown(name)}; did you mean {near[0]}?")


def _installed(name: str) -> Factory:
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        near = get_close_matches(name, [*_BUILT_IN, *sorted(installed.names)], n=1)
        remedy = "install its package, or remove it"
        if near:
            remedy = f"did you mean {near[0]}? If not, {remedy}"
        raise BadValue(f"no plugin is named {shown(name)}; {remedy}")
    try:
        factory: Factory = installed[name].load()
    except Exception as error:
        raise BadValue(f"plugin {name} did not load: {error!r}; reinstall its package") from error
    return factory
