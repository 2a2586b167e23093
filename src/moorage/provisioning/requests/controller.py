"""Every request that is ours, and the news that gives each its next turn."""

from collections.abc import Iterator
from functools import partial

from moorage.cluster.work import WorkQueue
from moorage.cycle.queue import SchedulingQueue
from moorage.feature import Core
from moorage.holds.hold_set import Change, Holder, HoldSet, Recorded
from moorage.holds.policy import SLOT
from moorage.kube.meta import Ref
from moorage.kube.node import Node
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ProvisioningRequest, is_our_class
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.placement.placer import Placer
from moorage.placement.units import PodSet, Seat, Shortfall, Unit
from moorage.provisioning.consumers import Consumers, Name, request_of
from moorage.provisioning.requests.booking import Booking
from moorage.provisioning.requests.orders import Rollbacks
from moorage.provisioning.requests.refusal import RequestJudgement, Unmet
from moorage.provisioning.requests.request import Request, RequestPhase
from moorage.provisioning.requests.specs import TemplateWaits, workload_of
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_up.supply import Supply
from moorage.provisioning.settings import ProvisioningSettings


class Requests(Holder[Booking]):
    """Makes a `Request` for each ProvisioningRequest of our classes, and is the holder of slots.

    Its own step only drops the requests that have gone and takes up the new ones. Their turns
    come from `queue`.
    """

    policy = SLOT

    def __init__(
        self, core: Core, settings: ProvisioningSettings, supply: Supply, removal: Removal
    ) -> None:
        self.supply = supply
        self.queue = SchedulingQueue(core.cluster, core.placer)
        self.consumers = Consumers(core, self._on_consumer_bound)
        self._core = core
        self._rollbacks = Rollbacks(core, removal)
        self._requests: dict[Name, Request] = {}
        self._followed: dict[Request, Ref] = {}
        """For each request that a Workload owns, that Workload."""
        self._growers: dict[Request, None] = {}
        """Those that may add nodes, and so are woken when the groups change."""
        self._unread: WorkQueue[Request] = WorkQueue(core.cluster.clock)
        self._untried: dict[Request, None] = {}
        """Those whose statuses have been read, and that have yet to get a turn."""
        self._gone: WorkQueue[Request] = WorkQueue(core.cluster.clock)
        self._new_request = partial(
            Request,
            core=core,
            settings=settings,
            queue=self.queue,
            templates=TemplateWaits(core.cluster.store),
            new_booking=partial(
                Booking,
                core=core,
                holder=self,
                supply=supply,
                rollbacks=self._rollbacks,
                consumers=self.consumers,
            ),
        )
        core.cluster.store[ProvisioningRequest].listen(self._on_request)
        core.cluster.store[Node].listen(self._on_node)
        core.holds.register(self)
        supply.listeners.append(self._on_groups)

    @property
    def is_busy(self) -> bool:
        return bool(self._unread or self._untried or self._gone) or self._rollbacks.is_busy

    def step(self) -> None:
        if not self.is_busy:
            return
        for request in self._gone.take():
            request.drop()
        self._rollbacks.step()
        self.load()
        untried, self._untried = self._untried, {}
        # Every promise is held again before any request looks for room that it lacks.
        for request in untried:
            if request.booking is not None:
                request.booking.catch_up()
        for request in untried:
            if request.phase in (RequestPhase.BOOTING, RequestPhase.BOOKED):
                request.attempt()
                if request.booking is not None:
                    request.booking.offer_slots()
            else:
                request.wake()

    def load(self) -> None:
        """Read the statuses of the requests that are new, oldest first."""
        for request in sorted(self._unread.take(), key=lambda each: each.rank):
            self._untried[request] = None
            request.resume()

    def recorded(self) -> Iterator[Recorded[Booking]]:
        return (each for r in self._untried if r.booking for each in r.booking.recorded())

    def unrecorded(self) -> Iterator[Recorded[Booking]]:
        return (each for r in self._untried if r.booking for each in r.booking.unrecorded())

    def changed(self, held: HoldSet[Booking], change: Change, by: Occupant | None) -> None:
        held.subject.changed(held, change)

    def place(
        self, placer: Placer, held: HoldSet[Booking], lack: Unit, seat: Seat[Hold]
    ) -> list[tuple[PodSet, Hold]] | Shortfall:
        """Move a booking's lost slots to Ready nodes. No node is added for them."""
        return self.supply.place_on_ready(lack, seat)

    def access(self, who: Applicant) -> Access | None:
        name = request_of(who.pod)
        request = self._requests.get(name) if name else None
        if request is None or request.booking is None or request.phase is not RequestPhase.BOOKED:
            return None
        return Access(request.booking.slots.offered_to(who))

    def refs(self, *, waiting_only: bool) -> list[Ref]:
        skipped = (RequestPhase.BOOKED, RequestPhase.OVER) if waiting_only else ()
        return [each.source.ref for each in self._requests.values() if each.phase not in skipped]

    def judge(self, ref: Ref) -> RequestJudgement:
        """Try the request alone against the cluster as it stands, and change nothing."""
        request = self._requests[ref.namespace, ref.name]
        if (booking := request.booking) is None or request.phase is not RequestPhase.UNDECIDED:
            return RequestJudgement(ref, request.standing())
        if isinstance(outlook := booking.outlook(may_grow=request.may_grow), Unmet):
            return RequestJudgement(ref, outlook.message, outlook)
        return RequestJudgement(ref, outlook)

    def _on_request(self, old: ProvisioningRequest | None, new: ProvisioningRequest | None) -> None:
        source = new or old
        assert source is not None
        name = _name_of(source)
        known = self._requests.get(name)
        is_ours = new is not None and _is_ours(new)
        if known is not None and new is not None and is_ours and not known.is_overtaken(new):
            known.source = new
            return
        if known is not None:
            self._forget(known)
        if new is not None and is_ours:
            request = self._requests[name] = self._new_request(new)
            self._unread.add(request)
            if request.may_grow:
                self._growers[request] = None
            if (workload := workload_of(new)) is not None:
                self._followed[request] = workload
                self._core.holds.follow(workload, request.note_places)

    def _forget(self, request: Request) -> None:
        del self._requests[_name_of(request.source)]
        self._unread.discard(request)
        self._untried.pop(request, None)
        self._growers.pop(request, None)
        self._gone.add(request)
        if (workload := self._followed.pop(request, None)) is not None:
            self._core.holds.unfollow(workload, request.note_places)

    def _on_consumer_bound(self, name: Name, pod: Pod) -> None:
        if (request := self._requests.get(name)) is not None:
            request.note_bound(pod)

    def _on_groups(self) -> None:
        self._growers = {
            each: None for each in self._growers if each.phase is not RequestPhase.OVER
        }
        for request in self._growers:
            self.queue.wake(request)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        """Wake the requests that follow places on a node that has become Ready."""
        if self._followed and old and new and new.is_ready and not old.is_ready:
            row = self._core.ledger.nodes.get(new.metadata.name)
            owners = {each.owner for each in (row.occupants if row else ()) if type(each) is Hold}
            for request, workload in self._followed.items() if owners else ():
                if workload in owners:
                    request.note_places()


def _name_of(request: ProvisioningRequest) -> Name:
    return request.metadata.namespace, request.metadata.name


def _is_ours(request: ProvisioningRequest) -> bool:
    is_leaving = request.metadata.deletion_timestamp is not None
    return not is_leaving and is_our_class(
        request.spec.provisioning_class_name, request.spec.parameters
    )
