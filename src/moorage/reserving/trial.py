"""Asks the engine, on a copy of the cluster, whether a drafted booking would get its room."""

from collections.abc import Sequence
from typing import NamedTuple

from moorage.explaining.trials import come_to_rest
from moorage.kube.conditions import find_condition
from moorage.kube.document import Document
from moorage.kube.errors import BadValue, shown
from moorage.kube.reservation import Reservation
from moorage.kube.times import format_time
from moorage.report.text import some_of
from moorage.reserving.draft import BookingDraft
from moorage.simulation.merging import dig
from moorage.simulation.snapshot import snapshot


class BookingVerdict(NamedTuple):
    """Whether the cluster could honour a booking, with a sentence on where or why not."""

    is_honoured: bool
    message: str


def try_booking(
    draft: BookingDraft, cluster: Sequence[Document], now: float | None
) -> BookingVerdict:
    """Judge the very manifests that the draft prints. Raises `BadValue` or `InputError`."""
    drafted = [Document(each, "the booking") for each in draft.manifests()]
    names = dict.fromkeys(each.body["metadata"]["name"] for each in drafted)
    for each in (each for each in cluster if each.body["kind"] == Reservation.KIND.name):
        if str(dig(each.body, "metadata", "name")) in names:
            raise BadValue(f"{each.label} exists already; choose another", "NAME")
    simulation = snapshot([*cluster, *drafted], now=now)
    if draft.starts_at <= simulation.now:
        present = format_time(simulation.now)
        raise BadValue(f"{shown(draft.start)} has passed; give a time after {present}", "--from")
    come_to_rest(simulation)
    tried = [each.view for each in simulation.server[Reservation] if each.ref.name in names]
    span = f"from {format_time(draft.starts_at)} to {format_time(draft.starts_at + draft.seconds)}"
    refused = next((each for each in tried if not each.status.node_name), None)
    if refused is None:
        nodes = some_of(sorted(each.status.node_name for each in tried))
        return BookingVerdict(True, f"the cluster could honour {draft.name} {span}, on {nodes}")
    condition = find_condition(refused.status.conditions, "Scheduled")
    why = f": {condition.message}" if condition else ""
    return BookingVerdict(False, f"the cluster could not honour {draft.name} {span}{why}")
