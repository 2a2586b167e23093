"""VolumeRestrictions, NodeVolumeLimits, VolumeBinding and VolumeZone."""

from collections import Counter

from tests.support import manifests as m
from tests.support.reference.cluster import Refused
from tests.support.reference.nodes import refusing

IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
    "already in-use by another pod"
)
TOPOLOGY_LABELS = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for level in ("zone", "region")
}
"""Each label, with the one that stands in for it on a node."""


def _volumes(pod):
    return pod["spec"].get("volumes", [])


def _named_claims(pod):
    return [name for each in _volumes(pod) if (name := _claim_name(each))]


def _claim_name(volume):
    return m.dig(volume, "persistentVolumeClaim", "claimName")


def _claim_of(cluster, pod, volume):
    name = f"{m.name_of(pod)}-{volume['name']}" if "ephemeral" in volume else _claim_name(volume)
    return cluster.get("PersistentVolumeClaim", name, m.namespace_of(pod))


def _volume_of(cluster, claim):
    return cluster.get("PersistentVolume", claim["spec"].get("volumeName"))


def _class_of(cluster, claim):
    return cluster.get("StorageClass", claim["spec"].get("storageClassName")) or {}


def conflict_filter(cluster, pod):
    exclusive = set()
    for name in _named_claims(pod):
        if not (claim := cluster.get("PersistentVolumeClaim", name, m.namespace_of(pod))):
            raise Refused(f'persistentvolumeclaim "{name}" not found')
        if "ReadWriteOncePod" in claim["spec"]["accessModes"]:
            exclusive.add(name)
    # Stricter than kube-scheduler, on purpose: a pod whose Node is gone may still have it mounted.
    is_in_use = any(
        m.namespace_of(other) == m.namespace_of(pod) and exclusive & set(_named_claims(other))
        for other in cluster.bound
    )

    def reasons(node):
        mounted = [volume for other in cluster.pods_on(node) for volume in _volumes(other)]
        if any(_disks_clash(mine, theirs) for mine in _volumes(pod) for theirs in mounted):
            return ["node(s) had no available disk"]
        return [IN_USE] if is_in_use else []

    return reasons


def _disks_clash(one, other):
    disks = {"gcePersistentDisk": "pdName", "awsElasticBlockStore": "volumeID", "iscsi": "iqn"}
    for kind, identity in (disks | {"rbd": "image"}).items():
        mine, theirs = one.get(kind), other.get(kind)
        if not (mine and theirs and mine[identity] == theirs[identity]):
            continue
        if kind == "rbd" and not (
            mine["pool"] == theirs["pool"] and set(mine["monitors"]) & set(theirs["monitors"])
        ):
            continue
        return kind == "awsElasticBlockStore" or not (
            mine.get("readOnly") and theirs.get("readOnly")
        )
    return False


def limit_filter(cluster, pod):
    wanted = _attachments(cluster, pod)

    def is_over(node):
        drivers = m.dig(cluster.get("CSINode", m.name_of(node)) or {}, "spec", "drivers") or []
        limits = {each["name"]: m.dig(each, "allocatable", "count") for each in drivers}
        attached = {
            each for other in cluster.pods_on(node) for each in _attachments(cluster, other)
        }
        counts = Counter(driver for driver, _ in attached | wanted)
        return any(
            limits.get(driver) is not None and counts[driver] > limits[driver]
            for driver, _ in wanted - attached
        )

    return refusing("node(s) exceed max volume count", is_over)


def _attachments(cluster, pod):
    """The (driver, volume) pairs that it needs; a claim stands in for a volume yet to be made."""
    found = set()
    for claim in filter(None, (_claim_of(cluster, pod, each) for each in _volumes(pod))):
        if volume := _volume_of(cluster, claim):
            if csi := volume["spec"].get("csi"):
                found.add((csi["driver"], csi["volumeHandle"]))
        elif storage_class := _class_of(cluster, claim):
            found.add((storage_class["provisioner"], m.key_of(claim)))
    return found


