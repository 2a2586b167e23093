"""Finds plugins by name, and builds profiles from them."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

from moorage.binder.registry import ENTRY_POINT_GROUP
from moorage.descheduling.framework.args import not_yet
from moorage.descheduling.framework.policy import Mention, PluginArgs, ProfileSpec
from moorage.descheduling.framework.profile import DeschedulerProfile
from moorage.descheduling.framework.protocols import (
    BalancePlugin,
    DeschedulePlugin,
    EvictPlugin,
    FilterPlugin,
    Plugin,
)
from moorage.descheduling.framework.strategy import Strategy
from moorage.descheduling.migration.plugin import MigrationController
from moorage.descheduling.plugins import (
    anti_affinity,
    default_evictor,
    defragment,
    duplicates,
    load,
    node_rules,
    removals,
    spread,
    utilization,
)
from moorage.descheduling.world import World
from moorage.kube.errors import BadValue, shown

P = TypeVar("P", bound=Plugin)
_Factory = Callable[[Mapping[str, Any], DeschedulerProfile], Plugin]

_BUILT_IN: dict[str, _Factory] = {
    plugin.__name__: plugin
    for plugin in (
        default_evictor.DefaultEvictor,
        MigrationController,
        removals.PodLifeTime,
        removals.RemoveFailedPods,
        removals.RemovePodsHavingTooManyRestarts,
        node_rules.RemovePodsViolatingNodeTaints,
        node_rules.RemovePodsViolatingNodeAffinity,
        anti_affinity.RemovePodsViolatingInterPodAntiAffinity,
        duplicates.RemoveDuplicates,
        spread.RemovePodsViolatingTopologySpreadConstraint,
        utilization.LowNodeUtilization,
        utilization.HighNodeUtilization,
        load.LowNodeLoad,
        defragment.Defragment,
    )
}
_NOT_YET = ("FragmentationAware", "CustomPriority", "ScaleDownBinPack")


def build_profile(spec: ProfileSpec, world: World) -> DeschedulerProfile:
    """Raises `BadValue`."""
    profile = DeschedulerProfile(spec, world)
    built: dict[str, Plugin] = {}

    def at(point: Callable[..., P], mention: Mention) -> P:
        name = mention.name
        if name not in built:
            built[name] = _build(mention, spec.args.get(name), profile)
        plugin = built[name]
        assert isinstance(point, type)
        if not isinstance(plugin, point):
            raise BadValue(f"{name} is no {point.__name__}; enable it elsewhere", mention.field)
        return plugin  # type: ignore[return-value]

    for name, given in spec.args.items():
        if name not in _NOT_YET:
            _factory(Mention(name, f"{given.field}.name"))
    evictor = profile.evictor
    evictor.filters = [at(FilterPlugin, each) for each in spec.filter]
    evictor.pre_eviction_filters = [at(FilterPlugin, each) for each in spec.pre_eviction_filter]
    evictor.plugin = at(EvictPlugin, spec.evict)
    if isinstance(evictor.plugin, MigrationController):
        profile.is_dry_run |= evictor.plugin.rules.args.dry_run
    profile.deschedulers = [at(DeschedulePlugin, each) for each in spec.deschedule]
    profile.balancers = [at(BalancePlugin, each) for each in spec.balance]
    world.strategies += [each for each in built.values() if isinstance(each, Strategy)]
    return profile


def _build(mention: Mention, given: PluginArgs | None, profile: DeschedulerProfile) -> Plugin:
    factory = _factory(mention)
    field = (
        f"{given.field}.args"
        if given
        else f"{mention.field} ({mention.name} has no pluginConfig): args"
    )
    try:
        return factory(given.args if given else {}, profile)
    except BadValue as fault:
        raise fault.under(field) from None
    except Exception as error:
        problem = str(error) if isinstance(error, ValueError) else repr(error)
        raise BadValue(f"{mention.name} cannot start: {problem}", field) from error


def _factory(mention: Mention) -> _Factory:
    name = mention.name
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    from importlib.metadata import entry_points  # Slow to import, and seldom needed.

    installed = {each.name: each for each in entry_points(group=ENTRY_POINT_GROUP)}
    if name in installed:
        try:
            factory: _Factory = installed[name].load()
        except Exception as error:
            problem = f"{name} cannot be loaded: {error!r}; reinstall its package"
            raise BadValue(problem, mention.field) from error
        return factory
    if name in _NOT_YET:
        raise not_yet(name, mention.field)
    alike = get_close_matches(name[:100], [*_BUILT_IN, *installed], 1)
    remedy = f"did you mean {alike[0]}?" if alike else "install the package that has it"
    raise BadValue(f"{shown(name)} is not a known plugin; {remedy}", mention.field)
