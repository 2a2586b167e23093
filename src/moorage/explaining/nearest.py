"""The nodes that miss by the least: what each lacks, and who holds that."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from moorage.holds.policy import TRIAL
from moorage.kube.pod import Pod
from moorage.kube.quantity import MEMORY, PODS, format_amount
from moorage.kube.taints import Taint, is_tolerated
from moorage.ledger.columns import View
from moorage.ledger.gpus import device_room
from moorage.ledger.nodes import Row
from moorage.ledger.occupants import Hold, Occupant
from moorage.placement.applicant import Applicant
from moorage.placement.contracts import PluginFailed
from moorage.placement.devices.filters import IN_USE, LACKING
from moorage.placement.placer import Placer
from moorage.placement.refusal import Reason, Subject
from moorage.placement.rules.room import insufficient
from moorage.placement.units import PodSet, bulk
from moorage.placement.verdict import verdict
from moorage.report.text import counted, rounded_amount, some_of

_MOST_NODES = 3
_MOST_DEVICES = 8

_Label = Callable[[Occupant], str]


class Miss(NamedTuple):
    """One node that nearly fits, and what it lacks."""

    node: str
    why: str
    short_of: tuple[str, ...]


def nearest_nodes(
    placer: Placer, pod_sets: Sequence[PodSet], name_of: Callable[[Pod], str]
) -> list[Miss]:
    """Find the nearest misses of the first pod that gets no room once the others have theirs."""
    try:
        with placer.ledger.transaction():
            own: set[Occupant] = set()
            label = partial(_label, own=own, name_of=name_of)
            for each in sorted(pod_sets, key=lambda each: bulk(each.who.shape), reverse=True):
                for _ in range(each.size):
                    if (spot := placer.find(each.who)) is None:
                        return _misses(placer, each.who, label)
                    own.add(placer.hold(each.who, spot, TRIAL, each.who.pod.ref))
    except PluginFailed:
        pass  # The refusal says so already.
    return []


def spelled_taint(taint: Taint) -> str:
    return f"{taint.key}{'=' * bool(taint.value)}{taint.value}:{taint.effect}"


def untolerated(taints: Sequence[Taint], who: Applicant) -> list[Taint]:
    tolerations = who.pod.spec.tolerations
    return [each for each in taints if each.is_hard and not is_tolerated(each, tolerations)]


def _misses(placer: Placer, who: Applicant, label: _Label) -> list[Miss]:
    nodes = placer.ledger.nodes
    reasons: dict[Row, list[Reason]] = {}
    for reason, refused in verdict(placer, who).refused.items():
        for index in () if reason.is_about_pod else np.flatnonzero(refused).tolist():
            reasons.setdefault(nodes[index], []).append(reason)

    def distance(row: Row) -> tuple[bool, bool, float]:
        asked = who.shape.requests
        is_small = bool(_beyond(row, who))
        if who.shape.wants_devices:
            is_small |= LACKING in reasons[row] or not placer.devices.inventory.on(row)
        lack = sum(max(0, 1 - _free(row, name) / amount) for name, amount in asked.items())
        return is_small, _is_barred(reasons[row]) and not is_small, lack

    nearest = sorted(reasons, key=distance)[:_MOST_NODES]
    return [_miss(row, who, _with_causes(placer, who, row, reasons[row]), label) for row in nearest]


def _with_causes(placer: Placer, who: Applicant, row: Row, reasons: list[Reason]) -> list[Reason]:
    """Put the request, and its selector or holder, in place of kube-scheduler's bare words."""
    if all(each.subject is not Subject.DEVICES for each in reasons):
        return reasons
    causes = [Reason(str(each), Subject.DEVICES) for each in placer.devices.causes(who, row)]
    return [each for each in reasons if not causes or each.subject is not Subject.DEVICES] + causes


def _is_barred(reasons: list[Reason]) -> bool:
    return any(each.subject is not Subject.ROOM and each != IN_USE for each in reasons)


def _beyond(row: Row, who: Applicant) -> list[str]:
    """The resources of which the node has too little even when empty."""
    return [
        name for name, amount in who.shape.requests.items() if amount > row.capacity.get(name, 0)
    ]