def binding_filter(cluster, pod):
    claims = [
        _usable_claim(cluster, pod, volume)
        for volume in _volumes(pod)
        if "ephemeral" in volume or _claim_name(volume)
    ]
    waiting = [claim for claim in claims if not _is_bound(claim)]
    for claim in waiting:
        mode = _class_of(cluster, claim).get("volumeBindingMode")
        if mode != "WaitForFirstConsumer" or claim["spec"].get("volumeName"):
            raise Refused("pod has unbound immediate PersistentVolumeClaims")
    bound = [_volume_of(cluster, claim) for claim in claims if _is_bound(claim)]

    def reasons(node):
        found = []
        if not all(_reaches(volume, node) for volume in filter(None, bound)):
            found.append("node(s) didn't match PersistentVolume's node affinity")
        if not _can_bind(cluster, waiting, node):
            found.append("node(s) didn't find available persistent volumes to bind")
        return found

    return reasons


def _usable_claim(cluster, pod, volume):
    if not (claim := _claim_of(cluster, pod, volume)):
        raise Refused(
            "waiting for ephemeral volume controller to create the persistentvolumeclaim "
            f'"{m.name_of(pod)}-{volume["name"]}"'
        )
    named = f'persistentvolumeclaim "{m.name_of(claim)}"'
    if m.dig(claim, "status", "phase") == "Lost":
        lost = claim["spec"]["volumeName"]
        raise Refused(f'{named} bound to non-existent persistentvolume "{lost}"')
    if claim["metadata"].get("deletionTimestamp"):
        raise Refused(f"{named} is being deleted")
    owners = [o["uid"] for o in claim["metadata"].get("ownerReferences", []) if o.get("controller")]
    if "ephemeral" in volume and pod["metadata"]["uid"] not in owners:
        raise Refused(
            f"PVC {m.key_of(claim)} was not created for pod {m.key_of(pod)} (pod is not owner)"
        )
    return claim


def _is_bound(claim):
    completed = m.dig(claim, "metadata", "annotations", "pv.kubernetes.io/bind-completed")
    return bool(claim["spec"].get("volumeName")) and completed is not None


def _reaches(volume, node):
    terms = m.dig(volume["spec"], "nodeAffinity", "required", "nodeSelectorTerms")
    return terms is None or any(m.node_term_matches(term, node) for term in terms)


def _asked_bytes(claim):
    return m.amount("storage", claim["spec"]["resources"]["requests"]["storage"])


def _size_bytes(volume):
    return m.amount("storage", volume["spec"]["capacity"]["storage"])


def _can_bind(cluster, claims, node):
    """Smallest claim first, each takes the smallest volume that suits it, or else a new one."""
    free = sorted(cluster.all("PersistentVolume"), key=_size_bytes)
    for claim in sorted(claims, key=_asked_bytes):
        chosen = m.dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node")
        if chosen not in (None, m.name_of(node)):
            return False
        suitable = [each for each in free if _suits(each, claim) and _reaches(each, node)]
        if suitable and not chosen:
            free.remove(suitable[0])
        elif not _can_provision(_class_of(cluster, claim), node):
            return False
    return True


def _suits(volume, claim):
    offered, asked = volume["spec"], claim["spec"]
    return (
        "claimRef" not in offered
        and m.dig(volume, "status", "phase") == "Available"
        and _size_bytes(volume) >= _asked_bytes(claim)
        and all(offered.get(key) == asked.get(key) for key in ("storageClassName", "volumeMode"))
        and set(asked["accessModes"]) <= set(offered["accessModes"])
        and m.selects(asked.get("selector", {}), m.labels_of(volume))
    )


def _can_provision(storage_class, node):
    labels, terms = m.labels_of(node), storage_class.get("allowedTopologies")
    return storage_class["provisioner"] != "kubernetes.io/no-provisioner" and (
        not terms
        or any(
            all(labels.get(each["key"]) in each["values"] for each in term["matchLabelExpressions"])
            for term in terms
        )
    )


def zone_filter(cluster, pod):
    wanted = []
    for name in _named_claims(pod):
        claim = cluster.get("PersistentVolumeClaim", name, m.namespace_of(pod))
        if volume_name := claim["spec"].get("volumeName"):
            if not (volume := _volume_of(cluster, claim)):
                raise Refused(f'persistentvolume "{volume_name}" not found')
            wanted += [
                label for label in m.labels_of(volume).items() if label[0] in TOPOLOGY_LABELS
            ]

    def is_elsewhere(node):
        labels = m.labels_of(node)
        return labels.keys() & TOPOLOGY_LABELS and any(
            labels.get(key, labels.get(TOPOLOGY_LABELS[key])) not in values.split("__")
            for key, values in wanted
        )

    return refusing("node(s) had no available volume zone", is_elsewhere)
