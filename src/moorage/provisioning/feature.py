"""Puts the parts together.

providers ◄─ groups ◄── supply ◄── requests, scale-up, and admission through `core.supply`
               ├── arrivals: holds move from a row that was ordered to the real node
               └── removal ◄── scale-down, drains and rollbacks
"""

from collections.abc import Iterable

from moorage.cluster.work import WORK_PER_STEP
from moorage.feature import Core, Stage, Waiting
from moorage.holds.closed_nodes import ClosedNodes
from moorage.provisioning.groups.arrivals import Arrivals
from moorage.provisioning.groups.limits import GrowthLimits
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.groups.provider import Providers
from moorage.provisioning.providers.cluster_api.provider import ClusterApi
from moorage.provisioning.providers.karpenter.provider import Karpenter
from moorage.provisioning.requests.controller import Requests
from moorage.provisioning.scale_down.draining import Draining
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_down.unneeded import ScaleDown
from moorage.provisioning.scale_up.demand import ScaleUp
from moorage.provisioning.scale_up.estimates import Estimator
from moorage.provisioning.scale_up.expanders import Expanders
from moorage.provisioning.scale_up.shares import Shares
from moorage.provisioning.scale_up.sole_buyer import SoleBuyer
from moorage.provisioning.scale_up.supply import Supply
from moorage.provisioning.settings import KIND, read_settings


class Provisioning:
    """The feature: answers requests, adds and removes nodes, and gives the `NodeSupply`."""

    kinds = ()

    def __init__(self, core: Core) -> None:
        settings = read_settings(core.settings.document(KIND))
        closed = ClosedNodes(core.ledger, core.shapes, core.access)
        cluster_api = ClusterApi(core.cluster, settings, closed.has_load)
        providers = Providers(cluster_api, Karpenter(core.cluster, settings, closed.has_load))
        groups = NodeGroups(core, settings, providers)
        limits = GrowthLimits(core, settings, groups)
        estimator = Estimator(core, groups, limits, Expanders(core.cluster, settings))
        supply = core.supply = Supply(core, groups, limits, estimator)
        removal = Removal(core, settings, groups, closed)
        shares = Shares(core, groups, removal)
        self.requests = Requests(core, settings, supply, removal)
        self.upkeep: tuple[Stage, ...] = (groups, Arrivals(core, groups, closed), removal, shares)
        """The stages that bring the ledger's rows up to date, before holds are rechecked."""
        buyer = SoleBuyer(core, groups, estimator, shares)
        self.scale_up = ScaleUp(core, settings, supply, shares, self.requests.consumers, buyer)
        self.scale_down = ScaleDown(core, settings, groups, closed, removal)
        drains = settings.scale_down_enabled and settings.scale_down_utilization_threshold > 0
        self.draining = Draining(core, settings, groups, closed, removal) if drains else None
        self.groups = groups
        self.has_read_templates = cluster_api.has_read_templates
        """Nothing may start until this holds."""

    @property
    def is_busy(self) -> bool:
        return self.requests.queue.is_busy

    def load(self) -> None:
        for stage in self.upkeep:
            stage.step()
        self.requests.load()

    def step(self) -> None:
        self.requests.queue.run(WORK_PER_STEP)

    def waiting(self) -> Iterable[Waiting]:
        """Return no units: a request adds its own nodes, and never evicts."""
        return ()
