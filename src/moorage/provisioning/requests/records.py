"""What a request's status keeps of its booking, so that a restart loses nothing."""

from collections.abc import Mapping

import msgspec

from moorage.kube.decode import from_annotation
from moorage.kube.meta import Fields

_USED = "moorage.dev/used-slots-v1"
_RECORD = "moorage.dev/slots-v1."
_LONGEST_VALUE = 32768
_MOST_PARTS = 24
"""Of the 64 values that the API allows. With them the object stays under etcd's limit."""


class OrderRecord(Fields, frozen=True):
    """The nodes that a request waits for, or waited for, from one group."""

    group: str
    coming: tuple[tuple[int, ...], ...] = ()
    """For each node to come, how many slots of each pod set it has."""
    arrived: tuple[str, ...] = ()
    serials: tuple[int, ...] = ()
    """Of the nodes to come. Others' records tell by these which of them they share."""


class SlotRecord(Fields, frozen=True):
    """Where a request's slots are, and which nodes it has ordered."""

    slots: tuple[dict[str, int], ...] = ()
    """For each pod set, how many slots each node has."""
    orders: tuple[OrderRecord, ...] = ()
    ordered_at: float = 0.0
    is_adopted: bool = False
    """Whether its slots are a Workload's places."""


def used_details(used: list[int]) -> dict[str, str]:
    """Write how many slots of each pod set are used, for `read_used`."""
    return {_USED: ",".join(map(str, used))} if any(used) else {}


def record_details(record: SlotRecord | None) -> dict[str, str]:
    """Write the record in parts that the API allows, for `read_record`."""
    if record is None:
        return {}
    text = msgspec.json.encode(record).decode()
    if len(text) > _LONGEST_VALUE * _MOST_PARTS:
        # Slots with no recorded node are placed afresh, so those can go unsaid.
        text = msgspec.json.encode(msgspec.structs.replace(record, slots=())).decode()
    starts = enumerate(range(0, len(text), _LONGEST_VALUE)[:_MOST_PARTS])
    return {f"{_RECORD}{part}": text[start : start + _LONGEST_VALUE] for part, start in starts}


def details_patch(stored: Mapping[str, str], wanted: Mapping[str, str]) -> dict[str, str | None]:
    """Patch only our own keys, and only those that change."""
    stale = [key for key in stored if key.startswith((_USED, _RECORD)) and key not in wanted]
    return dict.fromkeys(stale) | {k: text for k, text in wanted.items() if stored.get(k) != text}


def read_used(details: Mapping[str, str]) -> list[int]:
    counts = details.get(_USED, "").split(",")
    is_sound = all(each.isascii() and each.isdecimal() and len(each) < 11 for each in counts)
    return [int(each) for each in counts] if is_sound else []


def read_record(details: Mapping[str, str]) -> SlotRecord:
    """Read the record. An absent or unreadable one is empty, so the slots are placed afresh."""
    text = "".join(details.get(f"{_RECORD}{part}", "") for part in range(_MOST_PARTS))
    return from_annotation(SlotRecord, text, longest=_LONGEST_VALUE * _MOST_PARTS) or SlotRecord()
