"""Those who act on a cluster besides moorage: kubelets and controllers.

An actor listens to the server's shelves, and does its writing from its `Chores` or a timer on
`server.clock`. To add one, add a line to `start_actors`.
"""

from moorage.simulation.actors.budgets import BudgetController
from moorage.simulation.actors.controllers.cron_jobs import CronJobs
from moorage.simulation.actors.controllers.daemon_sets import DaemonSets
from moorage.simulation.actors.controllers.deployments import Deployments
from moorage.simulation.actors.controllers.jobs import Jobs
from moorage.simulation.actors.controllers.owned_pods import PodsByOwner
from moorage.simulation.actors.controllers.replacements import PodReplacer
from moorage.simulation.actors.controllers.replica_sets import ReplicaSets
from moorage.simulation.actors.controllers.stateful_sets import StatefulSets
from moorage.simulation.actors.garbage import DependentCollector
from moorage.simulation.actors.kubelets import Kubelets
from moorage.simulation.actors.machines import Machines
from moorage.simulation.actors.node_claims import NodeClaims
from moorage.simulation.actors.nodes import NodeLifecycle
from moorage.simulation.actors.resource_claims import Attachments, ResourceClaims
from moorage.simulation.actors.volumes import Volumes
from moorage.simulation.actors.workloads import BareWorkloads
from moorage.simulation.kinds import CRON_JOBS
from moorage.simulation.server import ApiServer


def start_actors(
    server: ApiServer,
    *,
    is_timeless: bool = False,
    has_end: bool = False,
    runs_for: float | None = None,
) -> DependentCollector:
    """Start them all, and return the one that knows who owns what. Listeners keep them alive."""
    if not is_timeless:
        # They end pods, and a pod that is overdue to go may be the very thing to explain.
        Kubelets(server, runs_for=runs_for)
        BareWorkloads(server, runs_for)
        Attachments(server)
        for kind in CRON_JOBS:
            CronJobs(server, kind, run_has_end=has_end)
    NodeLifecycle(server)
    Machines(server)
    NodeClaims(server)
    garbage = DependentCollector(server)
    PodReplacer(server, garbage)
    pods_by_owner = PodsByOwner(server)
    Deployments(server, pods_by_owner)
    ReplicaSets(server, pods_by_owner)
    StatefulSets(server, pods_by_owner)
    DaemonSets(server, pods_by_owner)
    Jobs(server, pods_by_owner)
    BudgetController(server)
    Volumes(server)
    ResourceClaims(server)
    return garbage
