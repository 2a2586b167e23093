from tests.support import acceptance
from tests.support.builders import node


def play(*objects, until="3m"):
    """Lists among the objects are flattened. The auditor must find nothing."""
    flat = [each for item in objects for each in (item if isinstance(item, list) else [item])]
    state = acceptance.play(flat, until)
    assert state.findings == []
    return state


def nodes(names, **rest):
    return [node(name, **rest) for name in names]


def why(state, pod):
    return state.message("Pod", pod, "PodScheduled")


def status(state, group, *path):
    return state.get("PodGroup", group, "status", *path)


def nominated(state, pod):
    return state.get("Pod", pod, "status", "nominatedNodeName")
