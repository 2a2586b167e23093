"""What a pod asks of a node in total: containers, sidecars, init containers and overhead."""

from collections.abc import Mapping

from moorage.kube.conditions import find_condition
from moorage.kube.pod import Container, Pod, PodSpec, PodStatus, Resources
from moorage.kube.quantity import CPU, MEMORY, NOTHING, Amounts


def pod_requests(
    spec: PodSpec, status: PodStatus | None = None, if_missing: Mapping[str, int] = NOTHING
) -> dict[str, int]:
    """The pod's effective requests.

    With `status`, a pod or container being resized counts at the larger of its two sizes.
    `if_missing` stands in for a request that a container does not make.
    """
    total = _container_requests(spec, status, if_missing)
    if spec.resources:
        total |= _pod_level_requests(spec, status)
    if spec.overhead:
        _add(total, spec.overhead)
    return total


def sized_parts(spec: PodSpec) -> object:
    """Return all of a spec that `pod_requests` reads, to tell cheaply that two pods ask alike."""
    return spec.containers, spec.init_containers, spec.resources, spec.overhead


def is_resizing(pod: Pod) -> bool:
    """Whether its status gives the pod or a container another size than its spec does."""
    spec, status = pod.spec, pod.status
    is_sized_whole = spec.resources is not None and status.resources is not None
    if is_sized_whole and _pod_level_requests(spec, status) != _pod_level_requests(spec, None):
        return True
    for state in status.container_statuses + status.init_container_statuses:
        for each in () if state.resources is None else spec.containers + spec.init_containers:
            if each.name == state.name and _actual(each, status) != each.resources.wanted:
                return True
    return False


def _pod_level_requests(spec: PodSpec, status: PodStatus | None) -> dict[str, int]:
    assert spec.resources is not None
    wanted = dict(spec.resources.requests or NOTHING)
    if spec.resources.limits:
        # The API server fills in a missing request from the containers, and else from the limit.
        inner = _container_requests(spec, None, NOTHING)
        inner = {name: amount for name, amount in inner.items() if name in (CPU, MEMORY)}
        wanted = spec.resources.limits | inner | wanted
    if wanted and status is not None and status.resources is not None:
        wanted = _largest(wanted, status, status.resources, status.allocated_resources)
    return {
        name: amount
        for name, amount in wanted.items()
        if name in (CPU, MEMORY) or name.startswith("hugepages-")
    }


def _container_requests(
    spec: PodSpec, status: PodStatus | None, if_missing: Mapping[str, int]
) -> dict[str, int]:
    if len(spec.containers) == 1 and not spec.init_containers:
        return {**if_missing, **_actual(spec.containers[0], status)}
    total: dict[str, int] = {}
    for container in spec.containers:
        _add(total, {**if_missing, **_actual(container, status)})
    sidecars: dict[str, int] = {}
    peak: dict[str, int] = {}
    for container in spec.init_containers:
        if container.is_sidecar:
            wanted = {**if_missing, **_actual(container, status)}
            _add(total, wanted)
            _add(sidecars, wanted)
        else:
            # It runs alone, but for the sidecars that started before it.
            wanted = {**if_missing, **container.resources.wanted}
            _add(wanted, sidecars)
            _raise_to(peak, wanted)
    _raise_to(total, peak)
    return total


def _actual(container: Container, status: PodStatus | None) -> Mapping[str, int]:
    wanted = container.resources.wanted
    if status is None:
        return wanted
    for state in status.container_statuses + status.init_container_statuses:
        if state.name == container.name and state.resources is not None:
            return _largest(wanted, status, state.resources, state.allocated_resources)
    return wanted


def _largest(
    wanted: Mapping[str, int], status: PodStatus, enacted: Resources, allocated: Amounts | None
) -> dict[str, int]:
    resize = find_condition(status.conditions, "PodResizePending")
    # The kubelet will never grant an infeasible size, so the spec says nothing.
    largest = {} if resize and resize.reason == "Infeasible" else dict(wanted)
    _raise_to(largest, enacted.requests or NOTHING)
    _raise_to(largest, allocated or NOTHING)
    return largest


def _add(total: dict[str, int], more: Mapping[str, int]) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise_to(total: dict[str, int], floor: Mapping[str, int]) -> None:
    for name, amount in floor.items():
        total[name] = max(total.get(name, 0), amount)
