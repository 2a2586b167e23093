"""Puts the parts together.

provider ◄── groups ◄── supply ◄── requests, scale-up, and admission through `core.supply`
               ├── arrivals: holds move from a row that was ordered to the real node
               └── removal ◄── scale-down, and rollbacks
"""

from collections.abc import Iterable

from moorage.feature import Core, Waiting
from moorage.holds.closed_nodes import ClosedNodes
from moorage.provisioning.groups.arrivals import Arrivals
from moorage.provisioning.groups.limits import GrowthLimits
from moorage.provisioning.groups.node_groups import NodeGroups
from moorage.provisioning.providers.cluster_api.provider import ClusterApi
from moorage.provisioning.requests.controller import Requests
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_down.unneeded import ScaleDown
from moorage.provisioning.scale_up.demand import ScaleUp
from moorage.provisioning.scale_up.estimates import Estimator
from moorage.provisioning.scale_up.expanders import Expanders
from moorage.provisioning.scale_up.shares import Shares
from moorage.provisioning.scale_up.supply import Supply
from moorage.provisioning.settings import KIND, read_settings


class Provisioning:
    """The feature: answers requests, adds and removes nodes, and gives the `NodeSupply`."""

    kinds = ()

    def __init__(self, core: Core) -> None:
        settings = read_settings(core.settings.document(KIND))
        provider = ClusterApi(core.cluster, settings)
        closed = ClosedNodes(core.ledger, core.shapes, core.access)
        groups = NodeGroups(core, settings, provider)
        limits = GrowthLimits(core, settings, groups)
        estimator = Estimator(core, groups, limits, Expanders(core.cluster, settings))
        supply = core.supply = Supply(core, groups, limits, estimator)
        removal = Removal(core, settings, provider, groups, closed)
        shares = Shares(core, groups, removal)
        self.requests = Requests(core, settings, supply, removal)
        core.readers.append(provider.has_read_templates)
        core.restorers.append(self.requests.restore)
        core.upkeep += [groups, Arrivals(core, groups, closed), removal, shares]
        self._scale_up = ScaleUp(core, settings, supply, shares, self.requests.consumers)
        core.remedies += [self._scale_up, ScaleDown(core, settings, groups, closed, removal)]

    @property
    def is_busy(self) -> bool:
        return self.requests.is_busy

    def start(self) -> None:
        self.requests.take_news()

    def step(self) -> None:
        self.requests.step()

    def load(self) -> None:
        pass

    def waiting(self) -> Iterable[Waiting]:
        """A request adds its own nodes, and never evicts."""
        return ()
