"""Small clusters with devices, and how to read who has which."""

from moorage.ledger.occupants import Hold
from tests.provisioning import objects as p
from tests.queueing.world import World
from tests.support import builders as b
from tests.support import devices as d
from tests.support import kueue as k
from tests.support import manifests as m
from tests.support.auditor import audit
from tests.support.reservations import reservation

ONE, TWO = d.from_template("one"), d.from_template("two")
BASICS = [d.device_class(), d.claim_template("one"), d.claim_template("two", d.request(2))]
GATED = {"schedulingGates": [{"name": "wait"}]}
MAPPING = {"deviceClassMappings": [{"name": "example.com/gpu", "deviceClassNames": ["gpu"]}]}


def queue(**spec):
    groups = [k.group(std=99), k.group("example.com/gpu", gpus=99)]
    return [k.configuration(resources=MAPPING), k.flavor("gpus"), *k.queue(groups=groups, **spec)]


HOLDERS = {
    "Reservation": lambda: [reservation("r", **TWO)],
    "place": lambda: [*queue(), k.job("train", **GATED, **TWO)],
    "slot": lambda: [
        p.pod_template(**TWO),
        p.request(class_name="check-capacity.autoscaling.x-k8s.io", worker=1),
    ],
}


def having(**devices):
    """Roomy nodes, each with a slice."""
    nodes = [b.node(name, cpu=64) for name in devices]
    return nodes + [d.resource_slice(name, each) for name, each in devices.items() if each]


def attribute(name):
    return f"device.attributes['{d.DRIVER}'].{name}"


class Scene(World):
    """A `World` with the class `gpu` and two templates, whose allocations are audited."""

    def __init__(self, *objects, until="5m"):
        super().__init__(BASICS, *objects, nodes=[], until=until)

    def run(self, until):
        super().run(until)
        assert not audit(self.objects, {m.key_of(each) for each in self.items("Pod")})
        return self

    def claim_of(self, pod):
        status = self.get("Pod", pod, "status")
        entries = [
            *self.get("Pod", pod, "spec").get("resourceClaims", ()),
            *status.get("resourceClaimStatuses", ()),
            status.get("extendedResourceClaimStatus") or {},
        ]
        name = next(each["resourceClaimName"] for each in entries if "resourceClaimName" in each)
        return self.get("ResourceClaim", name)

    def devices(self, pod):
        return [each["device"] for each in d.results_of(self.claim_of(pod))]

    def in_use(self):
        return d.in_use(self.items("ResourceClaim"))

    def told(self, pod):
        return self.message("Pod", pod, "PodScheduled")

    def held(self):
        """The node and name of each device that a hold has."""
        rows = self.simulation.engine.core.ledger.nodes
        holds = (each for row in rows for each in row.occupants if isinstance(each, Hold))
        grants = ((h, g) for h in holds for each in h.allocation.claims for g in each.grants)
        return sorted((hold.row.name, grant.device) for hold, grant in grants)
