"""One profile's plugins at each of the binder's points."""

from collections.abc import Callable, Mapping
from typing import Any

from moorage.binder.registry import METHOD_AT
from moorage.binder.victims import VictimChecks
from moorage.kube.errors import BadValue
from moorage.placement.config import ProfileConfig, VolumeBindingArgs
from moorage.placement.profile import DEFAULT_PLUGINS

DEFAULT_BINDER = "DefaultBinder"

Step = tuple[str, Callable[..., Any]]
"""A plugin's name and its method."""

_CONFLICT_CHECKS = {
    "NodeResourcesCheck": "NodeResourcesFit",
    "NodeVolumeLimits": "NodeVolumeLimits",
    "VolumeBinding": "VolumeBinding",
    "NodePorts": "NodePorts",
}
"""Gödel's names for the built-in ones, which are placement's own filters on one node."""


class Pipeline:
    """The plugins of one profile, listed for each extension point in the order of their calls."""

    def __init__(
        self, settings: ProfileConfig, plugins: Mapping[str, Any], victims: VictimChecks
    ) -> None:
        def at(point: str) -> list[Step]:
            names, method = settings.at(point, DEFAULT_PLUGINS), METHOD_AT[point]
            able = [name for name in names if hasattr(plugins.get(name), method)]
            return [(name, getattr(plugins[name], method)) for name in able]

        self.victims = victims
        self.check_topology = at("checkTopology")
        self.check_conflicts = at("checkConflicts")
        self.reserve = at("reserve")
        self.unreserve: list[Step] = [
            (name, plugins[name].unreserve)
            for name, _ in reversed(self.reserve)
            if hasattr(plugins[name], "unreserve")
        ]
        self.permit = at("permit")
        self.pre_bind = at("preBind")
        self.bind = at("bind")
        self.post_bind = at("postBind")
        self.ends_with_default_binder = DEFAULT_BINDER in settings.at("bind", DEFAULT_PLUGINS)
        """It never skips, so it comes after the others wherever the configuration has it."""
        if not (self.bind or self.ends_with_default_binder):
            raise BadValue(f"no plugin binds; enable {DEFAULT_BINDER}", "plugins.bind")
        self.has_steps_before_bind = bool(
            self.check_topology
            or self.check_conflicts
            or self.reserve
            or self.permit
            or self.pre_bind
        )
        args = settings.args("VolumeBinding", VolumeBindingArgs)
        self.volume_timeout_seconds = args.bind_timeout_seconds
        filters = settings.at("filter", DEFAULT_PLUGINS)
        self._built_in_checks = [name for name, own in _CONFLICT_CHECKS.items() if own in filters]

    def list_plugins(self) -> dict[str, list[str]]:
        def names(steps: list[Step]) -> list[str]:
            return [name for name, _ in steps]

        return {
            "CheckTopology": names(self.check_topology),
            "CheckConflict": self._built_in_checks + names(self.check_conflicts),
            "Reserve": names(self.reserve),
            "Permit": names(self.permit),
            "PreBind": names(self.pre_bind),
            "Bind": names(self.bind) + [DEFAULT_BINDER] * self.ends_with_default_binder,
            "PostBind": names(self.post_bind),
        }