def _miss(row: Row, who: Applicant, reasons: list[Reason], label: _Label) -> Miss:
    by_reason = {insufficient(name): name for name in who.shape.requests}
    short = [by_reason[each] for each in reasons if each in by_reason]
    beyond = _beyond(row, who)
    # The filters stop at a node's first hurdle, and clearing that is no use if it is too small.
    if _is_barred(reasons):
        short += [name for name in beyond if name not in short]
    parts = [_lack(row, name, who.shape.requests[name]) for name in short]
    parts += [_of_one_node(each.text, row, who) for each in reasons if each not in by_reason]
    fillable = (name for name in short if name not in beyond)
    if holders := _holders(row, resource := next(fillable, ""), label):
        parts.append(f"{f'{resource} ' * (len(short) > 1)}held by {some_of(holders)}")
    if who.shape.gpu and any(each.text.endswith("gpu devices") for each in reasons):
        short += [name for name in who.shape.requests if "gpu" in name]
    # A Reservation's holder words a lack in its own way.
    told = " ".join(f"{each.text} " for each in reasons if each not in by_reason)
    short += [name for name in who.shape.requests if f"{insufficient(name).text} " in told]
    return Miss(row.name, "; ".join(parts), tuple(each for each in short if each != PODS))


def _of_one_node(reason: str, row: Row, who: Applicant) -> str:
    if (
        reason.startswith("node(s)")
        and "taint" in reason
        and (taints := untolerated(row.node.spec.taints, who))
    ):
        return f"untolerated taint {', '.join(map(spelled_taint, taints))}"
    if reason.endswith("were unschedulable"):
        return "cordoned"
    if reason.endswith("affinity/selector"):
        labels, wanted = row.node.metadata.labels, who.pod.spec.node_selector or {}
        if key := next((key for key in wanted if labels.get(key) != wanted[key]), ""):
            has = f"{key}={labels[key]}" if key in labels else f"no label {key}"
            return f"it has {has}, and a pod selects {key}={wanted[key]}"
    if reason.endswith("gpu devices") and (need := who.shape.gpu) and row.minor_count:
        shares = sorted((max(0, min(each)) for each in device_room(row, View.BOTH)), reverse=True)
        free = some_of([f"{each}%" for each in shares], _MOST_DEVICES)
        size = format_amount(MEMORY, need.memory_bytes) if need.memory_bytes else f"{need.share}%"
        asked = f"{size} of {counted(need.devices, 'GPU')}"
        return f"its GPUs have {free} free, and a pod needs {asked}"
    return reason.replace("node(s) were", "was").removeprefix("node(s) ")


def _free(row: Row, resource: str) -> int:
    taken = max(row.now.get(resource, 0), row.soon.get(resource, 0))
    return max(0, row.capacity.get(resource, 0) - taken)


def _lack(row: Row, resource: str, asked: int) -> str:
    capacity = row.capacity.get(resource, 0)
    free, whole = (rounded_amount(resource, n) for n in (_free(row, resource), capacity))
    has = f"{free} of {whole} {resource} free"
    if asked > capacity:
        has = f"it has only {whole} {resource}" if capacity else f"it has no {resource}"
    return f"{has}, and a pod needs {format_amount(resource, asked)}"


def _holders(row: Row, resource: str, label: _Label) -> list[str]:
    """Name those who take the resource on this node, the largest first."""
    held: Counter[str] = Counter()
    for occupant in row.occupants:
        if amount := occupant.charged.now.get(resource) or occupant.charged.soon.get(resource):
            held[label(occupant)] += amount
    return [f"{name} ({rounded_amount(resource, amount)})" for name, amount in held.most_common()]


def _label(occupant: Occupant, own: set[Occupant], name_of: Callable[[Pod], str]) -> str:
    if occupant in own:
        return "its other pods"
    if isinstance(occupant, Hold):
        return f"{occupant.owner.kind.name} {occupant.owner}"
    return f"{'leaving ' * occupant.pod.is_leaving}{name_of(occupant.pod)}"
