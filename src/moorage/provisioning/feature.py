"""Puts the parts together.

provider ◄── fleet ◄── supply ◄── requests, scale-up, and admission through `core.supply`
               ├── arrivals: holds move from a row that was ordered to the real node
               └── removal ◄── scale-down, and rollbacks
"""

from collections.abc import Iterable

from moorage.feature import Blocked, Core
from moorage.provisioning.arrivals import Arrivals
from moorage.provisioning.closed_nodes import ClosedNodes
from moorage.provisioning.cluster_api.provider import ClusterApi
from moorage.provisioning.estimates import Estimator
from moorage.provisioning.expanders import Expanders
from moorage.provisioning.fleet import Fleet
from moorage.provisioning.limits import Limits
from moorage.provisioning.removal import Removal
from moorage.provisioning.requests import Requests
from moorage.provisioning.scale_down import ScaleDown
from moorage.provisioning.scale_up import ScaleUp
from moorage.provisioning.settings import KIND, read_settings
from moorage.provisioning.share_records import ShareRecords
from moorage.provisioning.shares import Shares
from moorage.provisioning.supply import Supply


class Provisioning:
    def __init__(self, core: Core) -> None:
        settings = read_settings(core.settings.document(KIND))
        provider = ClusterApi(core.cluster, settings)
        gates = ClosedNodes(core.ledger, core.shapes, core.access)
        fleet = Fleet(core, settings, provider)
        limits = Limits(core, settings, fleet)
        estimator = Estimator(core, fleet, limits, Expanders(core.cluster, settings))
        supply = core.supply = Supply(core, fleet, limits, estimator)
        removal = Removal(core, settings, provider, fleet, gates)
        shares = Shares(core, fleet, removal)
        records = ShareRecords(core, fleet, shares)
        self.requests = Requests(core, settings, supply, removal)
        core.readers.append(provider.has_read_templates)
        core.restorers.append(self.requests.restore)
        core.upkeep += [fleet, Arrivals(core, fleet, gates), removal, shares, records]
        self._scale_up = ScaleUp(core, settings, supply, shares, records, self.requests.consumers)
        core.remedies += [self._scale_up, ScaleDown(core, settings, fleet, gates, removal)]

    @property
    def is_busy(self) -> bool:
        return self.requests.is_busy

    def start(self) -> None:
        self.requests.take_news()
        self._scale_up.start()

    def step(self) -> None:
        self.requests.step()

    def blocked(self) -> Iterable[Blocked]:
        """A request adds its own nodes, and never evicts."""
        return ()
