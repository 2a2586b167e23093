"""Play the life of Karpenter's NodeClaims: each becomes a Node, and the two go together.

Karpenter's provisioner, consolidation, drift and expiry are not played.
"""

from collections import Counter
from functools import partial

from moorage.kube.errors import BadValue
from moorage.kube.karpenter import NodeClaim, NodePool
from moorage.kube.meta import Ref
from moorage.kube.node import Node
from moorage.kube.writes import Event
from moorage.simulation.actors.csi import install_drivers
from moorage.simulation.actors.device_drivers import publish_slices
from moorage.simulation.actors.queue import Chores, Reconciler
from moorage.simulation.cloud.claim_launches import NO_STOCK, Launch
from moorage.simulation.server import ApiServer
from moorage.simulation.shelf import Stored


class NodeClaims:
    """Launches each NodeClaim, makes its Node after the boot time, and deletes the two together."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._launched: set[str] = set()
        self._launches: Counter[tuple[str, str]] = Counter()
        self._claim_of_node: dict[str, Ref] = {}
        self._reconciler = Reconciler(server, NodeClaim.KIND, self._reconcile)
        self._ended: Chores[Ref] = Chores(server, self._remove)
        server[NodeClaim].listen(self._on_claim)
        server[NodePool].listen(self._on_pool)
        server[Node].listen(self._on_node)

    def _on_claim(self, old: Stored[NodeClaim] | None, new: Stored[NodeClaim] | None) -> None:
        if new is not None and new.view.status.node_name:
            self._claim_of_node[new.view.status.node_name] = new.ref
        elif new is None and old is not None:
            self._launched.discard(old.ref.uid)
            self._claim_of_node.pop(old.view.status.node_name, None)
            if node := self._server[Node].get(old.view.status.node_name):
                self._ended.add(node.ref)

    def _on_node(self, old: Stored[Node] | None, new: Stored[Node] | None) -> None:
        if new is None and old is not None and (claim := self._claim_of_node.get(old.ref.name)):
            self._ended.add(claim)

    def _on_pool(self, _: Stored[NodePool] | None, new: Stored[NodePool] | None) -> None:
        for claim in self._server[NodeClaim] if new else ():
            if not claim.view.status.node_name:
                self._reconciler.wake("", claim.ref.name)

    def _remove(self, refs: list[Ref]) -> None:
        for found in filter(None, map(self._server.find, refs)):
            self._server.remove(found)

    def _reconcile(self, stored: Stored[NodeClaim]) -> None:
        server, claim = self._server, stored.view
        if claim.is_leaving:
            server.remove(stored)
        elif not claim.status.node_name and claim.metadata.uid not in self._launched:
            pool = server[NodePool].get(claim.pool)
            try:
                self._launch(stored, Launch.of(claim, pool.view if pool else None))
            except BadValue as fault:
                server.note(f"NodeClaim {claim.ref} gets no node: {fault}")

    def _launch(self, stored: Stored[NodeClaim], launch: Launch) -> None:
        server = self._server
        if self._launches[launch.stock_key] >= launch.stock:
            message = f"there is no {launch.shape.name} in stock"
            server.record(Event(stored.ref, "Warning", NO_STOCK, message, "Launch", "karpenter"))
            server.remove(stored)
            return
        self._launches[launch.stock_key] += 1
        self._launched.add(stored.ref.uid)
        server.patch(stored, {"status": launch.launched(server.clock.now)})
        server.clock.after(launch.boot_seconds, partial(self._boot, launch), awaited=True)

    def _boot(self, launch: Launch) -> None:
        server, name = self._server, launch.claim.metadata.name
        if (claim := server.find(launch.claim.ref)) is None or claim.view.status.node_name:
            return
        if server[Node].get(name) is None:
            examples = launch.examples_among(each.view for each in server[Node])
            if examples:
                install_drivers(server, name, like=examples[0])
            pool, body = (
                server[NodePool].get(launch.claim.pool),
                launch.node(examples, server.clock.now),
            )
            node = server.create(body, pool.rank if pool else 0)
            siblings = (each.metadata.name for each in examples)
            publish_slices(server, node, launch.machine_type, siblings=siblings)
        server.patch(claim, {"status": launch.registered(server.clock.now)})
