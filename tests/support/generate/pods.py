"""The spec of a generated pod."""

from tests.support import manifests as m
from tests.support.builders import container
from tests.support.generate import dice as words
from tests.support.generate.dice import present

OVERHEAD = {"cpu": "250m", "memory": "120Mi"}


def pod_spec(dice, node_names):
    spec = present(
        containers=[_container(dice, f"c{index}") for index in range(dice.pick(1, 1, 2))],
        initContainers=dice.uses("init", 0.3) and _init_containers(dice),
        nodeSelector=dice.uses("selector", 0.15) and dice.labels(words.NODE_LABELS, 0.3),
        tolerations=dice.chance(0.5) and dice.some(lambda: _toleration(dice), 3),
        topologySpreadConstraints=dice.uses("spread", 0.4) and _spread_constraints(dice),
        affinity=present(
            nodeAffinity=dice.uses("node affinity", 0.4) and _node_affinity(dice, node_names),
            podAffinity=dice.uses("affinity", 0.3) and _pod_affinity(dice),
            podAntiAffinity=dice.uses("anti-affinity", 0.3) and _pod_affinity(dice),
        ),
    )
    if dice.uses("pod-level", 0.25):
        inner = m.requests({"spec": spec})
        sizes = {"cpu": f"{inner['cpu'] + 300}m", "memory": str(inner["memory"] + 2**28)}
        spec["resources"] = {"requests": {name: sizes[name] for name in dice.subset(sizes)}}
    if dice.uses("overhead", 0.15):
        spec |= {"runtimeClassName": "sandboxed", "overhead": OVERHEAD}
    return spec


def _container(dice, name, **fields):
    rare = {
        "ephemeral-storage": ("1G", "6G"),
        "example.com/fpga": (0, 1, 2),
        "nvidia.com/gpu": (1, 2),
        "hugepages-2Mi": ("64Mi",),
    }
    cpu = dice.pick(None, None, "0", "100m", "250m", "333m", "1", "1500m", "3")
    resources = {key: dice.choice(rare[key]) for key in rare if dice.uses(key, 0.08)}
    if cpu is None:
        # The API server refuses huge pages without CPU or memory.
        resources.pop("hugepages-2Mi", None)
    return container(
        name,
        image=dice.pick(*words.IMAGE_BYTES, "tool", "h:5/x", "other:2"),
        cpu=cpu,
        memory=dice.pick(None, None, "0", "128Mi", "500M", "1Gi", "3Gi"),
        resources=resources,
        **present(ports=dice.uses("ports", 0.25) and name != "c1" and [_port(dice)]),
        **fields,
    )


def _init_containers(dice):
    return [
        _container(dice, f"i{index}", **present(restartPolicy=dice.chance(0.5) and "Always"))
        for index in range(dice.randint(1, 3))
    ]


def _port(dice):
    return present(
        containerPort=80,
        hostPort=dice.pick(8080, 8080, 9090, None),
        protocol=dice.pick("TCP", "TCP", "UDP"),
        hostIP=dice.pick(None, "0.0.0.0", "10.0.0.1", "10.0.0.2"),
    )


def _toleration(dice):
    key, effect = dice.choice(words.TAINT_KEYS), dice.pick(None, None, *words.EFFECTS)
    equal = present(key=key, operator=dice.pick(None, "Equal"), value=dice.pick("a", "b", None))
    exists = {"key": key, "operator": "Exists"}
    return dice.pick(equal, equal, exists, exists, {"operator": "Exists"}) | present(effect=effect)


def node_term(dice, node_names=()):
    def expression():
        compared = {"key": "gen", "operator": dice.pick("Gt", "Lt"), "values": [dice.pick(*"179")]}
        return compared if dice.chance(0.2) else dice.expression(words.NODE_LABELS)

    def field():
        name = dice.pick(*node_names, "no-such-node")
        return {
            "key": "metadata.name",
            "operator": dice.pick("In", "In", "NotIn"),
            "values": [name],
        }

    return present(
        matchExpressions=dice.chance(0.8) and dice.some(expression, dice.pick(1, 2)),
        matchFields=bool(node_names) and dice.uses("names", 0.4) and dice.some(field),
    )


def _node_affinity(dice, node_names):
    def preference():
        return {"weight": dice.randint(1, 100), "preference": node_term(dice, node_names)}

    required = {"nodeSelectorTerms": dice.some(lambda: node_term(dice, node_names), 3)}
    return _strengths(dice, required, dice.some(preference, 3))


def _pod_affinity(dice):
    def preference():
        return {"weight": dice.randint(1, 100), "podAffinityTerm": _pod_term(dice)}

    return _strengths(dice, dice.some(lambda: _pod_term(dice)), dice.some(preference, 3))


def _strengths(dice, required, preferred):
    hard, soft = {m.REQUIRED: required}, {m.PREFERRED: preferred}
    return dice.pick(hard, soft, soft, hard | soft)


def _peers(dice, *key_fields):
    """A pod selector, perhaps narrowed by a label that it must not itself mention."""
    if dice.chance(0.04):
        return {}
    if dice.uses("label keys", 0.3):
        others = {key: values for key, values in words.POD_LABELS.items() if key != "rev"}
        return {"labelSelector": dice.selector(others), dice.choice(key_fields): ["rev"]}
    return {"labelSelector": dice.selector(words.POD_LABELS)}


def _pod_term(dice):
    return _peers(dice, "matchLabelKeys", "mismatchLabelKeys") | present(
        topologyKey=dice.choice(words.TOPOLOGY_KEYS),
        namespaces=dice.chance(0.2) and dice.subset(words.NAMESPACES),
        namespaceSelector=dice.chance(0.25) and _namespace_selector(dice),
    )


def _namespace_selector(dice):
    selector = dice.selector(words.NAMESPACE_LABELS)
    is_negative = selector and m.selects(selector, {})
    return selector if not is_negative or dice.uses("negative namespace selectors", 1) else {}


def _spread_constraints(dice):
    def constraint(key):
        is_hard = dice.chance(0.5)
        return _peers(dice, "matchLabelKeys") | present(
            topologyKey=key,
            maxSkew=dice.pick(1, 1, 1, 2, 3),
            whenUnsatisfiable="DoNotSchedule" if is_hard else "ScheduleAnyway",
            minDomains=is_hard and dice.chance(0.25) and dice.randint(1, 5),
            nodeAffinityPolicy=dice.pick(None, "Honor", "Ignore"),
            nodeTaintsPolicy=dice.pick(None, "Honor", "Ignore"),
        )

    return [constraint(key) for key in dice.subset(words.TOPOLOGY_KEYS, 3)]
