"""`GodelBinderConfiguration`: the collections that check victims, and plugins' arguments."""

from moorage.kube.meta import Fields, Strict
from moorage.placement.config import PluginConfig, PluginName

KIND = "GodelBinderConfiguration"
PDB_CHECKER = "PDBChecker"


class Collection(Strict, frozen=True):
    """Plugins that judge a victim together, and whether their yes ends the checking."""

    plugins: tuple[PluginName, ...] = ()
    enable_quick_pass: bool = False
    force_quick_pass: bool = False


class VictimChecking(Strict, frozen=True):
    """The collections that check victims, in order."""

    plugin_collections: tuple[Collection, ...] = (Collection((PluginName(PDB_CHECKER),)),)


class BinderPlugins(Strict, frozen=True):
    """The `plugins` of the binder's profile."""

    victim_checking: VictimChecking = VictimChecking()


class BinderProfile(Strict, frozen=True):
    """The binder's plugins and their arguments."""

    plugins: BinderPlugins = BinderPlugins()
    plugin_configs: tuple[PluginConfig, ...] = ()
    preemption_plugin_configs: tuple[PluginConfig, ...] = ()


class BinderConfig(Fields, frozen=True):
    """The whole `GodelBinderConfiguration`."""

    profile: BinderProfile = BinderProfile()

    @property
    def collections(self) -> tuple[Collection, ...]:
        return self.profile.plugins.victim_checking.plugin_collections
