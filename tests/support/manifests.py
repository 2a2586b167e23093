"""What a manifest means, read plainly. The auditor and the reference scheduler stand on this.

It must import nothing from moorage, or a mistake there would be repeated here.
"""

import math
import re
from collections import Counter
from fractions import Fraction
from functools import cache

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"

_SUFFIXES = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate("num", start=-3)},
    **{suffix: 1000**power for power, suffix in enumerate("kMGTPE", start=1)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", start=1)},
}


def dig(value, *path, default=None):
    for key in path:
        value = value.get(key)
        if value is None:
            return default
    return value


def name_of(obj):
    return obj["metadata"]["name"]


def namespace_of(obj):
    return obj["metadata"].get("namespace") or "default"


def key_of(obj):
    return f"{namespace_of(obj)}/{name_of(obj)}"


def labels_of(obj):
    return obj["metadata"].get("labels") or {}


def node_of(pod):
    return pod["spec"].get("nodeName")


def is_finished(pod):
    return dig(pod, "status", "phase") in ("Succeeded", "Failed")


@cache
def amount(resource, quantity):
    """In thousandths for CPU, and else in whole units; rounded up."""
    number, suffix = re.fullmatch(r"(.*?)([numkMGTPE]|[KMGTPE]i)?", str(quantity)).groups()
    return math.ceil(
        Fraction(number) * _SUFFIXES.get(suffix, 1) * (1000 if resource == "cpu" else 1)
    )


def amounts(quantities):
    return {name: amount(name, quantity) for name, quantity in (quantities or {}).items()}


def allocatable(node):
    return amounts(dig(node, "status", "allocatable") or dig(node, "status", "capacity"))


def is_sidecar(container):
    return container.get("restartPolicy") == "Always"


def requests(pod, *, if_missing=None, with_status=True, with_pod_level=True):
    """The pod's effective requests. `if_missing` fills in what a container does not ask for."""
    spec = pod["spec"]

    def asked(container, may_resize=True):
        own = _asked(container)
        if with_status and may_resize:
            own = _resized(pod, container, own)
        return Counter((if_missing or {}) | own)

    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers") or []:
        if is_sidecar(container):
            sidecars += asked(container)
        else:
            peak |= sidecars + asked(container, may_resize=False)
    total = sum(map(asked, spec["containers"]), sidecars) | peak
    if with_pod_level:
        for name, value in amounts(dig(spec, "resources", "requests")).items():
            total[name] = value
    return total + Counter(amounts(spec.get("overhead")))


def requested_names(pod):
    """The resources that it asks for, even if it asks for 0."""
    spec = pod["spec"]
    sizes = [dig(spec, "resources", "requests"), spec.get("overhead")]
    for each in spec["containers"] + (spec.get("initContainers") or []):
        may_resize = each in spec["containers"] or is_sidecar(each)
        sizes.append(_resized(pod, each, _asked(each)) if may_resize else _asked(each))
    return {name for size in sizes for name in size or ()}


def _asked(container):
    given = container.get("resources") or {}
    return amounts(given.get("limits")) | amounts(given.get("requests"))


def _resized(pod, container, wanted):
    status = pod.get("status") or {}
    for state in status.get("containerStatuses", []) + status.get("initContainerStatuses", []):
        if state["name"] == container["name"] and state.get("resources") is not None:
            sizes = [amounts(state["resources"].get("requests"))]
            sizes.append(amounts(state.get("allocatedResources")))
            conditions = [(c["type"], c.get("reason")) for c in status.get("conditions", [])]
            if ("PodResizePending", "Infeasible") not in conditions:
                sizes.append(wanted)
            names = {name for size in sizes for name in size}
            return {name: max(size.get(name, 0) for size in sizes) for name in names}
    return wanted


def host_ports(pod):
    """Each as (protocol, port, address)."""
    spec = pod["spec"]
    lasting = [*filter(is_sidecar, spec.get("initContainers") or []), *spec["containers"]]
    return [
        (port.get("protocol") or "TCP", number, port.get("hostIP") or "0.0.0.0")
        for container in lasting
        for port in container.get("ports") or []
        if (number := port.get("hostPort") or (spec.get("hostNetwork") and port["containerPort"]))
    ]


def ports_clash(one, other):
    return any(
        mine[:2] == theirs[:2] and (mine[2] == theirs[2] or "0.0.0.0" in (mine[2], theirs[2]))
        for mine in host_ports(one)
        for theirs in host_ports(other)
    )


def holds(expression, labels):
    value, values = labels.get(expression["key"]), expression.get("values") or []
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            if not all(re.fullmatch(r"[+-]?\d+", each or "") for each in (value, values[0])):
                return False
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])


def selects(selector, labels):
    """An absent selector matches nothing; an empty one, everything."""
    return (
        selector is not None
        and (selector.get("matchLabels") or {}).items() <= labels.items()
        and all(holds(each, labels) for each in selector.get("matchExpressions") or [])
    )


def narrowed(selector, labels, keys, operator="In"):
    """The selector, also asking for (or against) the pod's own value of each key that it has."""
    if selector is None:
        return None
    more = [
        {"key": key, "operator": operator, "values": [labels[key]]}
        for key in keys or []
        if key in labels
    ]
    return selector | {"matchExpressions": (selector.get("matchExpressions") or []) + more}


def node_term_matches(term, node):
    expressions, fields = term.get("matchExpressions") or [], term.get("matchFields") or []
    return (
        bool(expressions or fields)
        and all(holds(each, labels_of(node)) for each in expressions)
        and all(holds(each, {"metadata.name": name_of(node)}) for each in fields)
    )


def wants_node(pod, node):
    """By its node selector and required node affinity."""
    spec = pod["spec"]
    required = dig(spec, "affinity", "nodeAffinity", REQUIRED)
    return (spec.get("nodeSelector") or {}).items() <= labels_of(node).items() and (
        required is None
        or any(node_term_matches(term, node) for term in required["nodeSelectorTerms"])
    )


def tolerates(pod, taint):
    return any(
        each.get("effect") in (None, "", taint["effect"])
        and each.get("key") in (None, "", taint["key"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in pod["spec"].get("tolerations") or []
    )


def untolerated(pod, node, effects=("NoSchedule", "NoExecute")):
    taints = dig(node, "spec", "taints", default=[])
    return [each for each in taints if each["effect"] in effects and not tolerates(pod, each)]


def is_cordoned_against(pod, node):
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    return bool(dig(node, "spec", "unschedulable")) and not tolerates(pod, cordon)


def pod_terms(pod, kind, strength=REQUIRED):
    return dig(pod["spec"], "affinity", kind, strength, default=[])


def pod_term_matches(term, owner, other, namespace_labels):
    """Whether `owner`'s affinity term is about the pod `other`."""
    named, selector = term.get("namespaces") or [], term.get("namespaceSelector")
    if not named and selector is None:
        named = [namespace_of(owner)]
    where = namespace_of(other)
    labels = {"kubernetes.io/metadata.name": where} | namespace_labels.get(where, {})
    if where not in named and not selects(selector, labels):
        return False
    pods = narrowed(term.get("labelSelector"), labels_of(owner), term.get("matchLabelKeys"))
    pods = narrowed(pods, labels_of(owner), term.get("mismatchLabelKeys"), "NotIn")
    return selects(pods, labels_of(other))
