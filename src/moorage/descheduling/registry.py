"""Finds plugins by name, and builds profiles from them."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any, TypeVar

from moorage.binder.registry import ENTRY_POINT_GROUP
from moorage.descheduling.defragmentation.plugin import Defragment
from moorage.descheduling.framework.args import not_yet
from moorage.descheduling.framework.pass_state import PassState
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
from moorage.descheduling.migration.controller import MigrationJobs
from moorage.descheduling.migration.plugin import MigrationController
from moorage.descheduling.plugins import (
    anti_affinity,
    default_evictor,
    duplicates,
    load,
    node_rules,
    removals,
    spread,
    utilization,
)
from moorage.descheduling.usage.meters import Meters
from moorage.disruption.moves.mover import Mover
from moorage.disruption.moves.sponsor import Sponsor
from moorage.feature import Core
from moorage.kube.errors import BadValue, shown

P = TypeVar("P", bound=Plugin)
_Factory = Callable[[Mapping[str, Any], DeschedulerProfile], Plugin]

_NEED_ONLY_A_PROFILE = (
    default_evictor.DefaultEvictor,
    removals.PodLifeTime,
    removals.RemoveFailedPods,
    removals.RemovePodsHavingTooManyRestarts,
    node_rules.RemovePodsViolatingNodeTaints,
    node_rules.RemovePodsViolatingNodeAffinity,
    anti_affinity.RemovePodsViolatingInterPodAntiAffinity,
    duplicates.RemoveDuplicates,
    spread.RemovePodsViolatingTopologySpreadConstraint,
    utilization.HighNodeUtilization,
)
_NOT_YET = ("FragmentationAware", "CustomPriority", "ScaleDownBinPack")


class ProfileBuilder:
    """Builds profiles, giving each built-in plugin the parts that it uses."""

    def __init__(
        self,
        core: Core,
        mover: Mover,
        state: PassState,
        sponsor: Sponsor,
        jobs: MigrationJobs,
        meters: Meters,
    ) -> None:
        self._state = state
        self._new_profile = partial(
            DeschedulerProfile,
            cluster=core.cluster,
            ledger=core.ledger,
            mover=mover,
            state=state,
            sponsor=sponsor,
        )
        self._built_in: dict[str, _Factory] = {
            **{plugin.__name__: plugin for plugin in _NEED_ONLY_A_PROFILE},
            "MigrationController": partial(MigrationController, jobs=jobs),
            "LowNodeUtilization": partial(utilization.LowNodeUtilization, meters=meters),
            "LowNodeLoad": partial(load.LowNodeLoad, meters=meters),
            "Defragment": partial(Defragment, core=core),
        }

    def build(self, spec: ProfileSpec) -> DeschedulerProfile:
        """Return the profile with its plugins. Raises `BadValue`."""
        profile = self._new_profile(spec)
        built: dict[str, Plugin] = {}

        def at(point: Callable[..., P], mention: Mention) -> P:
            name = mention.name
            if name not in built:
                built[name] = _build(self._factory(mention), mention, spec.args.get(name), profile)
            plugin = built[name]
            assert isinstance(point, type)
            if not isinstance(plugin, point):
                raise BadValue(f"{name} is no {point.__name__}; enable it elsewhere", mention.field)
            return plugin  # type: ignore[return-value]

        for name, given in spec.args.items():
            if name not in _NOT_YET:
                self._factory(Mention(name, f"{given.field}.name"))
        evictor = profile.evictor
        evictor.filters = [at(FilterPlugin, each) for each in spec.filter]
        evictor.pre_eviction_filters = [at(FilterPlugin, each) for each in spec.pre_eviction_filter]
        evictor.plugin = at(EvictPlugin, spec.evict)
        if isinstance(evictor.plugin, MigrationController):
            evictor.is_dry_run |= evictor.plugin.rules.args.dry_run
        profile.deschedulers = [at(DeschedulePlugin, each) for each in spec.deschedule]
        profile.balancers = [at(BalancePlugin, each) for each in spec.balance]
        self._state.defenders += [each for each in built.values() if isinstance(each, Strategy)]
        return profile

    def _factory(self, mention: Mention) -> _Factory:
        return self._built_in.get(mention.name) or _installed(mention, self._built_in)


def _build(
    factory: _Factory, mention: Mention, given: PluginArgs | None, profile: DeschedulerProfile
) -> Plugin:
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


def _installed(mention: Mention, built_in: Iterable[str]) -> _Factory:
    name = mention.name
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
    alike = get_close_matches(name[:100], [*built_in, *installed], 1)
    remedy = f"did you mean {alike[0]}?" if alike else "install the package that has it"
    raise BadValue(f"{shown(name)} is not a known plugin; {remedy}", mention.field)
