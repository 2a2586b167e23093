"""Builds the placer and the binder from configuration, as they share each plugin's instance."""

from collections.abc import Mapping

from moorage.binder.binder import Answers, Binder
from moorage.binder.calls import current_api
from moorage.binder.config import BinderConfig
from moorage.binder.pipeline import Pipeline
from moorage.binder.registry import Factory, third_party_plugins
from moorage.binder.victims import VictimChecks
from moorage.cluster import Cluster
from moorage.kube.errors import in_field
from moorage.kube.pod import DEFAULT_SCHEDULER
from moorage.kube.writes import Api
from moorage.ledger.ledger import Ledger
from moorage.ledger.shape import Shapes
from moorage.placement.access import AccessRegistry
from moorage.placement.config import ProfileConfig, SchedulerConfig
from moorage.placement.contracts import Code, Status
from moorage.placement.devices.allocator import DeviceAllocator
from moorage.placement.packing.mix import Mix
from moorage.placement.placer import Placer
from moorage.placement.profile import Profile
from moorage.placement.rules.daemons import DaemonRoom
from moorage.placement.volumes.allocator import VolumeAllocator


class _Handle:
    """The `Handle` that one plugin is given."""

    def __init__(
        self, pipelines: Mapping[str, Pipeline], profile: str, answers: Answers, plugin: str
    ) -> None:
        self._pipelines = pipelines
        self._profile = profile
        self._answers = answers
        self._plugin = plugin

    @property
    def api(self) -> Api:
        if (api := current_api.get(None)) is None:
            raise RuntimeError("the API server is at hand only inside an async step")
        return api

    def allow(self, pod_uid: str) -> None:
        self._answers.add(pod_uid, Status(Code.SUCCESS, plugin=self._plugin))

    def reject(self, pod_uid: str, message: str) -> None:
        self._answers.add(pod_uid, Status(Code.UNSCHEDULABLE, message, plugin=self._plugin))

    def list_plugins(self) -> dict[str, list[str]]:
        if self._profile not in self._pipelines:
            raise RuntimeError("the plugins are known only once all of them have started")
        return self._pipelines[self._profile].list_plugins()

    def has_plugin(self, name: str) -> bool:
        return any(name in names for names in self.list_plugins().values())


def assemble(
    cluster: Cluster,
    ledger: Ledger,
    scheduler: SchedulerConfig,
    binder: BinderConfig,
    answers: Answers,
    *,
    plugins: Mapping[str, Factory],
    shapes: Shapes,
    mix: Mix | None,
    daemon_room: DaemonRoom,
) -> tuple[Placer, Binder]:
    """Build the placer and the binder. Raises `BadValue`.

    A scheduler name with no profile of its own gets `default-scheduler`'s.
    """
    volumes = VolumeAllocator(cluster, ledger)
    access = AccessRegistry()
    devices = DeviceAllocator(cluster, ledger, shapes, access, packs=mix is not None)
    profiles: dict[str, Profile] = {}
    pipelines: dict[str, Pipeline] = {}

    def build(settings: ProfileConfig) -> None:
        name = settings.scheduler_name
        theirs = third_party_plugins(
            settings, binder, lambda plugin: _Handle(pipelines, name, answers, plugin), plugins
        )
        profiles[name] = Profile(
            settings, theirs, cluster.store, ledger, volumes, devices, mix, daemon_room
        )
        pipelines[name] = Pipeline(settings, theirs, VictimChecks(binder, theirs, cluster.budgets))

    for index, settings in enumerate(scheduler.profiles):
        with in_field(f"profiles[{index}]"):
            build(settings)
    if DEFAULT_SCHEDULER not in profiles:
        build(ProfileConfig())
    placer = Placer(ledger, profiles, access, devices)
    return placer, Binder(cluster, placer, pipelines, answers)
