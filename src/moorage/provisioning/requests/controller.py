"""Every request that is ours, and the news that gives each its next turn."""

from functools import partial

from moorage.cluster.work import WORK_PER_STEP, WorkQueue
from moorage.cycle.queue import SchedulingQueue
from moorage.feature import Core
from moorage.holds.policy import PLACE, SLOT
from moorage.kube.meta import Ref
from moorage.kube.pod import Pod
from moorage.kube.provisioning import ProvisioningRequest, is_our_class
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant, PlacedPod, Standing
from moorage.placement.access import Access
from moorage.placement.applicant import Applicant
from moorage.provisioning.consumers import Consumers, Name, request_of
from moorage.provisioning.requests.booking import Booking
from moorage.provisioning.requests.places import FollowedPlaces
from moorage.provisioning.requests.refusal import RequestJudgement, Unmet
from moorage.provisioning.requests.request import Request, RequestPhase
from moorage.provisioning.requests.specs import TemplateWaits
from moorage.provisioning.scale_down.removal import Removal
from moorage.provisioning.scale_up.supply import Supply
from moorage.provisioning.settings import ProvisioningSettings


class Requests:
    """Makes a `Request` for each ProvisioningRequest of our classes, and runs their queue."""

    def __init__(
        self, core: Core, settings: ProvisioningSettings, supply: Supply, removal: Removal
    ) -> None:
        self.core = core
        self.supply = supply
        self.removal = removal
        self.queue = SchedulingQueue(core.cluster, core.placer)
        self.consumers = Consumers(core, self._on_consumer_bound)
        self.places = FollowedPlaces(core, self._on_places)
        self._requests: dict[Name, Request] = {}
        self._by_owner: dict[str, dict[Request, None]] = {}
        self._growers: dict[Request, None] = {}
        self._new: dict[Request, bool] = {}
        """With whether each has been resumed."""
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
                supply=supply,
                removal=removal,
                consumers=self.consumers,
                places=self.places,
            ),
        )
        core.cluster.store[ProvisioningRequest].listen(self._on_request)
        core.ledger.node_listeners.append(self._doubt)
        core.ledger.occupant_listeners.append(self._on_occupant)
        core.access.register(SLOT, self)
        supply.listeners.append(self._on_groups)

    @property
    def is_busy(self) -> bool:
        return bool(self._new or self._gone or self.places.deserted) or self.queue.is_busy

    def take_news(self) -> None:
        """Drop what was deleted, and hold again what was promised: recorded nodes first."""
        for request in self._gone.take():
            request.drop()
        deserted, self.places.deserted = self.places.deserted, []
        self.removal.undo(deserted)
        self.restore()
        new, self._new = list(self._new), {}
        for request in new:
            self._find_orders(request)
        for request in new:
            if request.phase in (RequestPhase.BOOTING, RequestPhase.BOOKED):
                request.attempt()
                if request.booking is not None:
                    request.booking.offer_slots()
            elif request.phase is RequestPhase.UNDECIDED:
                self.queue.add(request)

    def restore(self) -> None:
        """Hold again the slots that are on record. A Workload's places may not be back yet."""
        ranked = sorted(self._new, key=lambda each: each.rank)
        unresumed = [each for each in ranked if not self._new[each]]
        self._new = dict.fromkeys(ranked, True)
        for request in unresumed:
            request.resume()
        for request in unresumed:
            if request.booking is not None and not request.booking.adopt():
                self._find_orders(request)

    def _find_orders(self, request: Request) -> None:
        if request.phase is RequestPhase.BOOTING and request.booking is not None:
            request.booking.restore_orders()

    def step(self) -> None:
        self.take_news()
        self.queue.run(WORK_PER_STEP)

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
        with self.core.ledger.transaction():
            wanted = booking.slots.wanted()
            placed = (
                booking.holds()
                if booking.adopt()
                else booking.place(wanted, may_grow=request.may_grow)
            )
            if isinstance(placed, Unmet):
                return RequestJudgement(ref, placed.message, placed)
            return RequestJudgement(ref, booking.outlook(placed))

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
            self._new[request] = False
            if request.may_grow:
                self._growers[request] = None
            if owner := new.metadata.controller:
                self._by_owner.setdefault(owner.uid, {})[request] = None

    def _forget(self, request: Request) -> None:
        meta = request.source.metadata
        del self._requests[meta.namespace, meta.name]
        self._new.pop(request, None)
        self._growers.pop(request, None)
        self._gone.add(request)
        for owner in meta.owner_references:
            self._by_owner.get(owner.uid, {}).pop(request, None)
            if not self._by_owner.get(owner.uid, True):
                del self._by_owner[owner.uid]

    def _on_consumer_bound(self, name: Name, pod: Pod) -> None:
        if (request := self._requests.get(name)) is not None:
            request.note_bound(pod)

    def _on_places(self, owner_uid: str) -> None:
        for request in self._by_owner.get(owner_uid, ()):
            if (
                request.phase in (RequestPhase.UNDECIDED, RequestPhase.BOOTING)
                and request not in self._new
            ):
                self.queue.add(request)

    def _on_groups(self) -> None:
        self._growers = {
            each: None for each in self._growers if each.phase is not RequestPhase.OVER
        }
        for request in self._growers:
            self.queue.wake(request)

    def _on_occupant(self, occupant: Occupant, before: Standing | None) -> None:
        # A pod that was bound before we knew of it is another scheduler's, which sees no slots.
        if (
            self._requests
            and type(occupant) is PlacedPod
            and before is None
            and occupant.pod.spec.node_name
        ):
            self._doubt(occupant.row)

    def _doubt(self, row: Row) -> None:
        for occupant in row.occupants if self._requests else ():
            if isinstance(occupant, Hold) and occupant.policy is SLOT:
                request = self._requests.get((occupant.owner.namespace, occupant.owner.name))
                if request is not None and request.booking is not None:
                    request.booking.doubted[occupant] = None
                    self.queue.add(request)
            elif isinstance(occupant, Hold) and occupant.policy is PLACE:
                self._on_places(occupant.owner.uid)


def _name_of(request: ProvisioningRequest) -> Name:
    return request.metadata.namespace, request.metadata.name


def _is_ours(request: ProvisioningRequest) -> bool:
    is_leaving = request.metadata.deletion_timestamp is not None
    return not is_leaving and is_our_class(
        request.spec.provisioning_class_name, request.spec.parameters
    )
