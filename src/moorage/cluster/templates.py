"""Makes of a pod template's spec what the API server would make of a pod's."""

from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from moorage.cluster.store import Store
from moorage.kube.extended_resources import TolerationPlugin, tolerations_for
from moorage.kube.pod import Container, Pod, PodSpec
from moorage.kube.pod_defaults import LimitRange, RuntimeClass
from moorage.kube.quantity import Amounts
from moorage.kube.taints import Toleration


class Templates:
    """Fills in the defaults, such as a LimitRange's, that a template's pods would be given."""

    def __init__(self, store: Store) -> None:
        self._runtimes = store[RuntimeClass]
        self._limit_ranges: dict[str, dict[str, LimitRange]] = {}
        self.toleration_plugin = TolerationPlugin()
        self.listeners: list[Callable[[], object]] = []
        """Called when pods show that the toleration plugin is on, or off."""
        store[LimitRange].listen(self._on_limit_range)
        store[Pod].listen(self._on_pod)

    def defaulted(self, spec: PodSpec, namespace: str) -> PodSpec:
        for limit_range in self._limit_ranges.get(namespace, {}).values():
            defaults = limit_range.default_requests
            spec = replace(
                spec,
                containers=_with_defaults(spec.containers, defaults),
                init_containers=_with_defaults(spec.init_containers, defaults),
            )
        if self.toleration_plugin.is_on:
            spec = steered(spec, {}, tolerations_for(spec))
        if spec.runtime_class_name and (runtime := self._runtimes.get(spec.runtime_class_name)):
            spec = replace(spec, overhead=spec.overhead or runtime.overhead.pod_fixed)
            spec = steered(spec, runtime.scheduling.node_selector, runtime.scheduling.tolerations)
        return spec

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old is None and new is not None and self.toleration_plugin.learn_from(new):
            for listener in self.listeners:
                listener()

    def _on_limit_range(self, old: LimitRange | None, new: LimitRange | None) -> None:
        if new is not None:
            self._limit_ranges.setdefault(new.metadata.namespace, {})[new.metadata.name] = new
        elif old is not None:
            del self._limit_ranges[old.metadata.namespace][old.metadata.name]


def steered(spec: PodSpec, labels: Mapping[str, str], tolerations: Iterable[Toleration]) -> PodSpec:
    """The spec with these added to its node selector and tolerations."""
    more = [each for each in dict.fromkeys(tolerations) if each not in spec.tolerations]
    if not labels and not more:
        return spec
    selector = {**(spec.node_selector or {}), **labels} or None
    return replace(spec, node_selector=selector, tolerations=(*spec.tolerations, *more))


def _with_defaults(
    containers: tuple[Container, ...], defaults: dict[str, int]
) -> tuple[Container, ...]:
    return tuple(
        replace(
            each,
            resources=replace(each.resources, requests=Amounts(defaults | each.resources.wanted)),
        )
        for each in containers
    )
