"""The features that a node must declare before it can run a pod."""

from moorage.kube.pod import PodSpec


def required_features(spec: PodSpec) -> tuple[str, ...]:
    """Return the names that the pod needs in a Node's `status.declaredFeatures`."""
    containers = (*spec.init_containers, *spec.containers)
    rules = (rule for each in containers for rule in each.restart_policy_rules)
    needs = {
        "RestartAllContainersOnContainerExits": any(
            rule.action == "RestartAllContainers" for rule in rules
        ),
        "UserNamespacesHostNetworkSupport": spec.host_network and not spec.host_users,
        "VolumeBindMountOptions": any(each.volume_mounts for each in containers),
    }
    return tuple(name for name, is_needed in needs.items() if is_needed)
