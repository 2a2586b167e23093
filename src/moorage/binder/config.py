"""`GodelBinderConfiguration`: the collections that check victims, and plugins' arguments."""

from moorage.kube.meta import Fields, Strict
from moorage.placement.config import PluginConfig, PluginName

KIND = "GodelBinderConfiguration"
PDB_CHECKER = "PDBChecker"


class Collection(Strict, frozen=True):
    plugins: tuple[PluginName, ...] = ()
    enable_quick_pass: bool = False
    force_quick_pass: bool = False


class VictimChecking(Strict, frozen=True):
    plugin_collections: tuple[Collection, ...] = (Collection((PluginName(PDB_CHECKER),)),)


class BinderPlugins(Strict, frozen=True):
    victim_checking: VictimChecking = VictimChecking()


class BinderProfile(Strict, frozen=True):
    plugins: BinderPlugins = BinderPlugins()
    plugin_configs: tuple[PluginConfig, ...] = ()
    preemption_plugin_configs: tuple[PluginConfig, ...] = ()


class BinderConfig(Fields, frozen=True):
    profile: BinderProfile = BinderProfile()

    @property
    def collections(self) -> tuple[Collection, ...]:
        return self.profile.plugins.victim_checking.plugin_collections
